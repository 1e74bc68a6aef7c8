"""Graph to ModelProto. Every weight is written once, in the outermost graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper

from trtmend.model import types
from trtmend.model.files import Model
from trtmend.model.graph import Graph, Node, Tensor
from trtmend.model.importer import STANDARD_DOMAINS
from trtmend.model.storage import Stored

RULE_KEY = "trtmend.rule"


class _Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(taken, 0)

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._uses[name] = 0
        return name


def _interface_names(graph: Graph) -> tuple[_Names, dict[Tensor, str]]:
    """The names that are taken, and the tensors that must have them."""
    names = {tensor: tensor.name for tensor in graph.inputs}
    for tensor, info in zip(graph.outputs, graph.declared_outputs, strict=True):
        if tensor.producer is not None:
            names.setdefault(tensor, info.name)
    return _Names([tensor.name for tensor in graph.inputs] + [info.name for info in graph.declared_outputs]), names


def settle_names(graph: Graph) -> None:
    """Gives each node and tensor the name that it will be exported under, so that a runtime's results can be traced."""
    (taken, names), node_names = _interface_names(graph), _Names()
    for node in graph.walk():
        node.name = node.name and node_names.claim(node.name)
        inner = (tensor for body in node.bodies.values() for tensor in body.inputs)
        for tensor in (*node.inputs, *node.outputs, *inner):
            if tensor.name and tensor not in names:
                names[tensor] = taken.claim(tensor.name)
    for tensor, name in names.items():
        tensor.name = name


@dataclass(frozen=True)
class Cover:
    """All of a model but its graph. `finish` adds to an export what depends on the graph."""

    template: Model
    opset: int
    finish: Callable[[Graph, onnx.ModelProto], None] | None = None

    def around(self, graph: Graph) -> Export:
        export = Export(graph, self.template, self.opset)
        if self.finish:
            self.finish(graph, export.model.proto)
        return export


