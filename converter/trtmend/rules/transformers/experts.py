"""Mixtures of experts. All experts run, as two wide products, so that no size follows the routing."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.operators.common import column
from trtmend.rules.quantised.blocks import block_matmul, unpacked
from trtmend.rules.quantised.grid import Grid, centred_zero
from trtmend.rules.quantised.integers import array_of, packed
from trtmend.rules.transformers.activations import silu, tanh_gelu
from trtmend.rules.transformers.heads import fixed_length

_ACTION = "computed for all experts at once, which is more work than for the chosen ones, but needs no wait"
_DEFAULTS: dict[str, Any] = {
    "k": 1,
    "normalize_routing_weights": 0,
    "activation_type": "relu",
    "activation_alpha": 1.0,
    "activation_beta": 0.0,
    "swiglu_fusion": 0,
    "swiglu_limit": math.inf,
    "expert_weight_bits": 4,
    "block_size": 0,
    "weights_prepacked": -1,
    "accuracy_level": 0,
}
_ONLY = {"use_sparse_mixer": 0, "swiglu_limit_after_activation": 0, "quant_type": "int"}


@dataclass(frozen=True)
class _Layer:
    """All experts side by side."""

    times: Callable[[Value], Value]
    bias: Value | None  # [experts, features]


@rule("com.microsoft::MoE", fixes=[MISSING_OPERATOR], action=_ACTION)
def mixture_of_experts(site: Site) -> Outcome:
    """MoE(x) = Σ over all experts of (its share, or 0 unless among the best k) · fc2(activation(fc1(x)))"""
    b, attrs = site.b, _attributes(site)
    first, first_bias, second, second_bias = _inputs(site, 2, 3, 4, 5)
    if first is None or second is None:
        raise Declined("it lacks its weights")
    experts, width, hidden = b.dims(first)
    up = b.transpose(b.reshape(first, [experts * width, hidden]), [1, 0])
    down = b.reshape(b.transpose(second, [0, 2, 1]), [experts * b.dim(second, 2), hidden])
    return _mixed(site, _Layer(lambda x: x @ up, first_bias), _Layer(lambda x: x @ down, second_bias), attrs)


@rule("com.microsoft::QMoE", fixes=[MISSING_OPERATOR], action=_ACTION)
def quantised_mixture_of_experts(site: Site) -> Outcome:
    """QMoE = MoE, with the weights of all experts in two matrices of int4 or int8"""
    b, attrs, x = site.b, _attributes(site), site.inputs[0]
    up, up_scales, up_bias, down, down_scales, down_bias, up_zeros, down_zeros = _inputs(site, *range(2, 8), 11, 12)
    bits, is_for_cuda = attrs["expert_weight_bits"], attrs["weights_prepacked"] < 0 and x.dtype != types.FLOAT
    if bits not in (2, 4, 8) or attrs["weights_prepacked"] > 0 or is_for_cuda:
        raise Declined("its weights may be laid out for one CUDA kernel: export it for the CPU")

    def product(
        data: Value | None, scales: Value | None, zeros: Value | None, order: list[int]
    ) -> Callable[[Value], Value]:
        if data is None or scales is None:
            raise Declined("it lacks its weights or their scales")
        weights, factors = unpacked(array_of(data), bits), np.atleast_3d(array_of(scales, "scales"))

        def matrix(array: np.ndarray) -> np.ndarray:
            array = array.transpose(order)
            return array.reshape(-1, array.shape[2]) if order[0] == 0 else array.reshape(len(array), -1)

        zero = None
        if zeros is not None:
            points = unpacked(array_of(zeros, "zero points"), bits)
            points = np.atleast_3d(points[..., : factors.shape[points.ndim - 1]])
            stored = packed(b, matrix(points), bits)
            zero = centred_zero(b, stored, stored.dtype)
        grid = Grid(b.constant(matrix(factors), x.dtype), zero, 0, weights.shape[2] // factors.shape[2])
        return lambda rows: block_matmul(rows, packed(b, matrix(weights), bits), grid, site.context.backend)

    first = _Layer(product(up, up_scales, up_zeros, [2, 0, 1]), up_bias)
    second = _Layer(product(down, down_scales, down_zeros, [0, 2, 1]), down_bias)
    return _mixed(site, first, second, attrs | {"normalize_routing_weights": 1})  # its kernels always do


def _attributes(site: Site) -> dict[str, Any]:
    for name, value in site.node.attrs.items():
        if name not in _DEFAULTS and _ONLY.get(name) != value:
            raise Declined(f"no form is known for its attribute {name}")
    return _DEFAULTS | site.node.attrs


def _inputs(site: Site, *positions: int) -> list[Value | None]:
    for position, tensor in enumerate(site.node.inputs):
        if tensor.name and position not in (0, 1, *positions):
            raise Declined(f"no form is known for its input '{tensor.name}'")
    return [site.inputs[position] if site.node.input(position) else None for position in positions]


def _mixed(site: Site, first: _Layer, second: _Layer, attrs: dict[str, Any]) -> Value:
    b, (x, scores, *_) = site.b, site.inputs
    tokens, experts = b.product(b.dims(x)[:-1]), fixed_length(site.inputs[2], 0)
    shares, is_chosen = _routing(b, scores, experts, attrs["k"], attrs["normalize_routing_weights"])
    inner = first.times(b.reshape(x, [tokens, b.dim(x, -1)]))
    inner = b.reshape(inner, [tokens, experts, b.dim(inner, 1) / experts])
    inner = _activated(b, inner if first.bias is None else inner + first.bias, attrs)
    inner = b.where(column(b, is_chosen), inner * column(b, shares.cast(x.dtype)), 0.0)
    y = second.times(b.reshape(inner, [tokens, b.dim(inner, 2) * experts]))
    return b.reshape(y if second.bias is None else y + shares.cast(x.dtype) @ second.bias, b.dims(x))


def _routing(b: Builder, scores: Value, experts: int, count: int, normalises: bool) -> tuple[Value, Value]:
    """Of equal scores, ONNX Runtime takes the last."""
    scores = scores.cast(types.FLOAT)
    own, other = b.unsqueeze(scores, 2), b.unsqueeze(scores, 1)
    is_beaten = (other > own) | (b.equal(other, own) & np.triu(np.ones((experts, experts), bool), 1))
    is_chosen = b.along("ReduceSum", is_beaten.cast(types.INT32), [2], keepdims=0) < count
    shares = b.op("Softmax", b.where(is_chosen, scores, -math.inf) if normalises else scores, axis=1)
    return b.where(is_chosen, shares, 0.0), is_chosen


def _activated(b: Builder, x: Value, attrs: dict[str, Any]) -> Value:
    kind, limit = attrs["activation_type"], attrs["swiglu_limit"]
    plain = {
        "relu": lambda: b.op("Relu", x),
        "gelu": lambda: tanh_gelu(b, x),
        "silu": lambda: silu(b, x),
        "identity": lambda: x,
    }
    if kind in plain:
        return plain[kind]()
    if kind != "swiglu" or attrs["swiglu_fusion"] not in (1, 2):
        raise Declined(f"no form is known for its activation {kind} in this layout")
    half = fixed_length(x, 2) // 2
    cuts = [(0, 2 * half, 2), (1, 2 * half, 2)] if attrs["swiglu_fusion"] == 1 else [(0, half, 1), (half, 2 * half, 1)]
    gate, linear = (b.op("Slice", x, [start], [end], [2], [step]) for start, end, step in cuts)
    if limit < math.inf:
        gate, linear = b.minimum(gate, limit), b.clip(linear, -limit, limit)
    return silu(b, gate, attrs["activation_alpha"]) * (linear + attrs["activation_beta"])
