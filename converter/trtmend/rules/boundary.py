"""Inputs and outputs of types that TensorRT cannot bind."""

from __future__ import annotations

import onnx

from trtmend.analysis.infer import Inference
from trtmend.model import types
from trtmend.model.graph import Graph, Origin, Tensor
from trtmend.rewriting.builder import Builder
from trtmend.rewriting.carriers import narrowed, widened


def carry_interface(graph: Graph, opset: int) -> dict[str, int]:
    """Give them their carrier types, with conversions that the rules then dissolve. Returns the former types."""
    retyped = {}
    for position, old in enumerate(graph.inputs):
        if old.dtype in types.UNBINDABLE:
            b = _builder(old.name, opset)
            new = graph.inputs[position] = Tensor(old.name, types.CARRIERS[old.dtype], old.shape)
            new.declared, new.is_input, new.sources = old.declared, True, frozenset([new] if old.sources else [])
            new.default = old.default and widened(b.constant(old.default.array)).tensor.stored
            old.replace_with(narrowed(b.value(new), old.dtype).tensor)
            graph.nodes[:0] = b.nodes
            retyped[old.name] = old.dtype

    outputs = list(graph.outputs)
    for position, declared in enumerate(graph.declared_outputs):
        dtype = declared.type.tensor_type.elem_type
        if dtype in types.UNBINDABLE:
            b = _builder(declared.name, opset)
            outputs[position] = b.make("Cast", [outputs[position]], 1, {"to": types.CARRIERS[dtype]}).outputs[0]
            graph.nodes += b.nodes
            graph.declared_outputs[position] = onnx.ValueInfoProto()
            graph.declared_outputs[position].CopyFrom(declared)
            graph.declared_outputs[position].type.tensor_type.elem_type = types.CARRIERS[dtype]
            retyped[declared.name] = dtype
    graph.set_outputs(outputs)
    return retyped


def _builder(name: str, opset: int) -> Builder:
    return Builder(Inference(opset), Origin(name, "Cast", ""), carry_interface.__name__)
