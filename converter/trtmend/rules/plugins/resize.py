"""The native forms of ResizeNearest and ResizeAntialias. Coordinates and weights are float32 whatever the data is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trtmend.analysis.coordinates import filter_weight, nearest_index, source_coordinates
from trtmend.model.types import FLOAT, INT64
from trtmend.rewriting.builder import Value
from trtmend.rules.plugins.contract import COORDINATE_MODES, FILTERS, NEAREST_COORDINATE_MODES, NEAREST_MODES
from trtmend.rules.plugins.functions import FunctionBuilder


@dataclass(frozen=True)
class Axis:
    number: int
    input_length: Value
    output_length: Value
    given_scale: Value  # 0 in a Resize by sizes
    scale: Value
    keeps_length: Value


def resize_nearest(b: FunctionBuilder) -> Value:
    """y[..., i, j] = x[..., round(coordinate(i)), round(coordinate(j))]"""
    image = b.input("x", shape=[None] * 4)
    rows, columns = _axes(b, image)
    for axis in (rows, columns):
        # ONNX Runtime copies an axis of scale 1, and an image that keeps its shape, whatever the modes say.
        copied = b.equal(axis.scale, 1) | rows.keeps_length & columns.keeps_length
        pixels = _nearest(b, axis, _coordinates(b, axis, NEAREST_COORDINATE_MODES, copied))
        image = b.gather(image, _clamped(b, axis, pixels), axis.number)
    return image


def resize_antialias(b: FunctionBuilder) -> Value:
    """Along each axis, y[i] = sum over t of weight[i, t] * x[pixel[i, t]].

    Only the pixels under the filter are gathered, so memory grows with the image and not with the square of a side.
    """
    image = b.input("x", shape=[None] * 4).cast(FLOAT)
    for axis in _axes(b, image):
        pixels, weights = _taps(b, axis)
        weighted = b.gather(image, pixels, axis.number) * (b.unsqueeze(weights, 2) if axis.number == 2 else weights)
        image = b.along("ReduceSum", weighted, [axis.number + 1], keepdims=0)
    return b.cast_to("output_type", image)


def _by_mode(b: FunctionBuilder, attribute: str, modes: Sequence[str], formula: Callable[[str], Value]) -> Value:
    """The formula of the mode whose position the attribute gives."""
    chosen, result = b.integer(attribute), formula(modes[0])
    for position, mode in enumerate(modes[1:], start=1):
        result = b.where(b.equal(chosen, position), formula(mode), result)
    return result


def _axes(b: FunctionBuilder, image: Value) -> list[Axis]:
    sizes, scales = b.input("sizes", INT64, [2]), b.pair("scales")
    axes = []
    for i in range(2):
        source, target, given = b.dim(image, 2 + i), b.gather(sizes, i), b.gather(scales, i)
        scale = b.where(given > 0, given, target.cast(FLOAT) / source.cast(FLOAT))
        axes.append(Axis(2 + i, source, target, given, scale, b.equal(source, target)))
    return axes


def _coordinates(b: FunctionBuilder, axis: Axis, modes: Sequence[str], copied: Value) -> Value:
    positions = b.arange(axis.output_length).cast(FLOAT)
    lengths = axis.input_length.cast(FLOAT), axis.output_length.cast(FLOAT)
    x = _by_mode(b, "coordinate_mode", modes, lambda mode: source_coordinates(b, mode, positions, axis.scale, *lengths))
    return b.where(copied, positions, x)


def _nearest(b: FunctionBuilder, axis: Axis, x: Value) -> Value:
    return _by_mode(b, "nearest_mode", NEAREST_MODES, lambda rounding: nearest_index(b, rounding, x, axis.scale))


def _clamped(b: FunctionBuilder, axis: Axis, pixels: Value) -> Value:
    return b.minimum(b.maximum(pixels.cast(INT64), 0), axis.input_length - 1)


def _taps(b: FunctionBuilder, axis: Axis) -> tuple[Value, Value]:
    """The input pixels under the filter and their weights, both [output length, taps]."""
    half_width = b.integer("cubic") + 1
    # ONNX Runtime copies an axis that keeps its length, whatever its scale.
    stretch = b.where(axis.keeps_length, 1.0, b.maximum(1 / axis.scale, 1))
    radius = half_width.cast(FLOAT) * stretch
    centres = b.unsqueeze(_coordinates(b, axis, COORDINATE_MODES, axis.keeps_length) + 0.5, 1)
    begin, end = b.floor(centres - radius + 0.5), b.floor(centres + radius + 0.5)
    pixels = begin + b.arange(_tap_count(b, axis, diameter=half_width * 2)).cast(FLOAT)

    distance, a = abs((pixels - centres + 0.5) / stretch), b.number("cubic_coeff_a")
    weights = _by_mode(b, "cubic", FILTERS, lambda mode: filter_weight(b, mode, a, distance))
    inside = (pixels > -1) & (pixels < axis.input_length.cast(FLOAT))
    weights = b.where((pixels < end) & (inside | b.equal(b.integer("exclude_outside"), 0)), weights, 0)
    total = b.along("ReduceSum", weights, [1])
    # Spare taps repeat the window's last pixel, so that a NaN beyond it does not get in by a weight of zero.
    return _clamped(b, axis, b.minimum(pixels, end - 1)), weights / b.where(b.equal(total, 0), 1, total)


def _tap_count(b: FunctionBuilder, axis: Axis, diameter: Value) -> Value:
    """ceil(diameter / min(scale, 1)), kept in integers or constants so that TensorRT can size tensors by it."""
    given = axis.given_scale > 0
    by_scale = b.ceil(diameter.cast(FLOAT) / b.minimum(b.where(given, axis.given_scale, 1), 1)).cast(INT64)
    target = b.maximum(axis.output_length, 1)
    by_sizes = (diameter * axis.input_length + target - 1) / target
    return b.maximum(by_scale, b.where(given, 0, by_sizes))
