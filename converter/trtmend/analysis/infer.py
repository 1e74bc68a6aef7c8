"""Types, shapes and values for every tensor, one node at a time.

Shapes that a model declares for its inner tensors are not trusted: stale ones are common, and a proof must not
rest on them. They serve only for the types and ranks that nothing else gives.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx
from onnx import helper, numpy_helper

from trtmend.analysis import microsoft, quantised, shapes, toolkits, values
from trtmend.analysis.conditionals import join_branches
from trtmend.analysis.data_sizes import DataSizes
from trtmend.analysis.ranges import Ranges
from trtmend.analysis.scale_types import implied_casts
from trtmend.analysis.schemas import find_schema, signature_of
from trtmend.analysis.shapes import InvalidNode, Shape
from trtmend.analysis.traits import Trait, has
from trtmend.errors import UsageError
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.exporter import attribute_of
from trtmend.model.graph import Graph, Node, Tensor
from trtmend.model.marks import STATED_FACTS

# For operators outside the standard: the type and shape of each result. A shape may be None.
_OTHER_DOMAINS = microsoft.RESULTS | quantised.RESULTS | toolkits.RESULTS
_ONNX_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError)


class Inference:
    def __init__(self, opset: int, ranges: Ranges | None = None) -> None:
        self.opset = opset  # in which new nodes are spelt
        self.ranges = ranges or Ranges()
        self._data_sizes = DataSizes()

    def graph(self, graph: Graph) -> None:
        for node in graph.nodes:
            self.node(node)

    def node(self, node: Node, fold_limit: int = values.MAX_CONSTANT_ELEMENTS) -> None:
        if node.outputs and node.outputs[0].stored:
            return
        node.invalid = ""
        sources: frozenset[Tensor] = frozenset()
        for tensor in [] if node.kind in ("Shape", "Size") else node.reads():
            sources = sources if tensor.sources <= sources else tensor.sources | sources
        for tensor in node.outputs:
            tensor.sources = sources
        if STATED_FACTS in node.marks:
            return
        for tensor in node.outputs:
            tensor.dtype, tensor.shape, tensor.computed, tensor.elements = types.UNKNOWN, None, None, None
        try:
            self._types_and_shapes(node)
        except InvalidNode as reason:
            node.invalid = str(reason)
            return
        for tensor in node.outputs:
            if tensor.declared and (tensor.dtype == types.UNKNOWN or (node.domain and tensor.shape is None)):
                take_declared(tensor)
        self._data_sizes.name_lengths(node)
        values.find_values(node, fold_limit, self.ranges)
        self._data_sizes.follow_values(node)

    def _types_and_shapes(self, node: Node) -> None:
        if node.kind == "If":
            if len(node.bodies) != 2 or any(len(body.outputs) != len(node.outputs) for body in node.bodies.values()):
                raise UsageError(
                    f"the model is invalid: the branches of If '{node.origin.name}' do not match its outputs"
                )
            for body in node.bodies.values():
                self.graph(body)
            return join_branches(node)
        if node.kind in ("Loop", "Scan"):
            return self._repeat(node)
        if node.kind in _OTHER_DOMAINS:
            for tensor, (dtype, shape) in zip(node.outputs, _OTHER_DOMAINS[node.kind](node), strict=False):
                tensor.dtype, tensor.shape = dtype, shape
            return None
        if node.domain or node.bodies:
            for body in node.bodies.values():
                for tensor in body.inputs:
                    take_declared(tensor)
                self.graph(body)
            return None
        self._check_signature(node)
        if node.op == "QuantizeLinear" and implied_casts(node):  # ONNX would give up on it
            [(node.outputs[0].dtype, node.outputs[0].shape)] = quantised.quantize(node)
            return None
        found = None if any(tensor.is_sequence for tensor in node.inputs) else shapes.output_shapes(node, self.ranges)
        if found is None:
            if node.op == "Cast":  # its type is known even where nothing is known of its input
                node.outputs[0].dtype = _output_type(node, 0)
            return self._ask_onnx(node)
        for position, (tensor, shape) in enumerate(zip(node.outputs, found, strict=False)):
            tensor.dtype, tensor.shape = _output_type(node, position), shape
        return None

    def _check_signature(self, node: Node) -> None:
        signature = signature_of(node.op, node.opset)
        if signature is None:
            return
        culprit = f"the model is invalid: {node.op} '{node.origin.name}'"
        if len(node.inputs) not in signature.input_counts or not node.outputs:
            raise UsageError(f"{culprit} has {len(node.inputs)} inputs and {len(node.outputs)} outputs")
        for name in signature.required - node.attrs.keys():
            raise UsageError(f"{culprit} lacks the attribute '{name}'")

    def _ask_onnx(self, node: Node) -> None:
        tokens: dict[Dim, str] = {}
        try:
            found = _inferred_by_onnx(node, tokens)
        except _ONNX_ERRORS:
            return
        known = {token: dim for dim, token in tokens.items()}
        kind: dims.SymbolKind = (
            "data" if has(node, Trait.DATA_SIZED) or any(map(dims.follows_data, tokens)) else "derived"
        )
        for position, tensor in enumerate(node.outputs):
            if f"out{position}" in found:
                _take_type(tensor, found[f"out{position}"], known, kind)

    def _repeat(self, node: Node) -> None:
        """Loop and Scan: widen the carried shapes until the body keeps them."""
        body = node.bodies["body"]
        is_loop = node.op == "Loop"
        if is_loop:
            initial, carried, results = node.inputs[2:], body.inputs[2:], body.outputs[1:]
            for tensor, dtype in zip(body.inputs, (types.INT64, types.BOOL), strict=False):
                take_declared(tensor)
                tensor.dtype, tensor.shape = dtype, (tensor.shape and (1,) * len(tensor.shape)) or ()
            trips: Dim = dims.unknown()
        else:
            count = len(node.inputs) - node.attrs["num_scan_inputs"]
            initial, carried, results = node.inputs[:count], body.inputs[:count], body.outputs
            trips = _enter_scanned(node, count)
        for tensor, start in zip(carried, initial, strict=False):
            tensor.dtype, tensor.shape, tensor.is_sequence = start.dtype, start.shape, start.is_sequence
        for tensor in body.inputs:
            tensor.sources = node.outputs[0].sources
        widened: set[Dim] = set()
        settled = False
        while not settled:
            self.graph(body)
            settled = all([_widen(*pair, widened) for pair in zip(carried, results, strict=False)])  # noqa: C419
        for tensor, inner in zip(node.outputs, carried, strict=False):
            tensor.dtype, tensor.is_sequence = inner.dtype, inner.is_sequence
            tensor.shape = _outside(inner.shape, widened)
        stacked = list(zip(node.outputs, results, strict=False))[len(carried) :]
        for position, (tensor, inner) in enumerate(stacked):
            tensor.dtype, shape = inner.dtype, _outside(inner.shape, widened)
            if shape is not None:
                axis = (node.attrs.get("scan_output_axes") or [0] * len(stacked))[position] % (len(shape) + 1)
                tensor.shape = (*shape[:axis], trips, *shape[axis:])


def objection_of_onnx(node: Node) -> str:
    """What ONNX's own inference finds wrong with the node, if anything."""
    try:
        _inferred_by_onnx(node, {})
    except _ONNX_ERRORS as error:
        return str(error)
    return ""


