"""The forms of Resize that TensorRT refuses, or builds and computes otherwise than ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.analysis import resize
from trtmend.analysis.conditionals import CONDITIONAL
from trtmend.analysis.ranges import value_at
from trtmend.analysis.resize import Axis, Form
from trtmend.analysis.traits import ELEMENTWISE
from trtmend.legality.nearest import picks_same_pixels
from trtmend.legality.opsets import OLD_OPSET
from trtmend.legality.problem import Code, Context, Problem
from trtmend.model import dims, types
from trtmend.model.graph import Node

RESIZE_ANTIALIAS = Code("resize-antialias")
RESIZE_MAPPING = Code("resize-mapping")
RESIZE_ASPECT_RATIO = Code("resize-aspect-ratio")
RESIZE_TYPE = Code("resize-type")
RESIZE_SCALES = Code("resize-scales")
RESIZE_TIES = Code("resize-ties")
RESIZE_AFTER_IF = Code("resize-after-if")
RESIZE_SUSPECT = Code("resize-suspect")
RESIZE_INVALID = Code("resize-invalid")
RESIZE_AXES = Code("resize-axes")

NATIVE_MAPPINGS = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
NATIVE_TYPES = (types.FLOAT, types.FLOAT16, types.BFLOAT16, types.INT8)
INNERMOST_AXES = {"nearest": 8, "linear": 3, "cubic": 2}
CODES = (
    RESIZE_ANTIALIAS, RESIZE_MAPPING, RESIZE_ASPECT_RATIO, RESIZE_TYPE, RESIZE_AXES, RESIZE_SCALES, RESIZE_TIES,
    RESIZE_AFTER_IF, RESIZE_SUSPECT, OLD_OPSET,
)  # fmt: skip


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if node.op not in resize.OPS:
        return
    for name in resize.unknown_choices(node):
        advice = f"Set {name} to one of {', '.join(choice for choice in resize.CHOICES[name] if choice != 'bilinear')}."
        yield Problem(RESIZE_INVALID, f"ONNX's {node.op} has no {name} '{node.attrs[name]}'", advice, miscomputes=True)
    form = resize.describe(node)
    if form is None:
        return
    if node.attrs.get("antialias"):
        yield Problem(RESIZE_ANTIALIAS, "TensorRT's Resize has no antialiasing")
    if form.mapping not in NATIVE_MAPPINGS:
        yield Problem(RESIZE_MAPPING, f"TensorRT's Resize does not map coordinates by {form.mapping}")
    if form.policy != "stretch":
        yield Problem(RESIZE_ASPECT_RATIO, "TensorRT's Resize has no keep_aspect_ratio_policy")
    if form.dtype not in NATIVE_TYPES:
        yield Problem(RESIZE_TYPE, f"TensorRT's Resize does not take {types.name(form.dtype)} data")
    yield from _axis_problems(node, form, context)
    if form.scales is not None and not all(maps_by_ratio(form, axis, context) for axis in form.axes):
        cause = (
            "TensorRT maps coordinates by the ratio of the lengths, not by scales, and length x scale may not be whole"
        )
        yield Problem(RESIZE_SCALES, cause, miscomputes=True)
    elif (
        form.mode == "nearest"
        and form.mapping in NATIVE_MAPPINGS
        and not picks_same_pixels(node.inputs[0], form, form.rounding, context.ranges)
    ):
        yield Problem(
            RESIZE_TIES, "TensorRT's formula may pick another nearest pixel than ONNX Runtime", miscomputes=True
        )
    if follows_if(node, form):
        yield Problem(
            RESIZE_AFTER_IF, "TensorRT fails on, or miscomputes, a dynamic Resize after an If", miscomputes=True
        )
    if context.cautious:
        yield Problem(RESIZE_SUSPECT, "the build failed, and this Resize may be the reason")


def _axis_problems(node: Node, form: Form, context: Context) -> Iterator[Problem]:
    count = INNERMOST_AXES.get(form.mode, 0)
    outer = [axis for axis in form.changed if axis.index < len(form.axes) - count]
    if any(_may_change(form, axis, context) for axis in outer):
        cause = f"TensorRT's {form.mode} Resize covers only the last {count} axes"
        yield Problem(RESIZE_AXES, cause, miscomputes=form.mode == "cubic")
    elif (
        form.sizes
        and form.sizes.is_constant
        and any(isinstance(axis.resized, dims.Expr) and axis.position is None for axis in form.axes)
    ):
        yield Problem(RESIZE_AXES, "TensorRT cannot combine fixed sizes for some axes with dynamic other axes")


def _may_change(form: Form, axis: Axis, context: Context) -> bool:
    if context.ranges.equal(axis.length, axis.resized):
        return False
    # Two dynamic batch or channel lengths may just have different names. ONNX Runtime rejects it if they differ.
    is_batch_or_channel = axis.index == 0 or (axis.index == 1 and not form.axes[-1].is_untouched)
    differs = any(value_at(axis.resized - axis.length, sizes) for sizes in context.ranges.points().values())
    return axis.is_known_to_change or differs or not is_batch_or_channel


def maps_by_ratio(form: Form, axis: Axis, context: Context) -> bool:
    """True if mapping by resized / length, as TensorRT does, gives this axis the coordinates that ONNX asks for."""
    if form.rounding == "legacy" and form.mode == "nearest" and (axis.scale is None or axis.scale < 1):
        return False  # before opset 11 ONNX Runtime rounds up when it shrinks; TensorRT never does
    if axis.by_ratio or form.mapping == "align_corners":
        return True
    if axis.scale is None:
        return False
    numerator, denominator = axis.scale.as_integer_ratio()
    return denominator < 1 << 16 and context.ranges.constant(dims.mod(axis.length * numerator, denominator)) == 0


def follows_if(node: Node, form: Form) -> bool:
    data = node.inputs[0]
    if CONDITIONAL not in data.sources or data.static_shape is not None:
        return False
    if form.mode == "cubic":
        return True
    transposed = False
    while (producer := data.producer) and producer.op in {"Transpose", *ELEMENTWISE}:
        transposed |= producer.op == "Transpose"
        data = next((tensor for tensor in producer.inputs if CONDITIONAL in tensor.sources), producer.inputs[0])
    return transposed and producer is not None and producer.op == "If"
