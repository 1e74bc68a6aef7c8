"""Operators as they were spelt before opset 11."""

from __future__ import annotations

from trtmend.analysis import resize, shapes
from trtmend.model import types
from trtmend.rules.rule import Outcome, Site, rule
from trtmend.target.operators import ATTRIBUTES_NOW_INPUTS, OLD_ATTRIBUTES


@rule(
    *shapes.BROADCASTING,
    fixes=["legacy-broadcast", "old-opset"],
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


@rule(fixes=["old-opset"], action="respelt for a newer opset")
def upgrade_opset(site: Site) -> Outcome:
    """The same operator, with the attributes that became inputs moved and those that went dropped."""
    b, node, inputs = site.b, site.node, site.inputs
    if node.op in resize.OPS or node.op == "Scan" or node.attrs.get("spatial") == 0:
        return f"this {node.op} has no direct equivalent there"
    moved = ATTRIBUTES_NOW_INPUTS.get(node.op, ())
    attrs = {key: value for key, value in node.attrs.items() if key not in OLD_ATTRIBUTES and key not in moved}
    if node.op == "PRelu" and inputs[1].rank == 1:
        inputs[1] = b.along("Unsqueeze", inputs[1], range(1, inputs[0].rank - 1))  # one slope per channel
    added = []
    for key in moved if node.attrs.keys() & set(moved) else ():
        value = node.attrs.get(key)
        dtype = inputs[0].dtype if isinstance(value, float) else types.INT64
        added.append(None if value is None else b.constant([value] if key == "k" else value, dtype))
    while added and added[-1] is None:
        added.pop()
    return b.ops("ScatterElements" if node.op == "Scatter" else node.op, len(node.outputs), *inputs, *added, **attrs)
