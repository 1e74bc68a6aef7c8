"""Calls of local functions that the parser misreads. Rules see the functions inlined, which is the repair too."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from trtmend.analysis.schemas import NEWEST_OPSET, find_schema
from trtmend.legality.problem import Code, Problem
from trtmend.model import storage
from trtmend.model.graph import Origin
from trtmend.model.importer import is_plugin_node

MISREAD_CALL = Code("misread-function")


def misread_calls(model: onnx.ModelProto) -> Iterator[tuple[Origin, Problem]]:
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    for call in storage.nodes_in(model) if functions else ():
        function = functions.get((call.domain, call.op_type, call.overload))
        if function and not is_plugin_node(call) and (cause := _cause(call, function, model)):
            name = call.name or next(filter(None, call.output), call.op_type)
            yield Origin(name, call.op_type, "", call), Problem(MISREAD_CALL, cause, miscomputes=True)


def _cause(call: onnx.NodeProto, function: onnx.FunctionProto, model: onnx.ModelProto) -> str | None:
    if find_schema(function.name, NEWEST_OPSET):
        return f"TensorRT's parser takes the standard's {function.name} for the model's own function of that name"
    if sum(other.name == function.name for other in model.functions) > 1:
        return f"TensorRT's parser cannot tell the model's functions named {function.name} apart"
    if any(attribute.ref_attr_name for attribute in call.attribute):
        return "TensorRT's parser loses an attribute that one function hands on to another"
    if len(list(filter(None, call.input))) < len(function.input):
        return "TensorRT's parser takes no call that leaves an input out"
    given = {attribute.name for attribute in call.attribute}
    for name in function.attribute:
        if name not in given:
            return f"TensorRT's parser does not treat the attribute {name} as left out inside the function"
    return None
