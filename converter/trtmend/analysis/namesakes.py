"""One name on several axes of one input, as when an exporter calls both height and width `dynamic`.

ONNX Runtime lets such axes differ, and TensorRT does not. So each gets its own name, unless they must be equal.
"""

from __future__ import annotations

import collections
import itertools

import onnx

from trtmend.analysis.demands import Requirement
from trtmend.analysis.infer import Inference
from trtmend.analysis.interface import PLACEHOLDER_NAMES, describe_inputs
from trtmend.analysis.requirements import failure_at
from trtmend.model import dims
from trtmend.model.dims import Atom
from trtmend.model.graph import Graph, Tensor

Renamed = dict[str, list[str | None]]  # input: for each axis, its former name if it has a new one
_TRIED_SIZES = (8, 96, 448)

Place = tuple[Tensor, int]


def describe_inputs_apart(graph: Graph, opset: int) -> Renamed:
    """Describes the inputs, and renames their axes where that is needed."""
    renamed: Renamed = {}
    for name, groups in _repeated_names(graph).items():
        _rename(graph, name, groups)
        describe_inputs(graph)
        Inference(opset).graph(graph)
        tied = [group for group in groups if _cannot_differ(graph, group[0])]
        free = [group for group in groups if group not in tied or len(tied) == 1]
        _put_back(name, groups)
        _rename(graph, name, [[], *free] if len(free) < len(groups) else free)
        for tensor, axis in itertools.chain(*groups):
            if _declared(tensor)[axis].dim_param != name:
                renamed.setdefault(tensor.name, [None] * len(_declared(tensor)))[axis] = name
        if free:
            _forget_elsewhere(graph, name)
    describe_inputs(graph)
    for tensor in graph.inputs:
        tensor.former_names = renamed.get(tensor.name, tensor.former_names)
    return renamed


def _declared(tensor: Tensor) -> list[onnx.TensorShapeProto.Dimension]:
    return list(tensor.declared.type.tensor_type.shape.dim) if tensor.declared else []


def _repeated_names(graph: Graph) -> dict[str, list[list[Place]]]:
    """For each, the groups of axes that stay equal: those at one place in inputs that repeat the name as often."""
    groups: dict[str, dict[tuple[int, int], list[Place]]] = collections.defaultdict(dict)
    for tensor in graph.inputs:
        names = [dim.dim_param for dim in _declared(tensor)]
        for axis, name in enumerate(names):
            if name not in PLACEHOLDER_NAMES:
                groups[name].setdefault((names.count(name), names[:axis].count(name)), []).append((tensor, axis))
    counts = {name: {count for count, _ in found} for name, found in groups.items()}
    # Once in one input and twice in another, it is the side of a square, as of the scores beside their mask.
    return {name: list(found.values()) for name, found in groups.items() if counts[name] not in ({1}, {1, 2})}


def _rename(graph: Graph, name: str, groups: list[list[Place]]) -> None:
    """The first group keeps the name."""
    taken = {dim.dim_param for tensor in graph.inputs for dim in _declared(tensor)}
    fresh = (new for number in itertools.count(2) if (new := f"{name}_{number}") not in taken)
    for group, new in zip(groups[1:], fresh, strict=False):
        _put_back(new, [group])


def _put_back(name: str, groups: list[list[Place]]) -> None:
    for tensor, axis in itertools.chain(*groups):
        tensor.declared = _copied(tensor.declared)
        _declared(tensor)[axis].dim_param = name


def _cannot_differ(graph: Graph, place: Place) -> bool:
    """Whether the model runs with all sizes equal, and never with this one alone changed."""
    symbols = {symbol for tensor in graph.inputs for dim in tensor.shape or () for symbol in dims.symbols(dim)}
    own = dims.symbol_of((place[0].shape or ())[place[1]])
    running = [size for size in _TRIED_SIZES if not failure_at(graph.nodes, dict.fromkeys(symbols, size))]
    changed = (dict.fromkeys(symbols, size) | {own: other} for size in running for other in (size // 2, size * 2))
    failures = [failure_at(graph.nodes, sizes) for sizes in changed]
    return bool(running) and all(failure and _compares(failure[1], own) for failure in failures)


def _compares(requirement: Requirement, own: Atom) -> bool:
    """Whether it holds this size against another, and not against a number."""
    return dims.symbols(requirement.length - requirement.wanted) > {own}


def _forget_elsewhere(graph: Graph, name: str) -> None:
    """On other tensors the name could now mean any of those axes."""

    def without_it(info: onnx.ValueInfoProto | None) -> onnx.ValueInfoProto:
        info = _copied(info)
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_param == name:
                dim.Clear()
        return info

    graphs = [graph, *(body for node in graph.walk() for body in node.bodies.values())]
    for each in graphs:
        each.declared_outputs = list(map(without_it, each.declared_outputs))
    inner = (tensor for node in graph.walk() for tensor in node.outputs)
    for tensor in (*inner, *(tensor for body in graphs[1:] for tensor in body.inputs)):
        tensor.declared = tensor.declared and without_it(tensor.declared)


def _copied(info: onnx.ValueInfoProto | None) -> onnx.ValueInfoProto:
    """Copies of a graph share what it declares."""
    copy = onnx.ValueInfoProto()
    copy.CopyFrom(info or copy)
    return copy
