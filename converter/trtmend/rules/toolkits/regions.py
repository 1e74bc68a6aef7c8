"""mmcv's RoiAlign: upright or rotated, on one map or on the level of a pyramid that suits each region."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rules.data_sizes.regions import TILE, Pixels, neighbours, over_bins, pooled
from trtmend.rules.operators.common import column, zeros
from trtmend.rules.toolkits.nodes import numbered, plugin_lowering

_MODES = {"avg": "avg", "max": "max of samples"}


def _fields(b: Builder, rois: Value, count: int) -> tuple[Value, list[Value]]:
    """The picture of each region, and its other numbers as columns."""
    rois = rois.cast(types.FLOAT)
    return b.gather(rois, 0, 1), [b.slice(rois, n, n + 1, 1) for n in range(1, count + 1)]


def _pyramid(
    b: Builder, maps: Sequence[Value], strides: Sequence[float], images: Value, area: Value, finest: int
) -> tuple[Pixels, Value]:
    """With each region's scale. Its level is ⌊log2(√area / finest)⌋, as far as there is one."""
    if not maps or len(strides) < len(maps):
        raise Declined("it needs a stride for each of its maps")
    size = b.op("Sqrt", area) / float(finest) + 1e-6
    steps = (2.0 ** np.arange(1, len(maps))).astype(np.float32)
    levels = sum(((size >= step).cast(types.INT64) for step in steps), zeros(b, b.dims(size), types.INT64))
    scales = b.gather(b.constant(1 / np.array(strides), types.FLOAT), levels)
    return Pixels(b, maps, images, 0, levels), scales


@plugin_lowering("MMCVRoiAlign")
def mmcv_roi_align(
    b: Builder,
    x: Value,
    rois: Value,
    *,
    output_height: int,
    output_width: int,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    mode: str = "avg",
    aligned: int = 1,
) -> Value:
    """MMCVRoiAlign = RoiAlign, with the picture in the first column, and a maximum that is taken after interpolating"""
    if mode not in _MODES:
        raise Declined(f"no form is known for its mode '{mode}'")
    images, corners = _fields(b, rois, 4)
    left, top, right, bottom = (corner * float(spatial_scale) - 0.5 * aligned for corner in corners)
    extents = [extent if aligned else b.maximum(extent, 1) for extent in (bottom - top, right - left)]
    bins = output_height, output_width
    return pooled(b, Pixels(b, [x], images, 0), [top, left], extents, bins, sampling_ratio, _MODES[mode]).cast(x.dtype)


@plugin_lowering("MMCVMultiLevelRoiAlign")
def multi_level_roi_align(
    b: Builder,
    rois: Value,
    *maps: Value,
    featmap_strides: Sequence[float],
    output_height: int = 7,
    output_width: int = 7,
    pool_mode: int = 0,
    sampling_ratio: int = 2,
    roi_scale_factor: float = -1.0,
    finest_scale: int = 56,
    aligned: int = 0,
) -> Value:
    """MultiLevelRoiAlign(rois, maps)[r] = MMCVRoiAlign(the map of r's level, r), from one table of all their pixels"""
    images, (left, top, right, bottom) = _fields(b, rois, 4)
    pixels, scales = _pyramid(b, maps, featmap_strides, images, (bottom - top) * (right - left), finest_scale)
    starts, extents = [], []
    for low, high in ((top, bottom), (left, right)):
        if roi_scale_factor > 0:
            centre, reach = (low + high) * 0.5, (high - low + 1) * (roi_scale_factor / 2) - 0.5
            low, high = centre - reach, centre + reach
        low, high = (edge * scales - 0.5 * aligned for edge in (low, high))
        starts.append(low)
        extents.append(b.maximum(high - low, 0 if aligned else 1))
    mode = _MODES[numbered(("max", "avg"), pool_mode, "pool_mode")]
    return pooled(b, pixels, starts, extents, (output_height, output_width), sampling_ratio, mode).cast(maps[0].dtype)


