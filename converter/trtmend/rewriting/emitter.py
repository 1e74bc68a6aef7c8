"""Makes nodes one at a time: checked, analysed, folded where constant, and shared where repeated."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from trtmend.analysis.infer import Inference
from trtmend.analysis.schemas import signature_of
from trtmend.analysis.traits import Trait, has
from trtmend.model.graph import Graph, Node, Origin, Tensor, copy_node
from trtmend.model.marks import BRIDGE, STATED_FACTS
from trtmend.model.storage import Stored
from trtmend.rewriting.checking import check_opset, check_types_agree, first_signature
from trtmend.rewriting.exits import NeedsOpset

MAX_FOLDED_ELEMENTS = 1 << 22
MAX_SHARED_ELEMENTS = 1 << 12  # a larger constant is not looked up by its content, which would copy it


class Emitter:
    def __init__(self, inference: Inference, origin: Origin, rule_name: str, inputs: Sequence[Tensor] = ()) -> None:
        self.nodes: list[Node] = []
        self.opset = inference.opset
        self.model_inputs = inputs
        self.inference = inference
        self._origin, self._rule_name = origin, rule_name
        self._made: ChainMap[Any, list[Tensor]] = ChainMap()

    def need_opset(self, version: int) -> None:
        """For a meaning that no schema shows. An operator, attribute or type of a later opset asks by itself."""
        if self.opset < version:
            raise NeedsOpset(version)

    def tensor(self, hint: str) -> Tensor:
        return Tensor(f"{self._origin.name}/{hint}")

    def make(self, op: str, inputs: Sequence[Tensor], count: int, attrs: dict[str, Any], domain: str = "") -> Node:
        """A node that is neither folded nor shared."""
        if not domain:
            check_types_agree(op, inputs, first_signature(op, self.opset))
            check_opset(op, inputs, count, attrs, self.opset)
        outputs = [self.tensor(f"{op}_output") for _ in range(count)]
        node = Node(op, inputs, outputs, attrs, self._origin, self.opset, f"{self._origin.name}/{op}", domain)
        node.made_by = self._rule_name
        return self._add(node)

    def copy(self, node: Node, renamed: dict[Tensor, Tensor]) -> Node:
        return self._add(copy_node(node, renamed))

    @contextlib.contextmanager
    def subgraph(self, name: str) -> Iterator[Graph]:
        """Nodes made inside the block go into the graph that it gives."""
        graph = Graph(name)
        outer, self.nodes, self._made = self.nodes, graph.nodes, self._made.new_child()
        try:
            yield graph
        finally:
            self.nodes, self._made = outer, self._made.parents

    def _stored(self, array: np.ndarray) -> Tensor:
        key = (array.dtype, array.shape, array.tobytes() if array.size <= MAX_SHARED_ELEMENTS else object())
        if key not in self._made:
            self._made[key] = [Tensor.holding(f"{self._origin.name}/constant", Stored(array))]
        return self._made[key][0]

    def _results(self, op: str, inputs: Sequence[Tensor], count: int, attrs: dict[str, Any]) -> list[Tensor]:
        key = (op, count, *inputs, repr(attrs))
        if key in self._made:
            return self._made[key]
        node = self.make(op, inputs, count, attrs)
        results = list(node.outputs)
        values = [tensor.computed for tensor in results if tensor.computed is not None]
        if len(values) == count and not node.bodies:
            self.nodes.pop().remove()
            results = list(map(self._stored, values))
        is_plain = all(isinstance(value, (int, float, str, list)) for value in attrs.values())
        if is_plain and not has(node, Trait.RANDOM):
            self._made[key] = results
        return results

    def _twin(
        self, node: Node, inputs: Sequence[Tensor], outputs: Sequence[Tensor], changed: dict[str, Any], opset: int
    ) -> Node:
        """The same node to its user: it keeps its name and metadata. An attribute that is changed to None goes."""
        attrs = {key: value for key, value in (node.attrs | changed).items() if value is not None}
        if not node.domain and (signature := signature_of(node.op, opset)):
            check_types_agree(node.op, inputs, signature)
        named = [Tensor(tensor.name) for tensor in outputs]
        twin = Node(node.op, inputs, named, attrs, node.origin, opset, node.name, node.domain)
        twin.made_by, twin.marks = node.made_by, node.marks - {BRIDGE, STATED_FACTS}
        if node.proto:
            twin.proto = type(node.proto)(
                op_type=node.op, domain=node.proto.domain, doc_string=node.proto.doc_string or None
            )
            twin.proto.metadata_props.extend(node.proto.metadata_props)
            kept = node.attrs.keys() - changed.keys() - node.bodies.keys()
            twin.proto.attribute.extend(attribute for attribute in node.proto.attribute if attribute.name in kept)
        return self._add(twin)

    def _add(self, node: Node) -> Node:
        self.inference.node(node, MAX_FOLDED_ELEMENTS)
        self.nodes.append(node)
        return node
