"""Sizes that depend on the values of tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator

from trtmend.analysis.conditionals import deciding_inputs
from trtmend.analysis.traits import shape_operands
from trtmend.analysis.values import MAX_SYMBOLIC_ELEMENTS
from trtmend.legality.backend import DATA_SIZED_LAYERS
from trtmend.legality.problem import MISSING_OPERATOR, Code, Context, Problem
from trtmend.model import types
from trtmend.model.graph import Node, Tensor

SHAPE_FROM_INPUT = Code("shape-from-input")
SHAPE_FROM_DATA = Code("shape-from-data")

_DATA_SIZED_LAYERS = ("NonZero", "NonMaxSuppression", "RoiAlign", "DeformConv")


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if node.op in ("Compress", "Unique", "MaxRoiPool"):
        yield Problem(MISSING_OPERATOR, f"TensorRT has no {node.op}", "Compute it outside the engine.")
    elif node.op in _DATA_SIZED_LAYERS and not context.backend.has(DATA_SIZED_LAYERS):
        advice = "Use standard TensorRT, or cut the model before this operator."
        yield Problem(MISSING_OPERATOR, f"{context.backend.title} has no {node.op}", advice, standard_accepts=True)
    yield from _runtime_shape_problems(node, context)


def can_be_shape_input(tensor: Tensor) -> bool:
    return tensor.dtype in (types.INT32, types.INT64) and _is_short(tensor)


def _is_short(tensor: Tensor) -> bool:
    return tensor.static_shape is not None and math.prod(tensor.static_shape) <= MAX_SYMBOLIC_ELEMENTS


def unusable_shape_sources(node: Node) -> list[Tensor]:
    """The inputs whose values set the size of this node's result, and that TensorRT cannot take as shape inputs."""
    sources = [source for tensor in shape_operands(node) for source in deciding_inputs(tensor)]
    return [source for source in sources if not can_be_shape_input(source)]


def _runtime_shape_problems(node: Node, context: Context) -> Iterator[Problem]:
    unusable = unusable_shape_sources(node)
    if not unusable:
        return
    if all(_is_short(source) for source in unusable):
        name = unusable[0].name
        cause = f"the size of the result depends on the value of the {types.name(unusable[0].dtype)} input '{name}'"
        advice = f"Fix it with --set {name}=VALUE, or give the model the sizes as an int64 input."
        yield Problem(SHAPE_FROM_INPUT, cause, advice)
    elif not context.backend.has(DATA_SIZED_LAYERS):
        advice = "Use standard TensorRT, or cut the model here and pass the size to the second part."
        cause = "the size of the result depends on computed values, which TensorRT-RTX cannot use as shapes"
        yield Problem(SHAPE_FROM_DATA, cause, advice, standard_accepts=True)
