"""GraphSurgeon's graph classes, extended with the facts that analysis finds and what its own export would lose."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from trtmend.model import toolkits, types
from trtmend.model.dims import Dim
from trtmend.model.marks import Mark
from trtmend.model.storage import Stored

PLUGIN_DOMAIN = "trtmend"
Place = TypeVar("Place", "Tensor", "Node")


class Tensor(gs.Variable):
    """A value in the graph. Subgraphs share the objects of the outer tensors that they read."""

    name: str
    dtype: int
    shape: tuple[Dim, ...] | None

    stored: Stored | None = None  # an initializer, or the value of a Constant node
    default: Stored | None = None  # of an input, which a caller may override, so that it is no constant
    computed: np.ndarray | None = None  # a value that analysis worked out
    elements: np.ndarray | None = None  # of a small integer tensor, as symbolic sizes
    sources: frozenset[Tensor] = frozenset()  # the model inputs whose values, not just shapes, reach it
    declared: onnx.ValueInfoProto | None = None
    stated_values: tuple[Sequence[float], Sequence[float]] | None = (
        None  # the least and most of a float that sets sizes
    )
    former_names: Sequence[str | None] = ()  # of the axes of an input that were given names of their own
    is_input = False
    is_sequence = False

    # GraphSurgeon compares by name, and names repeat across subgraphs.
    __eq__ = object.__eq__
    __hash__ = object.__hash__
    __setattr__ = object.__setattr__  # its own is slow, and serves only assignments to `inputs` and `outputs`

    def __init__(self, name: str, dtype: int = types.UNKNOWN, shape: tuple[Dim, ...] | None = None) -> None:
        super().__init__(name, dtype, shape)
        self.exits: list[Graph] = []  # the graphs that return it

    @classmethod
    def holding(cls, name: str, stored: Stored) -> Tensor:
        tensor = cls(name, stored.dtype, stored.shape)
        tensor.stored = stored
        return tensor

    @property
    def producer(self) -> Node | None:
        return self.inputs[0] if self.inputs and self.name else None

    @property
    def consumers(self) -> list[Node]:
        return list(self.outputs)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        sizes = tuple(dim for dim in self.shape or () if isinstance(dim, int))
        return sizes if len(sizes) == self.rank else None

    @property
    def is_constant(self) -> bool:
        return self.computed is not None or (self.stored is not None and self.dtype in types.PLAIN)

    @property
    def constant(self) -> np.ndarray | None:
        """The value, if it is the same in every run. Stored weights are read only here."""
        return self.stored.array if self.stored is not None and self.is_constant else self.computed

    def take_facts(self, other: Tensor) -> None:
        self.dtype, self.shape, self.is_sequence = other.dtype, other.shape, other.is_sequence
        self.computed, self.elements, self.sources = other.computed, other.elements, other.sources

    def replace_with(self, other: Tensor) -> None:
        """Make every reader of this tensor read `other`."""
        for consumer in dict.fromkeys(self.outputs):
            for position, tensor in enumerate(consumer.inputs):
                if tensor is self:
                    consumer.inputs[position] = other
        for graph in dict.fromkeys(self.exits):
            graph.set_outputs([other if tensor is self else tensor for tensor in graph.outputs])


@dataclass(frozen=True, eq=False)
class Origin:
    """The node of the user's model that a node is, or stands for."""

    name: str
    op: str
    scope: str
    proto: onnx.NodeProto | None = None


class Node(gs.Node):
    """An operator. An input or output that is left out is a tensor with an empty name."""

    op: str
    name: str
    domain: str
    attrs: dict[str, Any]
    inputs: list[Tensor]
    outputs: list[Tensor]

    proto: onnx.NodeProto | None = None  # attributes and metadata are written back from here, byte for byte
    opset: int  # the version of the standard in which it is spelt
    made_by = ""  # the rule that made it; empty for a node of the user's
    marks: frozenset[Mark] = frozenset()
    is_removed = False
    invalid = ""  # why it fails for every input

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(
        self,
        op: str,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        attrs: dict[str, Any],
        origin: Origin,
        opset: int,
        name: str = "",
        domain: str = "",
    ) -> None:
        super().__init__(op, name, attrs, inputs, outputs, domain)
        self.origin, self.opset = origin, opset
        self.full_name = f"{domain}::{op}" if domain else op
        self.kind = toolkits.ANY_DOMAIN + op if toolkits.is_known(domain, op) else self.full_name
        self.bodies: dict[str, Graph] = {key: value for key, value in attrs.items() if isinstance(value, Graph)}

    @property
    def is_plugin(self) -> bool:
        """One of trtmend's own plugin nodes."""
        return self.domain == PLUGIN_DOMAIN

    @property
    def is_of_toolkit(self) -> bool:
        return self.kind != self.full_name

    @property
    def label(self) -> str:
        return self.name or next((tensor.name for tensor in self.outputs if tensor.name), self.op)

    def mark(self, *marks: Mark) -> None:
        self.marks |= set(marks)

    def input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) and self.inputs[position].name else None

    def reads(self) -> list[Tensor]:
        """The inputs, and the outer tensors that the subgraphs capture."""
        found = [tensor for tensor in self.inputs if tensor.name]
        for body in self.bodies.values():
            found += body.captures()
        return found

    def remove(self) -> None:
        self.is_removed = True
        self.inputs.clear()
        for body in self.bodies.values():
            body.set_outputs([])
            for node in body.nodes:
                node.remove()


