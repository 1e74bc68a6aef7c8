"""The attributes of each plugin node.

TensorRT's parser finds a function by name alone, so one function serves every node of a name. Whatever varies is
therefore a number that the function's body can compute with: modes are positions in the tuples below.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from onnx import TensorProto

from trtmend.model.graph import PLUGIN_DOMAIN
from trtmend.options import PLUGINS

DOMAIN = PLUGIN_DOMAIN
NAMES = PLUGINS
MIN_OPSET = 12  # the first in which a Constant can take its value from a number attribute
MAX_BRANCHES = 32

NEAREST_COORDINATE_MODES = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", "tf_half_pixel_for_nn")
COORDINATE_MODES = (*NEAREST_COORDINATE_MODES, "half_pixel_symmetric")
NEAREST_MODES = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
FILTERS = ("linear", "cubic")

Attributes = dict[str, int | float | str | list[int] | list[float]]

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
_NUMBERS = (*_FLOATS, TensorProto.BFLOAT16, TensorProto.INT32, TensorProto.INT64)
_DATA = (*_NUMBERS, TensorProto.INT8)  # TensorRT gives a plugin neither bool nor uint8

# A native form computes in a wider type, exactly, where ONNX Runtime lacks a kernel for the data's own.
_COMPUTE_TYPES: dict[int, int] = {
    TensorProto.BFLOAT16: TensorProto.FLOAT,
    TensorProto.INT8: TensorProto.FLOAT,
}


class OutsideContract(ValueError):
    """The plugin cannot stand for this form. The message is the reason, in one sentence."""


def broadcast_mul_attributes(element_type: int) -> Attributes:
    return _identity() | _types("BroadcastMul", element_type, _NUMBERS)


def colwise_mul_attributes(element_type: int) -> Attributes:
    _check_type("ColwiseMul", element_type, [TensorProto.FLOAT])
    return _identity()


def broadcast_expand_attributes(element_type: int) -> Attributes:
    return _identity() | _types("BroadcastExpand", element_type, _DATA) | {"tensorrt_plugin_shape_input_indices": [1]}


def switch_layer_attributes(element_type: int) -> Attributes:
    """`element_type` is that of the branches."""
    return _identity() | _types("SwitchLayer", element_type, _DATA)


def resize_nearest_attributes(
    element_type: int,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    scales: Sequence[float] | None = None,
) -> Attributes:
    """The keywords are Resize's. `scales` holds those of height and width, or is None for a Resize by `sizes`."""
    _check_type("ResizeNearest", element_type, _FLOATS)
    if coordinate_transformation_mode == "half_pixel_symmetric":
        raise OutsideContract("ResizeNearest does not take half_pixel_symmetric, whose pixels depend on float64")
    mapping = _mapping("ResizeNearest", coordinate_transformation_mode, scales)
    return _identity() | mapping | {"nearest_mode": _code("ResizeNearest", nearest_mode, NEAREST_MODES)}


def resize_antialias_attributes(
    element_type: int,
    *,
    mode: str,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    scales: Sequence[float] | None = None,
) -> Attributes:
    """As for `resize_nearest_attributes`."""
    _check_type("ResizeAntialias", element_type, _FLOATS)
    return {
        **_identity(),
        **_mapping("ResizeAntialias", coordinate_transformation_mode, scales),
        "cubic": _code("ResizeAntialias", mode, FILTERS),
        "cubic_coeff_a": float(cubic_coeff_a),
        "exclude_outside": int(exclude_outside),
        "output_type": int(element_type),
    }


def _identity() -> Attributes:
    return {"plugin_namespace": DOMAIN, "plugin_version": "1"}


def _check_type(name: str, element_type: int, supported: Collection[int]) -> None:
    if element_type not in supported:
        raise OutsideContract(f"{name} does not take {TensorProto.DataType.Name(element_type).lower()} data")


def _types(name: str, element_type: int, supported: Collection[int]) -> Attributes:
    _check_type(name, element_type, supported)
    return {"compute_type": int(_COMPUTE_TYPES.get(element_type, element_type)), "output_type": int(element_type)}


def _code(name: str, mode: str, modes: Sequence[str]) -> int:
    if mode not in modes:
        raise OutsideContract(f"{name} does not take the mode {mode}")
    return modes.index(mode)


def _mapping(name: str, coordinate_mode: str, scales: Sequence[float] | None) -> Attributes:
    if scales is not None and (len(scales) != 2 or not all(scale > 0 for scale in scales)):
        raise OutsideContract(f"{name} takes two positive scales, for height and width")
    return {
        "coordinate_mode": _code(name, coordinate_mode, COORDINATE_MODES),
        "scales": [0.0, 0.0] if scales is None else [float(scale) for scale in scales],
        "tensorrt_plugin_shape_input_indices": [1],
    }
