"""Whether the elements of a tensor are provably equal along an axis."""

from __future__ import annotations

import numpy as np

from trtmend.analysis.traits import ELEMENTWISE
from trtmend.model.graph import Tensor

_REARRANGING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice")


def is_uniform(tensor: Tensor, axis: int) -> bool:
    """The axis is counted from the end, as broadcasting aligns them."""
    pending, seen = [(tensor, axis)], set()
    while pending:
        if (claim := pending.pop()) not in seen:
            seen.add(claim)
            if (premises := _premises(*claim)) is None:
                return False
            pending += premises
    return True


def _premises(tensor: Tensor, axis: int) -> list[tuple[Tensor, int]] | None:
    """What has to be uniform for this tensor to be so; None if nothing would show it."""
    shape, node = tensor.shape, tensor.producer
    if shape is not None and (len(shape) < -axis or shape[axis] in (0, 1)):
        return []
    if (array := tensor.constant) is not None:
        return [] if np.all(array == array.take([0], axis)) else None
    if node is None:
        return None
    if node.kind == "ConstantOfShape":
        return []
    if node.kind in ELEMENTWISE:
        return [(operand, axis) for operand in node.inputs if operand.name]
    if node.kind in ("Expand", "Tile"):
        return [(node.inputs[0], axis)]
    if node.kind in _REARRANGING and (source := node.inputs[0]).shape is not None:
        return [(source, other) for other in range(-len(source.shape), 0)]
    return None
