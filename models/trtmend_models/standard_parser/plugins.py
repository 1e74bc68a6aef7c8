"""The operators that the parser turns into NVIDIA's plugins."""

from __future__ import annotations

from onnx import TensorProto

from trtmend_models.standard_parser.form import misread, refused
from trtmend_models.standard_parser.nodes import Node
from trtmend_models.standard_parser.signs import is_non_negative

_SCATTER = "plugin/scatterElementsPlugin"
_DEFORM = "plugin/modulatedDeformConvPlugin"


def _reduces(node: Node) -> bool:
    return node.get("reduction", "none") != "none"


@refused("ScatterElements", _SCATTER)
def scatter_plugin_int32_indices(node: Node) -> object:
    """With a reduction, the indices must be int64."""
    return _reduces(node) and node.input(1).type == TensorProto.INT32


@refused("ScatterElements", _SCATTER)
def scatter_plugin_type(node: Node) -> object:
    """With a reduction, the data may not be bool or int8."""
    return _reduces(node) and node.x.type in (TensorProto.BOOL, TensorProto.INT8)


@misread("ScatterElements", _SCATTER)
def scatter_plugin_negative_indices(node: Node) -> object:
    """With a reduction, a negative index does not count from the end."""
    return _reduces(node) and not is_non_negative(node.input(1))


@misread("ScatterElements", _SCATTER)
def scatter_plugin_smaller_updates(node: Node) -> object:
    """With a reduction, the output is addressed as if it had the updates' sizes on all other axes."""
    data, updates = node.x.shape, node.input(2).shape or node.input(1).shape
    if not _reduces(node) or not data or not updates or 0 in updates:
        return False
    axis = node.get("axis", 0) % len(data)
    for other, (whole, part) in enumerate(zip(data, updates, strict=True)):
        # Before the axis, a size is the step of the axes before it, which matters only if one of them takes a step.
        is_a_step = other > axis or (other < axis and any(size != 1 for size in updates[:other]))
        if is_a_step and None not in (whole, part) and whole != part:
            return True
    return False


@misread("ScatterElements", _SCATTER)
def scatter_plugin_mean(node: Node) -> object:
    """The mean is not divided by its count."""
    return node.get("reduction") == "mean"


@misread("RoiAlign")
def roi_align_default_sampling_ratio(node: Node) -> object:
    """Without sampling_ratio, a bin gets one sample."""
    return not node.has("sampling_ratio")


@misread("RoiAlign", "plugin/roiAlignPlugin")
def roi_align_empty_box(node: Node) -> object:
    """With half_pixel and sampling_ratio=0, a box of no height or width has no samples, and their mean is NaN."""
    is_half_pixel = node.opset >= 16 and node.get("coordinate_transformation_mode", "half_pixel") == "half_pixel"
    if not is_half_pixel or node.get("sampling_ratio") != 0 or node.get("mode", "avg") != "avg":
        return False
    if [reader.op_type for reader in node.readers] == ["Where"]:  # which can put something else in the NaN's place
        return False
    boxes = node.input(1).array
    return boxes is None or (boxes[:, 2:] <= boxes[:, :2]).any()


@refused("DeformConv RoiAlign", "importer; plugin/roiAlignPlugin")
def plugin_bfloat16(node: Node) -> object:
    """The plugin takes only float32 and float16."""
    return node.x.type == TensorProto.BFLOAT16


@refused("DeformConv", "modulatedDeformableConvPluginHelper")
def deform_conv_variant(node: Node) -> object:
    """It has at most two spatial axes, each with equal pads at both ends."""
    pads = node.get("pads", [])
    return (node.x.rank or 0) > 4 or pads[: len(pads) // 2] != pads[len(pads) // 2 :]


@misread("DeformConv", _DEFORM)
def deform_conv_1d(node: Node) -> object:
    """The plugin reads two offsets for each tap, where one spatial axis gives one."""
    return node.x.rank == 3


@misread("DeformConv", _DEFORM)
def deform_conv_axes_swapped(node: Node) -> object:
    """The plugin takes the first of strides, pads and dilations for the width, and the second for the height."""
    return node.x.rank == 4 and any(len(set(node.get(name, [])[:2])) > 1 for name in ("strides", "pads", "dilations"))
