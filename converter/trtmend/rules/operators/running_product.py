"""CumProd. Doubling multiplies in another order than the operator, so it must not overflow where that does not."""

from __future__ import annotations

import math

from trtmend.analysis.spans import magnitude_of
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Site
from trtmend.rules.operators.common import bound_of, delayed, floor_div, in_computing_type, stored
from trtmend.rules.operators.float_bits import scaled, split
from trtmend.rules.operators.numeric import along_chosen_axis

_STEPS = 1 << 20  # of a logarithm in fixed point


@lowering("CumProd", action="computed by doubling")
def cumprod_by_doubling(b: Builder, x: Value, axis: Value, *, exclusive: int, reverse: int, site: Site) -> Value:
    """CumProd(x) = y after y ← y · (y moved on by d, with ones behind it), for d = 1, 2, 4, …"""
    may_overflow = x.dtype in types.FLOATS and magnitude_of(x.tensor, site.ranges) > 1

    def along(own: int) -> Value:
        scan = _Scan(b, own, reverse, bound_of(site, x.shape[own], "its length"))
        factors = scan.moved_on(in_computing_type(x), 1, 1) if exclusive else in_computing_type(x)
        return _with_exponents_apart(scan, factors) if may_overflow else scan.products(factors)

    return along_chosen_axis(b, x, axis, along).cast(x.dtype)


class _Scan:
    def __init__(self, b: Builder, axis: int, reverse: int, longest: int) -> None:
        self.b, self._axis, self._reverse, self._longest = b, axis, reverse, longest

    def moved_on(self, x: Value, distance: int, fill: float) -> Value:
        return delayed(self.b, x, self._axis, -distance if self._reverse else distance, fill)

    def products(self, x: Value) -> Value:
        for bit in range(max(self._longest - 1, 0).bit_length()):
            x = stored(self.b, x * self.moved_on(x, 1 << bit, 1))
        return x

    def sums(self, x: Value, exclusive: int = 0) -> Value:
        return self.b.op("CumSum", x, self._axis, reverse=self._reverse, exclusive=exclusive)

    def has_come(self, mask: Value, exclusive: int = 0) -> Value:
        return self.sums(mask.cast(types.INT32), exclusive) > 0


def _with_exponents_apart(scan: _Scan, x: Value) -> Value:
    """Powers of two keep every partial product near 1. A product that reaches 0 or infinity then stays there."""
    b = scan.b
    is_zero, is_infinite, is_nan = b.equal(x, 0.0), b.equal(abs(x), math.inf), b.op("IsNaN", x)
    digits, exponent = split(b, b.where(is_zero | is_infinite | is_nan, 1.0, x))
    digits = digits.cast(types.FLOAT)
    logarithms = (b.op("Log", digits) * (_STEPS / math.log(2))).cast(types.INT64) + exponent.cast(types.INT64) * _STEPS
    totals = scan.sums(logarithms)
    reached, before = floor_div(totals, _STEPS), floor_div(totals - logarithms, _STEPS)
    near_one = scaled(b, digits, exponent - (reached - before).cast(types.INT32)) * b.where(x < 0.0, -1.0, 1.0)
    signed = scan.products(near_one)
    y = scaled(b, signed, b.clip(reached, -250, 250).cast(types.INT32))

    vanishes = is_zero | (b.equal(y, 0.0) & ~is_infinite)
    explodes = is_infinite | (b.equal(abs(y), math.inf) & ~is_zero)
    is_first = ~scan.has_come(vanishes | explodes, exclusive=1)
    has_vanished, has_exploded = scan.has_come(vanishes & is_first), scan.has_come(explodes & is_first)
    is_lost = scan.has_come(is_nan | (has_vanished & is_infinite) | (has_exploded & is_zero))
    return b.where(is_lost, math.nan, b.where(has_exploded, signed * math.inf, b.where(has_vanished, signed * 0.0, y)))
