"""Cuts a model out of a graph."""

from __future__ import annotations

import onnx

from trtmend.model import types
from trtmend.model.files import Model
from trtmend.model.graph import Graph, Node, walk
from trtmend.pipeline.draft import Draft

_BINDABLE = types.PLAIN - types.CARRIERS.keys()


def part_of(draft: Draft, nodes: list[Node]) -> Model | None:
    """A model of these nodes that returns what the rest of the graph would read from them."""
    inside = set(walk(nodes))
    outputs = [
        tensor
        for node in nodes
        for tensor in node.outputs
        if tensor.name
        and tensor.dtype in _BINDABLE
        and not tensor.is_sequence
        and not tensor.is_constant
        and (tensor.exits or not inside.issuperset(tensor.consumers))
    ]
    if not outputs:
        return None
    graph = Graph(draft.graph.name)
    graph.nodes, graph.inputs, graph.outputs = nodes, draft.graph.inputs, outputs
    graph.declared_outputs = [
        onnx.helper.make_tensor_value_info(f"result_{position}", tensor.dtype, [None] * (tensor.rank or 0))
        for position, tensor in enumerate(outputs)
    ]
    return draft.content.cover.around(graph).model