class Graph(gs.Graph):
    name: str
    nodes: list[Node]
    inputs: list[Tensor]
    outputs: list[Tensor]

    proto: onnx.GraphProto | None = None

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, name: str) -> None:
        super().__init__(name=name)
        self.declared_outputs: list[onnx.ValueInfoProto] = []

    def set_outputs(self, outputs: Sequence[Tensor]) -> None:
        for tensor in self.outputs:
            tensor.exits.remove(self)
        self.outputs = list(outputs)
        for tensor in self.outputs:
            tensor.exits.append(self)

    def captures(self) -> list[Tensor]:
        own = {*self.inputs, *(tensor for node in self.nodes for tensor in node.outputs)}
        read = [*(tensor for node in self.nodes for tensor in node.reads()), *self.outputs]
        return [tensor for tensor in dict.fromkeys(read) if tensor not in own]

    def walk(self) -> Iterator[Node]:
        return walk(self.nodes)

    def remove_unused(self) -> None:
        needed = set(self.outputs)
        kept = []
        for node in reversed(self.nodes):
            if needed.isdisjoint(node.outputs):
                node.remove()
                continue
            for body in node.bodies.values():
                body.remove_unused()
            needed.update(node.reads())
            kept.append(node)
        self.nodes = kept[::-1]


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """These nodes and all that lie inside them."""
    for node in nodes:
        yield node
        for body in node.bodies.values():
            yield from walk(body.nodes)


def reached(start: Place, step: Callable[[Place], Iterable[Place]]) -> Iterator[Place]:
    """`start`, and all that repeated steps lead to from it."""
    seen, waiting = {start}, [start]
    while waiting:
        yield (place := waiting.pop())
        fresh = [other for other in dict.fromkeys(step(place)) if other not in seen]
        seen.update(fresh)
        waiting += fresh


def needed_for(nodes: Sequence[Node], tensors: Iterable[Tensor]) -> list[Node]:
    """The part of the sorted `nodes` that computes `tensors`."""
    needed = set(tensors)
    found = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.reads())
            found.append(node)
    return found[::-1]


def copy_node(node: Node, renamed: dict[Tensor, Tensor]) -> Node:
    """A copy that reads the tensors in `renamed` in place of their keys. Its outputs are added to `renamed`."""
    attrs = {key: copy_graph(value, renamed) if key in node.bodies else value for key, value in node.attrs.items()}
    inputs = [renamed.get(tensor, tensor) for tensor in node.inputs]
    outputs = [_copy_tensor(tensor, renamed) for tensor in node.outputs]
    copy = Node(node.op, inputs, outputs, attrs, node.origin, node.opset, node.name, node.domain)
    copy.proto, copy.made_by, copy.marks = node.proto, node.made_by, node.marks
    return copy


def copy_graph(graph: Graph, renamed: dict[Tensor, Tensor]) -> Graph:
    copy = Graph(graph.name)
    copy.proto = graph.proto
    copy.inputs = [_copy_tensor(tensor, renamed) for tensor in graph.inputs]
    copy.nodes = [copy_node(node, renamed) for node in graph.nodes]
    copy.set_outputs([renamed.get(tensor, tensor) for tensor in graph.outputs])
    return copy


def _copy_tensor(tensor: Tensor, renamed: dict[Tensor, Tensor]) -> Tensor:
    copy = renamed[tensor] = Tensor(tensor.name)
    copy.take_facts(tensor)
    copy.stored = tensor.stored
    if tensor.producer is None or tensor.producer.domain:
        copy.declared = tensor.declared  # the only source of facts for these
    return copy
