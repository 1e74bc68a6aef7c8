"""Unique, by sorting."""

from __future__ import annotations

import math

import numpy as np

from trtmend.analysis.spans import is_whole
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Site
from trtmend.rules.data_sizes.compaction import true_positions
from trtmend.rules.operators.common import ceil_div, column, delayed, in_computing_type, padded_to
from trtmend.rules.operators.sorting import MAX_LENGTH, ranking_keys, rising_order

MAX_UNROLLED_COLUMNS = 8
_BLOCK = 16  # of a running minimum
_HIGHEST = np.iinfo(np.int32).max


@lowering("Unique", action="computed by sorting, and comparing neighbours")
def unique_by_sorting(b: Builder, x: Value, *, axis: int | None = None, sorted: int, site: Site) -> list[Value]:
    """Unique(x) = the elements of sort(x) that differ from the one before"""
    if axis is None:
        x, axis = b.reshape(x, [b.product(b.dims(x))]), 0
    items = b.move_axis(x, axis, 0)
    count, *others = b.dims(items)
    longest = site.ranges.most(items.shape[0])
    values = b.reshape(in_computing_type(items), [count, b.product(others)])
    keys = ranking_keys(b, values, largest=True)
    if values.shape[1] == 1 and not is_whole(x.tensor):
        keys = column(b, _with_nan_as_the_least(b, b.gather(values, 0, 1), b.gather(keys, 0, 1), longest))
    order = _order_of_rows(b, keys, longest)
    ordered = b.gather(keys, order)
    differs = ~b.equal(ordered, delayed(b, ordered, 0, 1, 0))
    starts_group = b.equal(b.arange(count), 0) | (b.along("ReduceSum", differs.cast(types.INT32), [1], keepdims=0) > 0)

    def by_position(ranked: Value) -> Value:
        return b.op("ScatterElements", ranked, order, ranked)

    group = _running_count(b, starts_group) - 1
    starts = true_positions(b, starts_group)
    first = b.gather(order, starts)
    counts = b.concat([b.slice(starts, 1, b.dim(starts, 0)), b.vector([count])]) - starts
    if sorted:
        return [b.gather(x, first, axis), first, by_position(group), counts]
    is_first = by_position(starts_group.cast(types.INT64)) > 0
    renumbered = b.gather(_running_count(b, is_first) - 1, first)
    first, counts = (b.op("ScatterElements", each, renumbered, each) for each in (first, counts))
    return [b.gather(x, first, axis), first, b.gather(renumbered, by_position(group)), counts]


def _running_count(b: Builder, mask: Value) -> Value:
    return b.op("CumSum", mask.cast(types.INT32), 0).cast(types.INT64)


def _order_of_rows(b: Builder, keys: Value, longest: int | None) -> Value:
    """Lexicographic: a stable sort by each column, from the last to the first."""
    count, width = b.dims(keys)

    def by_column(order: Value, place: Value | int) -> Value:
        return b.gather(order, rising_order(b, b.gather(b.gather(keys, place, 1), order), longest))

    if not isinstance(keys.shape[1], int) or not 0 < keys.shape[1] <= MAX_UNROLLED_COLUMNS:
        goes_on = b.constant(True)
        return b.loop(
            width,
            goes_on,
            [b.arange(count)],
            lambda i, order: [b.op("Identity", goes_on), by_column(order, width - 1 - i)],
        )[0]
    order = rising_order(b, b.gather(keys, -1, 1), longest)
    for place in reversed(range(keys.shape[1] - 1)):
        order = by_column(order, place)
    return order


def _with_nan_as_the_least(b: Builder, values: Value, keys: Value, longest: int | None) -> Value:
    """ONNX Runtime counts a NaN as the least element before it, and everything as NaN if that comes first."""
    is_nan = b.op("IsNaN", values)
    starts_with_nan = b.op("ReduceSum", b.slice(is_nan, 0, 1).cast(types.INT32), keepdims=0) > 0
    return b.where(starts_with_nan, 0, b.where(is_nan, _running_minimum(b, keys, longest or MAX_LENGTH), keys))


def _running_minimum(b: Builder, x: Value, longest: int) -> Value:
    count, block = b.dim(x, 0), _BLOCK if longest > 4 * _BLOCK else longest
    blocks = b.maximum(ceil_div(count, block), 1)
    grouped = b.reshape(padded_to(b, x, 0, blocks * block), [blocks, 1, block])
    least = b.along("ReduceMin", b.where(b.constant(np.tri(block, dtype=bool)), grouped, _HIGHEST), [2], keepdims=0)
    if longest > block:
        before = _running_minimum(b, b.gather(least, -1, 1), math.ceil(longest / block))
        least = b.minimum(least, column(b, delayed(b, before, 0, 1, _HIGHEST)))
    return b.slice(b.reshape(least, [blocks * block]), 0, count)
