"""Layers that quantise and dequantise."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from trtmend.engine.network.formulas.registry import Array, Dims, along, formula

_INTEGERS = frozenset(np.dtype(integer) for integer in (np.int8, np.uint8, ml_dtypes.int4))


def _spread(factors: Array, x: Array, axis: int, block_shape: Dims | None) -> Array:
    """One factor for the tensor, for each index of an axis or for each block, shaped to broadcast against x."""
    factors = factors.astype(np.float32, copy=False)
    if factors.size == 1:
        return factors.reshape(())
    if factors.ndim != x.ndim:
        return along(factors, axis, x.ndim)
    for blocked, (count, length) in enumerate(zip(factors.shape, x.shape, strict=True)):
        if count not in (1, length):
            size = block_shape[blocked] if block_shape and block_shape[blocked] > 0 else -(-length // count)
            factors = factors.take(np.arange(length) // size, blocked)
    return factors


def saturated(x: Array, dtype: np.dtype) -> Array:
    """The nearest value of the type, with ties to even."""
    if dtype in _INTEGERS:
        return np.rint(x).clip(ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max).astype(dtype)
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.clip(x, -largest, largest).astype(dtype)


@formula("QUANTIZE")
def quantize(
    x: Array, scale: Array, zero: Array | None = None, *, axis: int, to_type: np.dtype, block_shape: Dims | None = None
) -> Array:
    """clamp(round(x / scale) + zero)"""
    steps = x / _spread(scale, x, axis, block_shape)
    if zero is not None and to_type in _INTEGERS:
        steps = np.rint(steps) + _spread(zero, x, axis, block_shape)
    return saturated(steps, to_type)


@formula("DEQUANTIZE")
def dequantize(
    x: Array, scale: Array, zero: Array | None = None, *, axis: int, block_shape: Dims | None = None
) -> Array:
    """(x - zero) * scale"""
    steps = x.astype(np.float32)
    if zero is not None:
        steps -= _spread(zero, x, axis, block_shape)
    steps *= _spread(scale, x, axis, block_shape)
    return steps


@formula("DYNAMIC_QUANTIZE")
def dynamic_quantize(
    x: Array,
    scale_of_scales: Array | None = None,
    *,
    axis: int,
    block_size: int,
    to_type: np.dtype,
    scale_type: np.dtype,
    block_shape: Dims | None = None,
) -> tuple[Array, Array]:
    """Each block's scale maps its largest magnitude to the type's, and is itself quantised."""
    if not block_shape:
        block_shape = tuple(block_size if other == axis % x.ndim else 1 for other in range(x.ndim))
    peaks = np.abs(x)
    for blocked, size in enumerate(block_shape):
        peaks = np.maximum.reduceat(
            peaks, np.arange(0, x.shape[blocked], size if size > 0 else x.shape[blocked]), blocked
        )
    unit = np.float32(1) if scale_of_scales is None else scale_of_scales.reshape(())
    scales = peaks / float(ml_dtypes.finfo(to_type).max) / unit
    if scale_type == ml_dtypes.float8_e8m0fnu:
        scales = np.exp2(np.ceil(np.log2(scales)).clip(-127, 127))
    scales = saturated(scales, scale_type)
    steps = _spread(scales, x, axis, block_shape) * unit
    return saturated(np.where(steps > 0, x / steps, 0), to_type), scales
