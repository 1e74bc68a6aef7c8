"""Linear and cubic Resize by the standard's formulas, in double, for the forms that ONNX Runtime cannot serve.

onnx.reference reads the wrong neighbours for a coordinate that is one rounding error off a whole number.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import numpy_helper


def interpolated(
    attributes: Mapping[str, Any],
    x: np.ndarray,
    box: np.ndarray | None = None,
    scales: np.ndarray | None = None,
    sizes: np.ndarray | None = None,
) -> np.ndarray:
    axes = attributes.get("axes") or range(x.ndim)
    lengths = np.array([x.shape[axis] for axis in axes])
    factors, targets = _factors_and_targets(attributes, lengths, scales, sizes)
    spans: Any = box.reshape(2, -1).T if box is not None and box.size else [(0.0, 1.0)] * len(axes)
    result = x.astype(np.float64)
    for axis, factor, target, (start, end) in zip(axes, factors.tolist(), targets.tolist(), spans, strict=True):
        if not (math.isclose(factor, 1) and target == x.shape[axis] and (start, end) == (0, 1)):
            rows = _resampled(attributes, np.moveaxis(result, axis, -1), factor, target, (start, end))
            result = np.moveaxis(rows, -1, axis)
    return numpy_helper.saturate_cast(result, x.dtype)


def _factors_and_targets(
    attributes: Mapping[str, Any], lengths: np.ndarray, scales: np.ndarray | None, sizes: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    if sizes is None or not sizes.size:
        factors = np.asarray(scales, np.float64)
        return factors, (factors * lengths).astype(int)
    policy = attributes.get("keep_aspect_ratio_policy", b"stretch")
    if policy == b"stretch":
        return sizes / lengths, sizes
    common = {b"not_larger": np.min, b"not_smaller": np.max}[policy](sizes / lengths)
    return np.full(len(lengths), common), (common * lengths + 0.5).astype(int)


def _resampled(attributes: Mapping[str, Any], rows: np.ndarray, factor: float, target: int, span: Any) -> np.ndarray:
    length, result = rows.shape[-1], np.zeros((*rows.shape[:-1], target))
    if not target:
        return result
    mapping = attributes.get("coordinate_transformation_mode", b"half_pixel")
    centres = _coordinates(mapping, length, factor, target, span)
    squeeze = min(factor, 1) if attributes.get("antialias") else 1
    reach = math.ceil({b"linear": 1, b"cubic": 2}[attributes["mode"]] / squeeze)
    taps = np.floor(centres).astype(np.intp) + np.arange(1 - reach, reach + 1)[:, None]
    weights = _kernel(attributes, np.abs(taps - centres) * squeeze)
    if attributes.get("exclude_outside"):
        weights = np.where((taps < 0) | (taps >= length), 0, weights)
    totals = weights.sum(axis=0)
    for tap, weight in zip(taps.clip(0, length - 1), weights / np.where(totals == 0, 1, totals), strict=True):
        result += rows[..., tap] * weight
    if mapping == b"tf_crop_and_resize":
        result[..., (centres < 0) | (centres > length - 1)] = attributes.get("extrapolation_value", 0)
    return result


def _coordinates(mapping: bytes, length: int, factor: float, target: int, span: Any) -> np.ndarray:
    positions, (start, end) = np.arange(target, dtype=np.float64), span
    centred, steps = (positions + 0.5) / factor - 0.5, max(target - 1, 1)
    across = positions * (end - start) * (length - 1) / steps if target > 1 else (end - start) * (length - 1) / 2
    return {
        b"half_pixel": centred,
        b"half_pixel_symmetric": centred + length / 2 * (1 - target / (factor * length)),
        b"pytorch_half_pixel": centred if target > 1 else positions,
        b"asymmetric": positions / factor,
        b"align_corners": positions * (length - 1) / steps,
        b"tf_crop_and_resize": np.zeros(target) + across + start * (length - 1),
    }[mapping]


def _kernel(attributes: Mapping[str, Any], distance: np.ndarray) -> np.ndarray:
    if attributes["mode"] == b"linear":
        return np.maximum(1 - distance, 0)
    a = attributes.get("cubic_coeff_a", -0.75)
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distance), a * np.polyval([1, -5, 8, -4], distance)
    return np.select([distance <= 1, distance < 2], [near, far])
