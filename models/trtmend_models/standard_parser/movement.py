"""Operators that move, pick or resample elements."""

from __future__ import annotations

from onnx import TensorProto

from trtmend_models.standard_parser.form import misread, refused
from trtmend_models.standard_parser.nodes import INTEGERS, Node

_MAPPINGS = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn")
_INTERPOLATED_AXES = {"linear": 3, "bilinear": 3, "cubic": 2}


def _pads(node: Node) -> list[int]:
    return node.get("pads", node.numbers(1))


def _scales_at(node: Node) -> int:
    return 2 if node.op == "Resize" and node.opset >= 11 else 1


def _resized_axes(node: Node) -> list[int]:
    rank = node.x.rank or 0
    return [axis % rank for axis in node.get("axes", range(rank))] if rank else []


def _scales(node: Node) -> dict[int, float]:
    """By axis, where they are constant."""
    return dict(zip(_resized_axes(node), node.get("scales", node.numbers(_scales_at(node))), strict=False))


@refused("Squeeze Unsqueeze", until=(10, 6))
def squeeze_computed_axes(node: Node) -> object:
    """The axes must be an initializer."""
    return node.is_computed(1)


@refused("Squeeze Unsqueeze", "docs/operators.md", since=(10, 7))
def squeeze_run_time_axes(node: Node) -> object:
    """The axes must be known at build time."""
    return node.has_input(1) and not node.input(1).is_constant


@refused("Squeeze")
def squeeze_dynamic_without_axes(node: Node) -> object:
    """Without axes, the shape must be fixed."""
    return not node.has_input(1) and not node.has("axes") and node.x.is_dynamic


@misread("Squeeze", since=(10, 7))
def squeeze_empty_axes(node: Node) -> object:
    """An empty list of axes squeezes nothing."""
    return (node.input(1).shape == (0,) or node.get("axes") == []) and 1 in (node.x.shape or ())


@refused("Slice")
def slice_some_axes_unnamed(node: Node) -> object:
    """Without axes, there must be a start for every axis."""
    is_static = node.input(1).type == TensorProto.INT32 and not any(map(node.is_computed, (1, 2)))
    if node.has_input(3) or (is_static and len(node.inputs) == 3 and not node.x.is_dynamic):
        return False
    starts = node.input(1).size(0)
    return isinstance(starts, int) and node.x.rank not in (None, starts)


@refused("Pad", until=(10, 3))
def pad_computed_axes(node: Node) -> object:
    """The axes must be an initializer."""
    return node.is_computed(3)


@refused("Pad", "convertOnnxPadding", until=(10, 3))
def pad_negative(node: Node) -> object:
    """Constant pads may not be negative."""
    return min(_pads(node), default=0) < 0


@misread("Pad", since=(10, 4))
def pad_wrap_negative(node: Node) -> object:
    """It wraps before it cuts."""
    pads = _pads(node)
    pairs = zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True)
    return node.get("mode") == "wrap" and any(before * after < 0 for before, after in pairs)


@misread("Trilu")
def trilu_default_upper(node: Node) -> object:
    """Without upper, it keeps the lower triangle."""
    return not node.has("upper")


@refused("EyeLike")
def eye_like_dynamic(node: Node) -> object:
    """The shape must be fixed."""
    return node.x.is_dynamic


@refused("OneHot", "NvInfer.h")
def one_hot_run_time_depth(node: Node) -> object:
    """The depth must be known at build time."""
    return not node.input(1).is_constant


@refused("DepthToSpace GridSample Resize SpaceToDepth Upsample")
def bool_image(node: Node) -> object:
    """Its importer does not take bool."""
    return node.x.type == TensorProto.BOOL


@refused("ScatterND", until=(10, 8))
def scatter_nd_reduction_none(node: Node) -> object:
    """The attribute reduction is refused even where it is "none"."""
    return node.get("reduction") == "none"


@refused("ScatterND")
def scatter_nd_reduction(node: Node) -> object:
    """It has no reductions."""
    return node.get("reduction", "none") != "none"


