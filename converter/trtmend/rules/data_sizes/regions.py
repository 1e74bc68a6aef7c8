"""RoiAlign and MaxRoiPool, by gathering whole pixels with their channels."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering
from trtmend.rules.data_sizes.windows import over_window
from trtmend.rules.operators.common import column

TILE = 4  # the pixels along each side of a bin that one step reads
_NEAR = 6  # adaptive samples lie over half a pixel apart, so no more of them touch one pixel
_NEUTRAL = {"avg": 0.0, "max": -np.inf}


class _Pixels:
    """The pixels of all images as the rows of a table, with one more for the places outside."""

    def __init__(self, b: Builder, x: Value, images: Value, outside: float) -> None:
        count, self.channels, self.height, self.width = b.dims(x)
        self._b, self._last = b, b.product([count, self.height, self.width])
        rows = b.reshape(b.transpose(x.cast(types.FLOAT), [0, 2, 3, 1]), [self._last, self.channels])
        self._table = b.concat([rows, b.full([1, self.channels], outside, types.FLOAT)])
        self._first_line = b.unsqueeze(images.cast(types.INT64) * self.height, 1)

    def at(self, y: Value, x: Value, is_inside: Value) -> Value:
        """[regions, rows, columns, channels], from y of [regions, rows] and x of [regions, columns]."""
        b = self._b
        index = b.unsqueeze((self._first_line + y.cast(types.INT64)) * self.width, 2)
        return b.gather(self._table, b.where(is_inside, index + b.unsqueeze(x.cast(types.INT64), 1), self._last))


def _both(b: Builder, rows: Value, columns: Value) -> Value:
    return b.unsqueeze(rows, 2) & b.unsqueeze(columns, 1)


def _outer(b: Builder, rows: Value, columns: Value) -> Value:
    return b.unsqueeze(rows, 2, 3) * b.unsqueeze(columns, 1, 3)


def _over_bins(b: Builder, down: Value, across: Value, side: int, start: Value, add: Callable[..., Value]) -> Value:
    """`total = add(total, i, j)` over the largest bin, for a square of this side in each trip."""

    def square(i: Value, j: Value, total: Value) -> list[Value]:
        for row, place in itertools.product(range(side), repeat=2):
            total = add(total, i * float(side) + float(row), j * float(side) + float(place))
        return [total]

    most = (
        n if n.rank == 0 else b.op("ReduceMax", b.pad(b.reshape(n, [-1]), 0, 0, 1), keepdims=0) for n in (down, across)
    )
    rows, columns = (b.ceil(n / float(side)) for n in most)
    if rows.constant == 1 and columns.constant == 1:
        return square(b.constant(0.0), b.constant(0.0), start)[0]
    return over_window(b, rows, columns, [start], square)[0]


@dataclass(frozen=True)
class _Sample:
    """Along one axis, for each region and bin."""

    is_wanted: Value
    is_inside: Value
    taps: list[tuple[Value, Value]]  # pixels and their weights


class _Bins:
    """Along one axis. The arithmetic is in ONNX Runtime's order, which decides whether a sample is inside."""

    def __init__(self, b: Builder, start: Value, extent: Value, bins: int, length: Value, ratio: int) -> None:
        self._b, self._length, self._size = b, length.cast(types.FLOAT), extent / float(bins)
        self._count = length
        self._starts = start + np.arange(bins, dtype=np.float32) * self._size
        self.samples = b.constant(float(ratio)) if ratio > 0 else b.maximum(b.ceil(self._size), 0)

    @functools.cached_property
    def pixels(self) -> tuple[Value, Value]:
        """The first that a bin's samples touch, and how many."""
        b, last = self._b, self._length - 1
        low, high = (b.floor(self._place(number)) for number in (b.constant(0.0), self.samples - 1))
        first = b.where(low > 0, b.minimum(low, last), 0.0)
        return first, b.where(high > -2, b.clip(high + 1, 0, last) - first + 1, 0.0)

    def weights(self) -> Value:
        """[offsets, regions, bins]: from a bin's first pixel on, the sum of its weights, or -1 for none."""
        b = self._b
        place = self.pixels[0] + column(b, b.arange(self._count + TILE).cast(types.FLOAT), 2)
        earliest = b.maximum(b.floor((place - 1 - self._starts) / self._size * self.samples - 0.5), 0)
        total, is_touched = b.constant(0.0), b.constant(False)
        for sample in (self.sample(earliest + float(later)) for later in range(_NEAR)):
            for tap, weight in sample.taps:
                touches = b.equal(tap, place) & sample.is_inside
                total, is_touched = total + b.where(touches, weight, 0.0), is_touched | touches
        return b.where(is_touched, total, -1.0)

    def _place(self, number: Value) -> Value:
        return self._starts + (number + 0.5) * self._size / self._b.maximum(self.samples, 1)

    def sample(self, number: Value) -> _Sample:
        b, length = self._b, self._length
        x = self._place(number)
        is_wanted = number < self.samples
        is_inside = (x >= -1) & (x <= length) & is_wanted
        x = b.where(is_inside, b.clip(x, 0, length - 1), 0.0)
        low = b.floor(x)
        return _Sample(is_wanted, is_inside, [(low, 1 - (x - low)), (b.minimum(low + 1, length - 1), x - low)])


