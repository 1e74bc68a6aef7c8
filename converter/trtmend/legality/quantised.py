"""Quantised forms that TensorRT lacks or misreads."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from trtmend.analysis.quantised import SUB_BYTE, is_fixed, values_of
from trtmend.analysis.scale_types import implied_casts
from trtmend.analysis.traits import Trait, has, kinds_with
from trtmend.legality.problem import MISSING_OPERATOR, Code, Context, Problem
from trtmend.model import types
from trtmend.model.graph import Node, Tensor
from trtmend.model.marks import BRIDGE
from trtmend.targets import Fact, Target, quantised

QUANTISED_FORM = Code("quantised-form")
QUANTISED_OPERAND = Code("quantised-operand")
SCALE_TYPE = Code("scale-type")
MIXED_PRODUCT = Code("mixed-product")
QUANTISED_IN_BRANCH = Code("quantised-in-branch")


MOVERS = kinds_with(Trait.MOVES) | {"MaxPool"}
_LINEAR = ("QuantizeLinear", "DequantizeLinear")
_FLOAT4 = types.from_name("float4e2m1")
_NATIVE_TYPES = (types.INT8, types.INT4, types.FLOAT8, _FLOAT4)
_ADVICE = "Convert the float model instead."


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if implied_casts(node) and (node.opset < 23 or node.op != _LINEAR[0] or node.inputs[0].dtype == types.FLOAT):
        yield Problem(SCALE_TYPE, "a quantiser's scales have another float type than the tensor", _ADVICE)
    elif node.kind in _LINEAR:
        dtype = _quantised_type(node)
        cause = (
            _wrong_type(node, dtype, context.backend) or _wrong_zero(node) or _wrong_scale(node, dtype, context.backend)
        )
        if cause:
            yield Problem(QUANTISED_FORM, cause, _ADVICE, miscomputes=node.op == _LINEAR[0] and dtype == types.UINT8)
        elif node.inputs[0].shape == ():
            yield Problem(QUANTISED_FORM, f"TensorRT's {node.op} makes a vector of a scalar", _ADVICE, miscomputes=True)
        elif _has_short_block(node):
            cause = "TensorRT ignores block_size, and so misplaces the scales where the last block is short"
            yield Problem(QUANTISED_FORM, cause, _ADVICE, miscomputes=True)
    elif not node.domain and has(node, Trait.QUANTISES):
        yield Problem(MISSING_OPERATOR, f"TensorRT has no {node.op}", _ADVICE)
    elif node.kind == "If" and dequantisers_of_shared_weights(node):
        cause = "TensorRT cannot share quantised weights between a branch and another part of the model"
        yield Problem(QUANTISED_IN_BRANCH, cause, _ADVICE)
    elif node.kind in ("MatMul", "Gemm") and [_dequantised_from(x) for x in node.inputs[:2]] == [
        types.FLOAT8,
        types.INT4,
    ]:
        yield Problem(MIXED_PRODUCT, "TensorRT cannot fuse int4 weights with float8 activations", _ADVICE)
    elif (node.kind in MOVERS or node.kind == "Cast") and not _is_seen_through(node):
        for tensor in filter(_needs_dequantising, node.inputs):
            cause = f"TensorRT lets only DequantizeLinear read this {types.name(tensor.dtype)} tensor"
            yield Problem(QUANTISED_OPERAND, cause, _ADVICE)
            break


def _dequantised_from(tensor: Tensor) -> int:
    source = tensor.producer
    if source and source.kind == "Transpose":
        return _dequantised_from(source.inputs[0])
    return source.inputs[0].dtype if source and source.kind == "DequantizeLinear" else types.UNKNOWN


def dequantisers_of_shared_weights(conditional: Node) -> list[Node]:
    """The symmetric DequantizeLinear nodes in its branches whose weights are read outside that branch too."""
    found = []
    for body in conditional.bodies.values():
        inside = dict.fromkeys(body.walk())
        for node in inside:
            weights = node.inputs[0] if node.kind == "DequantizeLinear" else None
            is_native = weights and weights.stored and weights.dtype in _NATIVE_TYPES and not _wrong_zero(node)
            if weights and is_native and any(reader not in inside for reader in weights.consumers):
                found.append(node)
    return found


def takes_scale(scale: np.ndarray, dtype: int, backend: Target) -> bool:
    return (dtype == types.INT4 and backend.has(quantised.ANY_INT4_SCALE)) or bool(np.all(scale > 0))


def takes_block(block: int, dtype: int, backend: Target) -> bool:
    return dtype != types.INT4 or block in quantised.INT4_BLOCKS or backend.has(quantised.ANY_INT4_BLOCK)


def has_odd_rows(x: Tensor, backend: Target) -> bool:
    """Such that it cannot be int4."""
    return not backend.has(quantised.ODD_INT4_ROWS) and (x.static_shape or (0,))[-1] % 2 == 1


def dequantised_type_fact(node: Node) -> Fact:
    return quantised.DEQUANTISED_TYPE_BESIDE_ZERO if node.input(2) else quantised.DEQUANTISED_TYPE


def _quantised_type(node: Node) -> int:
    if node.op == "DequantizeLinear":
        return node.inputs[0].dtype
    zero = node.input(2)
    return zero.dtype if zero else node.attrs.get("output_dtype") or types.UINT8


def _wrong_type(node: Node, dtype: int, backend: Target) -> str | None:
    x = node.inputs[0]
    if dtype == types.UNKNOWN:
        return None
    if dtype not in _NATIVE_TYPES:
        return f"TensorRT's {node.op} has no {types.name(dtype)}"
    if dtype == _FLOAT4 and not backend.has(quantised.FLOAT4):
        return f"{backend.lacking(quantised.FLOAT4)} has no {types.name(dtype)}"
    is_retyped = node.op == "DequantizeLinear" and node.outputs[0].dtype != node.inputs[1].dtype
    if is_retyped and not backend.has(dequantised_type_fact(node)):
        return f"{backend} dequantises it only to the type of the scales"
    if x.dtype == types.INT32:
        return "TensorRT quantises only floats"
    if dtype != types.INT4:
        return None
    if x.dtype == dtype and x.producer and BRIDGE in x.producer.marks:
        return "TensorRT takes int4 only from a constant or a symmetric QuantizeLinear"
    if math.prod(x.static_shape or [0]) % 2:
        return "TensorRT has no int4 tensor with an odd number of elements"
    if has_odd_rows(x, backend):
        return f"{backend.lacking(quantised.ODD_INT4_ROWS)} has no int4 tensor whose last axis is odd"
    if x.stored and not node.attrs.get("block_size") and meets_int8(node.outputs[0]):
        return "TensorRT cannot fuse int4 weights with int8 quantisation"
    return None


def meets_int8(weights: Tensor) -> bool:
    """Whether they are quantised again, or multiplied with quantised activations."""
    for reader in weights.consumers:
        source = reader.inputs[0].producer
        if reader.kind in ("Conv", "Gemm", "MatMul") and reader.inputs[0] is not weights:
            if source and source.op == "DequantizeLinear":
                return True
        elif reader.op == "QuantizeLinear" or (reader.kind in MOVERS and any(map(meets_int8, reader.outputs))):
            return True
    return False


def _wrong_zero(node: Node) -> str | None:
    zero = node.input(2)
    while zero and zero.producer and zero.producer.kind in ("Identity", "Cast"):
        zero = zero.producer.inputs[0]
    if zero is None:
        return None
    if zero.stored is None:
        return "TensorRT needs a zero point that is stored in the model"
    return "TensorRT needs a zero point of 0" if zero.stored.array.astype(np.float32).any() else None


def _wrong_scale(node: Node, dtype: int, backend: Target) -> str | None:
    x, scale = node.inputs[:2]
    values = values_of(scale) if scale.dtype in types.FLOATS else None
    if values is not None and not takes_scale(values, dtype, backend):
        return "TensorRT needs positive scales"
    if scale.sources and not backend.has(quantised.RUN_TIME_SCALES):
        return f"{backend.lacking(quantised.RUN_TIME_SCALES)} needs its scales when it builds"
    if scale.shape and scale.static_shape is None:
        return "TensorRT needs a fixed number of scales"
    if not node.attrs.get("block_size") or not x.rank:
        return None
    if dtype == types.INT8 and not backend.has(quantised.INT8_BLOCKS):
        return f"{backend.title} has no int8 in blocks"
    if not takes_block(node.attrs["block_size"], dtype, backend):
        return f"{backend.title} documents int4 only in blocks of 64 and 128"
    if (x.rank > 2 or dtype not in (types.INT4, _FLOAT4)) and not backend.has(quantised.BLOCKS_OF_ANY_TENSOR):
        return f"{backend.lacking(quantised.BLOCKS_OF_ANY_TENSOR)} has blocks only in a matrix of a 4-bit type"
    is_degenerate = x.rank == 1 or scale.shape == x.shape or math.prod(scale.static_shape or [0]) == 1
    if is_degenerate or node.attrs.get("axis", 1) % x.rank < x.rank - 2:
        return "TensorRT needs several blocks of several elements, along one of the last two axes of a matrix"
    return None


def _has_short_block(node: Node) -> bool:
    shape, block = node.inputs[0].shape, node.attrs.get("block_size")
    if not block or not shape:
        return False
    length = shape[node.attrs.get("axis", 1) % len(shape)]
    return not isinstance(length, int) or (length > block and length % block != 0)


def _needs_dequantising(tensor: Tensor) -> bool:
    return tensor.dtype in SUB_BYTE or (tensor.dtype in _NATIVE_TYPES and tensor.stored is not None)


def _is_seen_through(node: Node) -> bool:
    """An Identity after a QuantizeLinear, or one by which PyTorch's exporter shares a zero point."""
    source, result = node.inputs[0], node.outputs[0]
    if node.op != "Identity" or result.exits:
        return False
    if not is_fixed(source):
        return source.producer is not None and source.producer.kind == "QuantizeLinear"
    return all(reader.kind in _LINEAR and reader.inputs[0] is not result for reader in result.consumers)
