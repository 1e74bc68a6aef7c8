"""Dynamic quantisation: scales that follow the data, and products that end as int32 or float."""

from __future__ import annotations

from typing import Any

from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.model import types
from trtmend.model.graph import Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rules.quantised.grid import Grid, is_single
from trtmend.rules.quantised.integers import from_centred
from trtmend.rules.quantised.sums import by_rows, integer_conv, integer_matmul

ON_INT8 = "computed on symmetric int8 operands, with the zero points added back as integers"


def dynamically_quantised(x: Value, each_row: bool = False) -> tuple[Value, Value, Value]:
    """As uint8, with the scale and zero point: one in all, or one for each row of a matrix."""
    b = x.b
    # One reduction finds both ends. With two, TensorRT-RTX runs out of memory while it builds a deep network.
    if each_row:
        ends = b.along("ReduceMax", x * b.constant([[[-1.0]], [[1.0]]]), [2])
    else:
        ends = b.along("ReduceMax", b.op("Flatten", x, axis=0) * b.constant([[-1.0], [1.0]]), [1], keepdims=0)
    below, above = (b.gather(b.maximum(ends, 0.0), side) for side in (0, 1))
    scale = b.where(b.equal(above + below, 0.0), 1.0, (above + below) / 255.0)
    zero = b.op("Round", b.minimum(below / scale, 255.0)) - 128.0
    return from_centred(b.op("Round", x / scale) + zero, types.UINT8), scale, from_centred(zero, types.UINT8)


@lowering("DynamicQuantizeLinear")
def dynamic_quantize_linear(b: Builder, x: Value) -> tuple[Value, Value, Value]:
    """s = (max(x, 0) - min(x, 0)) / 255; z = round(-min(x, 0) / s); y = round(x / s) + z"""
    return dynamically_quantised(x)


@lowering("MatMulInteger", action=ON_INT8)
def matmul_integer(
    b: Builder, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, *, site: Site
) -> Value:
    """(x - a) @ (w - c) = x @ w - a * column sums of (w - c) - c * row sums of x, in parts that stay below 2^24"""
    return integer_matmul(x, x_zero, w, w_zero, site.ranges)


@rule("ConvInteger", fixes=[MISSING_OPERATOR], action=ON_INT8)
def conv_integer(site: Site) -> Outcome:
    """As `matmul_integer`, after padding with the zero point"""
    x_zero, w_zero = (site.inputs[position] if site.node.input(position) else None for position in (2, 3))
    return integer_conv(site.inputs[0], x_zero, site.inputs[1], w_zero, site.node.attrs)


def scaled_sums(sums: Value, x_scale: Value, w_scale: Value, bias: Value | None = None) -> Value:
    x_scale, w_scale = (x.b.scalar(x) if is_single(x) else x for x in (x_scale, w_scale))
    y = (sums.cast(types.FLOAT) * (by_rows(x_scale).cast(types.FLOAT) * w_scale.cast(types.FLOAT))).cast(w_scale.dtype)
    return y if bias is None else y + bias


@lowering("com.microsoft::MatMulIntegerToFloat", action=ON_INT8)
def matmul_integer_to_float(
    b: Builder,
    x: Value,
    w: Value,
    x_scale: Value,
    w_scale: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    bias: Value | None = None,
    *,
    site: Site,
) -> Value:
    """MatMulInteger(x, w, x_zero, w_zero) * x_scale * w_scale + bias"""
    return scaled_sums(integer_matmul(x, x_zero, w, w_zero, site.ranges), x_scale, w_scale, bias)


@lowering("com.microsoft::DynamicQuantizeMatMul", action=ON_INT8)
def dynamic_quantize_matmul(
    b: Builder,
    x: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value | None = None,
    bias: Value | None = None,
    *,
    site: Site,
) -> Value:
    """MatMulIntegerToFloat of DynamicQuantizeLinear(x)"""
    integers, x_scale, x_zero = dynamically_quantised(x)
    return scaled_sums(integer_matmul(integers, x_zero, w, w_zero, site.ranges), x_scale, w_scale, bias)


def dequantised(x: Value, scale: Value, zero: Value | None, axis: int = 1) -> Value:
    """The standard's node, which the rules then bring into TensorRT's form."""
    given = [] if zero is None or not zero.tensor.name else [zero]
    return x.b.op("DequantizeLinear", x, scale, *given, **Grid(scale, None, axis).attrs)


def _float_twin(site: Site, op: str, inputs: list[Value | None], attrs: dict[str, Any]) -> Replacement:
    tensors = [Tensor("") if x is None else x.tensor for x in inputs]
    while not tensors[-1].name:
        tensors.pop()
    twin = site.b.make(op, tensors, len(site.node.outputs), attrs, domain="com.microsoft")
    return Replacement({old: site.b.value(new) for old, new in zip(site.node.outputs, twin.outputs, strict=True)})


def _given(site: Site, count: int) -> list[Any]:
    return [site.inputs[position] if site.node.input(position) else None for position in range(count)]


@rule("com.microsoft::QAttention", fixes=[MISSING_OPERATOR], action="computed on its dequantised operands")
def quantised_attention(site: Site) -> Outcome:
    """QAttention(x, w, ...) = Attention(DequantizeLinear(x), DequantizeLinear(w), ...)"""
    x, w, bias, x_scale, w_scale, mask, x_zero, w_zero, past = _given(site, 9)
    operands = [dequantised(x, x_scale, x_zero), dequantised(w, w_scale, w_zero), bias, mask, past]
    return _float_twin(site, "Attention", operands, site.node.attrs)


@rule("com.microsoft::QEmbedLayerNormalization", fixes=[MISSING_OPERATOR], action="computed on its dequantised tables")
def quantised_embedding(site: Site) -> Outcome:
    """QEmbedLayerNormalization = EmbedLayerNormalization of the dequantised tables"""
    given = _given(site, 18)
    tables = zip(given[2:7], given[8:13], given[13:18], strict=True)
    floats = [None if table is None else dequantised(table, scale, zero) for table, scale, zero in tables]
    return _float_twin(site, "EmbedLayerNormalization", [*given[:2], *floats, given[7]], site.node.attrs)
