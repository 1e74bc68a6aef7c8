"""Values of a type that TensorRT lacks travel in a wider one, their carrier, between bridges."""

from __future__ import annotations

import numpy as np

from trtmend.model import types
from trtmend.rewriting.bridges import bridge, carrier_behind
from trtmend.rewriting.builder import Value


def widened(x: Value) -> Value:
    """`x` in its carrier type. uint64 keeps its bits."""
    carrier = types.CARRIERS.get(x.dtype)
    if carrier is None:
        return x
    if x.constant is not None:
        with np.errstate(over="ignore"):
            return x.b.constant(x.constant.astype(types.to_numpy(carrier)))
    tensor = x.tensor
    while tensor.dtype != carrier and (behind := carrier_behind(tensor, "Cast")):
        tensor = behind
    return x.b.value(tensor) if tensor.dtype == carrier else _cast_by_bridge(x, carrier)


def narrowed(x: Value, dtype: int) -> Value:
    """A carrier, whose values already lie in the range of `dtype`, as that type."""
    return _cast_by_bridge(x, dtype) if dtype in types.CARRIERS else x


def wrapped(x: Value, dtype: int) -> Value:
    """An integer reduced to the range of `dtype`, as overflow would, in the carrier of that type."""
    if dtype not in types.CARRIERS or dtype == types.DOUBLE:
        return x
    limits = np.iinfo(types.to_numpy(dtype))
    x = x.cast(types.INT64 if x.dtype == types.INT64 else types.CARRIERS[dtype])
    if limits.bits < 64:
        x = (x + -limits.min) % (1 << limits.bits) + limits.min
    return x.cast(types.CARRIERS[dtype])


def _cast_by_bridge(x: Value, dtype: int) -> Value:
    if types.UINT8 in (x.dtype, dtype):  # standard TensorRT converts uint8 only to and from floats
        x = bridge("Cast", x, to=types.FLOAT)
    return bridge("Cast", x, to=dtype)
