"""Where each output pixel of a Resize lies in the input.

The formulas run on NumPy arrays or on graph values alike. All is float32, in ONNX Runtime's order of operations:
any other order or precision picks another nearest pixel somewhere.
"""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

FILTER_RADIUS = {"linear": 1, "cubic": 2}
TIE_MARGIN = 1e-6  # ONNX Runtime takes a fraction this close to one half for a tie


class Arithmetic(Protocol):
    def where(self, condition: Any, a: Any, b: Any, /) -> Any: ...
    def floor(self, x: Any, /) -> Any: ...
    def ceil(self, x: Any, /) -> Any: ...
    def maximum(self, a: Any, b: Any, /) -> Any: ...


NumpyArithmetic: Arithmetic = np  # type: ignore[assignment]


def source_coordinates(
    math: Arithmetic, mapping: str, i: Any, scale: Any, length: Any, resized: Any, box: tuple[Any, Any] | None = None
) -> Any:
    if mapping == "asymmetric":
        return i / scale
    if mapping == "tf_half_pixel_for_nn":
        return (i + 0.5) / scale
    if mapping == "align_corners":
        return i * (length - 1) / math.maximum(resized - 1, np.float32(1))
    if mapping == "tf_crop_and_resize":
        start, end = box or (np.float32(0), np.float32(1))
        spread = (length - 1) * start + i * (end - start) * (length - 1) / math.maximum(resized - 1, np.float32(1))
        return math.where(resized > 1, spread, (length - 1) * ((start + end) * 0.5))
    if mapping == "half_pixel_symmetric":
        return _symmetric(i + 0.5, scale, length / 2 * (1 - resized / (scale * length)))
    centred = (i + 0.5) / scale - 0.5
    return math.where(resized > 1, centred, np.float32(0)) if mapping == "pytorch_half_pixel" else centred


def _symmetric(centre: Any, scale: Any, offset: Any) -> Any:
    """offset + centre / scale - 0.5, which ONNX Runtime rounds once, from double. Here the rounding errors are kept."""
    quotient = centre / scale
    product, product_error = _exact_product(quotient, scale)
    partial, first_error = _exact_sum(quotient, offset)
    total, second_error = _exact_sum(partial, np.float32(-0.5))
    return total + ((centre - product - product_error) / scale + first_error + second_error)


def _exact_sum(a: Any, b: Any) -> tuple[Any, Any]:
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _exact_product(a: Any, b: Any) -> tuple[Any, Any]:
    def halves(x: Any) -> tuple[Any, Any]:
        spread = x * 4097.0
        high = spread - (spread - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low), product = halves(a), halves(b), a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def nearest_index(math: Arithmetic, rounding: str, x: Any, scale: Any) -> Any:
    if rounding == "floor":
        return math.floor(x)
    if rounding == "ceil":
        return math.ceil(x)
    if rounding == "legacy":
        return math.where(scale < 1, math.ceil(x), math.floor(x))
    below = math.floor(x)
    past_half = x - below - 0.5
    if rounding == "round_prefer_ceil":
        return math.where(past_half < -TIE_MARGIN, below, below + 1)
    return math.where(past_half > TIE_MARGIN, below + 1, below)


def filter_weight(math: Arithmetic, mode: str, a: Any, distance: Any) -> Any:
    """Of a pixel at this distance, for linear interpolation, or for cubic with the coefficient `a`."""
    if mode == "linear":
        return math.maximum(1 - distance, 0)
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return math.where(distance < 1, near, math.where(distance < 2, far, 0))
