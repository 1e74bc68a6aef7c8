"""Operands and results of NVIDIA's own plugins, put so that those are right."""

from __future__ import annotations

from trtmend.legality.misread import plugins
from trtmend.legality.operators.operands import OPERAND_TYPE
from trtmend.model import types
from trtmend.rewriting.builder import Value
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.operators.common import column


@rule("ScatterElements", fixes=[plugins.SCATTER_INDICES, OPERAND_TYPE], action="given indices that its plugin reads")
def address_scatter_plainly(site: Site) -> Outcome:
    """ScatterElements(x, i, u) = the same with i ≥ 0 in int64; where u is smaller than x, on all three flattened"""
    b, node, (data, indices, updates) = site.b, site.node, site.inputs
    axis, places = node.attrs.get("axis", 0) % data.rank, indices.cast(types.INT64)
    if plugins.may_be_negative(indices.tensor):
        places = b.where(places < 0, places + b.dim(data, axis), places)
    if plugins.spans_the_data(node, site.context):
        return b.like(node, [data, _not_negative(places), updates])
    sizes, counts = b.dims(data), b.dims(updates)
    offsets = b.constant(0)
    for other, size in enumerate(sizes):
        offsets = offsets * size + (
            places if other == axis else column(b, b.arange(counts[other]), data.rank - other - 1)
        )
    flat_data = b.reshape(data, [b.product(sizes)])
    flat_offsets, flat_updates = (b.reshape(x, [b.product(counts)]) for x in (offsets, updates))
    [y] = b.like(node, [flat_data, _not_negative(flat_offsets), flat_updates], axis=0)
    return b.reshape(y, sizes)


def _not_negative(places: Value) -> Value:
    """They are so already. The Max shows that to whoever reads the model next."""
    return places.b.maximum(places, 0) if plugins.may_be_negative(places.tensor) else places


@rule("RoiAlign", fixes=[plugins.EMPTY_ROI], action="given zeros for its empty boxes")
def clear_empty_boxes(site: Site) -> Outcome:
    """RoiAlign(x, boxes) = Where(the box has a width and a height, RoiAlign(x, boxes), 0)"""
    b, node = site.b, site.node
    [y] = b.like(node, site.inputs)
    assert y.tensor.producer
    y.tensor.producer.mark(plugins.EMPTY_ROIS_UNUSED)
    left, top, right, bottom = (
        b.gather(site.inputs[1] * node.attrs.get("spatial_scale", 1.0) - 0.5, place, 1) for place in range(4)
    )
    return b.where(column(b, (right > left) & (bottom > top), 3), y, 0)
