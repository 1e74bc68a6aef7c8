"""Gelu and its relatives."""

from __future__ import annotations

import math

from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering
from trtmend.rules.transformers.heads import cut
from trtmend.rules.transformers.normalisation import plus

GELU_OPSET = 20  # the formula is as good, so no model is raised for it


def gelu(b: Builder, x: Value) -> Value:
    if b.opset >= GELU_OPSET:
        return b.op("Gelu", x)
    return x * 0.5 * (b.op("Erf", x / math.sqrt(2)) + 1)


def tanh_gelu(b: Builder, x: Value) -> Value:
    if b.opset >= GELU_OPSET:
        return b.op("Gelu", x, approximate="tanh")
    return x * 0.5 * (b.op("Tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)


def silu(b: Builder, x: Value, alpha: float = 1) -> Value:
    return x * b.op("Sigmoid", x * alpha)


@lowering("com.microsoft::Gelu", "com.microsoft::BiasGelu")
def bias_gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
    """BiasGelu(x, bias) = Gelu(x + bias)"""
    return gelu(b, plus(x, bias))


@lowering("com.microsoft::FastGelu")
def fast_gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
    """FastGelu(x, bias) = Gelu(x + bias), approximated with Tanh"""
    return tanh_gelu(b, plus(x, bias))


@lowering("com.microsoft::QuickGelu", "Swish")
def quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    """QuickGelu(x) = Swish(x) = x · Sigmoid(alpha · x)"""
    return silu(b, x, alpha)


@lowering("com.microsoft::BiasSplitGelu")
def bias_split_gelu(b: Builder, x: Value, bias: Value) -> Value:
    """BiasSplitGelu(x, bias) = left · Gelu(right), where [left, right] = x + bias"""
    left, right = cut(b, x + bias, [b.dim(bias, 0) / 2] * 2)
    return left * gelu(b, right)
