"""Whether TensorRT's documented nearest-neighbour formula agrees with ONNX Runtime's float32 arithmetic."""

from __future__ import annotations

import numpy as np

from trtmend.analysis.coordinates import NumpyArithmetic, nearest_index, source_coordinates
from trtmend.analysis.resize import Form

MAX_CHECKED_LENGTH = 1 << 20


def picks_same_pixels(form: Form, rounding: str) -> bool:
    """Decided for the axes of fixed length; a dynamic one is taken to agree."""
    for axis in form.changed:
        length, resized = axis.length, axis.resized
        if (
            isinstance(length, int)
            and isinstance(resized, int)
            and min(length, resized) > 0
            and resized < MAX_CHECKED_LENGTH
        ):
            scale = np.float32(axis.scale or np.float32(resized) / np.float32(length))
            positions = np.arange(resized, dtype=np.float32)
            x = source_coordinates(
                NumpyArithmetic, form.mapping, positions, scale, np.float32(length), np.float32(resized)
            )
            picked = nearest_index(NumpyArithmetic, form.rounding, x, scale)
            documented = _documented(form.mapping, rounding, length, resized)
            if not np.array_equal(np.clip(picked, 0, length - 1), np.clip(documented, 0, length - 1)):
                return False
    return True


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