class Export:
    """`model` is the result. `nodes` finds the graph's node from the name of an exported node or of its output."""

    def __init__(self, graph: Graph, template: Model, opset: int) -> None:
        self.nodes: dict[str, Node] = {}
        self._proto = proto = onnx.ModelProto()
        _copy_fields(template.proto, proto, skip=("graph",))
        proto.ir_version = max(proto.ir_version, 4)  # lets initializers stay off the input list
        for entry in proto.opset_import:
            if entry.domain in STANDARD_DOMAINS and entry.version != opset:
                entry.version = opset
                proto.ir_version = max(proto.ir_version, helper.find_min_ir_version_for([entry]))
        if not any(entry.domain in STANDARD_DOMAINS for entry in proto.opset_import):
            proto.opset_import.add(domain="", version=opset)
        (self._tensor_names, self._names), self._node_names = _interface_names(graph), _Names()
        self._write_graph(graph, proto.graph, is_root=True)
        self._drop_unused_domains(graph)
        self.model = Model(proto, template.folder)

    def _drop_unused_domains(self, graph: Graph) -> None:
        """Tools refuse a model that imports a domain which they do not know, even if no node is of it."""
        used = {*STANDARD_DOMAINS, *(node.domain for node in graph.walk()), *(f.domain for f in self._proto.functions)}
        used |= {entry.domain for function in self._proto.functions for entry in function.opset_import}
        for entry in [entry for entry in self._proto.opset_import if entry.domain not in used]:
            self._proto.opset_import.remove(entry)

    def _name(self, tensor: Tensor) -> str:
        if tensor.name and tensor not in self._names:
            self._names[tensor] = self._tensor_names.claim(tensor.name)
            if tensor.stored and tensor.producer is None:
                tensor.stored.write_to(self._proto.graph.initializer.add(), self._names[tensor])
        return self._names.get(tensor, "")

    def _write_graph(self, graph: Graph, target: onnx.GraphProto, is_root: bool = False) -> None:
        if graph.proto:
            rebuilt = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")
            _copy_fields(graph.proto, target, skip=rebuilt)
        target.name = graph.name
        for tensor in graph.inputs:
            _describe(target.input.add(), self._name(tensor), tensor, tensor.declared)
            if tensor.default:
                tensor.default.write_to(target.initializer.add(), self._name(tensor))
        for node in graph.nodes:
            self._write_node(node, target.node.add())
            for tensor in node.outputs:
                if tensor.declared and graph not in tensor.exits:
                    _describe(target.value_info.add(), self._name(tensor), tensor, tensor.declared)

        unreturned = {tensor for node in graph.nodes for tensor in node.outputs}
        for position, tensor in enumerate(graph.outputs):
            declared = graph.declared_outputs[position] if graph.declared_outputs else None
            name = inner_name = self._name(tensor)
            if is_root and declared:
                name = declared.name
            elif tensor not in unreturned:
                name = self._tensor_names.claim(f"{inner_name}/returned")
            if name != inner_name:
                target.node.append(helper.make_node("Identity", [inner_name], [name]))
            unreturned.discard(tensor)
            _describe(target.output.add(), name, tensor, declared)

    def _write_node(self, node: Node, target: onnx.NodeProto) -> None:
        if node.proto:
            _copy_fields(node.proto, target, skip=("input", "output", "attribute"))
        else:
            target.op_type, target.domain = node.op, node.domain
            if node.origin.proto:  # keeps the exporter's source line with the nodes that stand for it
                target.metadata_props.extend(e for e in node.origin.proto.metadata_props if e.key != RULE_KEY)
            target.metadata_props.add(key=RULE_KEY, value=node.made_by)
        if node.name:
            target.name = self._node_names.claim(node.name)
        target.input.extend(map(self._name, node.inputs))
        target.output.extend(map(self._name, node.outputs))
        self.nodes |= dict.fromkeys(filter(None, [target.name, *target.output]), node)
        for key, value in node.attrs.items():
            if isinstance(value, Graph):
                self._write_graph(value, target.attribute.add(name=key, type=onnx.AttributeProto.GRAPH).g)
            else:
                target.attribute.append(attribute_of(node, key))


def attribute_of(node: Node, key: str) -> onnx.AttributeProto:
    for original in node.proto.attribute if node.proto else ():
        if original.name == key:
            return original
    value = node.attrs[key]
    if isinstance(value, Stored):
        attribute = onnx.AttributeProto(name=key, type=onnx.AttributeProto.TENSOR)
        value.write_to(attribute.t, "")
        return attribute
    return helper.make_attribute(key, value, attr_type=onnx.AttributeProto.INTS if value == [] else None)


def _describe(target: onnx.ValueInfoProto, name: str, tensor: Tensor, declared: onnx.ValueInfoProto | None) -> None:
    """What the model declared, corrected only where the facts contradict it."""
    if declared:
        target.CopyFrom(declared)
    target.name = name
    if tensor.is_sequence or target.type.WhichOneof("value") not in (None, "tensor_type"):
        return
    if tensor.dtype != types.UNKNOWN:
        target.type.tensor_type.elem_type = tensor.dtype
    if tensor.shape is None or not target.type.tensor_type.HasField("shape"):
        return
    written = target.type.tensor_type.shape.dim
    if len(written) != len(tensor.shape):
        del written[:]
        written.extend(
            onnx.TensorShapeProto.Dimension(dim_value=d if isinstance(d, int) else None) for d in tensor.shape
        )
    for dim, size in zip(written, tensor.shape, strict=True):
        if isinstance(size, int) and dim.HasField("dim_value"):
            dim.dim_value = size


def _copy_fields(source: Any, target: Any, skip: tuple[str, ...]) -> None:
    for field, value in source.ListFields():
        if field.name in skip:
            continue
        if hasattr(value, "extend"):
            getattr(target, field.name).extend(value)
        else:
            setattr(target, field.name, value)
