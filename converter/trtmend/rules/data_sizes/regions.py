"""RoiAlign and MaxRoiPool, by gathering whole pixels with their channels."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering
from trtmend.rules.data_sizes.windows import over_window
from trtmend.rules.operators.common import column

TILE = 4  # the pixels along each side of a bin that one step reads
_NEAR = 6  # adaptive samples lie over half a pixel apart, so no more of them touch one pixel
_NEUTRAL = {"avg": 0.0, "max": -np.inf, "max of samples": float(np.finfo(np.float32).min)}


class Pixels:
    """The pixels of all images and maps as the rows of a table, with one more for the places outside.

    `levels`, of [regions, 1], says which of the maps each region reads.
    """

    def __init__(
        self, b: Builder, maps: Sequence[Value], images: Value, outside: float, levels: Value | None = None
    ) -> None:
        self._b, self.channels = b, b.dim(maps[0], 1)
        heights, widths = ([b.dim(x, axis) for x in maps] for axis in (2, 3))
        counts = [b.product([b.dim(x, axis) for axis in (0, 2, 3)]) for x in maps]
        *starts, self._last = itertools.accumulate(counts, initial=b.constant(0))
        rows = [
            b.reshape(b.transpose(x.cast(types.FLOAT), [0, 2, 3, 1]), [count, self.channels])
            for x, count in zip(maps, counts, strict=True)
        ]
        self._table = b.concat([*rows, b.full([1, self.channels], outside, types.FLOAT)])
        self.largest = [functools.reduce(b.maximum, sizes) for sizes in (heights, widths)]
        start, self.height, self.width = (
            sizes[0] if levels is None else b.gather(b.vector(sizes), levels) for sizes in (starts, heights, widths)
        )
        self._first = column(b, b.unsqueeze(images.cast(types.INT64), 1) * self.height * self.width + start)

    def at(self, y: Value, x: Value, is_inside: Value) -> Value:
        """[regions, rows, columns, channels], from y of [regions, rows] and x of [regions, columns]."""
        return self.at_points(self._b.unsqueeze(y, 2), self._b.unsqueeze(x, 1), is_inside)

    def at_points(self, y: Value, x: Value, is_inside: Value) -> Value:
        b = self._b
        index = self._first + y.cast(types.INT64) * column(b, self.width) + x.cast(types.INT64)
        return b.gather(self._table, b.where(is_inside, index, self._last))


def neighbours(b: Builder, x: Value, length: Value, is_wanted: Value) -> tuple[Value, list[tuple[Value, Value]]]:
    """Along one axis: whether a sample counts, and its two pixels with their weights."""
    is_inside = (x >= -1) & (x <= length) & is_wanted
    x = b.where(is_inside, b.clip(x, 0, length - 1), 0.0)
    low = b.floor(x)
    return is_inside, [(low, 1 - (x - low)), (b.minimum(low + 1, length - 1), x - low)]


def _both(b: Builder, rows: Value, columns: Value) -> Value:
    return b.unsqueeze(rows, 2) & b.unsqueeze(columns, 1)


def _outer(b: Builder, rows: Value, columns: Value) -> Value:
    return b.unsqueeze(rows, 2, 3) * b.unsqueeze(columns, 1, 3)


def over_bins(b: Builder, down: Value, across: Value, side: int, start: Value, add: Callable[..., Value]) -> Value:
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

    def __init__(
        self, b: Builder, start: Value, extent: Value, bins: int, length: Value, longest: Value, ratio: int
    ) -> None:
        self._b, self._length, self._size = b, length.cast(types.FLOAT), extent / float(bins)
        self._longest = longest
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
        place = self.pixels[0] + column(b, b.arange(self._longest + TILE).cast(types.FLOAT), 2)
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
        is_wanted = number < self.samples
        return _Sample(is_wanted, *neighbours(self._b, self._place(number), self._length, is_wanted))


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
    corners = rois.cast(types.FLOAT) * float(spatial_scale)
    is_shifted = coordinate_transformation_mode == "half_pixel"
    left, top, right, bottom = (b.slice(corners - 0.5 if is_shifted else corners, n, n + 1, 1) for n in range(4))
    extents = [extent if is_shifted else b.maximum(extent, 1) for extent in (bottom - top, right - left)]
    bins = output_height, output_width
    return pooled(b, Pixels(b, [x], images, 0), [top, left], extents, bins, sampling_ratio, mode).cast(x.dtype)


def pooled(
    b: Builder, pixels: Pixels, starts: list[Value], extents: list[Value], bins: Sequence[int], ratio: int, mode: str
) -> Value:
    """`starts` and `extents`, down and across, are of [regions, 1]. The standard's "max" is of a sample's terms."""
    lengths = pixels.height, pixels.width
    down, across = (_Bins(b, starts[n], extents[n], bins[n], lengths[n], pixels.largest[n], ratio) for n in (0, 1))
    combine = Value.__add__ if mode == "avg" else b.maximum
    interpolate = b.maximum if mode == "max" else Value.__add__

    def add_sample(total: Value, i: Value, j: Value) -> Value:
        row, place = down.sample(i), across.sample(j)
        is_inside = _both(b, row.is_inside, place.is_inside)
        terms = (
            pixels.at(y, x, is_inside) * _outer(b, vertical, horizontal)
            for (y, vertical), (x, horizontal) in itertools.product(row.taps, place.taps)
        )
        sample, is_wanted = functools.reduce(interpolate, terms), row.is_wanted & place.is_wanted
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
        b.vector([b.dim(starts[0], 0), *bins, pixels.channels]),
    )
    if mode == "avg" and ratio <= 0:
        add = functools.partial(add_pixel, (down.weights(), across.weights()))
        total = over_bins(b, down.pixels[1], across.pixels[1], TILE, start, add)
    else:
        total = over_bins(
            b, down.samples, across.samples, min(ratio, TILE) if ratio > 0 else TILE // 2, start, add_sample
        )
    count = down.samples * across.samples
    count = b.unsqueeze(count, 2, 3) if count.rank else count
    if mode == "avg":
        total = total / b.maximum(count, 1)
    elif mode == "max" and ratio <= 0:
        total = b.where(count > 0, total, 0.0)
    return b.transpose(total, [0, 3, 1, 2])


@lowering("MaxRoiPool", action="computed by a Loop over tiles of the largest bin")
def max_roi_pool(b: Builder, x: Value, rois: Value, *, pooled_shape: list[int], spatial_scale: float) -> Value:
    """MaxRoiPool(x)[r, c, i, j] = the maximum of x over the whole pixels of bin (i, j), or 0 if it has none"""
    rois = rois.cast(types.FLOAT)
    pixels = Pixels(b, [x], b.gather(rois, 0, 1), _NEUTRAL["max"])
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
    largest = over_bins(b, heights, widths, TILE, start, add)
    y = b.where(b.unsqueeze(_both(b, heights > 0, widths > 0), 3), largest, 0.0)
    return b.transpose(y, [0, 3, 1, 2]).cast(x.dtype)


def _round_half_away(b: Builder, x: Value) -> Value:
    whole = b.floor(abs(x))
    return b.op("Sign", x) * b.where(abs(x) - whole < 0.5, whole, whole + 1)
