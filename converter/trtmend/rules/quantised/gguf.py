"""DequantizePacked: the block formats of GGUF, decoded in the graph so that the weights keep their size."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rules.quantised.integers import centred

_IQ4 = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@dataclass(frozen=True)
class _Blocks:
    """A row of bytes for each block, as floats."""

    rows: Value

    def bytes(self, start: int, count: int = 1) -> Value:
        return self.rows.b.slice(self.rows, start, start + count, 1)

    def signed_bytes(self, start: int, count: int) -> Value:
        x = self.bytes(start, count)
        return x.b.where(x < 128, x, x - 256)

    def fields(self, start: int, count: int, bits: int, run: int) -> Value:
        """For each run of bytes: the lowest field of every byte, then the next field of every byte, and so on."""
        b, each = self.rows.b, 8 // bits
        runs = b.reshape(self.bytes(start, count), [-1, count // run, 1, run])
        fields = _field(runs, 2.0 ** np.arange(0, 8, bits, dtype=np.float32)[:, None], bits)
        return b.reshape(fields, [-1, count * each])

    def half(self, start: int) -> Value:
        """A little-endian float16."""
        b, high = self.rows.b, self.bytes(start + 1)
        exponent, fraction = _field(high, 4, 5), _field(high, 1, 2) * 256 + self.bytes(start)
        unit = _looked_up([2.0 ** (max(e, 1) - 25) for e in range(31)] + [math.inf], exponent)
        size = b.where(exponent > 0, fraction + 1024, fraction) * unit
        return b.where((exponent > 30) & (fraction > 0), math.nan, b.where(high < 128, size, -size))


def _field(x: Value, lowest: np.ndarray | int, bits: int) -> Value:
    shifted = x.b.floor(x / lowest)
    return shifted - x.b.floor(shifted / (1 << bits)) * (1 << bits)


def _looked_up(table: object, codes: Value) -> Value:
    return codes.b.gather(codes.b.constant(table, types.FLOAT), codes.cast(types.INT32))


def _repeated(factors: Value, count: int) -> Value:
    """Each of a block's factors, for as many of its 256 values as it serves."""
    return factors.b.gather(factors, np.arange(256) // count, 1)


def _five_bits(x: _Blocks, start: int) -> Value:
    return x.fields(start + 4, 16, 4, 16) + x.fields(start, 4, 1, 1) * 16


def _q4_k(x: _Blocks, has_fifth_bit: bool) -> Value:
    def six_bits(start: int, nibble: int) -> Value:
        first = x.bytes(start, 4)
        last = _field(x.bytes(12, 4), nibble, 4) + _field(first, 64, 2) * 16
        return _repeated(first.b.concat([_field(first, 1, 6), last], 1), 32)

    q = x.fields(48, 128, 4, 32) + x.fields(16, 32, 1, 32) * 16 if has_fifth_bit else x.fields(16, 128, 4, 32)
    return x.half(0) * six_bits(4, 1) * q - x.half(2) * six_bits(8, 16)


def _q2_k(x: _Blocks) -> Value:
    scales, minimums = (_repeated(_field(x.bytes(0, 16), lowest, 4), 16) for lowest in (1, 16))
    return x.half(80) * scales * x.fields(16, 64, 2, 32) - x.half(82) * minimums


def _q3_k(x: _Blocks) -> Value:
    scales = x.fields(96, 8, 4, 8) + x.fields(104, 4, 2, 4) * 16 - 32
    return x.half(108) * _repeated(scales, 16) * (x.fields(32, 64, 2, 32) + x.fields(0, 32, 1, 32) * 4 - 4)


def _q6_k(x: _Blocks) -> Value:
    q = x.fields(0, 128, 4, 64) + x.fields(128, 64, 2, 32) * 16 - 32
    return x.half(208) * _repeated(x.signed_bytes(192, 16), 16) * q


def _mxfp4(x: _Blocks) -> Value:
    return _looked_up(2.0 ** np.arange(-128, 128), x.bytes(0)) * _looked_up(_TWICE_FP4, x.fields(1, 16, 4, 16))


# The bytes of a block, and its values.
FORMATS: dict[str, tuple[int, Callable[[_Blocks], Value]]] = {
    "q4_0": (18, lambda x: x.half(0) * (x.fields(2, 16, 4, 16) - 8)),
    "q4_1": (20, lambda x: x.half(0) * x.fields(4, 16, 4, 16) + x.half(2)),
    "q5_0": (22, lambda x: x.half(0) * (_five_bits(x, 2) - 16)),
    "q5_1": (24, lambda x: x.half(0) * _five_bits(x, 4) + x.half(2)),
    "q8_0": (34, lambda x: x.half(0) * x.signed_bytes(2, 32)),
    "q8_1": (36, lambda x: x.half(0) * x.signed_bytes(4, 32)),
    "q2_k": (84, _q2_k),
    "q3_k": (110, _q3_k),
    "q4_k": (144, partial(_q4_k, has_fifth_bit=False)),
    "q5_k": (176, partial(_q4_k, has_fifth_bit=True)),
    "q6_k": (210, _q6_k),
    "iq4_nl": (18, lambda x: x.half(0) * _looked_up(_IQ4, x.fields(2, 16, 4, 16))),
    "mxfp4": (17, _mxfp4),
}


@lowering("DequantizePacked")
def dequantize_packed(b: Builder, x: Value, *, format: str, shape: list[int], output_dtype: int) -> Value:
    """DequantizePacked(x) = the fields of each block, taken from its bytes by Floor and Div, times its scales"""
    if 0 in shape:
        return b.constant(np.zeros(shape), output_dtype)
    if format.removeprefix("gguf:") not in FORMATS:
        raise Declined(f"no form is known for {format}, only for {', '.join(FORMATS)}")
    size, decode = FORMATS[format.removeprefix("gguf:")]
    return b.reshape(decode(_Blocks(b.reshape(centred(x) + 128, [-1, size]))), shape).cast(output_dtype)
