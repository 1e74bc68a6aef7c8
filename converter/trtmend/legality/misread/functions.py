"""Calls of local functions that the parser misreads. Rules see the functions inlined, which is the repair too."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from trtmend.analysis.schemas import NEWEST_OPSET, find_schema
from trtmend.legality.problem import Code, Problem
from trtmend.model import storage
from trtmend.model.graph import Origin
from trtmend.model.importer import is_plugin_node
from trtmend.targets import Target, readings

MISREAD_CALL = Code("misread-function")


def misread_calls(model: onnx.ModelProto, backend: Target) -> Iterator[tuple[Origin, Problem]]:
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    taken = _tensor_names(model) if functions and not backend.has(readings.OWN_FUNCTION_NAMES) else set()
    for call in storage.nodes_in(model) if functions else ():
        function = functions.get((call.domain, call.op_type, call.overload))
        if function and not is_plugin_node(call) and (cause := _cause(call, function, model, taken)):
            name = call.name or next(filter(None, call.output), call.op_type)
            yield Origin(name, call.op_type, "", call), Problem(MISREAD_CALL, cause, miscomputes=True)


def _tensor_names(model: onnx.ModelProto) -> set[str]:
    return (
        {name for node in storage.nodes_in(model) for name in node.output}
        | {named.name for graph in storage.graphs_in(model.graph) for named in (*graph.input, *graph.initializer)}
        | _inputs_of_callers(model)
    )


def _inputs_of_callers(model: onnx.ModelProto) -> set[str]:
    names = {function.name for function in model.functions}
    return {name for f in model.functions if any(node.op_type in names for node in f.node) for name in f.input}


def _cause(call: onnx.NodeProto, function: onnx.FunctionProto, model: onnx.ModelProto, taken: set[str]) -> str | None:
    if find_schema(function.name, NEWEST_OPSET):
        return f"TensorRT's parser takes the standard's {function.name} for the model's own function of that name"
    if sum(other.name == function.name for other in model.functions) > 1:
        return f"TensorRT's parser cannot tell the model's functions named {function.name} apart"
    if any(attribute.ref_attr_name for attribute in call.attribute):
        return "TensorRT's parser loses an attribute that one function hands on to another"
    if len(list(filter(None, call.input))) < len(function.input):
        return "TensorRT's parser takes no call that leaves an input out"
    for inner, outer in zip(function.input, call.input, strict=False):
        if inner != outer and inner in taken:
            return f"TensorRT's parser confuses the model's tensor '{inner}' with the function's input of that name"
    given = {attribute.name for attribute in call.attribute}
    for name in function.attribute:
        if name not in given:
            return f"TensorRT's parser does not treat the attribute {name} as left out inside the function"
    return None
