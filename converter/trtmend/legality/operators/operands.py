"""Operands that TensorRT refuses: of the wrong type, spelt as left out, or axes that are no stored constant."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from trtmend.analysis.conditionals import deciding_inputs
from trtmend.analysis.traits import Trait, kinds_with
from trtmend.legality.backend import ALWAYS, Feature
from trtmend.legality.problem import Code, Context, Problem
from trtmend.legality.tensors import LACKING_IN
from trtmend.model import types
from trtmend.model.graph import Node, Tensor

COMPUTED_AXES = Code("computed-axes")
EMPTY_OPERAND = Code("empty-operand")
OPERAND_TYPE = Code("operand-type")

FOLDS_AXES = Feature(rtx=ALWAYS)

_REDUCTIONS = kinds_with(Trait.REDUCES)
AXES_OPERAND = {**dict.fromkeys((*_REDUCTIONS, "CumSum", "Squeeze", "Unsqueeze"), 1), "Slice": 3, "Pad": 3}
_COUNTS_EMPTY_OPERANDS = ("Conv", "Dropout", "Gemm", "Slice", "Split", "Squeeze", "Trilu")
_HALVES = (types.FLOAT16, types.BFLOAT16)
REFUSED_TYPES: dict[str, tuple[int, ...]] = {
    **{op: tuple(dtype for dtype in LACKING_IN if op in LACKING_IN[dtype]) for op in LACKING_IN[types.BFLOAT16]},
    "Range": _HALVES,
    "ReduceMax": (types.BOOL,),
    "ReduceMin": (types.BOOL,),
    "Relu": (types.INT32,),
    **dict.fromkeys(("PRelu", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"), (types.INT32, types.INT64)),
    "Mod": (types.FLOAT, *_HALVES),
    "GridSample": (types.BOOL, types.INT32, types.INT64),
}


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if node.op in _COUNTS_EMPTY_OPERANDS and not node.inputs[-1].name and _reads_last_operand(node):
        cause = f"TensorRT's {node.op} fails on a last input that is spelt as an empty name"
        yield Problem(EMPTY_OPERAND, cause, "Leave that input off the node.")
    if cause := _type_cause(node):
        yield Problem(OPERAND_TYPE, cause, "Cast to float before this operator.")
    axes = node.input(AXES_OPERAND[node.op]) if node.op in AXES_OPERAND else None
    if axes and not _is_readable(node, axes, context):
        yield _axes_problem(node, axes)


def _reads_last_operand(node: Node) -> bool:
    return node.op != "Dropout" or len(node.inputs) == 3


def _type_cause(node: Node) -> str:
    if node.op not in REFUSED_TYPES or node.attrs.get("fmod"):
        return ""
    dtype = node.inputs[0].dtype
    if dtype in REFUSED_TYPES[node.op]:
        return (
            f"TensorRT's {node.op} does not take {types.name(dtype)}{' unless fmod is 1' if node.op == 'Mod' else ''}"
        )
    if node.op == "GridSample" and len({tensor.dtype for tensor in node.inputs} & {types.FLOAT, *_HALVES}) > 1:
        return "TensorRT's GridSample needs its data and its grid in one type"
    return ""


def _is_readable(node: Node, axes: Tensor, context: Context) -> bool:
    if axes.stored or axes.default or axes.static_shape == (0,):
        return True
    if deciding_inputs(axes):
        return False
    if node.op not in _REDUCTIONS:
        return context.backend.has(FOLDS_AXES) or not axes.is_constant
    producer = axes.producer
    is_copy = producer is not None and producer.kind in ("Identity", "Cast") and context.backend.has(FOLDS_AXES)
    return is_copy and producer is not None and _is_readable(node, producer.inputs[0], context)


def _axes_problem(node: Node, axes: Tensor) -> Problem:
    inputs = [tensor.name for tensor in deciding_inputs(axes)]
    word = "axis" if node.op == "CumSum" else "axes"
    if not inputs:
        cause = f"TensorRT's {node.op} needs its {word} stored in the model, not computed"
        return Problem(COMPUTED_AXES, cause, f"Export the {word} as a constant.")
    cause = f"TensorRT's {node.op} needs its {word} when it builds, not from the input {', '.join(map(repr, inputs))}"
    flags = " ".join(f"--set {shlex.quote(f'{name}=VALUE')}" for name in inputs)
    # The parser takes some of these, and the build then waits for a range of values that would not help.
    return Problem(COMPUTED_AXES, cause, f"Fix the {word} with {flags}.", miscomputes=True)
