"""The plugins that read a picture between its pixels. Places are in float32, like the kernels', and sums in double."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtmend.verify.running.toolkits.tensors import Array, Functions

Taps = list[tuple[Array, Array]]  # along one axis, pixels and their weights
F = np.float32
MOST_SAMPLES = 1 << 22  # in one region


def _linear(x: Array) -> Taps:
    return [(np.floor(x), 1 - x % 1), (np.floor(x) + 1, x % 1)]


def _cubic(x: Array) -> Taps:
    def weight(distance: Array) -> Array:
        return np.where(
            distance <= 1, np.polyval([1.25, -2.25, 0, 1], distance), np.polyval([-0.75, 3.75, -6, 3], distance)
        )

    return [(np.floor(x) + step, weight(np.abs(x % 1 - step))) for step in (-1, 0, 1, 2)]


def _sampled(picture: Array, taps: Sequence[Taps]) -> Array:
    """[channels, *the shape of the taps], with zeros outside."""
    total: Any = 0
    for corner in itertools.product(*taps):
        pixels = np.broadcast_arrays(*(pixel for pixel, _ in corner))
        is_inside = np.all(
            [(pixel >= 0) & (pixel < size) for pixel, size in zip(pixels, picture.shape[1:], strict=True)], 0
        )
        places: list[Any] = [np.where(is_inside, pixel, 0).astype(int) for pixel in pixels]
        found = picture[(slice(None), *places)]
        total = total + np.where(is_inside, found.astype(np.float64) * math.prod(weight for _, weight in corner), 0)
    return total


def _grid_sampler(
    x: Array, grid: Array, interpolation_mode: int = 0, padding_mode: int = 0, align_corners: int = 0
) -> Array:
    def padded(place: Array, size: int) -> Array:
        if padding_mode == 2:
            low, span = (0.0, size - 1) if align_corners else (-0.5, size)
            place = low + span - np.abs((place - low) % (2 * span) - span) if span else np.zeros_like(place)
        return place.clip(0, size - 1) if padding_mode else place

    def taps(share: Array, size: int) -> Taps:
        place = (share + 1) / 2 * (size - 1) if align_corners else ((share + 1) * size - 1) / 2
        if interpolation_mode == 2:
            return [(padded(pixel, size), weight) for pixel, weight in _cubic(place)]
        place = padded(place, size)
        return [(np.rint(place), np.ones_like(place))] if interpolation_mode else _linear(place)

    y = np.zeros((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
    for n, (picture, points) in enumerate(zip(x, grid.astype(F), strict=True)):
        y[n] = _sampled(picture, [taps(points[..., -1 - axis], size) for axis, size in enumerate(x.shape[2:])])
    return y


def _bicubic(x: Array, scale_factor: Sequence[float], align_corners: int = 0) -> Array:
    taps = []
    for axis, (size, factor) in enumerate(zip(x.shape[2:], (scale_factor[0], scale_factor[-1]), strict=True)):
        count = size * int(factor)
        places = np.linspace(0, size - 1, count) if align_corners else (np.arange(count) + 0.5) / factor - 0.5
        taps.append([(pixel.clip(0, size - 1), weight) for pixel, weight in _cubic(np.expand_dims(places, 1 - axis))])
    y = _sampled(x.reshape(-1, *x.shape[2:]), taps)
    return y.reshape(*x.shape[:2], *y.shape[1:]).astype(x.dtype)


def _deform_conv(
    x: Array,
    offsets: Array,
    mask: Array | None,
    weights: Array,
    shift: Array | None = None,
    *,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
    deform_groups: int = 1,
    **_: Any,
) -> Array:
    kernel, size = weights.shape[2:], offsets.shape[2:]
    if any(
        (x.shape[n] + 2 * padding[end] - dilation[end] * (weights.shape[n] - 1) - 1) // stride[end] + 1 != size[end]
        for n, end in ((2, 0), (3, -1))
    ):
        raise ValueError("the offsets are not of the size of the result")
    offsets = offsets.astype(F).reshape(len(x), deform_groups, *kernel, 2, *size)
    masks = (
        np.ones(offsets[:, :, :, :, 0].shape) if mask is None else mask.reshape(len(x), deform_groups, *kernel, *size)
    )
    y, windows = np.zeros((len(x), groups, len(weights) // groups, math.prod(size))), np.indices(size, F)
    for n, i, j in np.ndindex(len(x), *kernel):
        samples = []
        for part, planes in enumerate(np.split(x[n], deform_groups)):
            down = windows[0] * stride[0] - padding[0] + i * dilation[0] + offsets[n, part, i, j, 0]
            across = windows[1] * stride[-1] - padding[-1] + j * dilation[-1] + offsets[n, part, i, j, 1]
            samples.append(_sampled(planes, [_linear(down), _linear(across)]) * masks[n, part, i, j])
        filters = weights[:, :, i, j].reshape(groups, -1, weights.shape[1])
        y[n] += filters @ np.concatenate(samples).reshape(groups, weights.shape[1], -1)
    return (y.reshape(len(x), len(weights), *size) + (0 if shift is None else shift[:, None, None])).astype(x.dtype)


def _deformable_attention(value: Array, sizes: Array, starts: Array, points: Array, weights: Array, **_: Any) -> Array:
    y = np.zeros((*points.shape[:3], value.shape[3]))
    for n, head, level in np.ndindex(len(value), *points.shape[2:4]):
        (height, width), start = sizes[level], starts[level]
        if start < 0 or min(height, width) < 1:
            raise ValueError("a level has no pixels")
        picture = value[n, start : start + height * width, head].T.reshape(value.shape[3], height, width)
        across, down = np.moveaxis(points[n, :, head, level].astype(F), -1, 0)
        samples = _sampled(picture, [_linear(down * F(height) - F(0.5)), _linear(across * F(width) - F(0.5))])
        y[n, :, head] += (samples * weights[n, :, head, level]).sum(-1).T
    return y.astype(value.dtype)


def _merged_heads(*inputs: Array, **_: Any) -> Array:
    y = _deformable_attention(*inputs)
    return y.reshape(*y.shape[:2], y.shape[2] * y.shape[3])


def _region(
    picture: Array,
    starts: Array,
    extents: Array,
    bins: tuple[int, int],
    ratio: int,
    averages: bool = True,
    moved: Callable[[Array, Array], tuple[Array, Array]] = lambda down, across: (down, across),
) -> Array:
    """`starts` and `extents` are down and across."""
    steps = extents / np.array(bins, F)
    counts = [ratio if ratio > 0 else max(math.ceil(step), 0) for step in steps]
    if not all(counts):
        return np.full((len(picture), *bins), 0 if averages else np.finfo(F).min)
    if math.prod(counts) * math.prod(bins) > MOST_SAMPLES:
        raise ValueError("a region is far larger than any picture")
    down, across = (
        np.add.outer(
            start + np.arange(size, dtype=F) * step, (np.arange(count, dtype=F) + F(0.5)) * step / F(count)
        ).ravel()
        for start, step, size, count in zip(starts, steps, bins, counts, strict=True)
    )
    places = zip(moved(down[:, None], across), picture.shape[1:], strict=True)
    taps = [_linear(np.where((x >= -1) & (x <= size), x.clip(0, size - 1), -2)) for x, size in places]
    samples = _sampled(picture, taps).reshape(len(picture), bins[0], counts[0], bins[1], counts[1])
    return samples.mean((2, 4)) if averages else samples.max((2, 4))


def _turned_region(picture: Array, box: Array, angle: Array, bins: tuple[int, int], ratio: int) -> Array:
    def moved(down: Array, across: Array) -> tuple[Array, Array]:
        cos, sin = np.cos(angle), np.sin(angle)
        return down * cos - across * sin + box[1], down * sin + across * cos + box[0]

    return _region(picture, -box[:1:-1] / 2, box[:1:-1], bins, ratio, moved=moved)


def _each_region(x: Array, rois: Array, bins: tuple[int, int], pool: Callable[[int, Array], Array]) -> Array:
    y = np.zeros((len(rois), x.shape[1], *bins), x.dtype)
    for n, (image, *box) in enumerate(rois.astype(F)):
        if not 0 <= int(image) < len(x):
            raise IndexError(f"a region is of picture {int(image)}, but there are {len(x)}")
        y[n] = pool(int(image), np.array(box))
    return y


def _roi_align(
    x: Array,
    rois: Array,
    output_height: int,
    output_width: int,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    mode: bytes = b"avg",
    aligned: int = 1,
) -> Array:
    def pool(image: int, box: Array) -> Array:
        low, high = (box * F(spatial_scale) - F(aligned / 2)).reshape(2, 2)[:, ::-1]
        extents = high - low if aligned else np.maximum(high - low, 1)
        return _region(x[image], low, extents, (output_height, output_width), sampling_ratio, mode == b"avg")

    return _each_region(x, rois, (output_height, output_width), pool)


def _roi_align_rotated(
    x: Array,
    rois: Array,
    output_height: int,
    output_width: int,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: int = 1,
    clockwise: int = 0,
) -> Array:
    def pool(image: int, box: Array) -> Array:
        centre, sides = (box[:4] * F(spatial_scale)).reshape(2, 2)
        scaled = np.concatenate([centre - F(0.5), sides] if aligned else [centre, np.maximum(sides, 1)])
        return _turned_region(
            x[image], scaled, -box[4] if clockwise else box[4], (output_height, output_width), sampling_ratio
        )

    return _each_region(x, rois, (output_height, output_width), pool)


def _multi_level(
    rois: Array,
    *maps: Array,
    featmap_strides: Sequence[float],
    output_height: int = 7,
    output_width: int = 7,
    pool_mode: int = 0,
    clockwise: int = 0,
    sampling_ratio: int = 2,
    roi_scale_factor: float = -1.0,
    finest_scale: int = 56,
    aligned: int = 0,
) -> Array:
    bins, shift = (output_height, output_width), F(aligned / 2)

    def level_of(sides: Array) -> tuple[Array, F]:
        size = np.sqrt(sides.prod()) / F(finest_scale) + F(1e-6)
        level = int(min(np.log2(float(size)), len(maps) - 1)) if size > 1 else 0
        return maps[level], F(1 / featmap_strides[level])

    def pool(image: int, box: Array) -> Array:
        low, high = box.reshape(2, 2)[:, ::-1]
        x, scale = level_of(high - low)
        if roi_scale_factor > 0:
            reach = (high - low + 1) * F(roi_scale_factor / 2) - F(0.5)
            low, high = (low + high) / 2 - reach, (low + high) / 2 + reach
        low, high = low * scale - shift, high * scale - shift
        return _region(x[image], low, np.maximum(high - low, 0 if aligned else 1), bins, sampling_ratio, pool_mode == 1)

    def pool_turned(image: int, box: Array) -> Array:
        x, scale = level_of(box[2:4])
        sides = box[2:4] * F(roi_scale_factor if roi_scale_factor > 0 else 1) * scale
        scaled = np.concatenate([box[:2] * scale - shift, np.maximum(sides, 1)])
        return _turned_region(x[image], scaled, -box[4] if clockwise else box[4], bins, sampling_ratio)

    return _each_region(maps[0], rois, bins, pool_turned if rois.shape[1] == 6 else pool)


FUNCTIONS: Functions = {
    "grid_sampler": _grid_sampler,
    "TRTBicubicInterpolate": _bicubic,
    "MMCVModulatedDeformConv2d": _deform_conv,
    "MMCVDeformConv2d": lambda x, offsets, *rest, **attributes: _deform_conv(x, offsets, None, *rest, **attributes),
    "MultiscaleDeformableAttnPlugin_TRT": _deformable_attention,
    "MMCVMultiScaleDeformableAttention": _merged_heads,
    "MMCVRoiAlign": _roi_align,
    "MMCVRoIAlignRotated": _roi_align_rotated,
    "MMCVMultiLevelRoiAlign": _multi_level,
    "MMCVMultiLevelRotatedRoiAlign": _multi_level,
}
