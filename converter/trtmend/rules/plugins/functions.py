"""The builder, for the body of a function whose types and modes come from the attributes of the calling node."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, helper

from trtmend.analysis.infer import Inference
from trtmend.model import dims, types
from trtmend.model.exporter import Export
from trtmend.model.files import Model
from trtmend.model.graph import Graph, Node, Origin, Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rules.plugins.contract import DOMAIN


class FunctionBuilder(Builder):
    def __init__(self, name: str, opset: int) -> None:
        # TensorRT's parser takes a tensor of the calling graph for a function's input of the same name.
        super().__init__(Inference(opset), Origin(f"{DOMAIN}_{name}", name, ""), name)
        self._name = name
        self._inputs: list[Tensor] = []

    def input(self, name: str, dtype: int = types.UNKNOWN, shape: Sequence[int | None] | None = None) -> Value:
        tensor = self.tensor(name)
        tensor.dtype, tensor.is_input = dtype, True
        if shape is not None:
            tensor.shape = tuple(size or dims.unknown("input", f"{name}[{axis}]") for axis, size in enumerate(shape))
        self._inputs.append(tensor)
        return self.value(tensor)

    def integer(self, attribute: str) -> Value:
        return self._referring("Constant", [], "value_int", attribute, AttributeProto.INT, types.INT64, ())

    def number(self, attribute: str) -> Value:
        return self._referring("Constant", [], "value_float", attribute, AttributeProto.FLOAT, types.FLOAT, ())

    def pair(self, attribute: str) -> Value:
        return self._referring("Constant", [], "value_floats", attribute, AttributeProto.FLOATS, types.FLOAT, (2,))

    def cast_to(self, attribute: str, x: Value) -> Value:
        return self._referring("Cast", [x.tensor], "to", attribute, AttributeProto.INT, types.UNKNOWN, x.tensor.shape)

    def _referring(
        self,
        op: str,
        inputs: list[Tensor],
        own: str,
        outer: str,
        kind: AttributeProto.AttributeType,
        dtype: int,
        shape: tuple[dims.Dim, ...] | None,
    ) -> Value:
        """A node whose attribute `own` is the caller's `outer`. Analysis cannot read that, so its result is stated."""
        result = self.tensor(outer)
        result.dtype, result.shape = dtype, shape
        node = Node(op, inputs, [result], {own: None}, self._origin, self.opset)
        node.proto = NodeProto(op_type=op, attribute=[AttributeProto(name=own, ref_attr_name=outer, type=kind)])
        self.nodes.append(node)
        return self.value(result)

    def function(self, result: Value, attributes: Iterable[str]) -> FunctionProto:
        graph = Graph(self._name)
        graph.inputs, graph.nodes = self._inputs, self.nodes
        graph.declared_outputs = [helper.make_empty_tensor_value_info(self.tensor("result").name)]
        graph.set_outputs([result.tensor])
        body = Export(graph, Model(ModelProto()), self.opset).model.proto.graph
        for node in body.node:  # every call would repeat them
            node.ClearField("name")
            node.ClearField("metadata_props")
        nodes = [*(helper.make_node("Constant", [], [held.name], value=held) for held in body.initializer), *body.node]
        inputs, outputs = ([info.name for info in side] for side in (body.input, body.output))
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_function(DOMAIN, self._name, inputs, outputs, nodes, opsets, list(attributes))
