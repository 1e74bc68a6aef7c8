"""Pooling and transposed convolution whose padding the parser gets wrong."""

from __future__ import annotations

from dataclasses import dataclass

from trtmend.legality.conditionals import FITTED
from trtmend.legality.misread.forms import misread
from trtmend.legality.problem import Code, Context
from trtmend.model import dims
from trtmend.model.dims import Dim
from trtmend.model.graph import Node
from trtmend.model.marks import Mark
from trtmend.targets import readings

LAST_WINDOW = Code("misread-ceil-mode")
PADS_BESIDE_VALID = Code("misread-pads")
SIGNED_POWERS = Code("misread-lp-pool")
TRANSPOSED_PADDING = Code("misread-conv-transpose")
SKIPPED_START = Code("misread-same-padding")
NO_SURPLUS = Mark("its input ends where its last window does")
POOLS = ("MaxPool", "AveragePool", "LpPool")


@dataclass(frozen=True)
class Axis:
    """One spatial axis of a node with a window."""

    length: Dim
    reach: int
    stride: int
    before: int
    after: int
    extra: int  # a ConvTranspose's output_padding


def axes_of(node: Node) -> list[Axis]:
    """None at all if the window's size is not known."""
    weights = node.input(1)
    window = node.attrs.get("kernel_shape") or ((weights and weights.static_shape) or ())[2:]
    count = len(window)
    lengths = (node.inputs[0].shape or ())[2:] or [dims.unknown() for _ in window]
    strides, dilations = (node.attrs.get(name) or [1] * count for name in ("strides", "dilations"))
    pads, extras = node.attrs.get("pads") or [0] * 2 * count, node.attrs.get("output_padding") or [0] * count
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=False)]
    return [Axis(*facts) for facts in zip(lengths, reaches, strides, pads, pads[count:], extras, strict=False)]


@misread(PADS_BESIDE_VALID, *POOLS, unless=readings.PADS_BESIDE_VALID)
def pads_beside_valid(node: Node, context: Context) -> str | None:
    if node.attrs.get("auto_pad") == "VALID" and any(node.attrs.get("pads", ())):
        return "TensorRT's parser applies the pads, which ONNX Runtime ignores beside auto_pad=VALID"
    return None


@misread(LAST_WINDOW, *POOLS, unless=readings.LAST_WINDOW)
def last_window(node: Node, context: Context) -> str | None:
    is_dilated = any(dilation != 1 for dilation in node.attrs.get("dilations", ()))  # those are refused
    if node.attrs.get("ceil_mode") != 1 or node.attrs.get("auto_pad", "").startswith("SAME") or is_dilated:
        return None
    for axis in axes_of(node):
        slack = axis.length + axis.before + axis.after - axis.reach
        last_start = dims.ceildiv(slack, axis.stride) * axis.stride
        may_leave = axis.stride + axis.after > axis.reach
        if may_leave and not context.ranges.at_least(axis.length + axis.before - 1, last_start):
            return "with ceil_mode, TensorRT keeps a last window that starts outside the input"
        if node.op == "LpPool" and not context.ranges.equal(last_start, slack):
            return "with ceil_mode, TensorRT scales a last window that overhangs as if it were whole"
    return None


@misread(SKIPPED_START, "Conv", *POOLS, unless=readings.SKIPPED_START)
def stride_above_window(node: Node, context: Context) -> str | None:
    if not node.attrs.get("auto_pad", "").startswith("SAME") or NO_SURPLUS in node.marks:
        return None
    # On any surplus, some of ONNX Runtime's pools fail. That matters where they may be taken out of their branch.
    may_fail = node.op in ("MaxPool", "AveragePool") and (context.in_branch or FITTED in node.marks)
    harmless = 0 if may_fail else unskipped(node) + 1
    for axis in axes_of(node):
        surplus = axis.length - (dims.ceildiv(axis.length, axis.stride) - 1) * axis.stride - axis.reach
        if axis.stride - axis.reach > harmless and not context.ranges.at_least(harmless, surplus):
            return "with SAME padding and a stride above the window, TensorRT starts elsewhere than ONNX Runtime"
    return None


def unskipped(node: Node) -> int:
    """ONNX Runtime skips half of the input that no window covers, after taking this many elements off it."""
    return int(node.op == "Conv") + int(node.attrs["auto_pad"] == "SAME_LOWER")


@misread(SIGNED_POWERS, "GlobalLpPool", unless=readings.POOLED_MAGNITUDES)
def powers_with_signs(node: Node, context: Context) -> str | None:
    source = node.inputs[0].producer
    if node.attrs.get("p", 2) % 2 and not (source and source.kind in ("Abs", "Relu")):
        return "TensorRT's parser sums the powers of the elements, not of their magnitudes"
    return None


@misread(TRANSPOSED_PADDING, "ConvTranspose", unless=readings.TRANSPOSED_PADDING)
def transposed_padding(node: Node, context: Context) -> str | None:
    axes, mode, bias = axes_of(node), node.attrs.get("auto_pad", "NOTSET"), node.input(2)
    if mode != "NOTSET" and any(axis.extra for axis in axes):
        return "TensorRT's parser ignores output_padding beside auto_pad"
    for axis, wanted in zip(axes[::-1], node.attrs.get("output_shape", [])[::-1], strict=False):
        surplus = (axis.length - 1) * axis.stride + axis.reach + axis.extra - wanted
        if mode != "NOTSET" and surplus != (0 if mode == "VALID" else max(axis.reach - axis.stride, 0)):
            return "TensorRT's parser ignores output_shape beside auto_pad"
        if mode == "NOTSET" and (len(axes) == 1 or not isinstance(surplus, int) or surplus < 0 or surplus % 2):
            return "TensorRT's parser works out other padding for this output_shape than ONNX Runtime"
    grows = any(axis.extra > axis.after or (axis.extra and "output_shape" in node.attrs) for axis in axes)
    if grows and bias and not bias.stored:
        return "TensorRT's parser leaves a computed bias out of what output_padding adds"
    return None
