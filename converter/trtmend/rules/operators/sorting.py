"""A stable sort of any length in a dozen wide steps, from TopKs within TensorRT's limit.

One TopK sorts runs. To merge them, the runs are cut into short chunks, which are ranked by their first elements.
A window of that ranking, with each run's last chunk before it, holds a stretch of the result at a fixed place.
One TopK sorts all the windows.
"""

from __future__ import annotations

import math

import numpy as np

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rules.operators.common import ceil_div, column, padded_to, picked
from trtmend.rules.operators.float_bits import magnitude_bits
from trtmend.targets.forms import MAX_TOP_K

MAX_LENGTH = (1 << 31) - 1  # of an axis in TensorRT
FAN_IN = 32  # the runs that one level merges, where there are too many for a single one
CHUNKS = [2, 4, 8, 16, 32, 64, 128, 256]  # each divides the length of a run
MAX_OVERLAP = 2 * MAX_TOP_K // 3  # of neighbouring windows, which is sorted twice


def ranking_keys(b: Builder, x: Value, largest: bool) -> Value:
    """Integers that are greater for better elements. NaN ranks above infinity, as in ONNX Runtime."""
    if x.dtype == types.FLOAT:
        x = magnitude_bits(b, x) * (1 - (x < 0.0).cast(types.INT32) * 2)
    return x if largest else -1 - x


def rising_order(b: Builder, keys: Value, longest: int | None) -> Value:
    """Of a vector of integers."""
    order = best_positions(b, b.unsqueeze(-1 - keys, 0), b.dim(keys, 0), longest, longest)
    return b.along("Squeeze", order, [0])


def best_positions(b: Builder, keys: Value, count: Value, longest: int | None, most: int | None) -> Value:
    """For rows of integers, where the `count` greatest are. `longest` bounds the length, and `most` the count."""
    longest = MAX_LENGTH if longest is None else longest
    most = longest if most is None else min(most, longest)
    if most <= MAX_TOP_K:
        return _top(b, keys, count)[1]
    rows, length = b.dims(keys)
    # Sizes are divided only by constants, or TensorRT would lose their bounds, and plan for gigabytes.
    width = b.clip(length, 1, MAX_TOP_K)
    runs, most_runs = b.maximum(ceil_div(length, MAX_TOP_K), 1), math.ceil(longest / MAX_TOP_K)
    keys, order = _top(b, b.reshape(_padded(b, keys, 1, runs * width), [rows, runs, width]), width)
    order = order.cast(types.INT32) + column(b, b.arange(runs) * width).cast(types.INT32)
    widest, granule = MAX_TOP_K, CHUNKS[-1]
    while most_runs > FAN_IN and not _chunk_for_one_step(most_runs, most):
        granule *= FAN_IN  # so that the next level can cut its runs into chunks, and their leaders too
        together, widest = b.minimum(runs, FAN_IN), min(widest * FAN_IN, math.ceil(most / granule) * granule)
        runs, most_runs = ceil_div(runs, FAN_IN), math.ceil(most_runs / FAN_IN)
        groups = [rows * runs, together, width]
        keys, order = (b.reshape(_padded(b, x, 1, runs * together), groups) for x in (keys, order))
        width = b.minimum(width * together, widest)
        keys, order = _merged_with(b, keys, order, width, FAN_IN, widest)
        keys, order = (b.reshape(x, [rows, runs, width]) for x in (keys, order))
    return _merged_with(b, keys, order, count, most_runs, most)[1].cast(types.INT64)


def _top(b: Builder, keys: Value, count: Value | int) -> list[Value]:
    return b.ops("TopK", 2, keys, b.vector([count]), axis=keys.rank - 1)


def _limits(x: Value) -> np.iinfo:
    return np.iinfo(types.to_numpy(x.dtype))


def _padded(b: Builder, keys: Value, axis: int, length: Value) -> Value:
    return padded_to(b, keys, axis, length, _limits(keys).min)


def _flat(b: Builder, x: Value) -> Value:
    rows, *others = b.dims(x)
    return b.reshape(x, [rows, b.product(others)])


def _chunk_for_one_step(runs: int, most: int) -> int | None:
    """The shortest with which a single TopK ranks all the chunks that matter."""
    fitting = (chunk for chunk in CHUNKS if 2 * runs * chunk <= MAX_OVERLAP and most // chunk + 1 + runs <= MAX_TOP_K)
    return next(fitting, None)


def _merged_with(b: Builder, keys: Value, order: Value, count: Value, runs: int, most: int) -> tuple[Value, Value]:
    keys, places = _merged(b, keys, count, runs, most)
    order = _flat(b, order)
    return keys, picked(b, order, b.clip(places, 0, b.dim(order, 1) - 1))


def _merged(b: Builder, keys: Value, count: Value, runs: int, most: int) -> list[Value]:
    """The first `count` keys of at most `runs` sorted runs, [rows, runs, width], and their places among all of them."""
    if most <= MAX_TOP_K:
        return _top(b, _flat(b, keys), count)
    chunk = _chunk_for_one_step(runs, most) or FAN_IN
    own = MAX_TOP_K // chunk - runs  # the chunks of a window, beside one of each run
    step = own - runs
    rows, given, width = b.dims(keys)
    per_run = ceil_div(width, chunk)  # only a lone run is not a multiple
    chunks, total = b.reshape(_padded(b, keys, 2, per_run * chunk), [rows, given, per_run, chunk]), given * per_run
    needed = b.minimum(ceil_div(count, chunk) + runs, total)
    ranked = _merged(b, b.gather(chunks, 0, 3), needed, runs, most // chunk + 1 + runs)[1]

    windows = b.maximum(ceil_div(count, step * chunk), 1)
    places = column(b, b.arange(windows) * step) + b.arange(own)
    members = b.where(places < needed, b.gather(ranked, b.minimum(places, needed - 1), 1), total)
    in_run = b.equal(column(b, b.slice(members, 0, step, 2) / per_run), b.arange(runs))
    before = b.op("CumSum", b.along("ReduceSum", in_run.cast(types.INT32), [2], keepdims=0), 1, exclusive=1)
    stragglers = b.where(before > 0, before.cast(types.INT64) + (b.arange(runs) * per_run - 1), -1)
    # In the order in which they lie, so that the TopK keeps ties in theirs. A missing chunk counts as passed.
    members = -_top(b, -b.concat([stragglers, members], 2), runs + own)[0]
    places = b.reshape(column(b, members * chunk) + b.arange(chunk), [rows, windows, (runs + own) * chunk])
    last = total * chunk - 1
    found = b.reshape(picked(b, _flat(b, chunks), _flat(b, b.clip(places, 0, last))), b.dims(places))
    found = b.where(places < 0, _limits(keys).max, b.where(places > last, _limits(keys).min, found))
    found, within = (b.slice(x, runs * chunk, own * chunk, 2) for x in _top(b, found, own * chunk))
    return [b.slice(_flat(b, x), 0, count, 1) for x in (found, picked(b, places, within))]
