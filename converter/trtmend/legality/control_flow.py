"""Loops and sequences that TensorRT refuses."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.analysis.traits import Trait, has
from trtmend.legality.problem import Code, Context, Problem
from trtmend.model import dims
from trtmend.model.graph import Node

SEQUENCE = Code("sequence")
LOOP_SHAPE = Code("loop-shape")


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if has(node, Trait.SEQUENCE) or (node.op in ("Loop", "Identity") and any(t.is_sequence for t in node.inputs)):
        yield Problem(SEQUENCE, "TensorRT has no sequences", "Keep the items in one tensor instead of a list.")
    elif node.op == "Loop" and _carries_a_changing_shape(node):
        advice = "Give the Loop a fixed trip count, or carry a tensor of the final size."
        yield Problem(LOOP_SHAPE, "a tensor that the Loop carries changes shape between iterations", advice)


def _carries_a_changing_shape(node: Node) -> bool:
    """Only a provable change counts: sizes that are merely unknown mostly stay the same."""
    body = node.bodies["body"]
    for before, after in zip(body.inputs[2:], body.outputs[1:], strict=False):
        for old, new in zip(before.shape or (), after.shape or (), strict=False):
            if old != new and dims.symbols(old) <= dims.symbols(new):
                return True
    return False
