"""Follows the samples through a graph, and builds the one that computes for each what the old one does for it alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx

from trtmend.analysis.conditionals import BRANCHES
from trtmend.analysis.infer import Inference
from trtmend.analysis.traits import Trait, has
from trtmend.model import dims
from trtmend.model.graph import Graph, Node, Origin, Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rules.batch.forms import for_all_samples
from trtmend.rules.batch.spread import Batch, Spread, View

RULE_NAME = "follow_batch"


@dataclass(frozen=True)
class Request:
    axes: Mapping[str, int]  # by input
    traced: int  # the batch that the model runs on
    name: str  # of the dimension


class Lost(Exception):
    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(reason)
        self.node = node


def with_any_batch(old: Graph, request: Request, inference: Inference) -> tuple[Graph, Graph]:
    """The new graph, and its reference: the old one in a Loop over the samples. Raises Lost."""
    graph, view = _opened(old, request, inference)
    graph.nodes += _followed(old.nodes, view.batch, graph.inputs, inference)
    view = View(_builder(inference, graph.inputs), view.batch)
    axes = [_output_axis(view, tensor) for tensor in old.outputs]
    results = [
        view.value(x) if axis is None else view.along(x, axis) for x, axis in zip(old.outputs, axes, strict=True)
    ]
    _close(graph, view.b, results, old, axes, request)

    reference, view = _opened(old, request, inference)
    b = _builder(inference, reference.inputs)
    _close(reference, b, _each_alone(old, View(b, view.batch), axes), old, axes, request)
    return graph, reference


def _builder(inference: Inference, inputs: Sequence[Tensor], origin: Origin | None = None) -> Builder:
    return Builder(inference, origin or Origin("batch", "Shape", ""), RULE_NAME, inputs)


def _opened(old: Graph, request: Request, inference: Inference) -> tuple[Graph, View]:
    graph, size = Graph(old.name), dims.unknown("input", request.name)
    graph.proto, spread = old.proto, {}
    for tensor in old.inputs:
        axis = request.axes.get(tensor.name)
        if axis is None:
            graph.inputs.append(tensor)
            continue
        shape = tensor.shape or ()
        new = Tensor(tensor.name, tensor.dtype, (*shape[:axis], size, *shape[axis + 1 :]))
        new.is_input, new.sources = True, frozenset([new])
        new.declared = _declared(tensor.declared, axis, request.name)
        graph.inputs.append(new)
        spread[tensor] = Spread(new, axis)
    b = _builder(inference, graph.inputs)
    first = next(iter(spread.values()))
    batch = Batch(b.dim(b.value(first.tensor), first.axis).tensor, request.traced, spread)
    graph.nodes = b.nodes
    return graph, View(b, batch)


def _declared(info: onnx.ValueInfoProto | None, axis: int | None, name: str | None) -> onnx.ValueInfoProto:
    copy = onnx.ValueInfoProto()
    copy.CopyFrom(info or copy)
    shape = copy.type.tensor_type.shape.dim
    if axis is not None and copy.type.tensor_type.HasField("shape"):
        dim = shape[axis] if axis < len(shape) else shape.add()
        dim.Clear()
        if name:
            dim.dim_param = name
    return copy


def _close(
    graph: Graph, b: Builder, results: list[Value], old: Graph, axes: list[int | None], request: Request
) -> None:
    graph.nodes += b.nodes
    graph.set_outputs([result.tensor for result in results])
    for info, tensor, axis in zip(old.declared_outputs, old.outputs, axes, strict=True):
        is_plain = not tensor.shape or tensor.shape[axis or 0] == request.traced
        graph.declared_outputs.append(_declared(info, axis, request.name if is_plain else None))
    graph.remove_unused()


def _output_axis(view: View, old: Tensor) -> int | None:
    """One of the samples' own, if it has one."""
    axis, shape, traced = view.axis_of(old), old.shape or (), view.batch.traced
    return shape.index(traced) if axis is not None and traced == 1 in shape and shape[axis] != traced else axis


