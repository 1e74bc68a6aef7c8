"""One graph in a lower precision, for any choice of further nodes that stay in float32."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping

from trtmend.analysis.analysed import Analysed
from trtmend.analysis.ranges import Ranges
from trtmend.analysis.traits import Trait, has
from trtmend.analysis.work import does_multiply_adds, multiply_adds
from trtmend.model import types
from trtmend.model.cloning import Clone
from trtmend.model.graph import Graph, Node
from trtmend.model.record import Record
from trtmend.rules.precision.retyping import Retyping
from trtmend.rules.precision.sensitivity import sensitive_nodes
from trtmend.rules.precision.simulation import simulated
from trtmend.targets import Target

Kept = Mapping[Node, str]  # each with its reason
_TABLE = 1 << 12  # elements
_COMMON = ("Conv", "MatMul", "Gemm", "Add", "Mul", "Relu", "Reshape", "Transpose")


class Lowering:
    """`record` gives the precision, and the inputs and outputs that are lowered too."""

    def __init__(self, subject: Analysed, record: Record, ranges: Ranges, backend: Target, cautious: bool) -> None:
        self.subject, self.record = subject, record
        self.dtype = types.from_name(record.precision or "")
        self._interface = record.changed_to(types.name(self.dtype))
        everything = list(subject.graph.walk())
        graphs = [subject.graph, *(body for node in everything for body in node.bodies.values())]
        self.homes = {node: graph for graph in graphs for node in graph.nodes}
        self.nodes = [node for node in everything if _computes_in_float(node)]
        self.work = {node: multiply_adds(node, ranges) for node in everything if does_multiply_adds(node)}
        sensitive = sensitive_nodes(everything, self.dtype, backend)
        self.fixed: Kept = {node: sensitive[node] for node in self.nodes if node in sensitive}
        if cautious:
            suspect = (node for node in self.nodes if node.op not in _COMMON)
            self.fixed = dict.fromkeys(suspect, "the first build failed") | dict(self.fixed)

    def required(self, chosen: Kept) -> dict[Node, str]:
        """All that must stay if `chosen` does."""
        kept = {**chosen, **self.fixed}
        for group in self._quantised_groups():
            if not kept.keys().isdisjoint(group):
                kept = dict.fromkeys(group, "a Cast would part a DequantizeLinear from its reader") | kept
        return kept

    def completed(self, chosen: Kept) -> dict[Node, str]:
        """That, and what is then not worth lowering."""
        kept = self.required(chosen)
        has_work = any(node not in kept for node in self.nodes if node in self.work)
        for region in self._regions({node for node in self.nodes if node not in kept}):
            only_copies = all(has(node, Trait.MOVES, Trait.EXACT) for node in region)
            pays = not self.work.keys().isdisjoint(region) or any(map(_reads_a_table, region))
            if not pays and (has_work or only_copies) and not self._touches_interface(region):
                kept |= dict.fromkeys(region, "the Casts around it would cost more than it saves")
        return kept

    def share(self, kept: Kept) -> float:
        """Of the multiply-adds; of the nodes, in a model that has none."""
        if total := sum(self.work.values()):
            in_float32 = sum(work for node, work in self.work.items() if node in kept)
            return 1 - in_float32 / total
        return 1 - len(kept) / max(len(self.nodes), 1)

    def apply(self, kept: Kept) -> list[Node]:
        """Lowers the subject's own graph, and gives the nodes that changed type."""
        lowered = [node for node in self.nodes if node not in kept]
        self._retype(self.subject.graph, set(lowered))
        return lowered

    def twin(self, kept: Kept) -> Analysed:
        """A lowered copy, as ONNX Runtime can run it faithfully."""
        clone = Clone(self.subject.graph, facts=True)
        self._retype(clone.graph, {clone.nodes[node] for node in self.nodes if node not in kept})
        return simulated(Analysed(clone.graph, self.subject.cover), self.record)

    def _retype(self, graph: Graph, lowered: set[Node]) -> None:
        Retyping(types.FLOAT, self.dtype, lowered.__contains__, self.subject.opset).apply(graph, self._interface)

    def _touches_interface(self, region: Collection[Node]) -> bool:
        return any(tensor.name in self._interface for node in region for tensor in (*node.inputs, *node.outputs))

    def _quantised_groups(self) -> Iterator[list[Node]]:
        """TensorRT makes an integer kernel of a product only if it reads its DequantizeLinears directly."""
        for node in self.work:
            producers = [t.producer for t in node.inputs if t.producer and t.producer.op == "DequantizeLinear"]
            if producers and _computes_in_float(node):
                yield [node, *producers]

    def _regions(self, lowered: set[Node]) -> Iterator[list[Node]]:
        """The sets of lowered nodes that hand each other floats."""
        for first in self.nodes:
            region = [first] if first in lowered else []
            lowered.discard(first)
            for node in region:
                for tensor in (*node.inputs, *node.outputs):
                    if tensor.dtype == types.FLOAT and tensor.producer and not tensor.stored:
                        near = [other for other in (tensor.producer, *tensor.consumers) if other in lowered]
                        near = [other for other in dict.fromkeys(near) if self.homes[other] is self.homes[node]]
                        lowered.difference_update(near)
                        region += near
            if region:
                yield region


def _computes_in_float(node: Node) -> bool:
    if node.bodies or node.kind in ("Constant", "Shape", "Size"):
        return False
    tensors = node.outputs if node.kind == "Cast" else (*node.inputs, *node.outputs)
    return any(tensor.name and tensor.dtype == types.FLOAT for tensor in tensors)


def _reads_a_table(node: Node) -> bool:
    """Such as an embedding's, which is worth halving."""
    return any(t.stored and t.dtype == types.FLOAT and math.prod(t.stored.shape) >= _TABLE for t in node.inputs)
