"""A stable merge sort of any length, from TopKs within TensorRT's limit.

Blocks are sorted by TopK. Two sorted runs are merged in short pieces: a binary search finds how many of the elements
before each piece come from the first run, which tells what the piece holds, and a small TopK puts that in order.
"""

from __future__ import annotations

import numpy as np

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rules.operators.common import ceil_div, column, padded_to, picked
from trtmend.targets.forms import MAX_TOP_K

PIECE = 32


def descending_order(b: Builder, keys: Value, longest: int) -> Value:
    """For rows of at most `longest` integers, the positions from the greatest to the least."""
    rows, length = b.dims(keys)
    if longest <= MAX_TOP_K:
        return _top(b, keys, length)[1]
    runs = 1 << ((longest - 1) // MAX_TOP_K).bit_length()
    width = b.maximum(ceil_div(length, runs * PIECE), 1) * PIECE
    keys = padded_to(b, keys, 1, width * runs, np.iinfo(types.to_numpy(keys.dtype)).min)
    keys, order = _top(b, b.reshape(keys, [rows, runs, width]), width)
    order = order + column(b, b.arange(runs) * width)
    widest = MAX_TOP_K
    while runs > 1:
        pairs = [rows * (runs // 2), width * 2]
        keys, order = _merged(b, b.reshape(keys, pairs), b.reshape(order, pairs), width, widest)
        runs, width, widest = runs // 2, width * 2, widest * 2
    return b.slice(b.reshape(order, [rows, width]), 0, length, 1)


def _top(b: Builder, keys: Value, count: Value | int) -> list[Value]:
    return b.ops("TopK", 2, keys, b.vector([count]), axis=keys.rank - 1)


def _merged(b: Builder, keys: Value, order: Value, width: Value, widest: int) -> tuple[Value, Value]:
    """Each row holds two sorted runs of `width` elements, which is at most `widest`."""
    rows, count = b.dim(keys, 0), width * 2 / PIECE
    starts = b.arange(count) * PIECE
    inner = _from_first_run(b, keys, b.slice(starts, 1, count), width, widest)
    before, after = column(b, b.pad(inner, 1, 1, 0)), column(b, b.pad(inner - width, 1, 0, 1) + width)
    step = b.arange(PIECE)
    sources = b.where(step < after - before, before, column(b, starts + width) - after) + step
    flat = [rows, width * 2]
    keys, within = _top(b, b.reshape(picked(b, keys, b.reshape(sources, flat)), [rows, count, PIECE]), PIECE)
    return keys, picked(b, order, b.reshape(picked(b, sources, within), flat))


def _from_first_run(b: Builder, keys: Value, counts: Value, width: Value, widest: int) -> Value:
    """How many of the first `counts` merged elements come from the first run, which wins ties."""
    most, rivals = b.minimum(counts, width), counts + width
    taken = b.maximum(counts - width, 0) + b.full([b.dim(keys, 0), 1], 0, types.INT64)
    for bit in reversed(range(widest.bit_length())):
        tried = b.minimum(taken + (1 << bit), most)
        taken = b.where(picked(b, keys, tried - 1) < picked(b, keys, rivals - tried), taken, tried)
    return taken
