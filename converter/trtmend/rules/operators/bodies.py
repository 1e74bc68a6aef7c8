"""ONNX's own definitions of operators in terms of others."""

from __future__ import annotations

from typing import Any

import onnx
from onnx import helper

from trtmend.analysis.schemas import find_schema
from trtmend.errors import UsageError
from trtmend.legality.operators import UNSUPPORTED_FORM
from trtmend.legality.opsets import adopt_opset
from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.model import types
from trtmend.model.exporter import attribute_of
from trtmend.model.files import Model
from trtmend.model.graph import Graph, Node, Tensor, walk
from trtmend.model.importer import import_graph, inline_functions, opset_of
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import BadNode, Declined
from trtmend.rewriting.rule import Replacement, Site, rule

_CALL_DOMAIN = "body"


@rule(fixes=[MISSING_OPERATOR, UNSUPPORTED_FORM], action="replaced by ONNX's own definition of it")
def inline_function_body(site: Site) -> Replacement:
    """op(inputs) = the function that the standard defines it by, for these types and attributes"""
    return inlined_body(site)


def inlined_body(site: Site) -> Replacement:
    b, node = site.b, site.node
    schema: Any = None if node.domain or node.bodies else find_schema(node.op, node.opset)
    if schema is None or not (schema.has_function or schema.has_context_dependent_function):
        raise Declined("ONNX does not define it in terms of other operators")
    call = node_proto(node)
    given = {attribute.name for attribute in call.attribute}
    defaults = [a.default_value for name, a in schema.attributes.items() if a.default_value.type and name not in given]
    call.attribute.extend(defaults)
    function = _function(schema, call, node, b.opset)
    b.need_opset(opset_of(onnx.ModelProto(opset_import=function.opset_import)))
    body = _expanded(function, call)
    adopt_opset(body, b.opset)
    known = dict(zip(body.inputs, (tensor for tensor in node.inputs if tensor.name), strict=True))
    try:
        for inner in body.nodes:
            _replay(b, inner, known, node)
    except BadNode as fault:
        raise Declined(f"ONNX's definition of it is not valid for these operands ({fault})") from fault
    outputs = (tensor for tensor in node.outputs if tensor.name)
    return Replacement({old: b.value(known[new]) for old, new in zip(outputs, body.outputs, strict=True)})


def node_proto(node: Node) -> onnx.NodeProto:
    """The node alone, with its operands and results named by their positions."""
    return onnx.NodeProto(
        op_type=node.op,
        input=[f"input{position}" if tensor.name else "" for position, tensor in enumerate(node.inputs)],
        output=[f"output{position}" if tensor.name else "" for position, tensor in enumerate(node.outputs)],
        attribute=[attribute_of(node, key) for key in node.attrs],
    )


def _function(schema: Any, call: onnx.NodeProto, node: Node, opset: int) -> onnx.FunctionProto:
    """The newest body that the model's opset allows, or else the oldest."""
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    version = max((version for version in versions if version <= opset), default=min(versions))
    if version in schema.function_opset_versions:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    if any(tensor.name and tensor.dtype == types.UNKNOWN for tensor in node.inputs):
        raise Declined("the type of an operand is not known")
    described = [_type_of(tensor).SerializeToString() for tensor in node.inputs]
    found = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), described)
    if not found:
        raise Declined("ONNX defines it in other operators only for other attributes, or for fixed sizes")
    return onnx.FunctionProto.FromString(found)


def _type_of(tensor: Tensor) -> onnx.TypeProto:
    if not tensor.name:
        return onnx.TypeProto()
    shape = None if tensor.shape is None else [size if isinstance(size, int) else None for size in tensor.shape]
    return helper.make_tensor_type_proto(tensor.dtype, shape)


def _expanded(function: onnx.FunctionProto, call: onnx.NodeProto) -> Graph:
    """The body with the call's attributes filled in, which ONNX's inliner does for a local function."""
    function.domain = call.domain = _CALL_DOMAIN
    inputs, outputs = (
        [onnx.ValueInfoProto(name=name) for name in names if name] for names in (call.input, call.output)
    )
    imports = [*function.opset_import, helper.make_opsetid(_CALL_DOMAIN, 1)]
    graph = helper.make_graph([call], function.name, inputs, outputs)
    try:
        return import_graph(
            inline_functions(Model(helper.make_model(graph, opset_imports=imports, functions=[function])))
        )
    except UsageError as error:
        raise Declined(f"ONNX's definition of it cannot be read ({error})") from error


def _replay(b: Builder, inner: Node, known: dict[Tensor, Tensor], call: Node) -> None:
    """Through the builder where that can be, so that the constants of the body fold."""
    operands = [b.value(known[tensor]) if tensor.name else None for tensor in inner.inputs]
    if stored := inner.outputs[0].stored:
        results = [b.constant(stored.array)]
    elif inner.bodies or inner.domain or inner.opset < b.opset:
        for part in walk([inner]):
            part.origin, part.made_by = call.origin, "inline_function_body"
        b.copy(inner, known)
        return
    elif inner.op == "CastLike" and (cast := _as_cast(*operands)):
        results = cast
    elif inner.op == "Identity" and operands[0] is not None:
        results = [operands[0]]
    else:
        results = b.ops(inner.op, len(inner.outputs), *operands, **inner.attrs)
    known |= {old: new.tensor for old, new in zip(inner.outputs, results, strict=True)}


def _as_cast(x: Value | None, like: Value | None) -> list[Value]:
    """A Cast does not read its second operand, so a constant stays one."""
    return [x.cast(like.dtype)] if x is not None and like is not None and like.dtype in types.PLAIN else []
