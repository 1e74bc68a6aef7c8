"""Quantised integers in the forms that TensorRT takes.

A value is *centred* by taking the middle of its type's range from it, so that uint8 becomes int8 and uint4 becomes
int4. `signed` gives centred values in those types, and `centred` gives them as floats.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np
from onnx import numpy_helper

from trtmend.analysis.quantised import BITS, SUB_BYTE, centre, is_fixed, values_of
from trtmend.model import types
from trtmend.model.graph import Tensor
from trtmend.model.marks import Mark
from trtmend.model.storage import Stored
from trtmend.rewriting.bridges import bridge, carrier_behind
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.carriers import narrowed, widened
from trtmend.rewriting.exits import Declined

_UNCENTRES = Mark("adds 128 to an int8 tensor that was dequantised with a scale of 1")


def array_of(x: Value, what: str = "weights") -> np.ndarray:
    values = values_of(x.tensor)
    if values is None:
        raise Declined(f"its {what} are not constant")
    return values


def centred_array(x: Value) -> np.ndarray:
    values = array_of(x)
    if x.dtype not in BITS:
        return values.astype(np.float32)
    return values.astype(np.int16 if BITS[x.dtype] <= 8 else np.int32) - centre(x.dtype)


def packed(b: Builder, values: np.ndarray, bits: int) -> Value:
    """Centred values as a constant, in the smallest type that TensorRT takes them in."""
    dtype = types.INT4 if bits <= 4 and values.size % 2 == 0 else types.INT8
    content = numpy_helper.from_array(values.astype(np.int8).astype(types.to_numpy(dtype)))
    return b.value(Tensor.holding(b.tensor("weights").name, Stored(content)))


def shared(source: Value, form: Hashable, make: Callable[[], Value]) -> Value:
    """A constant that is made once from `source`, however many nodes read those weights."""
    stored = source.tensor.stored
    if stored is None:
        return make()
    if form not in stored.derived:
        stored.derived[form] = make().tensor
    return source.b.value(stored.derived[form])


def to_int8(x: Value, scale: Value | float = 1.0) -> Value:
    """The symmetric QuantizeLinear. TensorRT's would make a vector of a scalar."""
    b = x.b
    if x.tensor.shape == ():
        return b.clip(b.op("Round", x / scale), -128, 127).cast(types.INT8)
    return b.op("QuantizeLinear", x, b.constant(scale) if isinstance(scale, float) else scale, np.int8(0))


def to_float(x: Value, scale: Value | float = 1.0, **attrs: int) -> Value:
    """The symmetric DequantizeLinear."""
    factor = x.b.constant(scale) if isinstance(scale, float) else scale
    if x.tensor.shape == ():
        return x.cast(factor.dtype) * x.b.scalar(factor)
    return x.b.op("DequantizeLinear", x, factor, **attrs)


def signed(x: Value, least_bits: int = 4) -> Value:
    """Integers of up to 8 bits, centred, as int8 or int4."""
    if BITS.get(x.dtype, 16) > 8:
        raise Declined(f"no form is known for its {types.name(x.dtype)} operand")
    if x.dtype == types.INT8:
        return x
    if not is_fixed(x.tensor):
        behind = signed_behind(x)
        return to_int8(centred(x)) if behind is None else behind
    bits = max(BITS[x.dtype], least_bits)
    if x.dtype == types.INT4 and bits == 4 and np.prod(x.tensor.static_shape or ()) % 2 == 0:
        return x
    return shared(x, ("signed", bits), lambda: packed(x.b, centred_array(x), bits))


def signed_behind(x: Value) -> Value | None:
    """The int8 tensor that `from_signed` made this uint8 one of, if it did."""
    node = widened(x).tensor.producer if x.dtype == types.UINT8 else None
    total = node.inputs[0].producer if node and node.op == "Cast" else None
    dequantise = total.inputs[0].producer if total and _UNCENTRES in total.marks else None
    return x.b.value(dequantise.inputs[0]) if dequantise and dequantise.op == "DequantizeLinear" else None


def centred(x: Value) -> Value:
    """As float32. Constants of up to 16 bits keep their size in the file."""
    b = x.b
    if is_fixed(x.tensor):
        if x.rank == 0 or BITS.get(x.dtype, 32) == 32:
            return b.constant(centred_array(x), types.FLOAT)
        return to_float(signed(x)) if BITS[x.dtype] <= 8 else _from_two_bytes(x)
    if x.dtype not in BITS:
        raise Declined(f"no form is known for its {types.name(x.dtype)} operand")
    if (behind := signed_behind(x)) is not None:
        return to_float(behind)
    if x.dtype in SUB_BYTE and (carrier := carrier_behind(x.tensor, "Cast")):
        return b.value(carrier) + -centre(x.dtype)
    if x.dtype in (types.INT8, types.INT4):
        return to_float(x)
    if x.dtype in SUB_BYTE:
        raise Declined(f"TensorRT has no {types.name(x.dtype)}")
    return widened(x).cast(types.FLOAT) + -centre(x.dtype)


def _from_two_bytes(x: Value) -> Value:
    high = shared(x, "high byte", lambda: packed(x.b, centred_array(x) >> 8, 8))
    low = shared(x, "low byte", lambda: packed(x.b, (centred_array(x) & 255) - 128, 8))
    return to_float(high, 256.0) + to_float(low) + 128


def from_signed(x: Value, dtype: int) -> Value:
    """The int8 or uint8 tensor whose centred values are `x`."""
    if dtype == types.INT8:
        return x
    total = to_float(x) + 128
    assert total.tensor.producer
    total.tensor.producer.mark(_UNCENTRES)
    return narrowed(total.cast(types.INT32), dtype)


def from_centred(x: Value, dtype: int) -> Value:
    """The tensor of `dtype` whose centred values are the whole floats `x`, saturated."""
    if BITS.get(dtype, 32) > 16:
        raise Declined(f"no form is known that quantises to {types.name(dtype)}")
    if BITS[dtype] == 8 and x.constant is None:
        return from_signed(to_int8(x), dtype)
    limit = 1 << (BITS[dtype] - 1)
    x = x.b.clip(x, -limit, limit - 1) + centre(dtype)
    if x.constant is not None:
        return x.b.constant(x.constant.astype(np.int32).astype(types.to_numpy(dtype)))
    if dtype in SUB_BYTE:
        x.b.need_opset(21 if BITS[dtype] == 4 else 25)
        return bridge("Cast", x, to=dtype)
    return narrowed(x.cast(types.INT32), dtype)
