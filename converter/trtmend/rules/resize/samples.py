"""Integer pixels into float32 and back, rounded as the reference rounds them."""

from __future__ import annotations

import numpy as np

from trtmend.analysis.resize import Form
from trtmend.model import types
from trtmend.rewriting.builder import Value
from trtmend.rewriting.carriers import narrowed


def rounded(y: Value, dtype: int) -> Value:
    return saturated(y.b.floor(y + 0.5), dtype)


def saturated(y: Value, dtype: int) -> Value:
    limits = np.iinfo(types.to_numpy(dtype))
    largest = np.float32(limits.max)
    return y.b.clip(
        y, float(limits.min), largest if int(largest) <= limits.max else np.nextafter(largest, np.float32(0))
    )


def as_type(y: Value, dtype: int, form: Form) -> Value:
    if dtype not in types.INTEGERS:
        return y.cast(dtype)
    truncates = form.follows_onnxruntime and not form.antialias
    # The nudge keeps a flat region from dropping by one when its weights add up to a hair under 1.
    y = saturated(y + y * 2.0**-22, dtype) if truncates else rounded(y, dtype)
    return narrowed(y.cast(types.INT32), dtype) if dtype == types.UINT8 else y.cast(dtype)
