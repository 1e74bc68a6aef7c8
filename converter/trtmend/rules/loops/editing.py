"""A copy of a Loop that a rule takes apart, changes and puts together again."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from onnx import helper

from trtmend.model.graph import Node, Tensor
from trtmend.model.marks import Mark
from trtmend.rewriting.builder import Value
from trtmend.rewriting.rule import Site


@dataclass(eq=False)
class State:
    """A carried value: before the Loop, before and after an iteration, and after the Loop."""

    start: Tensor
    before: Tensor
    after: Tensor
    final: Tensor


class LoopCopy:
    def __init__(self, site: Site) -> None:
        self.renamed: dict[Tensor, Tensor] = {}  # from the tensors of the Loop to those of the copy
        self._site, self._b = site, site.b
        self._node = node = site.b.copy(site.node, self.renamed)
        self.body = body = node.bodies["body"]
        self.trips, self.goes_on = node.inputs[:2]
        self.more = body.outputs[0]
        parts = zip(node.inputs[2:], body.inputs[2:], body.outputs[1:], node.outputs, strict=False)
        self.states = [State(*tensors) for tensors in parts]
        self.scans = dict(list(zip(node.outputs, body.outputs[1:], strict=False))[len(self.states) :])  # rows: item

    @contextlib.contextmanager
    def inside(self, at_start: bool = False) -> Iterator[None]:
        """Nodes made in the block go to the end of the body, or to its start."""
        with self._b.subgraph(self.body.name) as added:
            yield
        position = 0 if at_start else len(self.body.nodes)
        self.body.nodes[position:position] = added.nodes

    @contextlib.contextmanager
    def after(self, node: Node) -> Iterator[None]:
        """Nodes made in the block follow this one, also if it lies in a branch."""
        with self._b.subgraph(self.body.name) as added:
            yield
        graphs = (self.body, *(body for inner in self.body.walk() for body in inner.bodies.values()))
        nodes = next(graph.nodes for graph in graphs if node in graph.nodes)
        position = nodes.index(node) + 1
        nodes[position:position] = added.nodes

    def carry(self, start: Value) -> State:
        """A new state. The caller sets its `after`."""
        before = self._b.tensor("carried")
        before.dtype, before.shape = start.dtype, start.shape
        before.declared = helper.make_tensor_value_info("", start.dtype, [None] * start.rank)
        self.states.append(State(start.tensor, before, before, self._b.tensor("final")))
        return self.states[-1]

    def replace(self, old: Tensor, new: Tensor) -> None:
        """In the body, also where it is a result."""
        old.replace_with(new)
        self.more = new if self.more is old else self.more
        self.scans = {rows: new if item is old else item for rows, item in self.scans.items()}
        for state in self.states:
            state.after = new if state.after is old else state.after

    def finish(self, *marks: Mark) -> dict[Tensor, Value]:
        """What stands for each result of the old Loop that the copy still has."""
        b, node, body, states = self._b, self._node, self.body, self.states
        body.inputs = [*body.inputs[:2], *(state.before for state in states)]
        body.set_outputs([self.more, *(state.after for state in states), *self.scans.values()])
        body.remove_unused()
        node.inputs = [self.trips, self.goes_on, *(state.start for state in states)]
        node.outputs = [*(state.final for state in states), *self.scans]
        node.mark(*marks)
        b.nodes.remove(node)
        b.nodes.append(node)
        b.inference.node(node)
        return {old: b.value(new) for old in self._site.node.outputs if (new := self.renamed[old]) in node.outputs}
