"""Operators that take quantised tensors and give one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from trtmend.analysis.quantised import is_fixed
from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.quantised.dynamic import ON_INT8, dequantised
from trtmend.rules.quantised.grid import centred_zero, is_single
from trtmend.rules.quantised.integers import from_centred
from trtmend.rules.quantised.sums import by_rows, integer_conv, integer_matmul
from trtmend.rules.quantised.windows import Windows

_IN_FLOAT = "computed between DequantizeLinear and QuantizeLinear"


def _quantised(x: Value, scale: Value, zero: Value | None, dtype: int) -> Value:
    return x.b.op("QuantizeLinear", x, x.b.scalar(scale), x.b.constant(0, dtype) if zero is None else zero)


def _factor(scale: Value) -> Value:
    return (scale.b.scalar(scale) if is_single(scale) else scale).cast(types.FLOAT)


def _rounded(steps: Value, zero: Value | None, dtype: int) -> Value:
    """Whole steps, moved by the zero point."""
    steps, point = steps.b.op("Round", steps), centred_zero(steps.b, zero, dtype)
    return from_centred(steps if point is None else steps + by_rows(point), dtype)


def _channels_first(x: Value, is_last: Any, compute: Callable[[Value], Value]) -> Value:
    return x.b.move_axis(compute(x.b.move_axis(x, x.rank - 1, 1)), 1, -1) if is_last else compute(x)


@lowering("QLinearMatMul", action=ON_INT8)
def qlinear_matmul(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    *,
    site: Site,
) -> Value:
    """round(MatMulInteger(x, w) * x_scale * w_scale / y_scale) + y_zero"""
    sums = integer_matmul(x, x_zero, w, w_zero, site.ranges).cast(types.FLOAT)
    multiplier = by_rows(_factor(x_scale)) * _factor(w_scale) / by_rows(_factor(y_scale))
    return _rounded(sums * multiplier, y_zero, y_zero.dtype)


@lowering("com.microsoft::QGemm", action=ON_INT8)
def quantised_gemm(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    bias: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    site: Site,
    transA: int = 0,
    transB: int = 0,
    alpha: float = 1.0,
) -> Value:
    """(MatMulInteger(x, w) + bias) * alpha * x_scale * w_scale, quantised if there is a y_scale"""
    x, w = _transposed(x) if transA else x, _transposed(w) if transB else w
    sums = integer_matmul(x, x_zero, w, w_zero, site.ranges)
    sums = (sums if bias is None else sums + bias).cast(types.FLOAT)
    multiplier = _factor(x_scale) * alpha * _factor(w_scale)
    if y_scale is None:
        return sums * multiplier
    return _rounded(sums * (multiplier / _factor(y_scale)), y_zero, x.dtype if y_zero is None else y_zero.dtype)


def _transposed(x: Value) -> Value:
    return x.b.transpose(x, [1, 0]) if x.constant is None else x.b.constant(x.constant.T)


@rule("QLinearConv", "com.microsoft::QLinearConv", fixes=[MISSING_OPERATOR], action=ON_INT8)
def qlinear_conv(site: Site) -> Outcome:
    """QuantizeLinear(Conv(DequantizeLinear(x), DequantizeLinear(w))); at the end of a chain, as `qlinear_matmul`"""
    b, node = site.b, site.node
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = site.inputs[:8]
    bias = site.inputs[8:] if node.input(8) else []
    attrs = {key: value for key, value in node.attrs.items() if key != "channels_last"}
    scale, is_last = _factor(x_scale) * _factor(w_scale), node.attrs.get("channels_last")

    def fused(x: Value) -> Value:
        operands = [dequantised(x, x_scale, x_zero), dequantised(w, w_scale, w_zero, axis=0)]
        y = b.op("Conv", *operands, *(term.cast(types.FLOAT) * scale for term in bias), **attrs)
        return _quantised(y, y_scale, y_zero, y_zero.dtype)

    def exact(x: Value) -> Value:
        along_channels = Windows.of(attrs, w).along_channels
        sums = sum(map(along_channels, bias), integer_conv(x, x_zero, w, w_zero, attrs))
        return _rounded(sums.cast(types.FLOAT) * along_channels(scale / _factor(y_scale)), y_zero, y_zero.dtype)

    # One kernel from int8 to int8 is worth a rounding tie only if another operator takes the integers.
    result = node.outputs[0]
    goes_on = not result.exits and any(reader.op != "DequantizeLinear" for reader in result.consumers)
    is_static = all(is_fixed(tensor) for tensor in node.inputs[1:] if tensor.name)
    return _channels_first(x, is_last, fused if goes_on and is_static else exact)


@lowering("com.microsoft::QLinearAdd", "com.microsoft::QLinearMul", action=_IN_FLOAT)
def qlinear_arithmetic(b: Builder, *operands: Value | None, site: Site) -> Value:
    """QuantizeLinear(op(DequantizeLinear(a), DequantizeLinear(b)))"""
    given: list[Any] = [*operands, None]
    y = b.op(site.node.op.removeprefix("QLinear"), dequantised(*given[:3]), dequantised(*given[3:6]))
    return _quantised(y, given[6], given[7], given[0].dtype)


@rule(
    *(f"com.microsoft::QLinear{op}" for op in ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool")),
    fixes=[MISSING_OPERATOR],
    action=_IN_FLOAT,
)
def qlinear_of_one_operand(site: Site) -> Outcome:
    """QuantizeLinear(op(DequantizeLinear(x)))"""
    node, (x, x_scale, x_zero, y_scale) = site.node, site.inputs[:4]
    attrs = {key: value for key, value in node.attrs.items() if key != "channels_last"}
    y = _channels_first(
        dequantised(x, x_scale, x_zero),
        node.attrs.get("channels_last"),
        lambda floats: site.b.op(node.op.removeprefix("QLinear"), floats, **attrs),
    )
    return _quantised(y, y_scale, site.inputs[4] if node.input(4) else None, x.dtype)


@lowering("com.microsoft::QLinearSoftmax", action=_IN_FLOAT)
def qlinear_softmax(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    """round(Softmax(DequantizeLinear(x)) * floor(1 / y_scale)) + y_zero, as ONNX Runtime computes it"""
    if y_scale is None:
        raise Declined("it lacks the input y_scale")
    floats = dequantised(x, x_scale, x_zero)
    if opset < 13:
        y = b.reshape(b.op("Softmax", b.op("Flatten", floats, axis=axis), axis=1), b.dims(floats))
    else:
        y = b.move_axis(b.op("Softmax", b.move_axis(floats, axis % x.rank, -1), axis=-1), x.rank - 1, axis)
    return _rounded(y * b.floor(1.0 / _factor(y_scale)), y_zero, x.dtype)


@lowering("com.microsoft::QLinearConcat", action=_IN_FLOAT)
def qlinear_concat(b: Builder, y_scale: Value, y_zero: Value, *parts: Value, axis: int) -> Value:
    """QuantizeLinear(Concat(DequantizeLinear of each part))"""
    floats = [dequantised(*triple) for triple in zip(parts[::3], parts[1::3], parts[2::3], strict=True)]
    return _quantised(b.concat(floats, axis), y_scale, y_zero, y_zero.dtype)


@lowering("com.microsoft::QLinearWhere", action=_IN_FLOAT)
def qlinear_where(b: Builder, condition: Value, *operands: Value) -> Value:
    """QuantizeLinear(Where(condition, DequantizeLinear(a), DequantizeLinear(b)))"""
    chosen, other = (dequantised(operands[first], operands[first + 1], operands[first + 2]) for first in (0, 3))
    return _quantised(b.where(condition, chosen, other), operands[6], operands[7], chosen.dtype)


@rule("com.microsoft::NhwcMaxPool", fixes=[MISSING_OPERATOR], action="computed with the channels first")
def nhwc_max_pool(site: Site) -> Outcome:
    """NhwcMaxPool(x) = MaxPool(x with its channels first), with the channels last"""
    return _channels_first(site.inputs[0], True, lambda x: site.b.op("MaxPool", x, **site.node.attrs))
