"""Valid forms on which the builder of TensorRT-RTX 1.7 fails with an internal error."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.analysis import resize
from trtmend.analysis.data_sizes import has_size_from_data
from trtmend.legality.backend import ALWAYS, Feature
from trtmend.legality.problem import Code, Context, Problem
from trtmend.model.graph import Node, Tensor

SCALAR_BIAS = Code("scalar-bias")
RESIZE_AFTER_DATA_SIZE = Code("resize-after-data-size")

_OWN_BUILDER = Feature(rtx=ALWAYS)


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if not context.backend.has(_OWN_BUILDER):
        return
    if node.op in ("Add", "Sub") and scalar_bias(node):
        cause = "TensorRT-RTX fails when it merges one number into the bias of a 1-D Conv"
        yield Problem(SCALAR_BIAS, cause, "Add the number to the Conv's bias.", standard_accepts=True)
    elif node.op in resize.OPS and has_size_from_data(node.inputs[0]):
        cause = "TensorRT-RTX may fail on a Resize of a tensor whose size is computed from data"
        yield Problem(RESIZE_AFTER_DATA_SIZE, cause, "Use standard TensorRT.", standard_accepts=True)


def scalar_bias(node: Node) -> tuple[Tensor, Tensor] | None:
    """The result of a 1-D Conv that only this Add or Sub reads, and what holds the one number that shifts it."""
    for result, shift in (node.inputs, node.inputs[::-1]) if node.op == "Add" else (node.inputs,):
        is_conv = result.rank == 3 and result.producer is not None and result.producer.kind == "Conv"
        readers = [reader for reader in result.consumers if reader.kind != "Shape"]
        if is_conv and readers == [node] and not result.exits and _is_one_number(shift):
            return (result, shift) if node.outputs[0].shape == result.shape else None
    return None


def _is_one_number(tensor: Tensor) -> bool:
    node = tensor.producer
    if node and node.kind in ("ConstantOfShape", "Expand"):
        return node.op == "ConstantOfShape" or _is_one_number(node.inputs[0])
    return tensor.is_constant and set(tensor.shape or ()) <= {1}