@plugin_lowering("MMCVRoIAlignRotated")
def roi_align_rotated(
    b: Builder,
    x: Value,
    rois: Value,
    *,
    output_height: int,
    output_width: int,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: int = 1,
    clockwise: int = 0,
) -> Value:
    """RoIAlignRotated(x)[r, c, i, j] = the mean of x over the samples of bin (i, j), turned about the centre of r"""
    images, (*box, angle) = _fields(b, rois, 5)
    across, down, width, height = (number * float(spatial_scale) for number in box)
    centre = [down - 0.5 * aligned, across - 0.5 * aligned]
    extents = [extent if aligned else b.maximum(extent, 1) for extent in (height, width)]
    pixels, bins = Pixels(b, [x], images, 0), (output_height, output_width)
    return _turned_bins(b, pixels, centre, extents, -angle if clockwise else angle, bins, sampling_ratio).cast(x.dtype)


@plugin_lowering("MMCVMultiLevelRotatedRoiAlign")
def multi_level_roi_align_rotated(
    b: Builder,
    rois: Value,
    *maps: Value,
    featmap_strides: Sequence[float],
    output_height: int = 7,
    output_width: int = 7,
    clockwise: int = 0,
    sampling_ratio: int = 2,
    roi_scale_factor: float = -1.0,
    finest_scale: int = 56,
    aligned: int = 0,
) -> Value:
    """MultiLevelRotatedRoiAlign(rois, maps)[r] = RoIAlignRotated(the map of r's level, r)"""
    images, (across, down, width, height, angle) = _fields(b, rois, 5)
    pixels, scales = _pyramid(b, maps, featmap_strides, images, width * height, finest_scale)
    growth = roi_scale_factor if roi_scale_factor > 0 else 1
    centre = [place * scales - 0.5 * aligned for place in (down, across)]
    extents = [b.maximum(extent * growth * scales, 1) for extent in (height, width)]
    angle, bins = -angle if clockwise else angle, (output_height, output_width)
    return _turned_bins(b, pixels, centre, extents, angle, bins, sampling_ratio).cast(maps[0].dtype)


def _turned_bins(
    b: Builder,
    pixels: Pixels,
    centre: list[Value],
    extents: list[Value],
    angle: Value,
    bins: tuple[int, int],
    ratio: int,
) -> Value:
    cos, sin = (column(b, b.op(op, angle)) for op in ("Cos", "Sin"))
    sizes = [extent / float(count) for extent, count in zip(extents, bins, strict=True)]
    samples = [b.constant(float(ratio)) if ratio > 0 else b.maximum(b.ceil(size), 0) for size in sizes]

    def from_centre(axis: int, number: Value) -> Value:
        starts = extents[axis] * -0.5 + np.arange(bins[axis], dtype=np.float32) * sizes[axis]
        return b.unsqueeze(starts + (number + 0.5) * sizes[axis] / b.maximum(samples[axis], 1), 2 - axis)

    def add(total: Value, i: Value, j: Value) -> Value:
        down, across, is_wanted = from_centre(0, i), from_centre(1, j), (i < samples[0]) & (j < samples[1])
        places = down * cos - across * sin + column(b, centre[0]), down * sin + across * cos + column(b, centre[1])
        (has_row, rows), (has_column, columns) = (
            neighbours(b, place, column(b, length.cast(types.FLOAT)), column(b, is_wanted))
            for place, length in zip(places, (pixels.height, pixels.width), strict=True)
        )
        for (y, vertical), (x, horizontal) in itertools.product(rows, columns):
            total = total + pixels.at_points(y, x, has_row & has_column) * column(b, vertical * horizontal)
        return total

    start = zeros(b, [b.dim(angle, 0), *bins, pixels.channels], types.FLOAT)
    total = over_bins(b, samples[0], samples[1], min(ratio, TILE) if ratio > 0 else TILE // 2, start, add)
    return b.transpose(total / column(b, b.maximum(samples[0] * samples[1], 1), 2), [0, 3, 1, 2])
