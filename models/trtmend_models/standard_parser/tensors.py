"""The types, ranks and stored forms of tensors that TensorRT does not take, whatever the operator."""

from __future__ import annotations

from onnx import TensorProto

from trtmend_models.standard_parser.form import ANY_OPERATOR, OLDEST, misread, refused
from trtmend_models.standard_parser.nodes import FLOATS, INTEGERS, Node, Value

_MAX_RANK = 8
_FIRST_VERSION = {
    **dict.fromkeys((*FLOATS, *INTEGERS, TensorProto.BOOL, TensorProto.FLOAT8E4M3FN, TensorProto.INT4), OLDEST),
    TensorProto.UNDEFINED: OLDEST,  # inference has lost it
    TensorProto.FLOAT4E2M1: (10, 8),
    TensorProto.FLOAT8E8M0: (10, 12),
}
_TAKE_UINT8 = (
    "Cast",
    "CastLike",
    "Flatten",
    "Identity",
    "Reshape",
    "Shape",
    "Size",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)


def _values(node: Node) -> list[Value]:
    return [value for value in (*node.inputs, *node.outputs) if value]


def _is_computed_uint8(value: Value | None) -> bool:
    """The parser widens uint8 weights to int32."""
    return value is not None and value.type == TensorProto.UINT8 and not value.is_constant


def _reads_int32_data(node: Node, element_type: int) -> bool:
    stored = (value.weights for value in node.inputs if value and value.weights is not None)
    return any(tensor.data_type == element_type and any(tensor.int32_data[1:]) for tensor in stored)


@refused(ANY_OPERATOR, "convertDtype; convertOnnxWeights")
def missing_type(node: Node) -> object:
    """This version has no such element type."""
    known = {element_type for element_type, first in _FIRST_VERSION.items() if first <= node.setting.version}
    return any(value.type not in known for value in _values(node))


@misread(ANY_OPERATOR, "convertDtype")
def double(node: Node) -> object:
    """Double becomes float32."""
    return any(value.type == TensorProto.DOUBLE for value in _values(node))


@refused(ANY_OPERATOR, "Dims::MAX_DIMS")
def rank_above_8(node: Node) -> object:
    """A tensor has at most 8 axes."""
    return any((value.rank or 0) > _MAX_RANK for value in _values(node))


@refused(ANY_OPERATOR, "parseNode")
def uint8_inside(node: Node) -> object:
    """Only the inputs and outputs of a graph may be uint8."""
    return any(_is_computed_uint8(value) and not value.is_output for value in node.outputs if value)


@refused(ANY_OPERATOR, "notInvalidType; docs/operators.md")
def uint8_operand(node: Node) -> object:
    """A uint8 tensor can only be cast or reshaped."""
    takes_it = node.op in _TAKE_UINT8 or node.op in node.setting.functions
    return not takes_it and any(map(_is_computed_uint8, node.inputs))


@misread(ANY_OPERATOR, "convertOnnxWeights", since=(10, 10))
def uint8_in_int32_data(node: Node) -> object:
    """uint8 weights that are stored in int32_data are read byte by byte."""
    return _reads_int32_data(node, TensorProto.UINT8)


@misread(ANY_OPERATOR, "convertOnnxWeights")
def float8_in_int32_data(node: Node) -> object:
    """float8 weights that are stored in int32_data are read byte by byte."""
    return _reads_int32_data(node, TensorProto.FLOAT8E4M3FN)
