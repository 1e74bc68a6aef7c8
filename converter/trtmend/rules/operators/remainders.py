"""Exact remainders and quotients of floats. x - trunc(x / y) · y rounds twice, and can be off by a whole y."""

from __future__ import annotations

import math

from trtmend.analysis.spans import is_exact_integer, is_power_of_two
from trtmend.legality.misread import arithmetic
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Site
from trtmend.rules.operators.float_bits import scaled, split

_SPLITTER = 4097.0  # cuts a float32 into two halves whose products are exact


@lowering("Mod", fixes=[arithmetic.FLOAT_REMAINDER], action="computed exactly, on the digits as integers")
def remainder_of_digits(b: Builder, x: Value, y: Value, *, fmod: int) -> Value:
    """fmod(m · 2ᵃ, n · 2ᵇ) = (m · (2ᵃ⁻ᵇ mod n) mod n) · 2ᵇ, and x itself where |x| < |y|"""
    dividend, divisor = x.cast(types.FLOAT), y.cast(types.FLOAT)
    (digits, exponent), (modulus, unit) = split(b, dividend), split(b, divisor)
    modulus, distance = b.maximum(modulus, 1).cast(types.INT64), b.maximum(exponent - unit, 0)
    power = b.gather(b.constant([1 << n for n in range(32)]), distance / 8) % modulus
    for _ in range(3):
        power = power * power % modulus
    power = power * b.gather(b.constant([1 << n for n in range(8)]), distance % 8)
    rest = scaled(b, (digits.cast(types.INT64) * power % modulus).cast(types.FLOAT), unit)
    is_defined = (abs(dividend) < math.inf) & (abs(divisor) > 0.0)
    rest = b.where(abs(dividend) < abs(divisor), dividend, rest * b.where(dividend < 0.0, -1.0, 1.0))
    return b.where(is_defined, rest, math.nan).cast(x.dtype)


def steps_to_cover(site: Site, span: Value, step: Value) -> Value:
    """⌈span / step⌉ as a float, in arithmetic that TensorRT can do on sizes. A quotient may round down to a whole."""
    b = site.b
    span, step = span.cast(types.FLOAT), step.cast(types.FLOAT)
    count = b.ceil(span / step)
    if is_power_of_two(step.tensor) or all(is_exact_integer(x.tensor, site.ranges) for x in (span, step)):
        return count
    many = b.floor(count / 4096.0) * 4096.0
    spread = step * _SPLITTER
    high = spread - (spread - step)
    few, low = count - many, step - high
    left = span - many * high - many * low - few * high - few * low
    return count + b.where(left / step > 0.0, 1.0, 0.0)