def _inferred_by_onnx(node: Node, tokens: dict[Dim, str]) -> dict[str, onnx.TypeProto]:
    schema = find_schema(node.op, node.opset)
    given = {f"in{position}": tensor for position, tensor in enumerate(node.inputs) if tensor.name}
    if schema is None or node.bodies or any(tensor.dtype == types.UNKNOWN for tensor in given.values()):
        return {}
    proto = onnx.NodeProto(
        op_type=node.op,
        input=[f"in{position}" if tensor.name else "" for position, tensor in enumerate(node.inputs)],
        output=[f"out{position}" if tensor.name else "" for position, tensor in enumerate(node.outputs)],
        attribute=[attribute_of(node, key) for key in node.attrs],
    )
    small = {n: t.constant for n, t in given.items() if math.prod(t.static_shape or ()) <= 64 and t.is_constant}
    return onnx.shape_inference.infer_node_outputs(
        schema,
        proto,
        {name: _type_proto(tensor, tokens) for name, tensor in given.items()},
        {name: numpy_helper.from_array(array) for name, array in small.items() if array is not None},
        opset_imports=[helper.make_opsetid("", node.opset)],
    )


def _enter_scanned(node: Node, count: int) -> Dim:
    trips: Dim = dims.unknown()
    axes = node.attrs.get("scan_input_axes") or [0] * (len(node.inputs) - count)
    for tensor, whole, axis in zip(node.bodies["body"].inputs[count:], node.inputs[count:], axes, strict=False):
        tensor.dtype, tensor.shape = whole.dtype, None
        if whole.shape:
            axis = shapes.axis_in(axis, len(whole.shape))
            trips, tensor.shape = whole.shape[axis], whole.shape[:axis] + whole.shape[axis + 1 :]
    return trips


