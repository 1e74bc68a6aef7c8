"""Pow where the target takes only two floats of one type."""

from __future__ import annotations

from trtmend.legality.operators.powers import EXPONENT_TYPE, INTEGER_BASE
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering
from trtmend.rules.operators.common import at_least_float, in_computing_type

_BITS = 6  # of an exponent. Only 0, 1 and -1 bear a larger one in 64 bits, and for those its last bit decides.


@lowering("Pow", fixes=[EXPONENT_TYPE], action="given an exponent of the base's type")
def raise_in_floats(b: Builder, x: Value, exponent: Value) -> Value:
    """Pow(x, e) = Pow(float32(x), float32(e))"""
    return b.op("Pow", at_least_float(x), exponent.cast(types.FLOAT)).cast(x.dtype)


@lowering("Pow", fixes=[INTEGER_BASE], action="computed by squaring")
def raise_by_squaring(b: Builder, x: Value, exponent: Value) -> Value:
    """Pow(x, n) = Π x^(2^k) over the set bits k of n; for a negative n, 0 unless |x| = 1; for a fraction, in float32"""
    base = in_computing_type(x)
    if exponent.dtype in types.INTEGERS:
        return _whole_power(b, base, exponent.cast(types.INT64)).cast(x.dtype)
    real = exponent.cast(types.FLOAT)
    whole = _whole_power(b, base, real.cast(types.INT64))
    fractional = b.op("Pow", base.cast(types.FLOAT), real).cast(base.dtype)
    return b.where(b.equal(b.floor(real), real), whole, fractional).cast(x.dtype)


def _whole_power(b: Builder, x: Value, exponent: Value) -> Value:
    count = abs(exponent)
    count = b.where(count < 1 << _BITS, count, count % 2 + ((1 << _BITS) - 2))
    bits = _BITS if count.constant is None else max(int(count.constant.max(initial=0)).bit_length(), 1)
    y, square = b.where(b.equal(count % 2, 1), x, 1), x
    for bit in range(1, bits):
        square = square * square
        y = y * b.where(b.equal(count / (1 << bit) % 2, 1), square, 1)
    if exponent.constant is None or (exponent.constant < 0).any():
        y = b.where((exponent < 0) & ~b.equal(abs(x), 1), 0, y)
    return b.op("Expand", y, b.op("Shape", x)) if y.constant is not None and x.constant is None else y
