"""The bits of a float32, by exact arithmetic, since TensorRT cannot reinterpret memory."""

from __future__ import annotations

import math

import numpy as np

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value

_UNIT = 1 << 23  # of the exponent field
_LARGEST = float(np.finfo(np.float32).max)
QUIET_NAN = 0x7FC00000
_BIAS = 150  # of the exponent field, where the digits are a whole number
SIGN_BIT = -(1 << 31)


def magnitude_bits(b: Builder, x: Value) -> Value:
    """The bits of |x| as an int32. Every NaN gives the same."""
    is_nan = b.op("IsNaN", x)
    size = b.where(is_nan, 0.0, abs(x))
    finite = b.minimum(size, _LARGEST)
    # A logarithm is inexact, so it only finds an even exponent a little below the true one, and the rest is exact.
    estimate = b.op("Log", b.maximum(finite, 2.0**-126)) * (0.5 / math.log(2)) + 62.875
    half_exponent = b.maximum(estimate, 0.0).cast(types.INT32)
    factor = b.gather(b.constant(2.0 ** (75 - np.arange(127)), types.FLOAT), half_exponent)
    digits = (finite * factor * factor * 0.5).cast(types.INT32)
    carried = b.minimum(digits, b.minimum(digits / 2 + _UNIT, digits / 4 + 2 * _UNIT))
    bits = half_exponent * (2 * _UNIT) + carried + (size > _LARGEST).cast(types.INT32)
    return b.where(is_nan, QUIET_NAN, bits)


def bits_of(b: Builder, x: Value) -> Value:
    is_negative = (x < 0.0) | (1.0 / x < 0.0)
    return magnitude_bits(b, x) + is_negative.cast(types.INT32) * SIGN_BIT


def float_from(b: Builder, bits: Value) -> Value:
    is_negative = bits < 0
    magnitude = bits - is_negative.cast(types.INT32) * SIGN_BIT
    exponent, fraction = magnitude / _UNIT, magnitude % _UNIT
    digits = scaled(b, (fraction + b.minimum(exponent, 1) * _UNIT).cast(types.FLOAT), b.maximum(exponent, 1) - _BIAS)
    size = b.where(b.equal(exponent, 255), b.where(b.equal(fraction, 0), math.inf, math.nan), digits)
    return size * b.where(is_negative, -1.0, 1.0)


def split(b: Builder, x: Value) -> tuple[Value, Value]:
    """Two int32 such that |x| = digits · 2^exponent, for a finite x."""
    bits = magnitude_bits(b, x)
    field = b.maximum(bits / _UNIT, 1)
    return bits - (field - 1) * _UNIT, field - _BIAS


def scaled(b: Builder, x: Value, exponent: Value) -> Value:
    """x · 2^exponent, from -252 to 252. In two factors, since one could not hold the power."""
    powers, half = b.constant(2.0 ** np.arange(-126, 127), types.FLOAT), exponent / 2
    return x * b.gather(powers, half + 126) * b.gather(powers, exponent - half + 126)
