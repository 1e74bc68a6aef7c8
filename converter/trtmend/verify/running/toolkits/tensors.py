"""Quantisers, and the small plugins."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from trtmend.model import types

Array = np.ndarray
Functions = dict[str, Callable[..., Any]]


def _spread(scale: Array, x: Array, axis: int) -> Array:
    scale = scale.astype(np.float32)
    if scale.size == 1:
        return scale.reshape(())
    if scale.ndim == 1:
        return scale.reshape([-1 if n == axis % x.ndim else 1 for n in range(x.ndim)])
    for n, (size, count) in enumerate(zip(x.shape, scale.shape, strict=True)):
        scale = scale.repeat(size // count, n)
    return scale


def _quantise(dtype: int, x: Array, scale: Array, axis: int = 0, block_size: int = 0) -> Array:
    steps = x.astype(np.float32) / _spread(scale, x, axis)
    return (steps.clip(-448, 448) if dtype == types.FLOAT8 else np.rint(steps).clip(-8, 7)).astype(
        types.to_numpy(dtype)
    )


def _dequantise(x: Array, scale: Array, axis: int = 0, block_size: int = 0) -> Array:
    if x.dtype == np.uint8:  # as ONNX Runtime returns float8
        x = x.view(types.to_numpy(types.FLOAT8))
    return (x.astype(np.float32) * _spread(scale, x, axis)).astype(scale.dtype)


def _gather_top_k(x: Array, indices: Array) -> Array:
    if (indices < 0).any():
        raise IndexError("an index is negative")
    return np.take_along_axis(x, indices.reshape(indices.shape + (1,) * (x.ndim - indices.ndim)), indices.ndim - 1)


def _grid_priors(anchors: Array, rows: Array, columns: Array, stride_h: int, stride_w: int) -> Array:
    y, x = np.indices((len(rows), len(columns))).reshape(2, -1, 1)
    shifts = np.stack([x * stride_w, y * stride_h] * 2, -1)
    return (shifts.astype(anchors.dtype) + anchors).reshape(-1, 4)


def _instance_normalization(x: Array, scale: Array, bias: Array, epsilon: float = 1e-5) -> Array:
    planes = x.astype(np.float64).reshape(*x.shape[:2], int(np.prod(x.shape[2:])))
    planes = (planes - planes.mean(2, keepdims=True)) / np.sqrt(planes.var(2, keepdims=True) + epsilon)
    return (planes * scale[:, None] + bias[:, None]).reshape(x.shape).astype(x.dtype)


def _attention(query: Array, key: Array, value: Array, mask: Array | None = None) -> tuple[Array, Array]:
    scores = query.astype(np.float64) @ key.swapaxes(1, 2) / np.sqrt(query.shape[2]) + (0 if mask is None else mask)
    shares = np.exp(scores - scores.max(2, keepdims=True))
    shares /= shares.sum(2, keepdims=True)
    return (shares @ value).astype(query.dtype), shares.astype(query.dtype)


FUNCTIONS: Functions = {
    "TRT_FP8QuantizeLinear": functools.partial(_quantise, types.FLOAT8),
    "TRT_INT4QuantizeLinear": functools.partial(_quantise, types.INT4),
    "TRT_FP8DequantizeLinear": _dequantise,
    "TRT_INT4DequantizeLinear": _dequantise,
    "GatherTopk": _gather_top_k,
    "GridPriorsTRT": _grid_priors,
    "TRTInstanceNormalization": _instance_normalization,
    "ScaledDotProductAttentionTRT": _attention,
}
