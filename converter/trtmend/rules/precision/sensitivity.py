"""The nodes that must stay in float32."""

from __future__ import annotations

from collections.abc import Collection

from trtmend.analysis.schemas import find_schema
from trtmend.analysis.traits import ELEMENTWISE, Trait, has, kinds_with, operator_of
from trtmend.legality.tensors import LACKING_IN
from trtmend.model import types
from trtmend.model.graph import Graph, Node, Tensor

_CHEAP = ELEMENTWISE | kinds_with(Trait.MOVES) | {"Clip", "ReduceSum"}


def coordinate_operands(node: Node) -> list[Tensor]:
    if node.kind == "Cast" and node.attrs["to"] in (types.INT32, types.INT64):
        return node.inputs[:1]
    return [tensor for position in operator_of(node).coordinates if (tensor := node.input(position))]


def sensitive_nodes(graph: Graph, dtype: int, opset: int, blocked_ops: Collection[str]) -> set[Node]:
    """Coordinates, index arithmetic, and operators that lack the type."""
    nodes = list(graph.walk())
    coordinates: set[Tensor] = set()
    for node in reversed(nodes):
        coordinates.update(coordinate_operands(node))
        if node.kind in _CHEAP and not coordinates.isdisjoint(node.outputs):
            coordinates.update(tensor for tensor in node.inputs if tensor.dtype == types.FLOAT)

    found: set[Node] = set()
    for node in nodes:
        floats = [tensor for tensor in node.inputs if tensor.dtype == types.FLOAT and not tensor.is_constant]
        # What follows from sizes, indices and coordinates alone is more of the same.
        from_indices = node.kind == "Cast" and node.inputs[0].dtype in (types.INT32, types.INT64)
        from_coordinates = bool(floats) and coordinates.issuperset(floats)
        if not node.outputs[0].sources or (node.kind in _CHEAP and (from_indices or from_coordinates)):
            coordinates.update(node.outputs)
        is_coordinate = not coordinates.isdisjoint(node.outputs) and (
            node.kind in _CHEAP or not node.outputs[0].sources
        )
        if (
            is_coordinate
            or node.domain
            or node.op in blocked_ops
            or has(node, Trait.QUANTISES, Trait.SENSITIVE)
            or not _accepts(node, dtype, opset)
        ):
            found.add(node)
    return found


def _accepts(node: Node, dtype: int, opset: int) -> bool:
    schema = find_schema(node.op, opset)
    if schema is None or node.op in LACKING_IN[dtype]:
        return False
    exempt = coordinate_operands(node) if node.op != "Cast" else []
    return all(
        f"tensor({types.name(dtype)})" in formals[min(position, len(formals) - 1)].types
        for tensors, formals in ((node.inputs, schema.inputs), (node.outputs, schema.outputs))
        for position, tensor in enumerate(tensors)
        if tensor.dtype == types.FLOAT and tensor not in exempt
    )
