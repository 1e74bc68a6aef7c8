"""Tensors that are written out only for a broadcasting operator to read."""

from __future__ import annotations

from trtmend.analysis import shapes
from trtmend.analysis.traits import BROADCASTING
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, speedup


@speedup(
    *BROADCASTING,
    action="dropped, as its reader broadcasts by itself",
    reason="the Expand writes out a tensor that broadcasting does not need",
)
def drop_expand(site: Site) -> Outcome:
    """op(Expand(a, s), b) = op(a, b), where both have one shape for every input size"""
    node = site.node
    operand_shapes = [tensor.shape for tensor in node.inputs if tensor.shape is not None]
    if site.context.source_opset < 11 or len(operand_shapes) < len(node.inputs):
        raise Declined("it is of an old opset, or a rank is not known")
    for position, tensor in enumerate(node.inputs):
        expand = tensor.producer
        if not expand or expand.kind != "Expand" or expand.made_by or tensor.exits:
            continue
        small = expand.inputs[0]
        if small.shape is None or any(reader.kind not in BROADCASTING for reader in tensor.consumers):
            continue
        if (
            shapes.broadcast([*operand_shapes[:position], small.shape, *operand_shapes[position + 1 :]])
            == node.outputs[0].shape
        ):
            operands = site.inputs
            operands[position] = site.b.value(small)
            return Replacement({node.outputs[0]: site.b.like(node, operands)[0]}, subject=expand)
    raise Declined("no operand is an Expand that broadcasting makes needless")
