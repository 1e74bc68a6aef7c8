"""What a model does with its inputs: which values are valid, and which ones make it behave differently."""

from __future__ import annotations

import math
from collections.abc import Iterator

import ml_dtypes
import numpy as np

from trtmend.analysis.traits import Trait, has, operator_of, shape_operands
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.graph import Graph, Node, Tensor

_MAX_CONSTANTS, _MAX_LISTED = 4, 1024
_PIXEL_SCALES = (100, 256)  # of what an input must be for a normalised 1
_MASKING = -1e4  # a factor this low shuts a position out of a Softmax


def index_limits(graph: Graph) -> dict[str, list[Dim]]:
    """For each input that indexes something, the lengths that it must stay below."""
    limits: dict[str, list[Dim]] = {}
    for indices, length in (pair for node in graph.walk() for pair in _indexed(node)):
        # Carrying the limit back through the arithmetic in between keeps `ids + 2` valid too.
        solved = dict(_solve(indices, length)) if isinstance(length, int) else {}
        for source in solved or _integer_sources(indices):
            if source.dtype in types.INTEGERS:
                limits.setdefault(source.name, []).append(max(1, int(solved[source])) if solved else length)
    return limits


def _integer_sources(tensor: Tensor) -> set[Tensor]:
    """The inputs that reach it as integers all the way, and not as what a table or a network makes of them."""
    found: set[Tensor] = set()
    seen, pending = set(), [tensor]
    while pending:
        tensor = pending.pop()
        if tensor in seen or not tensor.sources or tensor.dtype in types.FLOATS | {types.BOOL}:
            continue
        seen.add(tensor)
        node = tensor.producer
        if node is None or node.bodies:
            found |= tensor.sources
        elif not has(node, Trait.RANKS) or (node.kind == "TopK" and tensor is node.outputs[0]):
            looked_up = {operand for operand, _ in operator_of(node).indices}
            pending += [operand for position, operand in enumerate(node.inputs) if position not in looked_up]
    return {source for source in found if source.is_input and source.dtype in types.INTEGERS}


def _indexed(node: Node) -> Iterator[tuple[Tensor, Dim]]:
    """The operands that hold indices, each with the length of an axis that it indexes."""
    for operand, indexed in operator_of(node).indices:
        indices, data = node.input(operand), node.input(indexed)
        if indices and data and data.shape:
            yield indices, data.shape[node.attrs.get("axis", 0) % len(data.shape)]
    if node.kind in ("GatherND", "ScatterND") and (shape := node.inputs[0].shape):
        depth = (node.inputs[1].shape or (None,))[-1]
        axes = shape[node.attrs.get("batch_dims", 0) :][: depth if isinstance(depth, int) else None]
        yield from ((node.inputs[1], length) for length in axes)
    if node.kind == "SequenceAt":
        maker = node.inputs[0].producer
        yield node.inputs[1], len(maker.inputs) if maker and maker.op == "SequenceConstruct" else 2


def length_limits(graph: Graph) -> dict[str, Dim]:
    """For each input that says how much of each padded row counts, the length of the rows."""
    found: dict[str, Dim] = {}
    for lengths, limit in (pair for node in graph.walk() for pair in _counted(node)):
        for source in _integer_sources(lengths):
            if source.rank == 1:
                found.setdefault(source.name, limit)
    return found


def _counted(node: Node) -> Iterator[tuple[Tensor, Dim]]:
    for operand, padded in operator_of(node).lengths:
        if (lengths := node.input(operand)) and (shape := node.inputs[padded].shape):
            yield lengths, shape[node.attrs.get("time_axis", node.attrs.get("layout", 0))]
    if has(node, Trait.COMPARES) and node.kind != "Equal":  # a mask, made as `arange(n) < lengths`
        for positions, lengths in (node.inputs, node.inputs[::-1]):
            while positions.producer and has(positions.producer, Trait.KEEPS_VALUES):
                positions = positions.producer.inputs[0]
            if positions.producer and positions.producer.kind == "Range" and positions.shape and not positions.sources:
                yield lengths, positions.shape[0]


def masks(graph: Graph) -> set[str]:
    """The integer and bool inputs that say which positions count, going by their names or by their use."""
    found = {tensor for tensor in graph.inputs if "mask" in tensor.name.lower() and (tensor.rank or 0) > 1}
    for node in graph.walk():
        values = (value for tensor in node.inputs for value in _constants(tensor))
        if node.kind == "Mul" and min(values, default=0) <= _MASKING:
            found |= {source for tensor in node.inputs for source in tensor.sources if source.is_input}
    return {tensor.name for tensor in found if tensor.dtype not in types.FLOATS}


