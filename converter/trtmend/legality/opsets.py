"""Forms of operators that a newer opset spells or reads otherwise. A model is raised only if a repair needs that."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.analysis.traits import BROADCASTING, Trait, kinds_with
from trtmend.legality.problem import Code, Context, Problem
from trtmend.model.graph import Graph, Node

OLD_OPSET = Code("old-opset")
LEGACY_BROADCAST = Code("legacy-broadcast")

# Attributes that went for good, all before opset 13.
OLD_ATTRIBUTES = frozenset({"consumed_inputs", "is_test", "spatial", "broadcast", "output_sequence", "ratio"})
# The opset in which attributes became inputs, and their order there.
ATTRIBUTES_NOW_INPUTS = {
    "Reshape": (5, ("shape",)),
    "Slice": (10, ("starts", "ends", "axes")),
    "TopK": (10, ("k",)),
    "Clip": (11, ("min", "max")),
    "Pad": (11, ("pads", "value")),
    "Split": (13, ("split",)),
    **dict.fromkeys(kinds_with(Trait.REDUCES), (18, ("axes",))),
    **dict.fromkeys(("Squeeze", "Unsqueeze", "ReduceSum"), (13, ("axes",))),
}
# The opset from which the same node would be invalid, or mean something else.
MEANING_CHANGES = {
    "PRelu": 7, "Scan": 9, "Resize": 11, "Softmax": 13, "LogSoftmax": 13, "Hardmax": 13,
    "RoiAlign": 16, "Split": 18, "DFT": 20, "GridSample": 20, "GroupNormalization": 21,
}  # fmt: skip


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if node.opset < 7 and node.op in BROADCASTING:
        cause = "TensorRT does not take the elementwise operators of opset 6, which broadcast by attributes"
        yield Problem(LEGACY_BROADCAST, cause)
    elif node.opset < context.opset:
        cause = f"this form of {node.op} ends before opset {context.opset}, which the repairs need"
        yield Problem(OLD_OPSET, cause, f"Export the model with opset {context.opset}.")


def adopt_opset(graph: Graph, opset: int) -> None:
    """Move every node to `opset` that means the same there. The others keep theirs, until a rule respells them."""
    for node in graph.walk():
        if node.opset < opset and (node.domain or not _is_outdated(node, opset)):
            node.opset = opset


def moved_attributes(node: Node, opset: int) -> tuple[str, ...]:
    """The attributes that are inputs in `opset`, if the node has any of them."""
    version, names = ATTRIBUTES_NOW_INPUTS.get(node.op, (0, ()))
    return names if version <= opset and not node.attrs.keys().isdisjoint(names) else ()


def _is_outdated(node: Node, opset: int) -> bool:
    trains = node.op == "BatchNormalization" and len(node.outputs) > 1 and node.opset < 14 <= opset
    return (
        trains
        or (node.opset < 7 and node.op in BROADCASTING)
        or node.opset < MEANING_CHANGES.get(node.op, 0) <= opset
        or node.op in ("Upsample", "Scatter")
        or bool(moved_attributes(node, opset))
        or (node.opset < 12 and not OLD_ATTRIBUTES.isdisjoint(node.attrs))
    )
