"""Layers that read between the pixels."""

from __future__ import annotations

import numpy as np

from trtmend.engine.network.formulas.kernels import kernel
from trtmend.engine.network.formulas.registry import Array, Dims, along, formula, given

_BORDERS = {"FILL": "zeros", "CLAMP": "border", "REFLECT": "reflection"}


@formula("GRID_SAMPLE")
def grid_sample(x: Array, grid: Array, *, interpolation_mode: str, align_corners: bool, sample_mode: str) -> Array:
    mode, border = interpolation_mode.lower(), _BORDERS[sample_mode]
    return kernel("GridSample", x, grid, mode=mode, align_corners=int(align_corners), padding_mode=border)


@formula("RESIZE")
def resize(
    x: Array,
    sizes: Array | None = None,
    *,
    shape: Dims | None,
    scales: list[float] | None,
    resize_mode: str,
    coordinate_transformation: str,
    selector_for_single_pixel: str,
    nearest_rounding: str,
    cubic_coeff: float,
    exclude_outside: bool,
) -> Array:
    """`scales` only sets the output's lengths. Coordinates follow from the ratio of the lengths."""
    if sizes is None and scales:
        shape = tuple(np.floor(np.array(x.shape, np.float32) * np.array(scales, np.float32)).astype(int))
    for axis, (old, new) in enumerate(zip(x.shape, given(sizes, shape), strict=True)):
        if old == new:
            continue
        positions = _source_positions(old, new, coordinate_transformation)
        if new == 1 and selector_for_single_pixel == "UPPER":
            positions = np.zeros(1)
        if resize_mode == "NEAREST":
            x = x.take(_rounded(positions, nearest_rounding).clip(0, old - 1), axis)
            continue
        taps = np.floor(positions).astype(int) + np.array(
            [[0], [1]] if resize_mode == "LINEAR" else [[-1], [0], [1], [2]]
        )
        distances = np.abs(taps - positions)
        weights = 1 - distances if resize_mode == "LINEAR" else _cubic(distances, cubic_coeff)
        if exclude_outside:
            weights = np.where((taps >= 0) & (taps < old), weights, 0)
            weights /= weights.sum(0)
        pairs = zip(taps.clip(0, old - 1), weights.astype(np.float32), strict=True)
        first, *others = (x.take(tap, axis) * along(weight, axis, x.ndim) for tap, weight in pairs)
        x = sum(others, first)
    return x


def _source_positions(old: int, new: int, transformation: str) -> Array:
    """Each is one division of integers, so that a position on a pixel or halfway between two is exact."""
    targets = np.arange(new)
    if transformation == "ALIGN_CORNERS":
        return targets * (old - 1) / max(new - 1, 1)
    if transformation == "ASYMMETRIC":
        return targets * old / new
    return ((2 * targets + 1) * old - new) / (2 * new)


def _rounded(positions: Array, rounding: str) -> Array:
    if rounding in ("FLOOR", "HALF_UP"):
        return np.floor(positions + 0.5 if rounding == "HALF_UP" else positions).astype(int)
    return np.ceil(positions - 0.5 if rounding == "HALF_DOWN" else positions).astype(int)


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, far)
