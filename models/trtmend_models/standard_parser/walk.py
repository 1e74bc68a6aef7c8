"""Goes through a model as the parser does: into subgraphs, and into a function at each call."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from trtmend_models.standard_parser.nodes import Node, Setting, Size, Value, Version
from trtmend_models.standard_parser.operators import is_built_in, is_plugin

Scope = ChainMap[str, Value]
_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_SPELT_OUT = {"value_int": np.int64, "value_ints": np.int64, "value_float": np.float32, "value_floats": np.float32}


def walk(
    model: onnx.ModelProto, version: Version, plugins: Collection[str], sizes: Mapping[str, Sequence[int]]
) -> Iterator[Node]:
    """`sizes` fixes the shapes of some inputs."""
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 1)
    functions = {function.name: function for function in reversed(model.functions)}
    graph = _inferred(_with_sizes(model, sizes))
    return _Walker(model, graph, Setting(version, opset, functions, plugins)).graph(graph, ChainMap(), ())


def _with_sizes(model: onnx.ModelProto, sizes: Mapping[str, Sequence[int]]) -> onnx.ModelProto:
    """Each other dynamic size of an input gets a name, so that it can be told from one that inference loses."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for info in copy.graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if info.name in sizes:
                dim.dim_value = sizes[info.name][axis]
            elif not dim.dim_param and (not dim.HasField("dim_value") or dim.dim_value < 0):
                dim.dim_param = f"{info.name}[{axis}]"
    return copy


def _inferred(model: onnx.ModelProto) -> onnx.GraphProto:
    try:
        return onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    except onnx.shape_inference.InferenceError:
        return model.graph


class _Walker:
    def __init__(self, model: onnx.ModelProto, main: onnx.GraphProto, setting: Setting) -> None:
        self._model, self._setting = model, setting
        self._declared = {dim.dim_param for info in main.input for dim in info.type.tensor_type.shape.dim} - {""}

    def graph(self, graph: onnx.GraphProto, values: Scope, scope: tuple[str, ...]) -> Iterator[Node]:
        infos = {info.name: info for info in (*graph.input, *graph.value_info, *graph.output) if info.HasField("type")}
        outputs = {info.name for info in graph.output}
        for info in graph.input:
            values.maps[0].setdefault(info.name, self._value(info.name, infos))
        for tensor in graph.initializer:
            values[tensor.name] = _weights(tensor.name, tensor)
        readers = defaultdict(list)
        for proto in graph.node:
            for name in proto.input:
                readers[name].append(proto)
        for proto in graph.node:
            inputs = [values.get(name, Value(name)) if name else None for name in proto.input]
            node = Node(proto, self._setting, scope, inputs, values, readers=readers[proto.output[0]])
            node.outputs = [self._value(name, infos) if name else None for name in proto.output]
            yield from self._inside(node, values)
            _describe_outputs(node, outputs)
            yield node
            values.update({name: value for name, value in zip(proto.output, node.outputs, strict=True) if value})

    def _value(self, name: str, infos: Mapping[str, onnx.ValueInfoProto]) -> Value:
        if name not in infos:
            return Value(name)
        tensor = infos[name].type.tensor_type
        shape = tuple(map(self._size, tensor.shape.dim)) if tensor.HasField("shape") else None
        return Value(name, tensor.elem_type, shape)

    def _size(self, dim: onnx.TensorShapeProto.Dimension) -> Size:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        return dim.dim_param if dim.dim_param in self._declared else None

    def _inside(self, node: Node, values: Scope) -> Iterator[Node]:
        if node.op in self._setting.functions and not is_built_in(node) and not is_plugin(node):
            yield from self._call(node, self._setting.functions[node.op], values)
            return
        bodies = [attribute.g for attribute in node.proto.attribute if attribute.HasField("g")]
        is_decided = node.op == "If" and len(node.numbers(0)) == 1
        if is_decided:
            bodies = [node.get("then_branch" if node.numbers(0)[0] else "else_branch")]
        for body in bodies:
            inner = values.new_child()
            if node.op == "Loop":
                inner[body.input[0].name] = Value(body.input[0].name, TensorProto.INT64, (), is_counter=True)
            yield from self.graph(body, inner, (*node.scope, node.name))
            node.branch_outputs.append([inner.get(info.name, Value(info.name)) for info in body.output])
        if is_decided:
            _hand_on(node, node.branch_outputs[0])

    def _call(self, node: Node, function: onnx.FunctionProto, values: Scope) -> Iterator[Node]:
        arguments = {name: value for name, value in zip(function.input, node.inputs, strict=False) if value}
        attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *node.proto.attribute)}
        body = helper.make_graph(function.node, function.name, [], [])
        _bind(body, attributes, set(function.input) - set(arguments))
        for name, value in arguments.items():
            if value.weights is not None:
                body.initializer.append(value.weights)
                body.initializer[-1].name = name
            else:
                body.input.append(helper.make_tensor_value_info(name, value.type, value.shape))
        opsets = {entry.domain: entry for entry in (*function.opset_import, *self._model.opset_import)}
        body = _inferred(helper.make_model(body, opset_imports=list(opsets.values()), functions=self._model.functions))
        body.output.extend(
            onnx.ValueInfoProto(name=name)
            for name, outer in zip(function.output, node.proto.output, strict=False)
            if outer in {info.name for info in self._model.graph.output}
        )
        inner = values.new_child(arguments)
        yield from self.graph(body, inner, (*node.scope, node.name))
        _hand_on(node, [inner.get(name, Value(name)) for name in function.output])


def _bind(graph: onnx.GraphProto, attributes: Mapping[str, onnx.AttributeProto], omitted: set[str]) -> None:
    for node in graph.node:
        node.input[:] = ["" if name in omitted else name for name in node.input]
        for attribute in list(node.attribute):
            name, reference = attribute.name, attribute.ref_attr_name
            if reference in attributes:
                attribute.CopyFrom(attributes[reference])
                attribute.name = name
            elif reference:
                node.attribute.remove(attribute)
            elif attribute.HasField("g"):
                _bind(attribute.g, attributes, omitted)


def _hand_on(node: Node, results: list[Value]) -> None:
    """The node adds no layer of its own, so weights stay weights."""
    for index, result in enumerate(results[: len(node.outputs)]):
        if node.outputs[index]:
            node.outputs[index] = replace(result, name=node.proto.output[index])


def _weights(name: str, tensor: TensorProto) -> Value:
    return Value(name, tensor.data_type, tuple(tensor.dims), tensor, is_constant=True)


def _describe_outputs(node: Node, graph_outputs: set[str]) -> None:
    if node.op == "Constant":
        for attribute in node.proto.attribute:
            if attribute.name == "value":
                node.outputs = [_weights(node.proto.output[0], attribute.t)]
            elif attribute.name in _SPELT_OUT:
                array = np.array(node.get(attribute.name), _SPELT_OUT[attribute.name])
                node.outputs = [_weights(node.proto.output[0], numpy_helper.from_array(array))]
    if node.op in ("Shape", "Size"):
        is_constant = not node.x.is_dynamic
    else:
        is_constant = all(value.is_constant for value in node.inputs if value)
        is_constant &= node.op not in _RANDOM and not node.branch_outputs
    for value in filter(None, node.outputs):
        value.producer = value.producer or node
        value.is_constant |= is_constant
        value.is_output = value.name in graph_outputs
