"""If, Loop, Scan and calls of functions."""

from __future__ import annotations

import onnx

from trtmend_models.standard_parser.form import ANY_OPERATOR, misread, refused
from trtmend_models.standard_parser.nodes import Node, Value
from trtmend_models.standard_parser.operators import is_built_in, is_plugin

_ENDLESS = 2**31 - 1


def _paired_outputs(node: Node) -> list[tuple[Value, Value]]:
    if len(node.branch_outputs) < 2:  # a constant condition: only one branch is imported
        return []
    first, second = node.branch_outputs
    return [(a, b) for a, b in zip(first, second, strict=True) if a.shape is not None and b.shape is not None]


def _has_trip_limit(node: Node) -> bool:
    return node.has_input(0) and max(node.numbers(0), default=0) < _ENDLESS


def _reads(graph: onnx.GraphProto, name: str) -> bool:
    return any(
        name in node.input or any(_reads(attribute.g, name) for attribute in node.attribute) for node in graph.node
    )


def _function(node: Node) -> onnx.FunctionProto | None:
    return None if is_built_in(node) or is_plugin(node) else node.setting.functions.get(node.op)


@refused("If", "NvInfer.h")
def if_ranks_differ(node: Node) -> object:
    """The branches' outputs must have equal ranks."""
    return any(a.rank != b.rank for a, b in _paired_outputs(node))


@refused("If", "NvInfer.h", until=(10, 10))
def if_shapes_differ(node: Node) -> object:
    """The branches' outputs must have equal shapes."""
    return any(
        isinstance(one, int) and isinstance(other, int) and one != other
        for a, b in _paired_outputs(node)
        if a.rank == b.rank
        for one, other in zip(a.shape or (), b.shape or (), strict=True)
    )


@refused("Loop")
def loop_counter_without_limit(node: Node) -> object:
    """The body has an iteration number only if the trip count is given, and is below 2^31 - 1."""
    body = node.get("body")
    return not _has_trip_limit(node) and _reads(body, body.input[0].name)


@refused("Loop")
def loop_reads_omitted_condition(node: Node) -> object:
    """The body has a condition only if the Loop is given one."""
    body = node.get("body")
    return not node.has_input(1) and _reads(body, body.input[1].name)


@misread("Loop")
def loop_scan_without_limit(node: Node) -> object:
    """Without a trip count, a scan output has 1,024 rows."""
    return not _has_trip_limit(node) and len(node.outputs) > len(node.inputs) - 2


@refused("Scan")
def scan_sequence_lens(node: Node) -> object:
    """Opset 8's sequence_lens is not taken."""
    return node.opset == 8 and node.has_input(0)


@refused("Scan")
def scan_negative_axis(node: Node) -> object:
    """A negative axis counts from the end of eight axes, not of the tensor's."""
    return min([*node.get("scan_input_axes", []), *node.get("scan_output_axes", []), 0]) < 0


@refused(ANY_OPERATOR, "LocalFunctionImporter")
def call_with_fewer_inputs(node: Node) -> object:
    """A call must give every input of its function."""
    function = _function(node)
    return function and (len(node.inputs) != len(function.input) or None in node.inputs)


@misread(ANY_OPERATOR, "LocalFunctionImporter", until=(10, 7))
def call_with_name_from_outside(node: Node) -> object:
    """A function's input is taken from the caller's tensor of the same name, whatever the call gives."""
    function = _function(node)
    pairs = zip(function.input, node.proto.input, strict=False) if function else ()
    return any(inner != outer and inner in node.visible for inner, outer in pairs)


@misread(ANY_OPERATOR, "LocalFunctionImporter", since=(10, 8))
def call_with_name_bound_before(node: Node) -> object:
    """Inputs are bound one by one, so a tensor named as an earlier input of the function is read as that input."""
    function = _function(node)
    pairs = list(zip(function.input, node.proto.input, strict=False)) if function else []
    return any(inner != outer and inner in node.proto.input[place + 1 :] for place, (inner, outer) in enumerate(pairs))
