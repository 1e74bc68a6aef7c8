"""The sweep that pads, and the outputs that it ends in."""

from __future__ import annotations

import contextlib

import onnx

from trtmend.analysis.infer import Inference
from trtmend.analysis.values import elements_of
from trtmend.errors import UsageError
from trtmend.legality.problem import Context
from trtmend.model import dims, types
from trtmend.model.graph import Graph, Origin, Tensor
from trtmend.model.padding import PaddedOutputs, count_name
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.driver import Driver
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.journal import Journal
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.padding.forms import FORMS, Form
from trtmend.rules.padding.padded import Padding, Sizes, forget_stated_facts, is_padded, ragged_axes


def pad_sizes_from_data(graph: Graph, context: Context, journal: Journal) -> PaddedOutputs:
    sizes = Sizes()

    @rule(*FORMS, action="computed at its greatest size, as --pad-outputs asks", reason="its size follows data")
    def pad_to_the_bound(site: Site) -> Outcome:
        """op(x[:n]) = op(x, with what lies past n made harmless)[:m]"""
        node, padding = site.node, Padding(site.b, sizes)
        if not site.context.enclosing and (known := _known_part_of_a_shape(site, padding)) is not None:
            return known
        if site.context.enclosing or not any(map(ragged_axes, (*node.inputs, *node.outputs))):
            raise Declined("no size of it follows data")
        padding.meet(node.inputs)
        form = Form(site, padding)
        pairs = zip(node.outputs, FORMS[node.kind](form), strict=True)
        results = [padding.cut(old, new, form.found) for old, new in pairs]
        for axis in form.found.keys() & ragged_axes(node.outputs[0]):
            sizes.counts.setdefault(form.result.shape[axis], form.found[axis].tensor)
        return results

    Driver(graph, context, [pad_to_the_bound], journal).sweep()  # the outputs may need counts that nothing else does
    padded = _pad_outputs(graph, context, sizes)
    graph.remove_unused()
    forget_stated_facts(graph)
    return padded


def _known_part_of_a_shape(site: Site, padding: Padding) -> Value | None:
    """The shape of a padded tensor lies on the GPU. What the host knows of it anyway must not be fetched from there."""
    node, result = site.node, site.node.outputs[0]
    if node.op not in ("Gather", "Slice") or not any(map(dims.follows_data, elements_of(node.inputs[0]) or ())):
        return None
    sizes = elements_of(result)
    if sizes is None or any(dims.follows_data(size) or dims.depends_on(size, "value") for size in sizes):
        return None
    return site.b.reshape(site.b.vector([padding.count(size) for size in sizes]), list(result.static_shape or ())).cast(
        result.dtype
    )


def _pad_outputs(graph: Graph, context: Context, sizes: Sizes) -> PaddedOutputs:
    """Each gets zeros in its padding. The counts follow the model's own outputs."""
    outputs, padded = list(graph.outputs), {}
    taken = {info.name for info in graph.declared_outputs} | {tensor.name for tensor in graph.inputs}
    for position, (old, info) in enumerate(list(zip(graph.outputs, graph.declared_outputs, strict=True))):
        axes, name = ragged_axes(old), count_name(info.name)
        if axes and name in taken:
            raise UsageError(f"--pad-outputs needs the name '{name}', which the model has taken")
        b = Builder(Inference(context.opset, context.ranges), Origin(info.name, "Pad", ""), "pad_outputs", graph.inputs)
        with contextlib.suppress(Declined):  # a size with no bound stays as it is
            whole, lengths = _whole(Padding(b, sizes), old, axes)
            outputs[position] = b.unfolded("Identity", whole).tensor
            outputs.append(b.unfolded("Identity", b.vector(lengths)).tensor)
            graph.declared_outputs[position] = _declared(info, whole)
            graph.declared_outputs.append(onnx.helper.make_tensor_value_info(name, types.INT64, [len(axes)]))
            padded[info.name] = axes
        graph.nodes += b.nodes
    graph.set_outputs(outputs)
    return padded


def _whole(padding: Padding, tensor: Tensor, axes: list[int]) -> tuple[Value, list[Value]]:
    b, x = padding.b, padding.b.value(tensor)
    if not axes:
        raise Declined("its size does not follow data")
    if is_padded(tensor):
        return padding.masked(tensor, 0), [padding.true_length(tensor, axis) for axis in axes]
    lengths, rooms = [b.dim(x, axis) for axis in axes], [padding.room(x.shape[axis]) for axis in axes]
    for axis, room in zip(axes, rooms, strict=True):  # by a Gather, whose size TensorRT sees to be fixed
        longer = padding.fitted(x, axis, b.dim(x, axis) + 1)
        x = b.gather(longer, b.minimum(b.arange(room), b.dim(x, axis)), axis)
    return x, lengths


def _declared(info: onnx.ValueInfoProto, x: Value) -> onnx.ValueInfoProto:
    given = [dim.dim_param or None for dim in info.type.tensor_type.shape.dim]
    inputs = {str(size) for tensor in x.b.model_inputs for size in tensor.shape or ()}
    names = given if len(given) == x.rank else [None] * x.rank
    shape = [
        size if isinstance(size, int) else name if name in inputs else None
        for size, name in zip(x.shape, names, strict=True)
    ]
    return onnx.helper.make_tensor_value_info(info.name, x.dtype, shape, info.doc_string)
