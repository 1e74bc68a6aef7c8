"""What NVIDIA's own plugins compute wrongly, where the parser makes one of a node."""

from __future__ import annotations

from trtmend.legality.misread.forms import misread
from trtmend.legality.problem import Code, Context
from trtmend.model import types
from trtmend.model.graph import Node, Tensor
from trtmend.model.marks import Mark
from trtmend.targets import forms, readings

SCATTER_INDICES = Code("misread-scatter")
EMPTY_ROI = Code("misread-roi-align")
SWAPPED_AXES = Code("misread-deform-conv")
EMPTY_ROIS_UNUSED = Mark("a RoiAlign whose result is not used for an empty box")

_REDUCTIONS = ("add", "mul", "min", "max")
_GIVE_PLACES = ("NonZero", "ArgMax", "ArgMin", "NonMaxSuppression")
_KEEP_THE_SIGN = ("Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Slice", "Gather")


def is_plugin_scatter(node: Node, context: Context) -> bool:
    is_taken = node.attrs.get("reduction") in _REDUCTIONS and node.inputs[0].dtype not in (types.BOOL, types.INT8)
    return node.op == "ScatterElements" and is_taken and context.backend.has(forms.SCATTER_REDUCTIONS)


@misread(SCATTER_INDICES, "ScatterElements", unless=readings.SCATTER_ADDRESSES)
def scatter_addresses(node: Node, context: Context) -> str | None:
    if not is_plugin_scatter(node, context):
        return None
    if not spans_the_data(node, context):
        return "NVIDIA's plugin addresses the output by the sizes of the updates, which may be smaller than the data"
    if may_be_negative(node.inputs[1]):
        return "NVIDIA's plugin does not count a negative index from the end, and writes elsewhere"
    return None


def spans_the_data(node: Node, context: Context) -> bool:
    """Along every axis that sets a stride, but for the scattered one."""
    data, updates = node.inputs[0].shape, node.inputs[2].shape
    if data is None or updates is None or len(data) != len(updates):
        return False
    scattered = node.attrs.get("axis", 0) % max(len(data), 1)
    return all(context.ranges.equal(data[axis], updates[axis]) for axis in range(1, len(data)) if axis != scattered)


def may_be_negative(indices: Tensor) -> bool:
    if indices.constant is not None:
        return bool((indices.constant < 0).any())
    node = indices.producer
    if node is None:
        return True
    if node.kind == "Max":
        return all(map(may_be_negative, node.inputs))
    if node.kind in _KEEP_THE_SIGN:
        return may_be_negative(node.inputs[0])
    return node.kind not in _GIVE_PLACES and not (node.kind == "TopK" and indices is node.outputs[1])


@misread(EMPTY_ROI, "RoiAlign", unless=readings.EMPTY_ROIS)
def empty_box(node: Node, context: Context) -> str | None:
    if not context.backend.parses(node.op) or node.opset < 16 or EMPTY_ROIS_UNUSED in node.marks:
        return None
    settings = ("mode", "avg"), ("sampling_ratio", 0), ("coordinate_transformation_mode", "half_pixel")
    if all(node.attrs.get(name, default) == default for name, default in settings):
        return "NVIDIA's plugin takes no sample in a box with no width or height, and gives NaN where ONNX gives 0"
    return None


@misread(SWAPPED_AXES, "DeformConv", unless=readings.DEFORMED_AXES)
def swapped_axes(node: Node, context: Context) -> str | None:
    if not context.backend.parses(node.op):
        return None
    if node.inputs[0].rank == 3:
        return "NVIDIA's plugin reads two offsets for each tap, where one spatial axis gives one"
    if any(len(set(node.attrs.get(name, [])[:2])) > 1 for name in ("strides", "pads", "dilations")):
        return "NVIDIA's plugin takes the strides, pads and dilations of the height for those of the width"
    return None
