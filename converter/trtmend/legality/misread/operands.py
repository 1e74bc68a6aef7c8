"""Constants and shape operands that the parser reads wrongly."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto

from trtmend.analysis.spans import is_exact_integer, is_power_of_two, magnitude_of
from trtmend.analysis.traits import Trait, has
from trtmend.analysis.values import elements_of, integers
from trtmend.legality.misread.forms import is_used, misread
from trtmend.legality.problem import Code, Context
from trtmend.model import types
from trtmend.model.graph import Node, Tensor
from trtmend.model.marks import Mark
from trtmend.model.storage import Stored
from trtmend.targets import readings

WIDELY_STORED = Code("misread-constant")
WRAP_AFTER_CUT = Code("misread-pad")
EMPTY_AXES = Code("misread-squeeze")
OPEN_END = Code("misread-slice")
RANGE_LENGTH = Code("misread-range")
WIDE_CLASSES = Code("misread-one-hot")
DROPOUT_MASK = Code("misread-dropout")

ONLY_GROWS = Mark("a Pad whose amounts are not negative")
_FLOAT8 = TensorProto.FLOAT8E4M3FN
_OPEN_ENDS = (2**31 - 1, 2**63 - 1)


def widely_stored(node: Node) -> list[Tensor]:
    tensors = node.outputs if node.op == "Constant" else node.inputs
    misread_types = (_FLOAT8,) if has(node, Trait.QUANTISES) else (_FLOAT8, types.UINT8)  # uint8 steps are replaced
    return [t for t in tensors if t.stored and t.dtype in misread_types and _is_in_int32_field(t.stored)]


def _is_in_int32_field(stored: Stored) -> bool:
    stored.write_to(proto := TensorProto(), "")
    return bool(proto.int32_data)


@misread(WIDELY_STORED, unless=readings.WIDELY_STORED)
def bytes_stored_as_int32(node: Node, context: Context) -> str | None:
    # A Constant's readers are repaired in its place.
    if any(node.op != "Constant" or tensor.exits for tensor in widely_stored(node)):
        return "TensorRT's parser reads a constant byte by byte, though the file gives each element four bytes"
    return None


@misread(WRAP_AFTER_CUT, "Pad", unless=readings.WRAP_AFTER_CUT)
def wrap_with_negative_pads(node: Node, context: Context) -> str | None:
    if node.attrs.get("mode") != "wrap" or ONLY_GROWS in node.marks:
        return None
    amounts = integers(node, 1) or elements_of(node.input(1))
    if amounts is not None and all(context.ranges.at_least(amount, 0) for amount in amounts):
        return None
    return "where an amount is negative, TensorRT wraps around the whole input, and ONNX around what is left of it"


@misread(EMPTY_AXES, "Squeeze", unless=readings.EMPTY_SQUEEZE_AXES)
def empty_axes(node: Node, context: Context) -> str | None:
    axes = node.input(1)
    if axes and axes.shape == (0,):
        return "given an empty list of axes, TensorRT squeezes none, and ONNX Runtime all of length 1"
    return None


def open_backward_ends(node: Node) -> list[int]:
    """The positions at which a backward Slice ends at the largest integer."""
    pairs = enumerate(zip(integers(node, 2) or [], integers(node, 4) or [], strict=False))
    return [position for position, (end, step) in pairs if step < 0 and end in _OPEN_ENDS]


@misread(OPEN_END, "Slice", unless=readings.OPEN_END)
def open_backward_end(node: Node, context: Context) -> str | None:
    if open_backward_ends(node):
        return "going backwards to the largest integer, TensorRT takes nothing, and ONNX Runtime all down to the start"
    return None


@misread(WIDE_CLASSES, "OneHot", unless=readings.WIDE_CLASSES)
def classes_past_32_bits(node: Node, context: Context) -> str | None:
    indices = node.inputs[0]
    if indices.dtype in (types.INT64, types.FLOAT) and magnitude_of(indices, context.ranges) >= 1 << 31:
        return "TensorRT's parser cuts the indices to 32 bits, so that a huge one turns a class on"
    return None


@misread(RANGE_LENGTH, "Range", unless=readings.RANGE_LENGTH)
def rounded_length(node: Node, context: Context) -> str | None:
    if node.inputs[0].dtype not in types.FLOATS or is_power_of_two(node.inputs[2]):
        return None
    values = [tensor.constant for tensor in node.inputs if tensor.constant is not None]
    if len(values) < 3:
        is_exact = all(is_exact_integer(x, context.ranges) for x in node.inputs)
        return None if is_exact else "TensorRT's parser works out the length in float32, and may get one too few"
    if node.inputs[0].dtype != types.FLOAT or not np.isfinite(values).all() or not values[2]:
        return None
    start, limit, step = values
    rounded, exact = math.ceil(((limit - start) / step).item()), range_length(start, limit, step)
    if max(rounded, 0) != exact:
        return f"TensorRT's parser works out the length in float32 and gets {rounded}, where ONNX Runtime gets {exact}"
    return None


def range_length(start: np.ndarray, limit: np.ndarray, step: np.ndarray) -> int:
    return max(math.ceil((limit - start).item() / step.item()), 0)


@misread(DROPOUT_MASK, "Dropout", unless=readings.DROPOUT_MASK)
def mask_by_comparison(node: Node, context: Context) -> str | None:
    trains = node.input(2)
    if node.opset >= 12 and is_used(node, 1) and (trains is None or trains.constant == 0):
        return "TensorRT's parser computes the mask as x == x, which is false for NaN"
    return None
