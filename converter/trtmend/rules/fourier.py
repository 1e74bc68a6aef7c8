"""DFT and STFT as matrix products. A long transform is made of short ones, so that its tables stay small."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from trtmend.analysis.values import integers, is_given, single_element
from trtmend.legality.operators import STFT
from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.operators.common import ceil_div, column, padded_to

MAX_DIRECT = 512  # a transform of this length is one product, with tables of length² elements


@dataclass(frozen=True)
class _Complex:
    """Along the last axis. A real signal has no imaginary part."""

    real: Value
    imaginary: Value | None = None

    def map(self, change: Callable[[Value], Value]) -> _Complex:
        return _Complex(change(self.real), None if self.imaginary is None else change(self.imaginary))

    def times(self, cos: Value, sin: Value) -> _Complex:
        if self.imaginary is None:
            return _Complex(self.real * cos, self.real * sin)
        return _Complex(self.real * cos - self.imaginary * sin, self.real * sin + self.imaginary * cos)

    @property
    def parts(self) -> list[Value]:
        return [self.real] if self.imaginary is None else [self.real, self.imaginary]


@rule("DFT", fixes=[MISSING_OPERATOR], action="computed as products with cosine and sine matrices")
def dft_by_matmul(site: Site) -> Outcome:
    """y[k] = Σₙ x[n] · exp(∓2πi·kn / N), divided by N when inverse"""
    b, node, x = site.b, site.node, site.inputs[0]
    axes = integers(node, 2, "axis") if is_given(node, 2, "axis") else [-2 if b.opset >= 20 else 1]
    if not axes or not isinstance(x.shape[-1], int):
        raise Declined("its axis, or whether its input is complex, is not fixed")
    axis = axes[0] % x.rank
    inverse, onesided = bool(node.attrs.get("inverse")), bool(node.attrs.get("onesided"))
    to_real = inverse and onesided
    given = b.dim(x, axis)
    length = b.scalar(site.inputs[1]).cast(types.INT64) if node.input(1) else (given - 1) * 2 if to_real else given

    half = length / 2 + 1
    used = b.minimum(given, half if to_real else length)
    signal = b.slice(x.cast(types.FLOAT), 0, used, axis)
    z = _Complex(*(b.move_axis(b.gather(signal, part, x.rank - 1), axis, -1) for part in range(x.shape[-1])))
    if to_real:  # every bin but the first and the middle one stands for its mirror image too
        z = z.map(lambda part: part * b.where(b.equal(b.arange(used) * 2 % length, 0), 1.0, 2.0))
    longest = site.ranges.most(
        single_element(site.node.input(1)) if node.input(1) else 2 * (x.shape[axis] - 1) if to_real else x.shape[axis]
    )
    z = _transformed(b, z, length, half if onesided and not inverse else length, 1 if inverse else -1, longest)
    if inverse:
        z = z.map(lambda part: part / length.cast(types.FLOAT))
    results = [b.move_axis(part, -1, axis) for part in ([z.real] if to_real else z.parts)]
    return b.stack(results, x.rank - 1).cast(x.dtype)


def _transformed(b: Builder, z: _Complex, length: Value, count: Value, sign: int, longest: int | None) -> _Complex:
    """The first `count` bins. A signal that is shorter than `length` ends in zeros."""
    if longest is None or longest <= MAX_DIRECT:
        return _by_one_product(b, z, length, count, sign)
    if length.constant is not None and (factor := _first_factor(longest)):
        return _by_factors(b, z, factor, longest // factor, count, sign)
    return _by_convolution(b, z, length, count, sign, 1 << (2 * longest - 1).bit_length())


def _first_factor(length: int) -> int | None:
    """The one nearest the root from below. None if a prime factor is too long for one product."""
    rest = length
    for prime in range(2, MAX_DIRECT + 1):
        while rest % prime == 0:
            rest //= prime
    factors = (factor for factor in range(min(math.isqrt(length), MAX_DIRECT), 1, -1) if length % factor == 0)
    return next(factors, None) if rest == 1 else None


def _by_one_product(b: Builder, z: _Complex, length: Value, count: Value, sign: int) -> _Complex:
    cos, sin = _turned(b, column(b, b.arange(b.dim(z.real, -1))) * b.arange(count), length, sign)
    rows = [b.concat([cos, sin], 1), b.concat([-sin, cos], 1)]
    both = b.concat(z.parts, -1) @ b.concat(rows[: len(z.parts)])
    return _Complex(b.slice(both, 0, count, -1), b.slice(both, count, count * 2, -1))


def _by_factors(b: Builder, z: _Complex, first: int, second: int, count: Value, sign: int) -> _Complex:
    """Cooley and Tukey: transform the columns of the signal as a matrix, turn each element, and transform the rows."""
    outer = b.dims(z.real)[:-1]
    length, rows = b.constant(first * second), b.constant(first)

    def swapped(x: Value) -> Value:
        return b.move_axis(x, -1, -2)

    z = z.map(lambda x: swapped(b.reshape(padded_to(b, x, -1, length), [b.product(outer), first, second])))
    z = _by_one_product(b, z, rows, rows, sign).map(swapped)
    z = z.times(*_turned(b, column(b, b.arange(first)) * b.arange(second), length, sign))
    columns = ceil_div(count, first)
    z = _transformed(b, z, b.constant(second), columns, sign, second)
    return z.map(lambda x: b.slice(b.reshape(swapped(x), [*outer, columns * first]), 0, count, -1))


def _by_convolution(b: Builder, z: _Complex, length: Value, count: Value, sign: int, size: int) -> _Complex:
    """Bluestein: kn = (k² + n² - (k - n)²) / 2 makes it a convolution with a chirp, which takes any length."""
    whole = b.constant(size)

    def chirp(places: Value, sign: int) -> tuple[Value, Value]:
        return _turned(b, places * places, length * 2, sign)

    places = b.arange(size)
    cos, sin = _transformed(b, _Complex(*chirp(b.minimum(places, size - places), -sign)), whole, whole, -1, size).parts
    z = _transformed(b, z.times(*chirp(b.arange(b.dim(z.real, -1)), sign)), whole, whole, -1, size)
    z = _transformed(b, z.times(cos / float(size), sin / float(size)), whole, b.constant(size // 2), 1, size)
    return z.map(lambda x: b.slice(x, 0, count, -1)).times(*chirp(b.arange(count), sign))


def _turned(b: Builder, steps: Value, length: Value, sign: int) -> tuple[Value, Value]:
    # Reducing the steps modulo N in integers keeps the angle small, and so accurate in float32.
    turns = (steps % length).cast(types.FLOAT) / length.cast(types.FLOAT)
    angle = b.where(turns > 0.5, turns - 1, turns) * (2 * math.pi * sign)
    return b.op("Cos", angle), b.op("Sin", angle)


@rule("STFT", fixes=[STFT, MISSING_OPERATOR], action="computed as the DFT of gathered frames")
def stft_by_frames(site: Site) -> Outcome:
    """STFT(x)[t] = DFT(window · x[t·step : t·step + length])"""
    b, node, inputs = site.b, site.node, site.inputs
    signal = inputs[0] if inputs[0].rank == 3 else b.along("Unsqueeze", inputs[0], [2])
    step = b.scalar(inputs[1]).cast(types.INT64)
    if node.input(2):
        length = b.dim(inputs[2], 0)
    else:
        length = b.scalar(inputs[3]).cast(types.INT64) if node.input(3) else b.dim(signal, 1)
    starts = b.arange((b.dim(signal, 1) - length) / step + 1) * step
    frames = b.gather(signal, b.along("Unsqueeze", starts, [1]) + b.arange(length), 1)
    if node.input(2):
        frames = frames * b.along("Unsqueeze", inputs[2], [1])
    return b.op("DFT", frames, onesided=node.attrs.get("onesided", 1), **({} if b.opset >= 20 else {"axis": 2}))
