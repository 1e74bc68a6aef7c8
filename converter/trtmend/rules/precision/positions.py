"""Finds the floats that are coordinates, positions or whole numbers. Eleven bits hold no position past 2048."""

from __future__ import annotations

from collections.abc import Sequence

from trtmend.analysis.traits import ELEMENTWISE, Trait, kinds_with, operator_of
from trtmend.analysis.work import does_multiply_adds
from trtmend.model import types
from trtmend.model.graph import Node, Tensor, walk
from trtmend.model.marks import MASK

# What makes a position of positions. A curve such as Sin or Sigmoid ends it.
_ARITHMETIC = kinds_with(Trait.BROADCASTS, Trait.MOVES, Trait.EXACT, Trait.REDUCES) - {"Constant"} | {"CumSum"}
_WHOLE_NUMBERS = (types.INT32, types.INT64)


def position_nodes(nodes: Sequence[Node]) -> set[Node]:
    """The nodes that lead up to a position, and those that go on computing with one."""
    needed = _read_as_positions(nodes)
    found: set[Node] = set()
    positions: set[Tensor] = set()
    for node in nodes:
        floats = [tensor for tensor in _floats(node.inputs) if not tensor.is_constant]
        is_needed = not needed.isdisjoint(node.outputs)
        if MASK in node.marks:  # of whole numbers perhaps, but no position
            is_position = False
        elif does_multiply_adds(node):
            is_position = is_needed and positions.issuperset(floats)
        elif (
            (is_needed and node.kind in _ARITHMETIC | ELEMENTWISE)
            or node.kind == "Range"
            or (node.kind == "Cast" and node.inputs[0].dtype in _WHOLE_NUMBERS)
        ):
            is_position = True
        elif node.kind in ("Add", "Sub"):  # an offset from a position is a position
            is_position = not positions.isdisjoint(floats)
        else:
            is_position = node.kind in _ARITHMETIC and bool(floats) and positions.issuperset(floats)
        if is_position:
            positions.update(node.outputs)
        if is_position or node.kind in ("Sin", "Cos"):
            found.add(node)
    return found


def _read_as_positions(nodes: Sequence[Node]) -> set[Tensor]:
    needed: set[Tensor] = set()
    for node in reversed(nodes):
        needed.update(_floats(_position_operands(node)))
        if node.kind in _ARITHMETIC | ELEMENTWISE and not needed.isdisjoint(node.outputs):
            needed.update(_floats(node.inputs))
    return needed


def _position_operands(node: Node) -> list[Tensor]:
    if node.kind in ("Sin", "Cos") or (node.kind == "Cast" and node.attrs["to"] in _WHOLE_NUMBERS):
        return node.inputs[:1]
    if node.kind == "NonMaxSuppression" or (node.kind == "Loop" and not any(map(does_multiply_adds, walk([node])))):
        return node.reads()  # such a Loop sorts, searches or suppresses boxes
    return [tensor for position in operator_of(node).coordinates if (tensor := node.input(position))]


def _floats(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.dtype == types.FLOAT]