def timestamp_inputs(graph: Graph) -> set[str]:
    """Inputs that a model seems to keep in double for their size: integers cast to it, and those it subtracts."""
    found: set[Tensor] = set()
    for node in graph.walk():
        if node.kind == "Cast" and node.attrs.get("to") == types.DOUBLE and node.inputs[0].dtype in types.INTEGERS:
            found |= {source for source in node.inputs[0].sources if source.dtype in types.INTEGERS}
        if node.kind == "Sub" and node.outputs[0].dtype == types.DOUBLE:
            sides = [{source for source, _ in _solve(tensor, 0)} for tensor in node.inputs]
            if all(sides):
                found |= {source for side in sides for source in side if source.dtype == types.DOUBLE}
    return {tensor.name for tensor in found if tensor.is_input}


def size_inputs(graph: Graph) -> set[str]:
    """Inputs that set a size or a trip count, where a large value would exhaust memory or time."""
    operands = [t for node in graph.walk() for t in (node.inputs[:1] if node.kind == "Loop" else shape_operands(node))]
    return {source.name for tensor in operands for source in tensor.sources}


def trip_counts(graph: Graph) -> set[str]:
    """Inputs that say how often a Loop goes round, and set no size."""
    counts = {source.name for node in graph.walk() if node.kind == "Loop" for source in node.inputs[0].sources}
    return counts - {source.name for node in graph.walk() for t in shape_operands(node) for source in t.sources}


def tested_for(graph: Graph) -> dict[str, list[float]]:
    """For each input, the values that are no numbers and that the model looks for in it."""
    found: dict[str, list[float]] = {}
    for node in graph.walk():
        looks_for_nan = node.kind == "IsNaN" or (node.kind == "Equal" and node.inputs[0] is node.inputs[1])
        values = [math.nan] if looks_for_nan else [math.inf, -math.inf] if node.kind == "IsInf" else []
        for source, _ in _solve(node.inputs[0], 0) if values else ():
            if source.dtype in types.FLOATS:
                found.setdefault(source.name, []).extend(values)
    return found


def images(graph: Graph) -> dict[str, bool]:
    """The float inputs that are shaped like images, and whether the model scales them as pixels of up to 255."""
    found = {
        tensor.name: False
        for tensor in graph.inputs
        if tensor.dtype in types.FLOATS and tensor.shape and len(tensor.shape) in (3, 4)
        if {1, 3, 4} & {tensor.shape[-3], tensor.shape[-1]}
    }
    for node in graph.walk():
        is_early = node.kind in ("Mul", "Div", "Sub") and len(node.outputs[0].sources) == 1
        for source, value in _solve(node.outputs[0], 1) if is_early else ():
            if source.name in found and _PIXEL_SCALES[0] <= value <= _PIXEL_SCALES[1]:
                found[source.name] = True
    return found


def wrapping_indices(graph: Graph) -> set[str]:
    """Inputs that index a scatter with a reduction, where a negative one is a known trap."""
    nodes = (n for n in graph.walk() if n.kind == "ScatterElements" and n.attrs.get("reduction", "none") != "none")
    return {source.name for node in nodes for source, value in _solve(node.inputs[1], -1) if value == -1}


def divisors(graph: Graph) -> set[str]:
    operands = [node.inputs[1] for node in graph.walk() if node.kind in ("Div", "Mod")]
    return {source.name for tensor in operands if tensor.dtype in types.INTEGERS for source in tensor.sources}


def inputs_read_as_floats(graph: Graph) -> set[str]:
    """Also by an integer sum, which ONNX Runtime computes in double."""
    floats = (
        tensor
        for node in graph.walk()
        for tensor in node.outputs
        if tensor.dtype in types.FLOATS or (has(node, Trait.REDUCES) and not has(node, Trait.ORDERS))
    )
    return {source.name for tensor in floats for source in tensor.sources}


def thresholds(graph: Graph) -> dict[str, list[float]]:
    """For each input, the values at which a comparison or a Clip on it changes its mind."""
    found: dict[str, dict[float, None]] = {}
    for node in graph.walk():
        pairs: list[tuple[Tensor, float]] = []
        if has(node, Trait.COMPARES) or node.kind in ("Clip", "Min", "Max"):
            pairs = [(t, value) for t in node.inputs if t.sources for other in node.inputs for value in _few_of(other)]
        elif node.kind == "Cast" and node.attrs.get("to") == types.BOOL:
            pairs = [(node.inputs[0], 0)]
        elif node.kind == "Cast" and "float8" in types.name(node.outputs[0].dtype):  # where it saturates
            pairs = [(node.inputs[0], 1.25 * float(ml_dtypes.finfo(types.to_numpy(node.outputs[0].dtype)).max))]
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


def _few_of(tensor: Tensor) -> list[float]:
    """An integer must hit one of many values to equal it, which random ones seldom do."""
    return _constants(tensor, _MAX_LISTED if tensor.dtype in types.INTEGERS else _MAX_CONSTANTS)[:_MAX_CONSTANTS]


def _constants(tensor: Tensor, most: int = _MAX_CONSTANTS) -> list[float]:
    small = tensor.name and math.prod(tensor.static_shape or ()) <= most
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
