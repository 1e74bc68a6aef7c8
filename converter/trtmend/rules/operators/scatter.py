"""Scatter with a reduction: the updates are sorted by their target, and each run of one target is reduced.

A difference of running sums would be shorter, but would lose small sums beside large ones, and spread a NaN.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np

from trtmend.analysis.traits import ELEMENTWISE
from trtmend.legality.operators import UNSUPPORTED_FORM
from trtmend.model import types
from trtmend.model.dims import Dim
from trtmend.model.graph import Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Site
from trtmend.rules.operators.common import (
    ceil_div,
    column,
    delayed,
    every,
    floor_div,
    in_computing_type,
    padded_to,
    stored,
    zeros,
)
from trtmend.rules.operators.counting import digits_for, rising_order
from trtmend.targets.forms import MAX_TOP_K

Combine = Callable[[Value, Value], Value]

MAX_LENGTH = (1 << 31) - 1  # of an axis in TensorRT
MAX_TRACED_NODES = 8  # between an index and the Expand that repeats it
HALVINGS = 4  # rounds of pairing, which leave the doubling a sixteenth of the rows
SHORT_RUN = 64  # up to here doubling alone is as cheap
_COMBINE: dict[str, Combine] = {
    "none": lambda earlier, later: later,
    "add": operator.add,
    "mul": operator.mul,
    "max": lambda earlier, later: later.b.maximum(earlier, later),
    "min": lambda earlier, later: later.b.minimum(earlier, later),
}
_ON_BOOL = {"add": "max", "mul": "min"}
_ACTION = "reduced in runs, after a sort of the indices"


@lowering("ScatterND", fixes=[UNSUPPORTED_FORM], action=_ACTION)
def scatter_slices_by_sorting(
    b: Builder, data: Value, indices: Value, updates: Value, *, reduction: str, site: Site
) -> Value:
    """y[i] = data[i] ∘ updates[j] ∘ …, over the run of all j with indices[j] = i in the sorted indices"""
    depth, sizes = indices.shape[-1], b.dims(data)
    if not isinstance(depth, int):
        raise Declined("the length of its index tuples is not fixed")
    count, width = b.product(b.dims(indices)[:-1]), b.product(sizes[depth:])
    tuples = b.reshape(indices.cast(types.INT64), [count, depth])
    targets = b.full([count], 0, types.INT64) if depth == 0 else _offset(b, _columns(b, tuples, depth), sizes[:depth])
    table = b.reshape(data, [b.product(sizes[:depth]), width])
    return b.reshape(scattered_rows(site, table, targets, b.reshape(updates, [count, width]), reduction), sizes)


@lowering("ScatterElements", fixes=[UNSUPPORTED_FORM], action=_ACTION)
def scatter_elements_by_sorting(
    b: Builder, data: Value, indices: Value, updates: Value, *, axis: int, reduction: str = "none", site: Site
) -> Value:
    """y[…, i, …] = data[…, i, …] ∘ updates[…, j, …] ∘ …, over the run of all j whose index is i; whole rows at once"""
    axis %= data.rank
    # Exporters expand one index over the features. Those axes travel as a row, and are not sorted.
    carried = [
        other
        for other in range(data.rank)
        if other != axis
        and _is_uniform(indices.tensor, other)
        and site.ranges.equal(indices.shape[other], data.shape[other])
    ]
    indexed = [other for other in range(data.rank) if other not in carried]
    order, split = indexed + carried, len(indexed)
    data, indices, updates = (b.transpose(x, order) for x in (data, indices.cast(types.INT64), updates))
    sizes, counts = b.dims(data), b.dims(indices)[:split]
    first = _first_of_rows(b, indices, split) if carried else indices
    subscripts = [
        first if other == axis else column(b, b.arange(counts[place]), split - place - 1)
        for place, other in enumerate(indexed)
    ]
    count, width = b.product(counts), b.product(sizes[split:])
    targets = b.reshape(_offset(b, subscripts, sizes[:split]), [count])
    table = b.reshape(data, [b.product(sizes[:split]), width])
    result = b.reshape(scattered_rows(site, table, targets, b.reshape(updates, [count, width]), reduction), sizes)
    return b.transpose(result, [order.index(other) for other in range(data.rank)])


def _is_uniform(tensor: Tensor, axis: int, depth: int = MAX_TRACED_NODES) -> bool:
    """Whether the elements are provably equal along this axis."""
    if tensor.shape is None:
        return False
    if axis < 0 or tensor.shape[axis] == 1:
        return True
    if tensor.constant is not None:
        return not np.diff(tensor.constant, axis=axis).any()
    producer = tensor.producer
    if producer is None or depth == 0 or producer.kind not in {"Expand", "Tile", *ELEMENTWISE}:
        return False
    operands = producer.inputs[:1] if producer.kind in ("Expand", "Tile") else producer.inputs
    from_end = axis - len(tensor.shape)
    return all(x.shape is not None and _is_uniform(x, from_end + len(x.shape), depth - 1) for x in operands)


def _first_of_rows(b: Builder, indices: Value, split: int) -> Value:
    """A sum over one element, so that an empty row gives 0."""
    axes = list(range(split, indices.rank))
    first = b.op("Slice", indices, [0] * len(axes), [1] * len(axes), axes)
    return b.along("ReduceSum", first, axes, keepdims=0)


def _columns(b: Builder, tuples: Value, depth: int) -> list[Value]:
    if depth == 1:
        return [b.along("Squeeze", tuples, [1])]
    return [b.gather(tuples, position, 1) for position in range(depth)]


def _offset(b: Builder, subscripts: Sequence[Value], sizes: Sequence[Value]) -> Value:
    """The row-major position. A negative subscript counts from the end."""
    offset = b.constant(0)
    for subscript, size in zip(subscripts, sizes, strict=True):
        offset = offset * size + subscript + (subscript < 0).cast(types.INT64) * size
    return offset


def scattered_rows(site: Site, table: Value, targets: Value, updates: Value, reduction: str) -> Value:
    """Each row of `updates` is combined into the row of `table` that it targets."""
    if reduction not in (*_COMBINE, "mean"):
        raise Declined(f"the standard has no reduction '{reduction}'")
    if table.dtype == types.UINT64 and reduction in ("max", "min", "mean"):
        raise Declined(f"no form of '{reduction}' is known for uint64")
    runs = _Runs(site, targets, table)
    start, rows = in_computing_type(table), in_computing_type(updates)
    if reduction == "mean":
        return _mean(site.b, runs, start, rows).cast(table.dtype)
    combine = _COMBINE[_ON_BOOL.get(reduction, reduction) if table.dtype == types.BOOL else reduction]
    return runs.reduce(start, rows, combine).cast(table.dtype)


def _mean(b: Builder, runs: _Runs, start: Value, rows: Value) -> Value:
    ones = [zeros(b, [b.dim(x, 0), 1], types.INT64) + 1 for x in (start, rows)]
    count = runs.reduce(ones[0], ones[1], operator.add)
    if start.dtype == types.FLOAT:
        return runs.reduce(start, rows, operator.add) / count.cast(types.FLOAT)
    # Summed in two halves, which cannot overflow.
    start, rows, base = start.cast(types.INT64), rows.cast(types.INT64), 1 << 32
    high = runs.reduce(floor_div(start, base), floor_div(rows, base), operator.add)
    low = runs.reduce(start % base, rows % base, operator.add)
    return floor_div(high, count) * base + (high % count * base + low) / count


def _bound(site: Site, size: Dim) -> int:
    bound = site.ranges.most(size)
    return MAX_LENGTH if bound is None else min(bound, MAX_LENGTH)


class _Runs:
    """The updates in the order of their targets, with spare ones at the end that target a spare row."""

    def __init__(self, site: Site, targets: Value, table: Value) -> None:
        b, known = site.b, targets.constant
        most, largest = (_bound(site, x.shape[0]) for x in (targets, table))
        self.b, self.longest = b, most if known is None else int(np.unique(known, return_counts=True)[1].max(initial=0))
        self.halvings = HALVINGS if self.longest > SHORT_RUN else 0
        is_short = known is not None or most < MAX_TOP_K
        multiple = 1 << self.halvings if is_short else digits_for(largest)[1]
        places, self.count = b.dim(table, 0), ceil_div(b.dim(targets, 0) + 1, multiple) * multiple
        targets = b.concat([targets, b.expand(places, [self.count - b.dim(targets, 0)])])
        if targets.constant is not None:
            self.order = b.constant(np.argsort(targets.constant, kind="stable"), types.INT64)
        elif is_short:
            self.order = b.ops("TopK", 2, -targets, b.vector([self.count]))[1]
        else:
            self.order = rising_order(b, targets, largest)
        self.targets = _rows(b, targets, self.order)
        # For each place, the position after the end of its run; 0 if it has none.
        ends_run = ~b.equal(self.targets, delayed(b, self.targets, 0, -1, -1))
        slots = column(b, b.where(ends_run, self.targets, places))
        ends = b.op("ScatterND", zeros(b, [places + 1], types.INT64), slots, b.arange(self.count) + 1)
        self.ends = b.slice(ends, 0, places)

    def reduce(self, start: Value, rows: Value, combine: Combine) -> Value:
        b = self.b
        ordered = _rows(b, padded_to(b, rows, 0, self.count), self.order)
        running = _running(b, self.targets, ordered, combine, self.halvings, self.longest)
        totals = _rows(b, running, b.maximum(self.ends - 1, 0))
        return b.where(column(b, self.ends > 0), combine(start, totals), start)


def _running(b: Builder, targets: Value, rows: Value, combine: Combine, halvings: int, longest: int) -> Value:
    """Each row combined with all the earlier rows of its target."""
    count = b.dim(rows, 0)

    def joined(belongs: Value, earlier: Value, later: Value) -> Value:
        return b.where(column(b, belongs), combine(earlier, later), later)

    if not halvings:
        for bit in range(max(longest - 1, 0).bit_length()):
            belongs = b.equal(delayed(b, targets, 0, 1 << bit, -1), targets)
            rows = stored(b, joined(belongs, delayed(b, rows, 0, 1 << bit, 0), rows))
        return rows
    (even_targets, odd_targets), (even, odd) = ([every(b, x, i, count, 2, 0) for i in (0, 1)] for x in (targets, rows))
    pairs = joined(b.equal(even_targets, odd_targets), even, odd)
    odd = _running(b, odd_targets, pairs, combine, halvings - 1, longest // 2 + 2)
    even = joined(b.equal(delayed(b, odd_targets, 0, 1, -1), even_targets), delayed(b, odd, 0, 1, 0), even)
    return b.reshape(b.stack([even, odd], 1), [count, b.dim(rows, 1)])


def _rows(b: Builder, x: Value, positions: Value) -> Value:
    """ONNX Runtime's Gather is slow on single elements."""
    if x.shape[1:] not in ((), (1,)) or x.constant is not None:
        return b.gather(x, positions)
    return b.op("GatherElements", x, column(b, positions, x.rank - 1))
