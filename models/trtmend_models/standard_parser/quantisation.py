"""QuantizeLinear and DequantizeLinear."""

from __future__ import annotations

import math

from onnx import TensorProto

from trtmend_models.standard_parser.form import misread, refused
from trtmend_models.standard_parser.nodes import Node

_BOTH = "DequantizeLinear QuantizeLinear"
_HELPER = "QuantDequantLinearHelper"


def _quantised_type(node: Node) -> int:
    if node.op == "DequantizeLinear":
        return node.x.type
    return node.input(2).type if node.has_input(2) else node.get("output_dtype") or TensorProto.UINT8


def _names_int4(node: Node) -> bool:
    """The parser goes by these two, and not by the type of what is dequantised."""
    return TensorProto.INT4 in (node.input(2).type, node.get("output_dtype"))


def _has_many_scales(node: Node) -> bool:
    return math.prod(node.input(1).fixed_shape or ()) > 1


def _is_blocked(node: Node) -> bool:
    return bool(node.get("block_size")) and _has_many_scales(node)


@refused(_BOTH, f"{_HELPER}; NvInfer.h")
def quantised_type(node: Node) -> object:
    """uint8 and int32 are no quantised types."""
    return _quantised_type(node) in (TensorProto.UINT8, TensorProto.INT32)


@refused(_BOTH, f"{_HELPER}; NvInfer.h")
def zero_point(node: Node) -> object:
    """The zero point must be a constant 0."""
    return node.has_input(2) and (any(node.numbers(2)) or not node.input(2).is_constant)


@refused(_BOTH, _HELPER)
def scale_not_positive(node: Node) -> object:
    """Every scale must be above 0."""
    scales = node.input(1).array
    return scales is not None and not (scales > 0).all()


@refused(_BOTH, "NvInfer.h", until=(10, 12))
def run_time_scale(node: Node) -> object:
    """The scale must be known at build time."""
    return not node.input(1).is_constant


@misread(_BOTH, _HELPER)
def scales_default_axis(node: Node) -> object:
    """Without axis, the scales lie along axis 0, not 1; if its length differs, that is refused."""
    return node.input(1).rank == 1 and _has_many_scales(node) and not node.has("axis") and node.x.rank != 1


@refused("DequantizeLinear", _HELPER)
def dequantise_output_dtype(node: Node) -> object:
    """output_dtype is taken for the quantised type: up to 10.9 always, and then beside a zero point."""
    return node.get("output_dtype") and (node.has_input(2) or node.setting.version < (10, 10))


@refused(_BOTH, _HELPER, until=(10, 5))
def int4_odd_rows(node: Node) -> object:
    """The last axis of int4 must have an even length."""
    shape = node.x.fixed_shape
    return _names_int4(node) and shape and shape[-1] % 2


@refused(_BOTH, _HELPER, since=(10, 6))
def int4_odd_count(node: Node) -> object:
    """There must be an even number of int4 elements."""
    shape = node.x.fixed_shape
    return _names_int4(node) and shape and math.prod(shape) % 2


@refused(_BOTH, "outside the documented contract; TensorRT-RTX 1.7 builds 32")
def int4_block_size(node: Node) -> object:
    """int4 blocks must hold 64 or 128 elements."""
    return _quantised_type(node) == TensorProto.INT4 and _is_blocked(node) and node.get("block_size") not in (64, 128)


@refused(_BOTH, "NvInfer.h", until=(10, 12))
def blocks_beyond_4_bit_matrices(node: Node) -> object:
    """Only a matrix of a 4-bit type may have blocks."""
    is_4_bit = _quantised_type(node) in (TensorProto.INT4, TensorProto.FLOAT4E2M1)
    return _is_blocked(node) and (not is_4_bit or node.input(1).rank != 2)


@refused(_BOTH, _HELPER)
def ragged_blocks(node: Node) -> object:
    """Blocks must divide their axis, and a vector has none."""
    length = node.x.size(node.get("axis", 1))
    return _is_blocked(node) and (node.x.rank == 1 or (isinstance(length, int) and length % node.get("block_size")))
