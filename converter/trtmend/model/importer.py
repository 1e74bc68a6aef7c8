"""ModelProto to graph. GraphSurgeon's importer loses metadata and defaults, and changes the caller's proto."""

from __future__ import annotations

import graphlib
import hashlib
from collections import ChainMap
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from trtmend.errors import UsageError
from trtmend.model import storage
from trtmend.model.files import Model
from trtmend.model.graph import Graph, Node, Origin, Tensor
from trtmend.model.storage import Stored

MAX_NESTING = 30
ASSUMED_OPSET = 17  # of a model that imports other domains only
STANDARD_DOMAINS = ("", "ai.onnx")
_CONSTANT_LITERALS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def opset_of(model: onnx.ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS]
    return max(versions, default=ASSUMED_OPSET)


def is_plugin_node(node: onnx.NodeProto) -> bool:
    return any(attribute.name in ("plugin_version", "plugin_namespace") for attribute in node.attribute)


def inline_functions(model: Model) -> Model:
    """Inline local functions, so that rules see the types and sizes of each call. Plugin nodes keep theirs."""
    proto = model.proto
    if not proto.functions:
        return model
    from onnx import inliner

    plugins = {(node.domain, node.op_type) for node in storage.nodes_in(proto) if is_plugin_node(node)}
    inlined = proto
    try:
        for level in _outermost_first(proto):
            inlined = inliner.inline_selected_functions(_with_defaults(inlined), sorted(level - plugins))
    except (onnx.checker.ValidationError, RuntimeError, graphlib.CycleError) as error:
        raise UsageError(f"the model's local functions are invalid: {error}") from error
    for function in proto.functions:
        imported = {entry.domain for entry in inlined.opset_import}
        inlined.opset_import.extend(entry for entry in function.opset_import if entry.domain not in imported)
    return Model(inlined, model.folder)


def _outermost_first(model: onnx.ModelProto) -> Iterator[set[tuple[str, str]]]:
    """Which attributes a call lacks is known only once its caller is inlined."""
    names = {(function.domain, function.name) for function in model.functions}
    if not any(function.attribute_proto for function in model.functions):
        yield names
        return
    order: graphlib.TopologicalSorter[tuple[str, str]] = graphlib.TopologicalSorter(dict.fromkeys(names, ()))
    for function in model.functions:
        calls = {(node.domain, node.op_type) for node in storage.nodes_in(onnx.ModelProto(functions=[function]))}
        for callee in calls & names:
            order.add(callee, (function.domain, function.name))
    order.prepare()
    while level := order.get_ready():
        yield set(level)
        order.done(*level)


