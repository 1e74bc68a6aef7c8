"""Target shapes and axes that TensorRT cannot read."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.analysis.traits import ELEMENTWISE, Trait, kinds_with, shape_operands
from trtmend.analysis.values import elements_of, is_given
from trtmend.legality.problem import Code, Context, Problem
from trtmend.model import dims
from trtmend.model.graph import Node, Tensor, reached
from trtmend.targets.forms import TARGETS_OF_ANY_LENGTH

EXPAND_MINUS_ONE = Code("expand-minus-one")
TARGET_LENGTH = Code("target-length")
SQUEEZE_AXES = Code("squeeze-axes")
SLICE_AXES = Code("slice-axes")

_SHAPE_ARITHMETIC = ELEMENTWISE | kinds_with(Trait.KEEPS_VALUES) & kinds_with(Trait.MOVES)


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if node.op in ("Expand", "Tile"):
        yield from _target_problems(node, context)
    elif node.op == "Squeeze" and not is_given(node, 1, "axes") and _squeezes_by_range(node, context):
        cause = "TensorRT cannot tell which dynamic axes a Squeeze without axes removes"
        yield Problem(SQUEEZE_AXES, cause, miscomputes=True)
    elif node.op == "Slice" and _lacks_needed_axes(node):
        yield Problem(SLICE_AXES, "TensorRT needs the axes of a Slice whose computed bounds cover only some of them")


def _lacks_needed_axes(node: Node) -> bool:
    starts = elements_of(node.input(1))
    return (
        bool(starts)
        and not node.input(3)
        and len(starts or ()) < (node.inputs[0].rank or 0)
        and not all(x.stored for x in node.inputs[1:3])
    )


def decides_a_shape(tensor: Tensor) -> bool:
    def results(x: Tensor) -> list[Tensor]:
        return [y for node in x.consumers if node.kind in _SHAPE_ARITHMETIC for y in node.outputs]

    return any(x in shape_operands(node) for x in reached(tensor, results) for node in x.consumers)


def _target_problems(node: Node, context: Context) -> Iterator[Problem]:
    target = node.inputs[1]
    if node.op == "Expand" and -1 in (elements_of(target) or []):
        yield Problem(EXPAND_MINUS_ONE, "the target shape holds -1, which only PyTorch reads as 'keep this size'")
    # A length that is merely unknown here may be plain to TensorRT; one that follows the input sizes is not.
    length = target.shape[0] if target.shape else 0
    if isinstance(length, int) or dims.depends_on(length, "derived"):
        return
    sets_rank = node.op == "Expand" and not context.ranges.at_least(node.inputs[0].rank or 0, length)
    if sets_rank or context.cautious or not context.backend.has(TARGETS_OF_ANY_LENGTH):
        advice = "Give the target shape a fixed length."
        yield Problem(TARGET_LENGTH, "the length of the target shape is not fixed", advice)


def _squeezes_by_range(node: Node, context: Context) -> bool:
    dynamic = [dim for dim in node.inputs[0].shape or () if isinstance(dim, dims.Expr)]
    return bool(dynamic) and all(dims.symbols(dim) <= context.ranges.sizes.keys() for dim in dynamic)
