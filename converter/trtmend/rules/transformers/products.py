"""Matrix products and convolutions that ONNX Runtime has fused with their neighbours."""

from __future__ import annotations

from collections.abc import Sequence

from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rules.transformers.activations import tanh_gelu
from trtmend.rules.transformers.normalisation import plus

# The activations that ONNX Runtime fuses, with their attributes in its order.
ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


@lowering("com.microsoft::FusedMatMul", "com.microsoft::TransposeMatMul")
def fused_matmul(
    b: Builder,
    left: Value,
    right: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    """FusedMatMul(a, b) = alpha · MatMul(Transpose(a), Transpose(b))"""
    product = _arranged(b, left, transBatchA, transA) @ _arranged(b, right, transBatchB, transB)
    return product if alpha == 1 else product * alpha


@lowering("com.microsoft::FusedGemm")
def fused_gemm(
    b: Builder,
    left: Value,
    right: Value,
    bias: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:
    """FusedGemm(a, b, c) = activation(Gemm(a, b, c))"""
    operands = [left, right] if bias is None else [left, right, bias]
    y = b.op("Gemm", *operands, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(b, y, activation, [given[name] for name in ACTIVATIONS.get(activation, ())])


@lowering("com.microsoft::GemmFastGelu")
def gemm_fast_gelu(b: Builder, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """GemmFastGelu(x, w, bias) = FastGelu(x · w + bias)"""
    return tanh_gelu(b, plus(x @ weights, bias))


@lowering("com.microsoft::FusedConv")
def fused_conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    skip: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "",
    group: int = 1,
    dilations: Sequence[int] = (),
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """FusedConv(x, w, bias, z) = activation(Conv(x, w, bias) + z)"""
    y = _conv(b, x, weights, bias, auto_pad=auto_pad, group=group, dilations=dilations, pads=pads, strides=strides)
    return _activated(b, plus(y, skip), activation, activation_params)


@lowering("com.microsoft::NhwcConv")
def nhwc_conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "",
    group: int = 1,
    dilations: Sequence[int] = (),
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    """NhwcConv(x, w) = Conv(x, w), with the channels of x, w and the result last"""
    x, weights = b.move_axis(x, -1, 1), b.move_axis(weights, -1, 1)
    y = _conv(b, x, weights, bias, auto_pad=auto_pad, group=group, dilations=dilations, pads=pads, strides=strides)
    return b.move_axis(y, 1, -1)


def _arranged(b: Builder, x: Value, rows_first: int, transposed: int) -> Value:
    if rows_first:
        x = b.move_axis(x, 0, -2)
    return b.move_axis(x, -1, -2) if transposed and x.rank > 1 else x


def _conv(b: Builder, x: Value, weights: Value, bias: Value | None, **attrs: object) -> Value:
    """The weights give the kernel's shape."""
    operands = [x, weights] if bias is None else [x, weights, bias]
    return b.op("Conv", *operands, **{name: value for name, value in attrs.items() if value})


def _activated(b: Builder, x: Value, activation: str, parameters: Sequence[float | None]) -> Value:
    if not activation:
        return x
    if activation == "Clip":
        return b.op("Clip", x, *parameters)
    if activation not in ACTIVATIONS:
        raise Declined(f"no form is known for its activation {activation}")
    named = zip(ACTIVATIONS[activation], parameters, strict=False)
    return b.op(activation, x, **{name: value for name, value in named if value is not None})
