"""Convolution, deconvolution and pooling. The padding is worked out here; the kernels get none of TensorRT's modes."""

from __future__ import annotations

import numpy as np

from trtmend.engine.network.formulas.kernels import kernel as run_kernel
from trtmend.engine.network.formulas.movement import padded
from trtmend.engine.network.formulas.registry import Array, Dims, OutOfContract, along, formula, widened


def _reach(window: Dims, dilation: Dims) -> Array:
    return 1 + np.multiply(dilation, np.subtract(window, 1))


def _halves(total: Array, mode: str) -> tuple[Array, Array]:
    less, more = total // 2, total - total // 2
    return (less, more) if mode == "SAME_UPPER" else (more, less)


def _padding(x: Array, reach: Array, stride: Dims, mode: str, pre: Dims, post: Dims) -> tuple[Array, Array, Array]:
    """The padding before and after, and how far the last window overhangs even that."""
    sizes = np.array(x.shape[-len(stride) :])
    before, after = np.array(pre), np.array(post)
    if mode.startswith("SAME"):
        before, after = _halves(np.maximum((sizes - 1) // stride * stride + reach - sizes, 0), mode)
    slack = sizes + before + after - reach
    overhang = -slack % stride if mode == "EXPLICIT_ROUND_UP" else np.zeros_like(slack)
    if (slack + overhang < 0).any():
        raise OutOfContract(f"its window {reach.tolist()} is larger than its padded input {(slack + reach).tolist()}")
    return before, after, overhang


def _biased(y: Array, operand: Array | None, setting: Array | None) -> Array:
    bias = setting if operand is None else operand
    if bias is not None and bias.size:
        y += along(widened(bias), 1, y.ndim)
    return y


@formula("CONVOLUTION")
def convolution(
    x: Array,
    filters: Array | None = None,
    offsets: Array | None = None,
    *,
    kernel: Array,
    bias: Array | None,
    kernel_size_nd: Dims,
    num_output_maps: int,
    num_groups: int,
    stride_nd: Dims,
    dilation_nd: Dims,
    padding_mode: str,
    pre_padding: Dims,
    post_padding: Dims,
) -> Array:
    weights = (kernel if filters is None else filters).reshape(num_output_maps, -1, *kernel_size_nd)
    reach = _reach(kernel_size_nd, dilation_nd)
    before, after, overhang = _padding(x, reach, stride_nd, padding_mode, pre_padding, post_padding)
    x = padded(x, before.tolist(), (after + overhang).tolist())
    y = run_kernel("Conv", x, weights, strides=stride_nd, dilations=dilation_nd, group=num_groups)
    return _biased(y, offsets, bias)


@formula("DECONVOLUTION")
def deconvolution(
    x: Array,
    filters: Array | None = None,
    offsets: Array | None = None,
    *,
    kernel: Array,
    bias: Array | None,
    kernel_size_nd: Dims,
    num_output_maps: int,
    num_groups: int,
    stride_nd: Dims,
    dilation_nd: Dims,
    padding_mode: str,
    pre_padding: Dims,
    post_padding: Dims,
) -> Array:
    """Padding is cut from the full result."""
    weights = (kernel if filters is None else filters).reshape(-1, num_output_maps // num_groups, *kernel_size_nd)
    before, after = np.array(pre_padding), np.array(post_padding)
    if padding_mode.startswith("SAME"):
        before, after = _halves(np.maximum(_reach(kernel_size_nd, dilation_nd) - stride_nd, 0), padding_mode)
    y = run_kernel("ConvTranspose", x, weights, strides=stride_nd, dilations=dilation_nd, group=num_groups)
    return _biased(padded(y, (-before).tolist(), (-after).tolist()), offsets, bias)


@formula("POOLING")
def pooling(
    x: Array,
    *,
    type: str,
    window_size_nd: Dims,
    stride_nd: Dims,
    padding_mode: str,
    pre_padding: Dims,
    post_padding: Dims,
    average_count_excludes_padding: bool,
    blend_factor: float,
) -> Array:
    """An average divides by the window's overlap with the input, padded or not."""
    before, after, overhang = _padding(x, np.array(window_size_nd), stride_nd, padding_mode, pre_padding, post_padding)
    sizes = x.shape[-len(stride_nd) :]

    def pool(op: str, images: Array, low: Array, high: Array, outside: float) -> Array:
        images = padded(images.astype(np.float32, copy=False), low.tolist(), high.tolist(), outside)
        planes = images.reshape(-1, 1, *images.shape[-len(sizes) :])
        y = run_kernel(op, planes, kernel_shape=window_size_nd, strides=stride_nd)
        return y.reshape(images.shape[: -len(sizes)] + y.shape[2:])

    if type == "MAX":
        return pool("MaxPool", x, before, after + overhang, -np.inf)
    if average_count_excludes_padding:
        share = pool("AveragePool", np.ones(sizes), before, after + overhang, 0)
    else:
        share = pool("AveragePool", np.ones(sizes + before + after), np.zeros_like(before), overhang, 0)
    average = pool("AveragePool", x, before, after + overhang, 0) / share
    if type == "AVERAGE":
        return average
    return (1 - blend_factor) * pool("MaxPool", x, before, after + overhang, -np.inf) + blend_factor * average
