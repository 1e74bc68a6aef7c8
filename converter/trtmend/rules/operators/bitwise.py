"""Bit operations as integer arithmetic, in two's complement."""

from __future__ import annotations

import numpy as np

from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.operators.common import column, floor_div, in_computing_type, integer_sum
from trtmend.rules.operators.float_bits import bits_of, float_from
from trtmend.rules.operators.nan_bits import require_plain_operand, require_plain_result

_DIGIT_BITS = 4
_BASE = 1 << _DIGIT_BITS
_FUNCTIONS = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}
_POWERS = np.array([1 << shift for shift in range(64)] + [0], np.uint64).astype(np.int64)  # modulo 2^64


def _width(dtype: int) -> int:
    return 8 * types.to_numpy(dtype).itemsize


def _is_signed(dtype: int) -> bool:
    return types.to_numpy(dtype).kind == "i"


@rule(*_FUNCTIONS, fixes=[MISSING_OPERATOR], action="looked up in a table, four bits at a time")
def bitwise_by_table(site: Site) -> Outcome:
    """op(a, b) = Σ table[aᵢ, bᵢ] · 16ⁱ over the hexadecimal digits; And with a mask of n low bits = a mod 2ⁿ"""
    b, op, dtype = site.b, site.node.op, site.inputs[0].dtype
    left, right = map(in_computing_type, site.inputs)
    for x, mask in ((left, right), (right, left)) if op == "BitwiseAnd" else ():
        if _is_low_mask(mask):
            return (x % (mask + 1)).cast(dtype)
    places = b.constant(_POWERS[: _width(dtype) : _DIGIT_BITS], left.dtype)
    high, low = (floor_div(column(b, x), places) % _BASE for x in (left, right))
    table = _FUNCTIONS[op].outer(np.arange(_BASE), np.arange(_BASE)).ravel()
    digits = b.gather(b.constant(table, left.dtype), high * _BASE + low)
    if _is_signed(dtype) or dtype == types.UINT64:  # the top digit holds the sign, so that the sum cannot overflow
        half = b.constant([0] * (_width(dtype) // _DIGIT_BITS - 1) + [_BASE // 2], left.dtype)
        digits = (digits + half) % _BASE - half
    return integer_sum(b, digits * places, digits.rank - 1).cast(dtype)


def _is_low_mask(mask: Value) -> bool:
    if mask.constant is None:
        return False
    values = map(int, mask.constant.flat)
    return all(0 <= value < np.iinfo(mask.constant.dtype).max and value & (value + 1) == 0 for value in values)


@lowering("BitwiseNot", action="computed as a subtraction")
def not_by_subtraction(b: Builder, x: Value) -> Value:
    """~x = ones - x, where ones is -1, or the greatest unsigned number"""
    ones = -1 if _is_signed(x.dtype) or x.dtype == types.UINT64 else (1 << _width(x.dtype)) - 1
    return (ones - in_computing_type(x)).cast(x.dtype)


@lowering("BitShift", action="computed with powers of two")
def shift_by_powers(b: Builder, x: Value, shift: Value, *, direction: str) -> Value:
    """x << n = x · 2ⁿ, wrapped; x >> n = floor(x / 2ⁿ); a count outside the type's width shifts every bit out"""
    if direction not in ("LEFT", "RIGHT"):
        raise Declined(f"the standard has no direction '{direction}'")
    wide, count, powers = x.cast(types.INT64), shift.cast(types.INT64), b.constant(_POWERS)
    count = b.where((count < 0) | (count > _width(x.dtype) - 1), 64, count)
    if direction == "LEFT":
        return _wrapped(wide * b.gather(powers, count), x.dtype)
    sign = (wide < 0).cast(types.INT64)
    shifted = b.where(count > 62, -sign, floor_div(wide, b.gather(powers, b.minimum(count, 62))))
    if x.dtype == types.UINT64:  # its top bit stands for 2^63, not for -2^63
        shifted = shifted + sign * b.gather(powers, 64 - count)
    return shifted.cast(x.dtype)


def _wrapped(x: Value, dtype: int) -> Value:
    """The low bits of an int64. TensorRT does not say what a Cast out of range gives."""
    if _width(dtype) < 64:
        least = int(np.iinfo(types.to_numpy(dtype)).min)
        x = (x + -least) % (1 << _width(dtype)) + least
    return x.cast(dtype)


@lowering("BitCast", action="computed by arithmetic on the bits")
def bit_cast_by_arithmetic(b: Builder, x: Value, *, to: int, site: Site) -> Value:
    """BitCast(x) = x, wrapped, between integers; a float32 is split into, or joined from, sign, exponent and digits"""
    if x.dtype == to:
        return x
    others = {x.dtype, to} - types.INTEGERS - {types.BOOL, types.FLOAT}
    if _width(x.dtype) != _width(to):  # a double has become a float on the way here
        others.add(types.DOUBLE)
    if others:
        raise Declined(f"no form is known for the bits of {types.name(min(others))}")
    if to == types.FLOAT:
        require_plain_result(site)
        return float_from(b, _wrapped(x.cast(types.INT64), types.INT32))
    if x.dtype == types.FLOAT:
        require_plain_operand(site)
        x = bits_of(b, x)
    return x.cast(to) if to == types.BOOL else _wrapped(x.cast(types.INT64), to)
