"""What a model does with its inputs: which values are valid, and which ones make it behave differently."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from trtmend.analysis.traits import Trait, has, shape_operands
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.graph import Graph, Node, Tensor

_MAX_CONSTANTS = 4


def index_limits(graph: Graph) -> dict[str, list[Dim]]:
    """For each input that indexes something, the lengths that it must stay below."""
    limits: dict[str, list[Dim]] = {}
    for node in graph.walk():
        data = node.inputs[0] if node.inputs else Tensor("")
        lengths: tuple[Dim, ...] = ()
        if node.kind in ("Gather", "GatherElements", "ScatterElements", "Scatter") and data.shape:
            lengths = (data.shape[node.attrs.get("axis", 0) % len(data.shape)],)
        elif node.kind in ("GatherND", "ScatterND") and data.shape:
            depth = (node.inputs[1].static_shape or (len(data.shape),))[-1]
            lengths = data.shape[node.attrs.get("batch_dims", 0) :][:depth]
        elif node.kind == "SequenceAt":
            lengths = (len(data.producer.inputs) if data.producer and data.producer.op == "SequenceConstruct" else 2,)
        for length in lengths:
            # Carrying the limit back through the arithmetic in between keeps `ids + 2` valid too.
            solved = dict(_solve(node.inputs[1], length)) if isinstance(length, int) else {}
            for source in node.inputs[1].sources:
                if source.is_input and source.dtype in types.INTEGERS and (source in solved or not solved):
                    limits.setdefault(source.name, []).append(max(1, int(solved[source])) if solved else length)
    return limits


def size_inputs(graph: Graph) -> set[str]:
    """Inputs that set a size or a trip count, where a large value would exhaust memory or time."""
    operands = [t for node in graph.walk() for t in (node.inputs[:1] if node.kind == "Loop" else shape_operands(node))]
    return {source.name for tensor in operands for source in tensor.sources}


def divisors(graph: Graph) -> set[str]:
    operands = [node.inputs[1] for node in graph.walk() if node.kind in ("Div", "Mod")]
    return {source.name for tensor in operands if tensor.dtype in types.INTEGERS for source in tensor.sources}


def inputs_read_as_floats(graph: Graph) -> set[str]:
    floats = (tensor for node in graph.walk() for tensor in node.outputs if tensor.dtype in types.FLOATS)
    return {source.name for tensor in floats for source in tensor.sources}


def thresholds(graph: Graph) -> dict[str, list[float]]:
    """For each input, the values at which a comparison or a Clip on it changes its mind."""
    found: dict[str, dict[float, None]] = {}
    for node in graph.walk():
        pairs: list[tuple[Tensor, float]] = []
        if has(node, Trait.COMPARES) or node.kind in ("Clip", "Min", "Max"):
            pairs = [
                (t, value) for t in node.inputs if t.sources for other in node.inputs for value in _constants(other)
            ]
        elif node.kind == "Cast" and node.attrs.get("to") == types.BOOL:
            pairs = [(node.inputs[0], 0)]
        for tensor, value in pairs:
            for source, solution in _solve(tensor, value):
                if math.isfinite(solution):
                    found.setdefault(source.name, {})[solution] = None
    return {name: list(values) for name, values in found.items()}


def size_tests(graph: Graph) -> list[Dim]:
    """The comparisons that depend on the input sizes alone."""
    tests = (
        element
        for node in graph.walk()
        for tensor in node.outputs
        if tensor.dtype == types.BOOL and tensor.elements is not None
        for element in tensor.elements.flat
    )
    return [
        t
        for t in dict.fromkeys(tests)
        if isinstance(t, dims.Expr) and not dims.depends_on(t, "value", "derived", "data")
    ]


def _constants(tensor: Tensor) -> list[float]:
    small = tensor.name and math.prod(tensor.static_shape or ()) <= _MAX_CONSTANTS
    value = tensor.constant if small else None
    return [] if value is None else np.unique(value if value.dtype.kind in "iu" else value.astype(float)).tolist()


def _solve(tensor: Tensor, value: float, depth: int = 0) -> Iterator[tuple[Tensor, float]]:
    """Inputs, each with a value that makes `tensor` equal `value` when the input is filled with it."""
    node = tensor.producer
    if tensor.is_input:
        yield tensor, value
    if node is None or not tensor.sources or depth > 32:
        return
    if has(node, Trait.KEEPS_VALUES):
        for operand in node.inputs[: 4 if node.op == "Concat" and depth < 8 else 1]:
            yield from _solve(operand, value, depth + 1)
    elif node.kind == "Neg":
        yield from _solve(node.inputs[0], -value, depth + 1)
    elif node.kind in ("Add", "Sub", "Mul", "Div", "Mod"):
        for position, operand in enumerate(node.inputs):
            for constant in _constants(node.inputs[1 - position])[:1]:
                yield from _solve(operand, _undo(node, position, value, constant), depth + 1)


def _undo(node: Node, position: int, value: float, constant: float) -> float:
    if node.op == "Add":
        return value - constant
    if node.op == "Sub":
        return constant - value if position else value + constant
    if node.op == "Mul":
        return value / constant if constant else value
    return value * constant if node.op == "Div" and not position else value
