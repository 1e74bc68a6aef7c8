"""Element types and ranks that TensorRT lacks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from trtmend.analysis.traits import Trait, has
from trtmend.legality.problem import Code, Context, Problem
from trtmend.model import types
from trtmend.model.graph import Node, Tensor
from trtmend.model.marks import BRIDGE, Mark
from trtmend.targets.forms import MAX_RANK, UINT8_TO_ANY_TYPE

DOUBLE = Code("double")
INEXACT_DOUBLE = Code("inexact-double")
NARROW_TYPE = Code("narrow-type")
HIGH_RANK = Code("high-rank")
INT8_OPERAND = Code("int8-operand")
FLOAT8_CAST = Code("float8-cast")

FLOAT8 = frozenset(map(types.from_name, ("float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz")))
_DOUBLE_ADVICE = "Compute it in integers or in float in the model, or accept the loss with --narrow-doubles."


@dataclass(frozen=True)
class Inexact(Mark):
    """On what was a double, and is float32 now."""

    missing: str  # what might show that float32 is enough


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if node.op == "Constant" or has(node, Trait.QUANTISES):
        return
    if node.op == "Cast" and _is_float8_cast(node):
        advice = "Use QuantizeLinear and DequantizeLinear for 8-bit floats."
        yield Problem(FLOAT8_CAST, "TensorRT makes an 8-bit float only by quantising, not by a Cast", advice)
    if cause := _int8_refusal(node):
        yield Problem(INT8_OPERAND, cause, "Cast to int32 before this operator.")
    tensors = [*node.inputs, *node.outputs]
    for body in node.bodies.values():
        tensors += [t for t in body.captures() if not t.is_constant and not (t.producer and BRIDGE in t.producer.marks)]
    lacking = {t.dtype for t in tensors if t.dtype in types.CARRIERS and not _is_allowed(node, t, context)}
    if types.DOUBLE in lacking:
        yield Problem(DOUBLE, "TensorRT has no double, and computes in float32", _DOUBLE_ADVICE, miscomputes=True)
    if integers := lacking - {types.DOUBLE}:
        cause = f"TensorRT cannot compute in {types.name(min(integers))} inside a network"
        yield Problem(NARROW_TYPE, cause, "Cast to int32, int64 or float before this operator.")
    for mark in node.marks:
        if isinstance(mark, Inexact):
            cause = "TensorRT has no double, and from here on float32 may not be enough"
            shown = f"Give {mark.missing}, which may show that it is. " if mark.missing else ""
            yield Problem(INEXACT_DOUBLE, cause, shown + _DOUBLE_ADVICE, miscomputes=True)
    rank = max((tensor.rank or 0 for tensor in tensors), default=0)
    if rank > MAX_RANK:
        yield Problem(HIGH_RANK, f"a tensor has rank {rank}, above TensorRT's {MAX_RANK}", "Merge axes in the model.")


def _int8_refusal(node: Node) -> str:
    operands = [tensor for tensor in node.inputs if tensor.dtype == types.INT8]
    if operands and node.op in ("Clip", "Mod", "MaxPool"):
        return f"TensorRT's {node.op} takes no int8"
    computes = has(node, Trait.WRAPS, Trait.ORDERS, Trait.SIGNED, Trait.COMPARES)
    if computes and any(tensor.is_constant for tensor in operands):
        return "TensorRT takes an int8 constant only as quantised weights"
    return ""


def _is_float8_cast(node: Node) -> bool:
    """To such a type, or back from what a Cast has made."""
    source = node.inputs[0]
    is_back = source.dtype in FLOAT8 and source.producer is not None and source.producer.kind == "Cast"
    return is_back or node.outputs[0].dtype in FLOAT8


def _is_allowed(node: Node, tensor: Tensor, context: Context) -> bool:
    if tensor.dtype != types.UINT8 or node.op not in ("Cast", "Identity", "Shape"):
        return False
    source, result = node.inputs[0], node.outputs[0]
    if tensor is source and source.is_constant:
        return result.dtype != types.UINT8
    # uint8 may only enter and leave a network; some targets convert it to and from floats alone.
    other = result if tensor is source else source
    converts = (
        context.backend.has(UINT8_TO_ANY_TYPE) or node.op != "Cast" or other.dtype in (types.FLOAT, types.FLOAT16)
    )
    return not context.enclosing and converts and (source.is_input if tensor is source else bool(result.exits))
