"""The tensors on which the original decides, and where a candidate has them.

Rounding can tip a ranking or a threshold, after which two right models have nothing in common. So such a tensor is
compared first, and then the original goes on from the candidate's values of it, and makes the same picks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx

from trtmend.model import types
from trtmend.model.graph import Graph, Node, Tensor
from trtmend.verify.verdict.lineage import Lineage, Passed, decides, gives_whole_numbers, interpolates_integers


@dataclass(frozen=True, eq=False)
class Anchor:
    tensor: Tensor
    reader: Node

    @property
    def becomes_whole(self) -> bool:
        return any(map(gives_whole_numbers, self.tensor.consumers))

    @property
    def step(self) -> float:
        """The finest of its quantisers, if nothing else reads it."""
        scales = [node.inputs[1].constant if node.kind == "QuantizeLinear" else None for node in self.tensor.consumers]
        return min((0.0 if scale is None else float(abs(scale).min()) for scale in scales), default=0.0)


def find_anchors(graph: Graph, lineages: Mapping[Tensor, Lineage]) -> list[Anchor]:
    """In the main graph, in order. What float32 loses of a double must show, so none of those is one."""
    found: dict[Tensor, Anchor] = {}
    for node in graph.nodes:
        for tensor in _decided_on(node):
            lineage = lineages.get(tensor, Lineage())
            if Passed.VALUES in lineage and Passed.DOUBLE not in lineage and not tensor.is_sequence:
                found.setdefault(tensor, Anchor(tensor, node))
    return list(found.values())


def _decided_on(node: Node) -> Iterator[Tensor]:
    if interpolates_integers(node):  # it rounds inside
        yield from (node.inputs[0], node.outputs[0])
    elif decides(node) and not node.bodies and node.op not in ("Mod", "IsNaN", "IsInf"):
        yield from (tensor for tensor in node.inputs if tensor.dtype in types.FLOATS)


def names_in(candidate: onnx.GraphProto, anchors: Sequence[Anchor]) -> dict[Anchor, str]:
    """The name of what the candidate decides on. In a lower precision that may be a Cast of the tensor."""
    makers = {name: node for node in candidate.node for name in node.output}
    readers = defaultdict(list)
    for node in (node for node in candidate.node if node.op_type not in ("Shape", "Size")):
        for name in node.input:
            readers[name].append(node)

    def name_of(anchor: Anchor) -> str:
        reader, name = anchor.reader, anchor.tensor.name
        twin = makers.get(reader.outputs[-1].name)
        if (
            twin
            and (twin.op_type, len(twin.input)) == (reader.op, len(reader.inputs))
            and anchor.tensor in reader.inputs
        ):
            read = twin.input[reader.inputs.index(anchor.tensor)]
            if _source_of(read, makers, name) == name:
                return read
        while anchor.tensor.dtype in types.FLOATS and readers[name] and all(map(_casts_to_float, readers[name])):
            name = readers[name][0].output[0]
        return name

    return {anchor: name_of(anchor) for anchor in anchors}


def _source_of(name: str, makers: Mapping[str, onnx.NodeProto], wanted: str) -> str:
    while name != wanted and name in makers and _casts_to_float(makers[name]):
        name = makers[name].input[0]
    return name


def _casts_to_float(node: onnx.NodeProto) -> bool:
    return node.op_type == "Cast" and any(entry.name == "to" and entry.i in types.FLOATS for entry in node.attribute)
