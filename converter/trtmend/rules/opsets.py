"""Respells the nodes of an older opset, when a repair needs a newer one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from trtmend.analysis import resize
from trtmend.analysis.traits import BROADCASTING
from trtmend.analysis.values import is_given
from trtmend.legality.opsets import LEGACY_BROADCAST, OLD_ATTRIBUTES, OLD_OPSET, moved_attributes
from trtmend.model.graph import Node
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule


@rule(
    *BROADCASTING,
    fixes=[LEGACY_BROADCAST],
    action="aligned with Unsqueeze, for NumPy broadcasting",
)
def align_legacy_broadcast(site: Site) -> Outcome:
    """op<broadcast=1, axis=k>(a, b) = op(a, b with axes of length 1 appended until it starts at axis k of a)"""
    b, node, operands = site.b, site.node, site.inputs
    if node.attrs.get("broadcast") and "axis" in node.attrs:
        left, right = operands
        trailing = left.rank - node.attrs["axis"] % left.rank - right.rank
        operands[1] = b.along("Unsqueeze", right, range(right.rank, right.rank + trailing))
    return b.op(node.op, *operands)


@rule(fixes=[OLD_OPSET], action="respelt for a newer opset")
def upgrade_opset(site: Site) -> Outcome:
    """op in an older opset = the same op, with its attributes moved, dropped or renamed to keep its meaning"""
    b, node, inputs = site.b, site.node, site.inputs
    trains = node.op == "BatchNormalization" and len(node.outputs) > 1
    if node.op in resize.OPS or node.op == "Scan" or node.attrs.get("spatial") == 0 or trains:
        raise Declined(f"this {node.op} has no direct equivalent there")
    if node.op == "Scatter":
        return b.op("ScatterElements", *inputs, **node.attrs)
    if node.op in ("Softmax", "LogSoftmax", "Hardmax") and node.opset < 13 <= b.opset:
        return _over_trailing_axes(b, node, inputs[0])
    moved = moved_attributes(node, b.opset)
    operands: list[Any] = [*inputs, *([node.attrs["k"]] if key == "k" else node.attrs.get(key) for key in moved)]
    while operands[-1] is None:
        operands.pop()
    changed: dict[str, Any] = dict.fromkeys([*OLD_ATTRIBUTES, *moved])
    if node.op in _KEEPING_THE_MEANING:
        _KEEPING_THE_MEANING[node.op](b, node, operands, changed)
    return b.respelt(node, operands, **changed)


def _over_trailing_axes(b: Builder, node: Node, x: Value) -> Value:
    """Before opset 13, these take all the axes from `axis` on as one."""
    axis = node.attrs.get("axis", 1)
    if axis == -1 or axis + 1 == x.tensor.rank:
        return b.respelt(node, [x], axis=-1)[0]
    [rows] = b.respelt(node, [b.op("Flatten", x, axis=axis)], axis=-1)
    return b.reshape(rows, b.dims(x))


def _prelu(b: Builder, node: Node, operands: list[Any], changed: dict[str, Any]) -> None:
    if operands[1].rank == 1:  # one slope for each channel
        operands[1] = b.along("Unsqueeze", operands[1], range(1, operands[0].rank - 1))


def _split(b: Builder, node: Node, operands: list[Any], changed: dict[str, Any]) -> None:
    if b.opset >= 18 and not is_given(node, 1, "split"):
        changed["num_outputs"] = len(node.outputs)


def _roi_align(b: Builder, node: Node, operands: list[Any], changed: dict[str, Any]) -> None:
    changed["coordinate_transformation_mode"] = "output_half_pixel"


def _dft(b: Builder, node: Node, operands: list[Any], changed: dict[str, Any]) -> None:
    operands[1:] = [operands[1] if node.input(1) else None, node.attrs.get("axis", 1)]
    changed["axis"] = None


def _grid_sample(b: Builder, node: Node, operands: list[Any], changed: dict[str, Any]) -> None:
    mode = node.attrs.get("mode", "bilinear").removeprefix("bi")
    changed["mode"] = None if mode == "linear" else mode  # the default, which every parser reads


def _group_normalization(b: Builder, node: Node, operands: list[Any], changed: dict[str, Any]) -> None:
    """Its scale and bias were given for each group, and are now given for each channel."""
    channels = b.dim(operands[0], 1)
    group = b.arange(channels) / (channels / node.attrs["num_groups"])
    operands[1:] = [b.gather(operand, group) for operand in operands[1:]]


# Each edits the operands, and the attributes to change, in place.
_KEEPING_THE_MEANING: dict[str, Callable[[Builder, Node, list[Any], dict[str, Any]], None]] = {
    "PRelu": _prelu,
    "Split": _split,
    "RoiAlign": _roi_align,
    "DFT": _dft,
    "GridSample": _grid_sample,
    "GroupNormalization": _group_normalization,
}