def _with_defaults(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX's inliner ignores the defaults of a function's attributes, so each call is given those that it lacks."""
    defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in model.functions if f.attribute_proto}
    if not defaults:
        return model
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for node in storage.nodes_in(copy):
        given = {attribute.name for attribute in node.attribute}
        node.attribute.extend(
            a for a in defaults.get((node.domain, node.op_type, node.overload), ()) if a.name not in given
        )
    return copy


def import_graph(model: Model) -> Graph:
    return _Importer(model).graph(model.proto.graph, ChainMap(), "")


class _Importer:
    def __init__(self, model: Model) -> None:
        self.model, self.opset = model, opset_of(model.proto)
        self.branch_weights: dict[tuple[Any, ...], Tensor] = {}

    def graph(self, proto: onnx.GraphProto, outer: ChainMap[str, Tensor], scope: str) -> Graph:
        if len(outer.maps) > MAX_NESTING + 1:
            raise UsageError(f"subgraphs are nested more than {MAX_NESTING} deep")
        graph = Graph(proto.name)
        graph.proto = proto
        graph.declared_outputs = list(proto.output)
        own = self._inputs_and_weights(proto, graph, nested=bool(scope))
        visible = outer.new_child(own)

        operators = []
        for node in proto.node:
            stored = self._constant_value(node)
            if stored and scope:
                own[node.output[0]] = self._branch_weight(node.output[0], stored)
                continue
            operators.append(node)
            for name in filter(None, node.output):
                if name in own:
                    raise UsageError(f"the model is invalid: tensor '{name}' is written twice")
                own[name] = Tensor.holding(name, stored) if stored else Tensor(name)
        for info in (*proto.value_info, *proto.output):
            if info.name in own and own[info.name].declared is None:
                own[info.name].declared = info

        graph.nodes = _sorted([self._node(node, visible, scope) for node in operators])
        graph.set_outputs([_find(visible, info.name) for info in proto.output])
        return graph

    def _inputs_and_weights(self, proto: onnx.GraphProto, graph: Graph, nested: bool) -> dict[str, Tensor]:
        weights = {tensor.name: Stored(tensor, self.model.folder) for tensor in proto.initializer}
        weights |= {sparse.values.name: self._dense(sparse) for sparse in proto.sparse_initializer}
        make = self._branch_weight if nested else Tensor.holding
        own = {name: make(name, stored) for name, stored in weights.items()}
        for info in proto.input:
            # Before IR 4 every initializer had to be listed as an input, and none could be overridden.
            if info.name in weights and self.model.proto.ir_version < 4:
                continue
            tensor = own[info.name] = Tensor(info.name)
            tensor.declared, tensor.default, tensor.is_input = info, weights.get(info.name), not nested
            graph.inputs.append(tensor)
        return own

    def _branch_weight(self, name: str, stored: Stored) -> Tensor:
        """Exporters give each branch its own copy of a weight; equal ones become one tensor."""
        tensor = Tensor.holding(name, stored)
        if not tensor.is_constant or stored.is_external:
            return tensor
        key = (stored.dtype, stored.shape, hashlib.sha256(stored.array.tobytes()).digest())
        return self.branch_weights.setdefault(key, tensor)

    def _dense(self, sparse: onnx.SparseTensorProto) -> Stored:
        values, indices = (Stored(part, self.model.folder).array for part in (sparse.values, sparse.indices))
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        return Stored(dense)

    def _constant_value(self, node: onnx.NodeProto) -> Stored | None:
        if node.op_type != "Constant" or node.domain not in STANDARD_DOMAINS or len(node.attribute) != 1:
            return None
        attribute = node.attribute[0]
        if attribute.name in _CONSTANT_LITERALS:
            return Stored(np.array(helper.get_attribute_value(attribute), _CONSTANT_LITERALS[attribute.name]))
        return Stored(attribute.t, self.model.folder) if attribute.name == "value" else None

    def _node(self, proto: onnx.NodeProto, visible: ChainMap[str, Tensor], scope: str) -> Node:
        label = proto.name or next(filter(None, proto.output), proto.op_type)
        attrs: dict[str, Any] = {}
        for attribute in proto.attribute:
            if attribute.type == AttributeProto.GRAPH:
                inner = " > ".join(filter(None, [scope, f"{proto.op_type} '{label}' {attribute.name}"]))
                attrs[attribute.name] = self.graph(attribute.g, visible, inner)
            elif attribute.type == AttributeProto.STRING:
                attrs[attribute.name] = attribute.s.decode(errors="replace")
            elif attribute.type == AttributeProto.TENSOR:
                attrs[attribute.name] = Stored(attribute.t, self.model.folder)
            else:
                attrs[attribute.name] = helper.get_attribute_value(attribute)
        inputs, outputs = ([_find(visible, name) for name in names] for names in (proto.input, proto.output))
        domain = "" if proto.domain in STANDARD_DOMAINS else proto.domain
        origin = Origin(label, proto.op_type, scope, proto)
        node = Node(proto.op_type, inputs, outputs, attrs, origin, self.opset, proto.name, domain)
        node.proto = proto
        return node


def _find(visible: ChainMap[str, Tensor], name: str) -> Tensor:
    try:
        return visible[name] if name else Tensor("")
    except KeyError:
        raise UsageError(f"the model is invalid: nothing produces tensor '{name}'") from None


def _sorted(nodes: list[Node]) -> list[Node]:
    """ONNX demands sorted nodes, but ONNX Runtime and TensorRT do not, so unsorted files are about."""
    position = {node: index for index, node in enumerate(nodes)}
    needs = {node: [t.producer for t in node.reads() if t.producer in position] for node in nodes}
    if all(position[other] < position[node] for node in nodes for other in needs[node] if other):
        return nodes
    try:
        return [node for node in graphlib.TopologicalSorter(needs).static_order() if node]
    except graphlib.CycleError as error:
        raise UsageError(f"the model is invalid: node '{error.args[1][0].origin.name}' lies on a cycle") from None