def _widen(carried: Tensor, result: Tensor, widened: set[Dim]) -> bool:
    """Forget the sizes of a carried tensor that an iteration may change. True if there were none left."""
    before = carried.shape
    if before is None or result.shape is None or len(before) != len(result.shape):
        carried.shape = None
        return before is None
    after = [
        old if old == new or old in widened else dims.unknown() for old, new in zip(before, result.shape, strict=True)
    ]
    widened.update(new for old, new in zip(before, after, strict=True) if old != new)
    carried.shape = tuple(after)
    return carried.shape == before


def _outside(shape: Shape | None, widened: set[Dim]) -> Shape | None:
    """A size that changes between iterations means nothing after the loop."""
    varying = frozenset().union(*map(dims.symbols, widened))
    return None if shape is None else tuple(dims.unknown() if dims.symbols(dim) & varying else dim for dim in shape)


def take_declared(tensor: Tensor) -> None:
    if tensor.declared:
        _take_type(tensor, tensor.declared.type, {}, "derived")
        tensor.shape = tensor.shape and tuple(dims.unknown() for _ in tensor.shape)


def _take_type(tensor: Tensor, found: onnx.TypeProto, known: dict[str, Dim], kind: dims.SymbolKind) -> None:
    tensor.is_sequence = found.HasField("sequence_type")
    inner = (found.sequence_type.elem_type if tensor.is_sequence else found).tensor_type
    tensor.dtype = inner.elem_type
    if inner.HasField("shape") and not tensor.is_sequence:
        tensor.shape = tuple(
            dim.dim_value if dim.HasField("dim_value") else known.get(dim.dim_param) or dims.unknown(kind)
            for dim in inner.shape.dim
        )


def _type_proto(tensor: Tensor, tokens: dict[Dim, str]) -> onnx.TypeProto:
    shape: Sequence[int | str] | None = None
    if tensor.shape is not None:
        shape = [dim if isinstance(dim, int) else tokens.setdefault(dim, f"d{len(tokens)}") for dim in tensor.shape]
    described = helper.make_tensor_type_proto(tensor.dtype, shape)
    return helper.make_sequence_type_proto(described) if tensor.is_sequence else described


def _output_type(node: Node, position: int) -> int:
    if node.op in ("Shape", "Size") or (position == 1 and node.op in ("TopK", "MaxPool")):
        return types.INT64
    if has(node, Trait.GIVES_BOOL):
        return types.BOOL
    if node.op == "Cast":
        return node.attrs["to"] if isinstance(node.attrs.get("to"), int) else types.UNKNOWN
    if node.op == "ConstantOfShape":
        return node.attrs["value"].dtype if "value" in node.attrs else types.FLOAT
    position = 1 if node.op == "Where" else 0
    return implied_casts(node).get(position) or node.inputs[position].dtype
