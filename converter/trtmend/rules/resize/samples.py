"""Integer pixels into float32 and back, rounded as the reference rounds them."""

from __future__ import annotations

import numpy as np

from trtmend.model import types
from trtmend.rules.builder import Value
from trtmend.rules.carriers import narrowed
from trtmend.rules.resize.geometry import Geometry

_TRUNCATED_BY_ONNXRUNTIME = (types.UINT8, types.INT8, types.INT32)


def rounded(y: Value, dtype: int) -> Value:
    return saturated(y.b.floor(y + 0.5), dtype)


def saturated(y: Value, dtype: int) -> Value:
    limits = np.iinfo(types.to_numpy(dtype))
    largest = np.float32(limits.max)
    return y.b.clip(
        y, float(limits.min), largest if int(largest) <= limits.max else np.nextafter(largest, np.float32(0))
    )


def as_type(y: Value, dtype: int, geometry: Geometry) -> Value:
    if dtype not in types.INTEGERS:
        return y.cast(dtype)
    form = geometry.form
    truncates = geometry.follows_onnxruntime and dtype in _TRUNCATED_BY_ONNXRUNTIME and form.mode == "linear"
    # The nudge keeps a flat region from dropping by one when its weights add up to a hair under 1.
    y = saturated(y + y * 2.0**-22, dtype) if truncates and not form.antialias else rounded(y, dtype)
    return narrowed(y.cast(types.INT32), dtype) if dtype == types.UINT8 else y.cast(dtype)
