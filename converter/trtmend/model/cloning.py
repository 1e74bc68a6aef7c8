"""A copy of a whole graph that shares no node or tensor with it, so that either may be changed."""

from __future__ import annotations

import functools

from trtmend.model.graph import Graph, Node, Tensor


class Clone:
    """`graph` is the copy, and `nodes` finds each node's. Without `facts`, it is as if it had just been imported."""

    def __init__(self, graph: Graph, facts: bool) -> None:
        self.nodes: dict[Node, Node] = {}
        self._facts = facts
        self._tensors: dict[Tensor, Tensor] = {}
        self.graph = self._graph(graph)
        if facts:
            renamed = functools.cache(lambda sources: frozenset(self._tensors.get(old, old) for old in sources))
            for copy in self._tensors.values():
                copy.sources = renamed(copy.sources)

    def _graph(self, graph: Graph) -> Graph:
        copy = Graph(graph.name)
        copy.proto, copy.declared_outputs = graph.proto, list(graph.declared_outputs)
        copy.inputs = list(map(self._tensor, graph.inputs))
        copy.nodes = list(map(self._node, graph.nodes))
        copy.set_outputs(list(map(self._tensor, graph.outputs)))
        return copy

    def _node(self, node: Node) -> Node:
        attrs = {key: self._graph(value) if key in node.bodies else value for key, value in node.attrs.items()}
        inputs, outputs = list(map(self._tensor, node.inputs)), list(map(self._tensor, node.outputs))
        copy = self.nodes[node] = Node(node.op, inputs, outputs, attrs, node.origin, node.opset, node.name, node.domain)
        copy.proto, copy.made_by = node.proto, node.made_by
        if self._facts:
            copy.marks, copy.invalid = node.marks, node.invalid
        return copy

    def _tensor(self, tensor: Tensor) -> Tensor:
        if tensor not in self._tensors:
            copy = Tensor.holding(tensor.name, tensor.stored.copy()) if tensor.stored else Tensor(tensor.name)
            copy.declared, copy.default, copy.is_input = tensor.declared, tensor.default, tensor.is_input
            if self._facts:
                copy.take_facts(tensor)
            self._tensors[tensor] = copy
        return self._tensors[tensor]
