"""Makes chosen nodes compute in another float type, with a Cast only where two types meet."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Collection

import ml_dtypes
import numpy as np
import onnx

from trtmend.analysis.schemas import signature_of
from trtmend.analysis.traits import Trait, has, operator_of
from trtmend.model import types
from trtmend.model.graph import Graph, Node, Origin, Tensor
from trtmend.model.storage import Stored

RULE_NAME = "change_precision"
READS_ANY_TYPE = ("Shape", "Size", "Cast")
Forms = ChainMap[tuple[Tensor, int], Tensor]  # a tensor of the model in a type, where the scope has it


def data_operands(node: Node, old: int, new: int) -> list[int]:
    """The positions of the operands that change type with the node. Coordinates of their own type do not."""
    signature = signature_of(node.op, node.opset)
    own = operator_of(node).coordinates if node.op in ("Resize", "Upsample") else ()
    return [
        position
        for position, tensor in enumerate(node.inputs)
        if tensor.name and tensor.dtype == old and position not in own
        if new == types.FLOAT or signature is None or signature.formal(position).dtypes != {old}
    ]


def _in_another_type(tensor: Tensor, name: str, dtype: int) -> Tensor:
    other = Tensor(name, dtype, tensor.shape)
    other.sources = tensor.sources
    if tensor.computed is not None:
        with np.errstate(over="ignore"):
            other.computed = tensor.computed.astype(types.to_numpy(dtype))
    return other


class Retyping:
    """Changes a graph in place. Control flow keeps the types at its edges.

    With `rounds`, each result is cast back to `old` before anything reads it.
    """

    def __init__(self, old: int, new: int, is_chosen: Callable[[Node], bool], opset: int, rounds: bool = False) -> None:
        self._old, self._new, self._is_chosen, self._opset, self._rounds = old, new, is_chosen, opset, rounds
        self._made_in: dict[Tensor, Tensor] = {}  # for each tensor that is now made in `new`, the one that is
        self._weights: dict[Tensor, Tensor] = {}

    def apply(self, graph: Graph, interface: Collection[str] = ()) -> None:
        """The inputs and outputs that `interface` names change type too."""
        for position, tensor in enumerate(graph.inputs):
            if tensor.name in interface:
                twin = graph.inputs[position] = self._twin(tensor)
                twin.declared, twin.is_input = tensor.declared, True
        wanted = [self._new if info.name in interface else None for info in graph.declared_outputs]
        self._convert(graph, ChainMap(), wanted)
        graph.remove_unused()

    def _convert(self, graph: Graph, forms: Forms, wanted: list[int | None]) -> None:
        nodes: list[Node] = []
        for node in graph.nodes:
            for body in node.bodies.values():
                self._convert(body, forms.new_child(), [None] * len(body.outputs))
            is_chosen = self._is_chosen(node)
            changing = data_operands(node, self._old, self._new) if is_chosen else ()
            for position, tensor in enumerate(node.inputs):
                if node.kind in READS_ANY_TYPE and not self._rounds:
                    form = self._made_in.get(tensor, tensor)
                else:
                    form = self._in_type(tensor, self._new if position in changing else tensor.dtype, forms, nodes)
                if form is not tensor:
                    node.inputs[position] = form
            if is_chosen:
                self._change_results(node)
            nodes.append(node)
        graph.set_outputs(
            [
                # An input that is returned under its own name must stay that very tensor.
                self._made_in[t]
                if dtype and t.is_input and t in self._made_in
                else self._in_type(t, dtype or t.dtype, forms, nodes)
                for t, dtype in zip(graph.outputs, wanted, strict=True)
            ]
        )
        graph.nodes = nodes

    def _twin(self, tensor: Tensor) -> Tensor:
        """It takes the name, which lets the search for a diverging tensor match the two models up."""
        twin = self._made_in[tensor] = _in_another_type(tensor, tensor.name, self._new)
        return twin

    def _change_results(self, node: Node) -> None:
        for position, tensor in enumerate(node.outputs):
            if tensor.name and tensor.dtype == self._old:
                node.outputs[position] = self._twin(tensor)
        changed: dict[str, int | Stored] = {
            key: self._new for key in ("to", "dtype", "output_dtype") if node.attrs.get(key) == self._old
        }
        if node.op == "ConstantOfShape":
            fill = node.attrs["value"].array if "value" in node.attrs else np.zeros(1)
            changed["value"] = Stored(fill.astype(types.to_numpy(self._new)))
        if changed and node.proto:
            proto, node.proto = node.proto, onnx.NodeProto()
            node.proto.CopyFrom(proto)
            del node.proto.attribute[:]
            node.proto.attribute.extend(attribute for attribute in proto.attribute if attribute.name not in changed)
        node.attrs |= changed

    def _in_type(self, tensor: Tensor, dtype: int, forms: Forms, nodes: list[Node]) -> Tensor:
        source = self._made_in.get(tensor, tensor)
        if self._rounds and dtype == self._new and source is not tensor:
            source = self._in_type(tensor, self._old, forms, nodes)
        if source.dtype == dtype:
            return source
        if source.stored and not self._rounds:
            return self._weight(source, source.stored)
        if (tensor, dtype) not in forms:
            cast = forms[tensor, dtype] = _in_another_type(tensor, f"{tensor.name}/{types.name(dtype)}", dtype)
            nodes.append(Node("Cast", [source], [cast], {"to": dtype}, Origin(cast.name, "Cast", ""), self._opset))
            nodes[-1].made_by = RULE_NAME
        return forms[tensor, dtype]

    def _weight(self, tensor: Tensor, stored: Stored) -> Tensor:
        if tensor not in self._weights:
            narrow = stored.narrowed(self._new)
            if any(has(reader, Trait.QUANTISES) and reader.input(1) is tensor for reader in tensor.consumers):
                array = narrow.read()  # no scale is 0
                narrow = Stored(np.where(array == 0, ml_dtypes.finfo(array.dtype).smallest_subnormal, array))
            self._weights[tensor] = Tensor.holding(tensor.name, narrow)
        return self._weights[tensor]
