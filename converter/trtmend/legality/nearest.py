"""Whether TensorRT's documented nearest-neighbour formula agrees with ONNX Runtime's float32 arithmetic."""

from __future__ import annotations

import functools
import math

import numpy as np

from trtmend.analysis.coordinates import NumpyArithmetic, nearest_index, source_coordinates
from trtmend.analysis.ranges import Ranges
from trtmend.analysis.resize import Axis, Form
from trtmend.analysis.uniform import is_uniform
from trtmend.model import dims
from trtmend.model.graph import Tensor

MAX_CHECKED_PIXELS = 1 << 24
MAX_CHECKED_SHAPES = 1 << 16
_LONG = 1 << 14  # stands for every length where the factor is fixed, since the picks then repeat


def picks_same_pixels(data: Tensor, form: Form, rounding: str, ranges: Ranges) -> bool:
    """True only if that is shown for every length that each axis can have, or the pixels along it are all alike."""
    for axis in form.changed:
        if is_uniform(data, axis.index - len(form.axes)):
            continue
        pairs = _pairs_of_lengths(form, axis, ranges)
        if pairs is None or sum(resized for _, resized in pairs) > MAX_CHECKED_PIXELS:
            return False
        if not all(_agree(form.mapping, form.rounding, rounding, axis.scale, *pair) for pair in pairs):
            return False
    return True


def _pairs_of_lengths(form: Form, axis: Axis, ranges: Ranges) -> set[tuple[int, int]] | None:
    length, resized = axis.length, axis.resized
    if isinstance(length, int) and isinstance(resized, int):
        return {(length, resized)}
    if not form.sizes and axis.scale is None:
        return None
    if form.mapping != "align_corners":
        ratio = axis.scale or next((float(factor) for factor in range(1, 65) if resized == length * factor), None)
        if ratio and _agree(form.mapping, form.rounding, form.rounding, ratio, _LONG, int(_LONG * ratio)):
            return {(1, int(ratio)), (_LONG, int(_LONG * ratio))}
    symbols = list(dims.symbols(length) | dims.symbols(resized))
    spans = [span for symbol in symbols if (span := ranges.span(symbol))]
    if len(spans) < len(symbols) or math.prod(map(len, spans)) > MAX_CHECKED_SHAPES:
        return None
    sizes = dict(zip(symbols, np.meshgrid(*map(np.array, spans)), strict=True))
    lengths = np.broadcast_arrays(*(dims.evaluate(dim, sizes) for dim in (length, resized)))
    return set(zip(*(each.ravel().tolist() for each in lengths), strict=True))


@functools.lru_cache(maxsize=1 << 14)
def _agree(mapping: str, own_rounding: str, rounding: str, factor: float | None, length: int, resized: int) -> bool:
    if min(length, resized) <= 0:
        return True
    scale = np.float32(factor or np.float32(resized) / np.float32(length))
    positions = np.arange(resized, dtype=np.float32)
    x = source_coordinates(NumpyArithmetic, mapping, positions, scale, np.float32(length), np.float32(resized))
    picked = nearest_index(NumpyArithmetic, own_rounding, x, scale)
    documented = _documented(mapping, "floor" if rounding == "legacy" else rounding, length, resized)
    return np.array_equal(np.clip(picked, 0, length - 1), np.clip(documented, 0, length - 1))


def _documented(mapping: str, rounding: str, length: int, resized: int) -> np.ndarray:
    """The pixel by exact arithmetic: the coordinate is above / below."""
    positions = np.arange(resized, dtype=np.int64)
    if mapping == "asymmetric":
        above, below = positions * length, resized
    elif mapping == "align_corners":
        above, below = positions * (length - 1), max(resized - 1, 1)
    elif mapping == "pytorch_half_pixel" and resized == 1:
        above, below = positions, 1
    else:
        above, below = (2 * positions + 1) * length - resized, 2 * resized
    return {
        "floor": above // below,
        "ceil": -(-above // below),
        "round_prefer_ceil": (2 * above + below) // (2 * below),
        "round_prefer_floor": -((below - 2 * above) // (2 * below)),
    }[rounding]
