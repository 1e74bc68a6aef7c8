"""Valid forms on which a builder fails with an internal error."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from trtmend.analysis import resize
from trtmend.analysis.data_sizes import has_size_from_data
from trtmend.analysis.traits import Trait, has
from trtmend.legality.problem import Code, Context, Problem
from trtmend.model.graph import Node, Tensor, reached
from trtmend.targets import control, forms

SCALAR_BIAS = Code("scalar-bias")
ELU_BETWEEN_LOOPS = Code("elu-between-loops")
RESIZE_AFTER_DATA_SIZE = Code("resize-after-data-size")


def problems(node: Node, context: Context) -> Iterator[Problem]:
    backend = context.backend
    if node.op in ("Add", "Sub") and not backend.has(forms.SCALAR_BIAS) and scalar_bias(node):
        cause = f"{backend.title} fails when it merges one number into the bias of a 1-D Conv"
        yield Problem(SCALAR_BIAS, cause, "Add the number to the Conv's bias.", lacks=forms.SCALAR_BIAS)
    elif (
        node.op == "Elu"
        and not backend.has(forms.ELU_BETWEEN_LOOPS)
        and (context.cautious or _lies_between_loops(node))
    ):
        cause = f"{backend.title} may fail on an Elu that follows a recurrent layer"
        yield Problem(ELU_BETWEEN_LOOPS, cause, "Use standard TensorRT.", lacks=forms.ELU_BETWEEN_LOOPS)
    elif (
        node.op in resize.OPS and not backend.has(control.RESIZE_AFTER_DATA_SIZE) and has_size_from_data(node.inputs[0])
    ):
        cause = f"{backend.title} may fail on a Resize of a tensor whose size is computed from data"
        yield Problem(RESIZE_AFTER_DATA_SIZE, cause, "Use standard TensorRT.", lacks=control.RESIZE_AFTER_DATA_SIZE)


def _lies_between_loops(node: Node) -> bool:
    def reaches_one(neighbours: Callable[[Node], list[Node]]) -> bool:
        others = (other for other in reached(node, neighbours) if other is not node)
        return any(has(other, Trait.RECURRENT) or other.kind in ("Loop", "Scan") for other in others)

    return reaches_one(lambda n: [x.producer for x in n.inputs if x.producer]) and reaches_one(
        lambda n: [reader for y in n.outputs for reader in y.consumers]
    )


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