@lowering("RoiAlign", action="computed from gathered pixels")
def roi_align(
    b: Builder,
    x: Value,
    rois: Value,
    images: Value,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Value:
    """RoiAlign(x)[r, c, i, j] = the mean or maximum, over the samples of bin (i, j), of w · x[the four neighbours]"""
    pixels = _Pixels(b, x, images, 0)
    corners = rois.cast(types.FLOAT) * float(spatial_scale)
    is_shifted = coordinate_transformation_mode == "half_pixel"
    left, top, right, bottom = (b.slice(corners - 0.5 if is_shifted else corners, n, n + 1, 1) for n in range(4))
    height, width = (extent if is_shifted else b.maximum(extent, 1) for extent in (bottom - top, right - left))
    down = _Bins(b, top, height, output_height, pixels.height, sampling_ratio)
    across = _Bins(b, left, width, output_width, pixels.width, sampling_ratio)
    combine = Value.__add__ if mode == "avg" else b.maximum

    def add_sample(total: Value, i: Value, j: Value) -> Value:
        row, place = down.sample(i), across.sample(j)
        is_inside = _both(b, row.is_inside, place.is_inside)
        terms = (
            pixels.at(y, x, is_inside) * _outer(b, vertical, horizontal)
            for (y, vertical), (x, horizontal) in itertools.product(row.taps, place.taps)
        )
        sample, is_wanted = functools.reduce(combine, terms), row.is_wanted & place.is_wanted
        if mode == "avg" or is_wanted.constant is not None:
            return total if is_wanted.constant == 0 else combine(total, sample)
        return b.where(b.unsqueeze(is_wanted, 2, 3) if is_wanted.rank else is_wanted, combine(total, sample), total)

    def add_pixel(weights: tuple[Value, Value], total: Value, i: Value, j: Value) -> Value:
        """A pixel's weight is its row's times its column's."""
        vertical, horizontal = b.gather(weights[0], i.cast(types.INT64)), b.gather(weights[1], j.cast(types.INT64))
        found = pixels.at(down.pixels[0] + i, across.pixels[0] + j, _both(b, vertical > -1.0, horizontal > -1.0))
        return total + found * _outer(b, vertical, horizontal)

    start = b.unfolded(
        "Expand",
        b.constant(_NEUTRAL[mode], types.FLOAT),
        b.vector([b.dim(rois, 0), output_height, output_width, pixels.channels]),
    )
    if mode == "avg" and sampling_ratio <= 0:
        add = functools.partial(add_pixel, (down.weights(), across.weights()))
        total = _over_bins(b, down.pixels[1], across.pixels[1], TILE, start, add)
    else:
        total = _over_bins(
            b,
            down.samples,
            across.samples,
            min(sampling_ratio, TILE) if sampling_ratio > 0 else TILE // 2,
            start,
            add_sample,
        )
    count = down.samples * across.samples
    count = b.unsqueeze(count, 2, 3) if count.rank else count
    if mode == "avg":
        total = total / b.maximum(count, 1)
    elif sampling_ratio <= 0:
        total = b.where(count > 0, total, 0.0)
    return b.transpose(total, [0, 3, 1, 2]).cast(x.dtype)


@lowering("MaxRoiPool", action="computed by a Loop over tiles of the largest bin")
def max_roi_pool(b: Builder, x: Value, rois: Value, *, pooled_shape: list[int], spatial_scale: float) -> Value:
    """MaxRoiPool(x)[r, c, i, j] = the maximum of x over the whole pixels of bin (i, j), or 0 if it has none"""
    rois = rois.cast(types.FLOAT)
    pixels = _Pixels(b, x, b.gather(rois, 0, 1), _NEUTRAL["max"])
    corners = _round_half_away(b, b.slice(rois, 1, 5, 1) * float(spatial_scale))
    left, top, right, bottom = (b.slice(corners, n, n + 1, 1) for n in range(4))

    def bins(first: Value, last: Value, count: int, length: Value) -> tuple[Value, Value]:
        size, numbers = b.maximum(last - first + 1, 1) / float(count), np.arange(count, dtype=np.float32)
        edges = (b.floor(numbers * size), b.ceil((numbers + 1) * size))
        start, end = (b.clip(edge + first, 0, length.cast(types.FLOAT)) for edge in edges)
        return start, end - start

    y, heights = bins(top, bottom, pooled_shape[0], pixels.height)
    x0, widths = bins(left, right, pooled_shape[1], pixels.width)

    def add(total: Value, i: Value, j: Value) -> Value:
        return b.maximum(total, pixels.at(y + i, x0 + j, _both(b, heights > i, widths > j)))

    start = b.full([b.dim(rois, 0), *pooled_shape, pixels.channels], float(np.finfo(np.float32).min), types.FLOAT)
    largest = _over_bins(b, heights, widths, TILE, start, add)
    pooled = b.where(b.unsqueeze(_both(b, heights > 0, widths > 0), 3), largest, 0.0)
    return b.transpose(pooled, [0, 3, 1, 2]).cast(x.dtype)


def _round_half_away(b: Builder, x: Value) -> Value:
    whole = b.floor(abs(x))
    return b.op("Sign", x) * b.where(abs(x) - whole < 0.5, whole, whole + 1)
