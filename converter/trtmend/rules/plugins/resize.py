"""The native forms of ResizeNearest and ResizeAntialias. Coordinates and weights are float32 whatever the data is."""

from __future__ import annotations

from dataclasses import dataclass

from onnx import AttributeProto, TensorProto

from trtmend.rules.plugins.body import Body, Value
from trtmend.rules.plugins.contract import COORDINATE_MODES

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64

# For each of NEAREST_MODES: the largest fraction that still rounds down.
# ONNX Runtime counts a fraction within 1e-6 of a half as a tie; these are the float32 values at those bounds.
ROUND_UP_ABOVE = [0.5 + 16 * 2.0**-24, 0.5 - 34 * 2.0**-25, 1.0, 0.0]


@dataclass(frozen=True)
class Axis:
    number: int
    input_length: Value
    output_length: Value
    given_scale: Value  # 0 in a Resize by sizes
    scale: Value
    keeps_length: Value


def resize_nearest(body: Body) -> Value:
    """y[..., i, j] = x[..., round(coordinate(i)), round(coordinate(j))]"""
    image = body.input("x")
    rows, columns = _axes(body, image, body.input("sizes"))
    round_up_above = body.op("Gather", ROUND_UP_ABOVE, body.attribute("nearest_mode", AttributeProto.INT))
    for axis in (rows, columns):
        # ONNX Runtime copies an axis of scale 1, and an image that keeps its shape, whatever the modes say.
        coordinates = _coordinates(body, axis, copied=axis.scale.equals(1.0) | rows.keeps_length & columns.keeps_length)
        below = body.op("Floor", coordinates)
        pixels = (coordinates - below > round_up_above).select(below + 1.0, below)
        image = body.op("Gather", image, _clamped(body, axis, pixels), axis=axis.number)
    return image


def resize_antialias(body: Body) -> Value:
    """Along each axis, y[i] = sum over t of weight[i, t] * x[pixel[i, t]].

    Only the pixels under the filter are gathered, so memory grows with the image and not with the square of a side.
    """
    source = body.input("x")
    image = source.cast(FLOAT)
    for axis in _axes(body, image, body.input("sizes")):
        pixels, weights = _taps(body, axis)
        gathered = body.op("Gather", image, pixels, axis=axis.number)
        weighted = gathered * (body.along("Unsqueeze", weights, 2) if axis.number == 2 else weights)
        image = body.along("ReduceSum", weighted, axis.number + 1, keepdims=0)
    return image.cast_to_attribute("output_type")


def _axes(body: Body, image: Value, sizes: Value) -> list[Axis]:
    shape, scales = body.op("Shape", image), body.attribute("scales", AttributeProto.FLOATS)
    axes = []
    for i in range(2):
        source, target, given = shape[2 + i], sizes[i], scales[i]
        scale = (given > 0.0).select(given, target.cast(FLOAT) / source.cast(FLOAT))
        axes.append(Axis(2 + i, source, target, given, scale, source.equals(target)))
    return axes


def _coordinates(body: Body, axis: Axis, copied: Value) -> Value:
    """Where each output pixel lies in the input, rounded at the same steps as in ONNX Runtime."""
    mode = body.attribute("coordinate_mode", AttributeProto.INT)
    positions = body.op("Range", 0, axis.output_length, 1).cast(FLOAT)
    source, target = axis.input_length.cast(FLOAT), axis.output_length.cast(FLOAT)
    centres = (positions + 0.5) / axis.scale
    coordinates = centres - 0.5
    others = {
        "pytorch_half_pixel": (target > 1.0).select(coordinates, 0.0),
        "asymmetric": positions / axis.scale,
        "align_corners": positions * (source - 1.0) / body.op("Max", target - 1.0, 1.0),
        "tf_half_pixel_for_nn": centres,
        "half_pixel_symmetric": centres - (source * 0.5 * (target / (axis.scale * source) - 1.0) + 0.5),
    }
    for name, formula in others.items():
        coordinates = mode.equals(COORDINATE_MODES.index(name)).select(formula, coordinates)
    return copied.select(positions, coordinates)


def _clamped(body: Body, axis: Axis, pixels: Value) -> Value:
    return body.op("Min", body.op("Max", pixels.cast(INT64), 0), axis.input_length - 1)


def _taps(body: Body, axis: Axis) -> tuple[Value, Value]:
    """The input pixels under the filter and their weights, both [output length, taps]."""
    cubic = body.attribute("cubic", AttributeProto.INT)
    # ONNX Runtime copies an axis that keeps its length, whatever its scale.
    stretch = axis.keeps_length.select(1.0, body.op("Max", body.op("Div", 1.0, axis.scale), 1.0))
    radius = (cubic + 1).cast(FLOAT) * stretch
    centres = body.along("Unsqueeze", _coordinates(body, axis, copied=axis.keeps_length) + 0.5, 1)
    begin, end = body.op("Floor", centres - radius + 0.5), body.op("Floor", centres + radius + 0.5)
    pixels = begin + body.op("Range", 0, _tap_count(body, axis, diameter=(cubic + 1) * 2), 1).cast(FLOAT)

    weights = _filter(body, cubic, body.op("Abs", (pixels - centres + 0.5) / stretch))
    inside = (pixels > -1.0) & (pixels < axis.input_length.cast(FLOAT))
    counted = (pixels < end) & (inside | body.attribute("exclude_outside", AttributeProto.INT).equals(0))
    weights = counted.select(weights, 0.0)
    total = body.along("ReduceSum", weights, 1)
    # Spare taps repeat the window's last pixel, so that a NaN beyond it does not get in by a weight of zero.
    return _clamped(body, axis, body.op("Min", pixels, end - 1.0)), weights / total.equals(0.0).select(1.0, total)


def _tap_count(body: Body, axis: Axis, diameter: Value) -> Value:
    """ceil(diameter / min(scale, 1)), kept in integers or constants so that TensorRT can size tensors by it."""
    given = axis.given_scale > 0.0
    shrink = body.op("Min", given.select(axis.given_scale, 1.0), 1.0)
    by_scale = body.op("Ceil", diameter.cast(FLOAT) / shrink).cast(INT64)
    target = body.op("Max", axis.output_length, 1)
    by_sizes = (diameter * axis.input_length + target - 1) / target
    return body.op("Max", by_scale, given.select(0, by_sizes))


def _filter(body: Body, cubic: Value, distance: Value) -> Value:
    """The triangle, or Keys's cubic."""
    a = body.attribute("cubic_coeff_a", AttributeProto.FLOAT)
    near = ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0
    far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a
    keys = (distance < 1.0).select(near, (distance < 2.0).select(far, 0.0))
    return cubic.equals(0).select(body.op("Relu", body.op("Sub", 1.0, distance)), keys)
