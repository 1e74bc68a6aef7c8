"""Layers that combine or rank the elements along some axes."""

from __future__ import annotations

import math

import numpy as np

from trtmend.engine.network.formulas.arithmetic import divide
from trtmend.engine.network.formulas.registry import Array, Dims, OutOfContract, axes_in, formula, given

MAX_TOP_K = 3840


def _sum(x: Array, axes: Dims) -> Array:
    # Along an outer axis NumPy adds one element after another, which float32 is too short for.
    return x.sum(axes, np.float64 if x.dtype.kind == "f" else np.int64, keepdims=True)


def _mean(x: Array, axes: Dims) -> Array:
    return divide(_sum(x, axes), np.asarray(math.prod(x.shape[axis] for axis in axes))).astype(x.dtype)


@formula("REDUCE")
def reduce(x: Array, *, op: str, axes: int, keep_dims: bool) -> Array:
    over = axes_in(axes, x.ndim)
    if op in ("MAX", "MIN"):
        least, most = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if x.dtype.kind in "iu" else (-np.inf, np.inf)
        result = x.max(over, keepdims=True, initial=least) if op == "MAX" else x.min(over, keepdims=True, initial=most)
    elif op == "PROD":
        result = x.prod(over, keepdims=True)
    else:
        result = {"SUM": _sum, "AVG": _mean}[op](x, over)
    return result if keep_dims else result.squeeze(over)


@formula("CUMULATIVE")
def cumulative(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    order = slice(None, None, -1 if reverse else 1)
    items = np.moveaxis(x, axis.item(), 0)[order]
    if exclusive:
        items = np.concatenate([np.zeros_like(items[:1]), items[:-1]])
    return np.moveaxis(np.cumsum(items, 0, x.dtype)[order], 0, axis.item())


@formula("SOFTMAX")
def softmax(x: Array, *, axes: int) -> Array:
    over = axes_in(axes, x.ndim)
    powers = np.asarray(x - x.max(over, keepdims=True, initial=-np.inf))
    np.exp(powers, out=powers)
    powers /= powers.sum(over, keepdims=True)
    return powers


@formula("RAGGED_SOFTMAX")
def ragged_softmax(x: Array, bounds: Array) -> Array:
    inside = np.arange(x.shape[-1]) < bounds
    return np.where(inside, softmax(np.where(inside, x, -np.inf), axes=1 << x.ndim - 1), 0)


@formula("NORMALIZATION")
def normalization(x: Array, scale: Array, bias: Array, *, axes: int, epsilon: float, num_groups: int) -> Array:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias; the channels of a group share their statistics."""
    over, shape = axes_in(axes, x.ndim), x.shape
    if num_groups != 1:
        x, scale, bias = (_in_groups(array, num_groups) for array in (x, scale, bias))
        over = (2, *(axis + 1 for axis in over if axis > 1))
    centred = x - _mean(x, over)
    return (centred / np.sqrt(_mean(centred * centred, over) + epsilon) * scale + bias).reshape(shape)


def _in_groups(x: Array, groups: int) -> Array:
    batch, channels, *rest = x.shape
    return x.reshape(batch, min(groups, channels), max(channels // groups, 1), *rest)


@formula("LRN")
def local_response(x: Array, *, window_size: int, alpha: float, beta: float, k: float) -> Array:
    """x / (k + alpha * the mean square over a window of channels) ** beta"""
    pads = [(0, 0)] * x.ndim
    pads[-3] = ((window_size - 1) // 2, window_size // 2)
    squares = np.lib.stride_tricks.sliding_window_view(np.pad(x * x, pads), window_size, axis=-3)
    return x / (k + alpha * squares.mean(-1)) ** beta


@formula("TOPK")
def top_k(x: Array, count: Array | None = None, *, op: str, k: int, axes: int) -> tuple[Array, Array]:
    """Of equal elements, the one with the lower index comes first."""
    [axis], k = axes_in(axes, x.ndim), given(count, k)
    if not 0 <= k <= min(x.shape[axis], MAX_TOP_K):
        raise OutOfContract(f"it takes {k} of {x.shape[axis]} elements, and TensorRT takes at most {MAX_TOP_K}")
    keys = x
    if op == "MAX":
        keys = -x if x.dtype.kind == "f" else ~x
    if k == 1:
        indices = keys.argmin(axis, keepdims=True)
    else:
        indices = np.argsort(keys, axis, kind="stable").take(np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


@formula("NMS")
def non_maximum_suppression(
    boxes: Array,
    scores: Array,
    per_class: Array,
    max_overlap: Array | None = None,
    min_score: Array | None = None,
    *,
    bounding_box_format: str,
    topk_box_limit: int,
) -> tuple[Array, Array]:
    """Rows of (batch, class, box), by batch and then by falling score, and their number."""
    first, second = boxes[..., :2], boxes[..., 2:]
    if bounding_box_format == "CENTER_SIZES":
        first, second = first - second / 2, first + second / 2
    corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)], -1)
    corners = np.broadcast_to(corners if boxes.ndim == 4 else corners[:, :, None], (*scores.shape, 4))
    rows = []
    for batch, table in enumerate(scores):
        ranked = np.argsort(-table, axis=None, kind="stable")[:topk_box_limit]
        box, label = np.unravel_index(ranked[table.ravel()[ranked] > given(min_score, 0)], table.shape)
        candidates, taken = corners[batch, box, label], np.zeros(table.shape[1], int)
        alive = np.ones(len(box), bool)
        for best in range(len(box)):
            if alive[best] and taken[label[best]] < per_class.item():
                rows.append((batch, label[best], box[best]))
                taken[label[best]] += 1
                alive &= ~((label == label[best]) & (_overlap(candidates[best], candidates) > given(max_overlap, 0)))
    return np.array(rows, np.int64).reshape(-1, 3), np.asarray(len(rows))


def _overlap(box: Array, others: Array) -> Array:
    """Intersection over union."""
    shared = np.maximum(np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]), 0).prod(-1)
    return shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(-1) - shared)
