"""NVIDIA's own plugins, as their source computes them, faults included. The settings are the plugins' fields."""

from __future__ import annotations

import itertools
import math

import numpy as np

from trtmend.engine.network.formulas.registry import Array, Dims, OutOfContract, along, formula

_REDUCTIONS = {"add": np.add, "mean": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


@formula("SCATTER_ELEMENTS_PLUGIN")
def scatter_elements(x: Array, indices: Array, updates: Array, *, axis: int, reduction: str) -> Array:
    """The output is addressed as if it had the updates' sizes off the axis, and an index is taken as it is."""
    if indices.dtype != np.int64:
        raise OutOfContract(f"its indices are {indices.dtype}, not int64")
    if indices.shape != updates.shape:
        raise OutOfContract(f"its indices are {list(indices.shape)}, but its updates {list(updates.shape)}")
    axis %= x.ndim
    outer, inner = math.prod(updates.shape[:axis]), math.prod(updates.shape[axis + 1 :])
    rows = along(np.arange(outer), 0, 3) * x.shape[axis] + indices.reshape(outer, updates.shape[axis], inner)
    addresses = (rows * inner + np.arange(inner)).ravel()
    if (outside := (addresses < 0) | (addresses >= x.size)).any():
        raise OutOfContract(f"the index {indices.ravel()[outside][0]} makes it write outside its output")
    result = x.flatten()
    _REDUCTIONS[reduction].at(result, addresses, updates.ravel())
    return result.reshape(x.shape)


@formula("ROI_ALIGN_PLUGIN")
def roi_align(
    x: Array,
    boxes: Array,
    images: Array,
    *,
    half_pixel: bool,
    averages: bool,
    output_size: Dims,
    sampling_ratio: int,
    spatial_scale: float,
) -> Array:
    """The mean of a bin that has no samples is NaN."""
    if images.shape != boxes.shape[:1]:
        raise OutOfContract(f"it has {len(boxes)} boxes, but {images.size} batch indices")
    if ((images < 0) | (images >= len(x))).any():
        raise OutOfContract(f"a batch index lies outside its {len(x)} images")
    if not np.isfinite(boxes).all():
        raise OutOfContract("a box is not finite")
    corners = boxes[:, [1, 0, 3, 2]] * np.float32(spatial_scale) - np.float32(0.5 if half_pixel else 0)
    starts, extents = corners[:, :2], corners[:, 2:] - corners[:, :2]
    steps = (extents if half_pixel else np.maximum(extents, 1)) / np.array(output_size, np.float32)
    result = np.zeros((len(boxes), x.shape[1], *output_size), np.float32)
    for box, (image, start, step) in enumerate(zip(images, starts, steps, strict=True)):
        counts = [sampling_ratio or math.ceil(length) for length in step]
        if min(counts) <= 0:
            result[box] = np.nan if averages and 0 in counts else 0
            continue
        rows, columns = map(_taps, start, step, output_size, counts, x.shape[2:])
        terms = []
        for (row, row_weight, has_row), (column, column_weight, has_column) in itertools.product(rows, columns):
            term = x[image][:, row[:, None], column] * np.outer(row_weight, column_weight)
            terms.append(np.where(np.outer(has_row, has_column), term, 0))
        bins = np.reshape(terms, (4, x.shape[1], output_size[0], counts[0], output_size[1], counts[1]))
        result[box] = bins.sum(0).mean((2, 4)) if averages else bins.max((0, 3, 5))
    return result


def _taps(start: Array, step: Array, bins: int, count: int, size: int) -> list[tuple[Array, Array, Array]]:
    """Along one axis, for the pixel before each sample and the one after: its index and weight, and if it counts."""
    offsets = (np.arange(count, dtype=np.float32) + 0.5) * (step / np.float32(count))
    positions = np.add.outer(start + np.arange(bins, dtype=np.float32) * step, offsets).ravel()
    is_inside = (positions >= -1) & (positions <= size)
    positions = positions.clip(0, size - 1)
    before, fraction = positions.astype(int), positions % 1
    return [(before, 1 - fraction, is_inside), (np.minimum(before + 1, size - 1), fraction, is_inside)]


@formula("INSTANCE_NORMALIZATION_PLUGIN")
def instance_normalization(x: Array, *, epsilon: float, scales: Array, bias: Array) -> Array:
    axes = tuple(range(2, x.ndim))
    normalised = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + np.float32(epsilon))
    return normalised * along(scales, 1, x.ndim) + along(bias, 1, x.ndim)


@formula("DEFORM_CONV_PLUGIN")
def deform_conv(
    x: Array,
    offsets: Array,
    mask: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    group: int,
    deformable_group: int,
) -> Array:
    """`stride`, `padding` and `dilation` are read as (width, height), though the parser gives (height, width)."""
    stride, padding, dilation = stride[::-1], padding[::-1], dilation[::-1]
    batch, channels, window = len(x), x.shape[1], weights.shape[2:]
    size = [
        (x.shape[2 + axis] + 2 * padding[axis] - dilation[axis] * (window[axis] - 1) - 1) // stride[axis] + 1
        for axis in (0, 1)
    ]
    shape = (batch, len(weights), *offsets.shape[2:])
    if min(size) < 0 or math.prod(size) != math.prod(shape[2:]):
        raise OutOfContract(f"it computes {size} pixels for an output of {list(shape[2:])}")
    offsets = _buffer(offsets, (batch, deformable_group, *window, 2, *size), "offsets")
    mask = _buffer(mask, (batch, deformable_group, *window, *size), "mask")
    images = x.reshape(batch, deformable_group, channels // deformable_group, *x.shape[2:])
    filters = weights.reshape(group, len(weights) // group, channels // group, *window)
    result = np.zeros((batch, group, len(weights) // group, math.prod(size)), np.float32)
    grid = np.indices(size, np.float32, sparse=True)
    for tap in np.ndindex(*window):
        row, column = tap
        rows, columns = (
            grid[axis] * stride[axis] - padding[axis] + tap[axis] * dilation[axis] + offsets[:, :, row, column, axis]
            for axis in (0, 1)
        )
        samples = _bilinear(images, rows, columns) * mask[:, :, None, row, column]
        result += filters[..., row, column] @ samples.reshape(batch, group, channels // group, math.prod(size))
    return result.reshape(shape) + (0 if bias is None else along(bias, 1, 4))


def _buffer(array: Array, shape: Dims, name: str) -> Array:
    """The plugin takes a pointer, and reads as much as it needs."""
    if array.size < math.prod(shape):
        raise OutOfContract(f"it reads {math.prod(shape)} values of its {name}, which has {array.size}")
    return array.ravel()[: math.prod(shape)].reshape(shape)


def _bilinear(images: Array, rows: Array, columns: Array) -> Array:
    """[N, G, C, H, W] at positions [N, G, h, w], with zeros outside."""
    *leading, height, width = images.shape
    pixels = images.reshape(*leading, height * width)
    result = np.zeros((*leading, *rows.shape[2:]), np.float32)
    for row in (np.floor(rows), np.floor(rows) + 1):
        for column in (np.floor(columns), np.floor(columns) + 1):
            is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            index = np.where(is_inside, row, 0).astype(int) * width + np.where(is_inside, column, 0).astype(int)
            values = np.take_along_axis(pixels, index.reshape(*leading[:2], 1, math.prod(rows.shape[2:])), 3)
            weight = (1 - np.abs(rows - row)) * (1 - np.abs(columns - column))
            result += np.where(is_inside[:, :, None], values.reshape(result.shape) * weight[:, :, None], 0)
    return result
