"""Values of a type that TensorRT lacks travel in a wider one, their carrier.

A rewritten node ends in a bridge, a Cast back to the original type, so that the graph is valid after every step.
The next rewritten node looks through the bridge, and a bridge that nothing reads is dropped.
"""

from __future__ import annotations

import numpy as np

from trtmend.model import types
from trtmend.rules.builder import Value


def widened(x: Value) -> Value:
    """`x` in its carrier type. uint64 keeps its bits."""
    carrier = types.CARRIERS.get(x.dtype)
    if carrier is None:
        return x
    if x.constant is not None:
        with np.errstate(over="ignore"):
            return x.b.constant(x.constant.astype(types.to_numpy(carrier)))
    tensor = x.tensor
    while tensor.dtype != carrier and tensor.producer and tensor.producer.is_bridge and tensor.producer.op == "Cast":
        tensor = tensor.producer.inputs[0]
    return x.b.value(tensor) if tensor.dtype == carrier else _bridge(x, carrier)


def narrowed(x: Value, dtype: int) -> Value:
    """A carrier, whose values already lie in the range of `dtype`, as that type."""
    return _bridge(x, dtype) if dtype in types.CARRIERS else x


def wrapped(x: Value, dtype: int) -> Value:
    """An integer reduced to the range of `dtype`, as overflow would, in the carrier of that type."""
    if dtype not in types.CARRIERS or dtype == types.DOUBLE:
        return x
    limits = np.iinfo(types.to_numpy(dtype))
    x = x.cast(types.INT64 if x.dtype == types.INT64 else types.CARRIERS[dtype])
    if limits.bits < 64:
        x = (x + -limits.min) % (1 << limits.bits) + limits.min
    return x.cast(types.CARRIERS[dtype])


def _bridge(x: Value, dtype: int) -> Value:
    # Standard TensorRT converts uint8 only to and from floats.
    for step in [types.FLOAT] * (types.UINT8 in (x.dtype, dtype)) + [dtype]:
        node = x.b.make("Cast", [x.tensor], 1, {"to": step})
        node.is_bridge = True
        x = x.b.value(node.outputs[0])
    return x
