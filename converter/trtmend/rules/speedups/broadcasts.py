"""Tensors that are written out only for a broadcasting operator to read."""

from __future__ import annotations

from trtmend.analysis import shapes
from trtmend.analysis.traits import BROADCASTING
from trtmend.model.graph import Node
from trtmend.model.marks import Mark
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, speedup

_READERS = BROADCASTING | {"MatMul"}
_PARTLY_DROPPED = Mark("an Expand that some of its readers no longer read")


@speedup(
    *_READERS,
    action="dropped, as its readers broadcast by themselves",
    reason="it writes out a tensor that broadcasting does not need",
)
def drop_expand(site: Site) -> Outcome:
    """op(Expand(a, s), b) = op(Tile(a, r), b) = op(a, b), where all have one shape for every input size"""
    node = site.node
    if site.context.source_opset < 11 or any(tensor.shape is None for tensor in node.inputs):
        raise Declined("it is of an old opset, or a rank is not known")
    for position, tensor in enumerate(node.inputs):
        expand = tensor.producer
        if expand and _only_repeats(expand) and _is_written_out(expand) and _does_without(node, position):
            operands = site.inputs
            operands[position] = site.b.value(expand.inputs[0])
            expand.mark(_PARTLY_DROPPED)
            return Replacement({node.outputs[0]: site.b.like(node, operands)[0]}, subject=expand)
    raise Declined("no operand is an Expand that broadcasting makes needless")


def _only_repeats(node: Node) -> bool:
    if node.kind not in ("Expand", "Tile") or node.made_by or node.inputs[0].shape is None:
        return False
    pairs = zip(node.inputs[0].shape, node.outputs[0].shape or (), strict=False)
    return node.op == "Expand" or all(size in (1, tiled) for size, tiled in pairs)


def _is_written_out(expand: Node) -> bool:
    """TensorRT fuses it into a lone elementwise reader, as which an outer product counts."""
    result = expand.outputs[0]
    readers = list(dict.fromkeys(result.consumers))
    if result.exits or any(reader.kind not in _READERS for reader in readers):
        return False
    sums = any(reader.op == "MatMul" and (reader.inputs[0].shape or ())[-1:] != (1,) for reader in readers)
    return sums or len(readers) > 1 or _PARTLY_DROPPED in expand.marks


def _does_without(reader: Node, position: int) -> bool:
    operands = [tensor.shape or () for tensor in reader.inputs]
    large, small = operands[position], reader.inputs[position].inputs[0].inputs[0].shape
    operands[position] = small
    if reader.op != "MatMul":
        return shapes.broadcast(operands) == reader.outputs[0].shape
    if min(map(len, operands)) < 2 or small[-2:] != large[-2:]:
        return False
    return shapes.broadcast([shape[:-2] for shape in operands]) == (reader.outputs[0].shape or ())[:-2]