@refused("Scatter ScatterElements", "addScatterLayer")
def scatter_more_indices_than_data(node: Node) -> object:
    """Without a reduction, the indices may be no longer than the data on any axis."""
    sizes = zip(node.input(1).shape or (), node.x.shape or (), strict=False)
    is_longer = any(isinstance(a, int) and isinstance(b, int) and a > b for a, b in sizes)
    return is_longer and node.get("reduction", "none") == "none"


@refused("TensorScatter", "seen on TensorRT-RTX 1.7, whose parser is newer")
def tensor_scatter_variant(node: Node) -> object:
    """The cache must have four axes, and the mode be linear."""
    return node.x.rank not in (None, 4) or node.get("mode", "linear") != "linear"


@misread("GridSample")
def grid_sample_mode(node: Node) -> object:
    """Opset 20's "linear" and "cubic" are read as nearest."""
    return node.get("mode") in ("linear", "cubic")


@refused("GridSample", "NvInfer.h", until=(11, 1))
def grid_sample_not_4d(node: Node) -> object:
    """The input must have four axes."""
    return node.x.rank not in (None, 4)


@refused("GridSample", "docs/operators.md")
def grid_sample_integers(node: Node) -> object:
    """The input must be floats."""
    return node.x.type in INTEGERS


@refused("Resize", "checker")
def resize_variant(node: Node) -> object:
    """It has no antialias, aspect ratio policy, tf_crop_and_resize or half_pixel_symmetric."""
    mapping = node.get("coordinate_transformation_mode", "half_pixel")
    if mapping == "tf_half_pixel_for_nn" and node.get("nearest_mode", "round_prefer_floor") != "round_prefer_floor":
        return True
    return (
        mapping not in _MAPPINGS
        or node.get("antialias")
        or node.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    )


@refused("Resize Upsample", "canUseNDResize")
def resize_outer_axis(node: Node) -> object:
    """Linear takes only the last three axes, and cubic the last two."""
    if node.get("mode") not in _INTERPOLATED_AXES:
        return False
    first = (node.x.rank or 0) - _INTERPOLATED_AXES[node.get("mode")]
    return any(axis < first and scale != 1 for axis, scale in _scales(node).items())


@refused("Resize")
def resize_axes(node: Node) -> object:
    """Some axes alone need constant scales, computed sizes, or constant sizes and fixed other axes."""
    axes = _resized_axes(node)
    if axes == list(range(node.x.rank or 0)):
        return False
    if node.has_input(3):
        others = [size for axis, size in enumerate(node.x.shape or ()) if axis not in axes]
        return not node.is_computed(3) and any(isinstance(size, str) for size in others)
    return node.is_computed(2)


@refused("Resize")
def resize_empty_sizes(node: Node) -> object:
    """An empty tensor of sizes is not taken as left out."""
    return node.input(3).shape == (0,)


@misread("Resize Upsample", "NvInfer.h")
def resize_by_ratio_of_lengths(node: Node) -> object:
    """Coordinates are mapped by the ratio of the lengths, not by the scales."""
    mapping = node.get("coordinate_transformation_mode")
    if node.get("mode", "nearest") == "nearest" or mapping == "align_corners":
        return False  # nearest often picks the same pixels either way
    lengths = [(node.x.size(axis), scale) for axis, scale in _scales(node).items()]
    exact = [size * scale for size, scale in lengths if isinstance(size, int) and size > 1]
    if mapping in ("pytorch_half_pixel", "asymmetric"):
        exact = [length for length in exact if length >= 2]
    return any(abs(length - round(length)) > 1e-3 for length in exact)


@misread("NonMaxSuppression", "NvInfer.h")
def nms_default_score_threshold(node: Node) -> object:
    """Without a score threshold, boxes whose score is not above 0 are dropped."""
    return not node.has_input(4)


@misread("NonMaxSuppression", "NvInfer.h")
def nms_order_of_classes(node: Node) -> object:
    """An image's boxes come by score, not class by class."""
    [selected] = node.outputs
    return selected and selected.is_output and node.input(1).size(1) not in (1, None)
