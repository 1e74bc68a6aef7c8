"""Operands that TensorRT refuses: of the wrong type, spelt as left out, or axes that are no stored constant."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from trtmend.analysis.conditionals import deciding_inputs
from trtmend.analysis.traits import Trait, has, kinds_with
from trtmend.legality.misread.plugins import is_plugin_scatter
from trtmend.legality.problem import Code, Context, Problem
from trtmend.model import types
from trtmend.model.graph import Node, Tensor
from trtmend.targets import forms

COMPUTED_AXES = Code("computed-axes")
EMPTY_OPERAND = Code("empty-operand")
OPERAND_TYPE = Code("operand-type")

ZERO_STATE = Code("zero-state")

_REDUCTIONS = kinds_with(Trait.REDUCES)
AXES_OPERAND = {**dict.fromkeys((*_REDUCTIONS, "CumSum", "Squeeze", "Unsqueeze"), 1), "Slice": 3, "Pad": 3}
_COUNTS_EMPTY_OPERANDS = ("Conv", "DeformConv", "Dropout", "Gemm", "Slice", "Split", "Squeeze", "Trilu")


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if _ends_in_an_empty_name(node, context):
        cause = f"TensorRT's {node.op} fails on a last input or output that is spelt, but empty"
        yield Problem(EMPTY_OPERAND, cause, "Leave that off the node.")
    if cause := _type_cause(node, context):
        yield Problem(OPERAND_TYPE, cause, "Cast to float before this operator.")
    elif missing_states(node) and not context.backend.has(forms.HALF_ZERO_STATES):
        cause = f"{context.backend.title} starts it from zeros in float32, which do not fit its 16-bit floats"
        yield Problem(ZERO_STATE, cause, "Give it an initial state.")
    axes = node.input(AXES_OPERAND[node.op]) if node.op in AXES_OPERAND else None
    if axes and not _is_readable(node, axes, context):
        yield _axes_problem(node, axes)


def missing_states(node: Node) -> list[int]:
    """The positions of the initial states that a recurrent layer in 16-bit floats leaves out."""
    if not has(node, Trait.RECURRENT) or node.inputs[0].dtype not in types.HALVES:
        return []
    return [position for position in ((5, 6) if node.op == "LSTM" else (5,)) if not node.input(position)]


def is_left_out(node: Node, tensor: Tensor) -> bool:
    return not tensor.name or (node.op == "Resize" and tensor.static_shape == (0,))


def _ends_in_an_empty_name(node: Node, context: Context) -> bool:
    backend = context.backend
    if (
        not node.outputs[-1].name
        and node.op in forms.EMPTY_LAST_OUTPUT
        and not backend.has(forms.EMPTY_LAST_OUTPUT[node.op])
    ):
        return True
    if not node.inputs or not is_left_out(node, node.inputs[-1]):
        return False
    if node.op == "Resize":
        return bool(node.inputs[-1].name)
    if node.op in forms.EMPTY_LAST_INPUT:
        return not backend.has(forms.EMPTY_LAST_INPUT[node.op])
    return node.op in _COUNTS_EMPTY_OPERANDS and (node.op != "Dropout" or len(node.inputs) == 3)


def _type_cause(node: Node, context: Context) -> str:
    if not node.inputs:
        return ""
    backend, dtype = context.backend, node.inputs[0].dtype
    if backend.parses(node.op) and backend.refuses_type(node.op, types.name(dtype)):
        return f"the {node.op} of {backend} does not take {types.name(dtype)}"
    if node.op == "Mod" and dtype in (types.FLOAT, *types.HALVES) and not node.attrs.get("fmod"):
        return f"TensorRT's Mod does not take {types.name(dtype)} unless fmod is 1"
    if node.op == "GridSample" and _mixes_floats(node):
        return "TensorRT's GridSample needs its data and its grid in one type"
    if node.op == "BatchNormalization" and _mixes_floats(node) and not backend.has(forms.MIXED_BATCH_NORMALIZATION):
        return f"{backend.lacking(forms.MIXED_BATCH_NORMALIZATION)} needs the operands of a {node.op} in one type"
    if node.op == "IsInf" and dtype in types.HALVES and not backend.has(forms.HALF_SIGNED_INFINITY):
        has_both = node.attrs.get("detect_negative", 1) and node.attrs.get("detect_positive", 1)
        return "" if has_both else f"{backend.title} finds the sign of an infinity only in float32"
    if has(node, Trait.RECURRENT) and dtype in types.HALVES and node.input(4):
        return "" if backend.has(forms.HALF_LENGTHS) else "TensorRT masks short sequences only in float32"
    if is_plugin_scatter(node, context) and not backend.has(forms.SCATTER_INT32_INDICES):
        return "NVIDIA's plugin for it takes only int64 indices" if node.inputs[1].dtype == types.INT32 else ""
    return ""


def _mixes_floats(node: Node) -> bool:
    return len({tensor.dtype for tensor in node.inputs} & {types.FLOAT, *types.HALVES}) > 1


def _is_readable(node: Node, axes: Tensor, context: Context) -> bool:
    if axes.stored or axes.default or axes.static_shape == (0,):
        return True
    if deciding_inputs(axes):
        return False
    if node.op not in _REDUCTIONS:
        return context.backend.has(forms.COMPUTED_AXES[node.op]) or not axes.is_constant
    producer = axes.producer
    is_copy = (
        producer is not None
        and producer.kind in ("Identity", "Cast")
        and context.backend.has(forms.COPIED_REDUCTION_AXES)
    )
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
