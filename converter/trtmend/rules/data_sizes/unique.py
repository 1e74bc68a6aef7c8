"""Unique, by sorting."""

from __future__ import annotations

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering
from trtmend.rules.data_sizes.compaction import true_positions

_COMPARED_AS = {types.BOOL: types.INT32, types.FLOAT16: types.FLOAT, types.BFLOAT16: types.FLOAT}
_LEVELS = 30  # a tensor has fewer than 2^31 elements
# Each pass of a bitonic sort compares within blocks: the first of a level by mirroring, the others by halves.
_PASSES = [(2 << step, int(step == level)) for level in range(_LEVELS) for step in range(level, -1, -1)]


@lowering("Unique", action="computed by sorting, and comparing neighbours")
def unique_by_sorting(b: Builder, x: Value, *, axis: int | None = None, sorted: int) -> list[Value]:
    """Unique(x) = the elements of sort(x) that differ from the one before"""
    if axis is None:
        x, axis = b.reshape(x, [b.product(b.dims(x))]), 0
    items = b.move_axis(x, axis, 0)
    count, *others = b.dims(items)
    keys = b.reshape(items.cast(_COMPARED_AS.get(x.dtype, x.dtype)), [count, b.product(others)])
    positions = b.arange(count)
    order = _sorting_order(b, keys)
    ordered = b.gather(keys, order)
    differs = ~b.equal(ordered, b.gather(ordered, b.maximum(positions - 1, 0)))
    starts_group = b.equal(positions, 0) | (b.along("ReduceSum", differs.cast(types.INT32), [1], keepdims=0) > 0)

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


def _sorting_order(b: Builder, keys: Value) -> Value:
    """The positions of the rows in lexicographic order, equal ones by position. It takes n log² n steps."""
    count = b.dim(keys, 0)
    positions = b.arange(count)
    levels = b.op("ReduceSum", b.where(b.constant([1 << n for n in range(_LEVELS)]) < count, 1, 0), keepdims=0)
    blocks, mirrors = (b.constant(column) for column in zip(*_PASSES, strict=True))

    def one_pass(number: Value, order: Value) -> list[Value]:
        block = b.gather(blocks, number)
        start = positions / block * block
        offset, half = positions - start, block / 2
        across = b.where(offset < half, offset + half, offset - half)
        partner = start + b.where(b.gather(mirrors, number) > 0, block - 1 - offset, across)
        partner = b.where(partner < count, partner, positions)
        low, high = b.gather(order, b.minimum(positions, partner)), b.gather(order, b.maximum(positions, partner))
        swaps = _comes_after(b, b.gather(keys, low), b.gather(keys, high), low > high)
        return [b.op("Identity", b.constant(True)), b.where(swaps, b.gather(order, partner), order)]

    return b.loop(b.maximum(levels * (levels + 1) / 2, 1), b.constant(True), [positions], one_pass)[0]


def _comes_after(b: Builder, left: Value, right: Value, if_equal: Value) -> Value:
    """For each row."""
    signs = (left > right).cast(types.FLOAT) - (left < right).cast(types.FLOAT)
    if left.shape[1] != 1:
        signs = b.op("GatherElements", signs, b.op("ArgMax", abs(signs), axis=1), axis=1)
    sign = b.along("Squeeze", signs, [1])
    return (sign > 0) | (b.equal(sign, 0) & if_equal)