def _followed(nodes: Sequence[Node], batch: Batch, inputs: Sequence[Tensor], inference: Inference) -> list[Node]:
    made: list[Node] = []
    for node in nodes:
        view = View(_builder(inference, inputs, node.origin), batch)
        try:
            _follow(view, node)
        except Declined as reason:
            raise Lost(node, str(reason)) from None
        made += view.b.nodes
    return made


def _follow(view: View, node: Node) -> None:
    b, batch = view.b, view.batch
    if node.opset < b.opset:
        raise Declined(f"it has no form in opset {b.opset}")
    if batch.spread.keys().isdisjoint(node.reads()):
        if has(node, Trait.RANDOM):
            raise Declined("all samples would share its random numbers")
        b.copy(node, batch.shared)
    elif node.kind in ("Shape", "Size"):
        sizes = view.sizes(node.inputs[0])[node.attrs.get("start", 0) : node.attrs.get("end")]
        batch.shared[node.outputs[0]] = (b.vector(sizes) if node.op == "Shape" else b.product(sizes)).tensor
    elif node.kind == "If":
        _follow_branches(view, node)
    elif node.bodies:
        raise Declined("the samples are not followed into a Loop or Scan")
    else:
        batch.spread |= dict(zip(node.outputs, for_all_samples(view, node), strict=True))


def _follow_branches(view: View, node: Node) -> None:
    b, batch, condition = view.b, view.batch, node.inputs[0]
    if condition in batch.spread:
        raise Declined("the samples may take different branches")
    if condition.constant is not None:
        taken = node.bodies[BRANCHES[0 if condition.constant.all() else 1]]
        b.nodes += _followed(taken.nodes, batch, b.model_inputs, b.inference)
        for outer, inner in zip(node.outputs, taken.outputs, strict=True):
            if inner in batch.spread:
                batch.spread[outer] = batch.spread[inner]
            else:
                batch.shared[outer] = view.value(inner).tensor
        return
    made = {name: _followed(body.nodes, batch, b.model_inputs, b.inference) for name, body in node.bodies.items()}
    places = zip(*(map(view.axis_of, body.outputs) for body in node.bodies.values()), strict=True)
    axes = [second if first is None else first for first, second in places]
    bodies = {}
    for name, body in node.bodies.items():
        with b.subgraph(body.name) as bodies[name]:
            b.nodes += made[name]
            pairs = zip(body.outputs, axes, strict=True)
            bodies[name].set_outputs([(view.value(x) if a is None else view.along(x, a)).tensor for x, a in pairs])
    for old, new, axis in zip(node.outputs, b.like(node, [view.value(condition)], **bodies), axes, strict=True):
        if axis is None:
            batch.shared[old] = new.tensor
        else:
            batch.spread[old] = Spread(new.tensor, axis)


def _each_alone(old: Graph, view: View, axes: list[int | None]) -> list[Value]:
    """A traced batch above 1 is filled with copies of the sample."""
    b, batch, goes_on = view.b, view.batch, view.b.constant(True)

    def run(sample: Value) -> list[Value]:
        rows = b.expand(sample, [batch.traced])
        renamed = {x: b.gather(b.value(new), rows, axis).tensor for x, (new, axis) in batch.spread.items()}
        for node in old.nodes:
            b.copy(node, renamed)
        return [b.op("Identity", goes_on), *(b.unfolded("Identity", b.value(renamed.get(x, x))) for x in old.outputs)]

    results = []
    for stacked, axis in zip(b.loop(view.count, goes_on, [], run), axes, strict=True):
        if axis is not None and batch.traced > 1:
            stacked = b.slice(stacked, 0, b.dim(stacked, axis + 1) / batch.traced, axis + 1)
        results.append(b.gather(stacked, 0) if axis is None else b.value(view.lowered(stacked, axis).tensor))
    return results
