"""Updates of the rows that a mask selects, with no size from data."""

from __future__ import annotations

from trtmend.analysis.data_sizes import mask_counted_by
from trtmend.model import dims, types
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.data_sizes.all_rows import AllRows
from trtmend.rules.data_sizes.rows import ROW_NUMBER, Rows
from trtmend.targets.operators import NON_ZERO

_SELECTABLE = (types.FLOAT, types.FLOAT16, types.INT32, types.INT64)  # every runtime has a Where for these


@rule(
    "ScatterND",
    "ScatterElements",
    action="the update is computed for all rows, and the mask picks which of them count",
    reason="the number of rows that it writes is computed from data",
)
def update_under_mask(site: Site) -> Outcome:
    """Scatter(y, NonZero(m), f(x[NonZero(m)])) = Where(m, f(x), y), where f treats each row by itself"""
    node, (data, indices, updates) = site.node, site.inputs
    symbols = dims.symbols(indices.shape[0]) if indices.rank else ()
    counts = [symbol for symbol in symbols if mask_counted_by(symbol) is not None]
    if site.context.backend.has(NON_ZERO) or len(counts) != 1:
        raise Declined("no mask selects its rows, or TensorRT can count them")
    full = AllRows(site, counts[0])
    if full.is_selected(data.tensor) or updates.shape[:1] != indices.shape[:1]:
        raise Declined("its result has a size from data")
    places, values = full.of(indices.tensor), full.of(updates.tensor)
    if ROW_NUMBER in (*(places.columns or ()), *(values.columns or ())):
        raise Declined("it depends on the order of the selected rows")
    if node.op == "ScatterElements":
        is_by_rows = node.attrs.get("axis", 0) % data.rank == 0 and indices.shape[1:] == data.shape[1:]
        if not is_by_rows or len(places.columns or ()) != 1:
            raise Declined("it does not write whole rows")
    selected = _by_where(site, full, places, values)
    return _with_spare_row(site, full, places, values) if selected is None else selected


def _by_where(site: Site, full: AllRows, places: Rows, values: Rows) -> Value | None:
    """Where the indices are the mask's own coordinates."""
    b, node, (data, indices, _) = site.b, site.node, site.inputs
    depth = 1 if node.op == "ScatterElements" else indices.shape[1] if indices.rank == 2 else None
    axes = full.covered_axes(places, data.shape[:depth]) if isinstance(depth, int) else None
    reduction, mask = node.attrs.get("reduction", "none"), places.mask
    if axes is None or mask is None or data.dtype not in _SELECTABLE:
        return None
    others = [axis for axis in range(mask.rank) if axis not in axes]
    if reduction != "add" and (others or reduction != "none"):
        return None
    updates = full.on_mask_axes(values, mask)
    mask = b.unsqueeze(mask, *range(mask.rank, updates.rank))
    order = [*(sorted(axes).index(axis) for axis in axes), *range(len(axes), data.rank)]
    if reduction == "none":
        return b.where(b.transpose(mask, order), b.transpose(updates, order), data)
    return data + b.transpose(b.along("ReduceSum", b.where(mask, updates, 0), others, keepdims=0), order)


def _with_spare_row(site: Site, full: AllRows, places: Rows, values: Rows) -> Value:
    """The rows that are not selected are written to a row past the end, which is then cut off."""
    b, node, (data, indices, _) = site.b, site.node, site.inputs
    length, kept = b.dim(data, 0), b.unsqueeze(full.kept(indices.tensor), *range(1, indices.rank))
    depth = indices.shape[-1] if node.op == "ScatterND" else 1
    if not isinstance(depth, int) or not all(site.ranges.at_least(dim, 1) for dim in data.shape[1:depth]):
        raise Declined("it may write to an empty tensor")
    spare = b.vector([length, *[0] * (depth - 1)]).cast(indices.dtype)
    index = full.widened(places).value
    index = b.where(kept, b.where(index < 0, index + spare, index), spare)
    padded = b.concat([data, b.full([1, *b.dims(data)[1:]], 0, data.dtype)])
    [written] = b.like(node, [padded, index, full.widened(values).value])
    return b.slice(written, 0, length)
