"""Moves zero points out of the way, so that a product reads symmetric DequantizeLinear nodes directly.

With X = x + a and W = w + c, where a and c are zero * scale:  x . w = X . W - a * sum(w) - c * sum(X).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtmend.analysis.quantised import is_fixed
from trtmend.model import types
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.quantised.grid import Quantised, quantised_behind
from trtmend.rules.quantised.integers import centred_array, signed, to_float, to_int8
from trtmend.rules.quantised.windows import Windows

_ACTION = "given symmetric int8 operands, with their zero points in the bias"
_REASON = "TensorRT uses an integer kernel only where symmetric DequantizeLinear nodes give both operands"


def _operands(site: Site, output_axis: int) -> tuple[Quantised, Quantised]:
    """Activations with one scale, and weights with one scale in all or for each index of `output_axis`."""
    x, w = map(quantised_behind, site.inputs[:2])
    if x is None or w is None or (x.is_native and w.is_native) or site.inputs[0].dtype != types.FLOAT:
        raise Declined("it does not multiply two dequantised tensors that need repair")
    rank = w.integers.rank
    if min(rank, x.integers.rank) < 2 or x.integers.dtype != types.INT8 or not x.grid.is_uniform or w.grid.block:
        raise Declined("its data is not int8 of one scale, or its weights are in blocks")
    if not (w.grid.is_uniform or w.grid.axis % rank == output_axis % rank):
        raise Declined("the scales of its weights do not go by output")
    if min(x.scales.min(), w.scales.min()) <= 0:
        raise Declined("a scale is not positive")
    return x, replace(w, integers=signed(w.integers, least_bits=8))


def _constant(like: Value, values: np.ndarray) -> Value:
    return like.b.constant(values, types.FLOAT)


def _weight_sums(w: Quantised, axes: tuple[int, ...]) -> np.ndarray:
    """Of the floats that constant weights stand for. Of the axes that are left, the scales' must be the last."""
    integers = centred_array(w.integers)
    count = np.prod([integers.shape[axis] for axis in axes])
    return integers.sum(axes, np.int64) * w.scales - count * w.shift


def _bias_correction(x: Quantised, w: Quantised, weights: Value, axes: tuple[int, ...]) -> Value:
    """-a * sum(w)"""
    if is_fixed(w.integers.tensor):
        return _constant(weights, -x.shift * _weight_sums(w, axes))
    return weights.b.along("ReduceSum", weights, axes, keepdims=0) * -x.shift.item()


@rule("Conv", action=_ACTION, reason=_REASON)
def conv_on_integers(site: Site) -> Outcome:
    """Conv(X - a, W - c) = Conv(X padded with a, W) - a * sum(W - c) - c * Conv(X padded with a, 1)"""
    b, node = site.b, site.node
    x, w = _operands(site, output_axis=0)
    windows, activations = Windows.of(node.attrs, w.integers), x.symmetric()
    bias = site.inputs[2:] if node.input(2) else []
    changed = {}
    if x.shift.any():
        correction = _bias_correction(x, w, site.inputs[1], tuple(range(1, w.integers.rank)))
        bias = [bias[0] + correction if bias else correction]
        if windows.has_padding:
            padded = windows.padded(activations, b.constant(x.shift.item()))
            activations = to_float(to_int8(padded, x.grid.scale), x.grid.scale)
            changed = dict.fromkeys(("pads", "auto_pad"))
    [y] = b.like(node, [activations, w.symmetric(), *bias], [b.tensor("product")], **changed)
    if not w.shift.any():
        return y
    [sums] = b.like(node, [activations, to_float(b.constant(windows.ones()))], [b.tensor("sums")], **changed)
    return y - windows.for_each_kernel(sums) * windows.along_channels(_constant(y, w.shift))


@rule("ConvTranspose", action=_ACTION, reason=_REASON)
def conv_transpose_on_integers(site: Site) -> Outcome:
    """ConvTranspose(X - a, W) = ConvTranspose(X, W) - a * ConvTranspose(1, W summed over the inputs of each group)"""
    b, node = site.b, site.node
    x, w = _operands(site, output_axis=1)
    if w.shift.any() or not is_fixed(w.integers.tensor):
        raise Declined("its weights are not fixed and symmetric")
    [y] = b.like(node, [x.symmetric(), w.symmetric(), *site.inputs[2:]], [b.tensor("product")])
    if not x.shift.any():
        return y
    groups, integers = node.attrs.get("group", 1), centred_array(w.integers)
    scale = w.scales.reshape(-1, *[1] * (integers.ndim - 2))
    sums = integers.reshape(groups, -1, *integers.shape[1:]).sum(1, np.int64) * x.shift.item() * scale
    ones = b.make("Expand", [b.constant(1.0).tensor, b.vector([1, groups, *b.dims(x.integers)[2:]]).tensor], 1, {})
    return y - b.like(node, [b.value(ones.outputs[0]), _constant(y, sums)], [b.tensor("shift")])[0]


@rule("MatMul", action=_ACTION, reason=_REASON)
def matmul_on_integers(site: Site) -> Outcome:
    """MatMul(X - a, W - c) = MatMul(X, W) - a * column sums of (W - c) - c * row sums of X"""
    b = site.b
    x, w = _operands(site, output_axis=-1)
    if not is_fixed(w.integers.tensor) and w.grid.is_uniform and (x.shift.any() or w.shift.any()):
        return _in_whole_steps(x, w)
    [y] = b.like(site.node, [x.symmetric(), w.symmetric()], [b.tensor("product")])
    if x.shift.any():
        y = y + b.unsqueeze(_bias_correction(x, w, site.inputs[1], (-2,)), -2)
    return y - b.along("ReduceSum", x.symmetric(), [-1]) * _constant(y, w.shift) if w.shift.any() else y


def _in_whole_steps(x: Quantised, w: Quantised) -> Value:
    """Scaled last. Of two activations, such as attention's weights and values, the terms are far above their sum."""
    b, left, right = x.integers.b, to_float(x.integers), to_float(w.integers)
    y = left @ right
    if x.grid.zero is not None:
        y = y - b.along("ReduceSum", right if w.grid.zero is None else right - w.grid.zero, [-2]) * x.grid.zero
    if w.grid.zero is not None:
        y = y - b.along("ReduceSum", left, [-1]) * w.grid.zero
    return y * float(x.scales.item() * w.scales.item())


@rule("Gemm", action=_ACTION, reason=_REASON)
def gemm_on_integers(site: Site) -> Outcome:
    """As `matmul_on_integers`, with the column sums in the bias"""
    b, node = site.b, site.node
    depth_axis, alpha = node.attrs.get("transB", 0), node.attrs.get("alpha", 1.0)
    x, w = _operands(site, output_axis=1 - depth_axis)
    bias = [site.inputs[2] * node.attrs.get("beta", 1)] if node.input(2) else []
    if x.shift.any():
        correction = _bias_correction(x, w, site.inputs[1], (depth_axis,)) * alpha
        bias = [bias[0] + correction if bias else correction]
    [y] = b.like(node, [x.symmetric(), w.symmetric(), *bias], [b.tensor("product")], beta=None)
    if not w.shift.any():
        return y
    sums = b.along("ReduceSum", x.symmetric(), [0 if node.attrs.get("transA") else 1], keepdims=0)
    return y - b.unsqueeze(sums, 1) * _constant(y, w.shift * alpha)
