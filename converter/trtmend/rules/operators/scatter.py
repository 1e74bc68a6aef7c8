"""Scatter with a reduction, as rows that are combined into the rows of a table."""

from __future__ import annotations

from collections.abc import Sequence

from trtmend.analysis.uniform import is_uniform
from trtmend.legality.operators import UNSUPPORTED_FORM
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Site
from trtmend.rules.operators.common import (
    column,
    floor_div,
    in_computing_type,
    zeros,
)
from trtmend.rules.operators.runs import REDUCTIONS, reduced_into

_ON_BOOL = {"add": "max", "mul": "min"}
_ACTION = "reduced in runs after a sort of the indices, or by comparison if the places are few"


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
        and is_uniform(indices.tensor, other - data.rank)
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
    if reduction not in (*REDUCTIONS, "none", "mean"):
        raise Declined(f"the standard has no reduction '{reduction}'")
    if table.dtype == types.UINT64 and reduction in ("max", "min", "mean"):
        raise Declined(f"no form of '{reduction}' is known for uint64")
    start, rows = in_computing_type(table), in_computing_type(updates)
    if reduction == "mean":
        return _mean(site, start, targets, rows).cast(table.dtype)
    chosen = REDUCTIONS.get(_ON_BOOL.get(reduction, reduction) if table.dtype == types.BOOL else reduction)
    return reduced_into(site, start, targets, rows, chosen).cast(table.dtype)


def _mean(site: Site, start: Value, targets: Value, rows: Value) -> Value:
    b = site.b

    def total(first: Value, others: Value) -> Value:
        return reduced_into(site, first, targets, others, REDUCTIONS["add"])

    count = total(*(zeros(b, [b.dim(x, 0), 1], types.INT64) + 1 for x in (start, rows)))
    if start.dtype == types.FLOAT:
        return total(start, rows) / count.cast(types.FLOAT)
    # Summed in two halves, which cannot overflow.
    start, rows, base = start.cast(types.INT64), rows.cast(types.INT64), 1 << 32
    high, low = total(floor_div(start, base), floor_div(rows, base)), total(start % base, rows % base)
    return floor_div(high, count) * base + (high % count * base + low) / count
