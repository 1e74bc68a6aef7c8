"""A Cast to an 8-bit float and back, which TensorRT has only as quantisation."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from trtmend.legality.tensors import FLOAT8, FLOAT8_CAST
from trtmend.model import types
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule


@rule("Cast", fixes=[FLOAT8_CAST], action="rounded in float to the values that the 8-bit type has")
def round_to_float8(site: Site) -> Outcome:
    """Cast(Cast(x, float8), T) = Cast(Round(x / step) · step, T), with the step of x's power of two"""
    b, narrowing = site.b, site.node.inputs[0].producer
    if narrowing is None or narrowing.kind != "Cast" or site.node.inputs[0].dtype not in FLOAT8:
        raise Declined("its result is used as more than a rounded float")
    dtype, x = types.to_numpy(narrowing.outputs[0].dtype), b.value(narrowing.inputs[0]).cast(types.FLOAT)
    limits = ml_dtypes.finfo(dtype)
    largest, size = float(limits.max), abs(x)
    normal = b.clip(b.where(size < 2 * largest, size, largest), float(limits.smallest_normal), largest)
    # Beside a power of two the logarithm may be off by one, but either step then rounds to that power.
    exponent = b.maximum(b.floor(b.op("Log", normal) / float(np.log(2))).cast(types.INT64) - limits.minexp, 0)
    steps = np.exp2(np.arange(limits.minexp, limits.maxexp + 1) - limits.nmant)
    step = b.gather(b.constant(steps, types.FLOAT), exponent)
    rounded = b.op("Round", x / step) * step
    if narrowing.attrs.get("saturate", 1):
        beyond = b.where(x < 0, -largest, largest)
    else:
        beyond = x * float(np.float32(np.inf).astype(dtype))  # NaN, for a type that has no infinity
    return b.where(abs(rounded) > largest, beyond, rounded).cast(site.node.outputs[0].dtype)
