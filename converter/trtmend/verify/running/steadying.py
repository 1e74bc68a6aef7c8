"""Makes a model fit to be compared: it draws the same noise in every run, and avoids inexact kernels."""

from __future__ import annotations

import contextlib
from collections.abc import Collection

import numpy as np

from trtmend.analysis.analysed import Analysed
from trtmend.analysis.scale_types import implied_casts
from trtmend.analysis.traits import Trait, kinds_with
from trtmend.model import types
from trtmend.model.graph import Graph, Node
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined, NeedsOpset
from trtmend.verify.running.exact_kernels import computed_exactly, takes_a_shortcut
from trtmend.verify.subject import Subject
from trtmend.verify.verdict.lineage import is_random

_PERIOD = 65_521  # a prime, so that rows do not repeat
_MAY_BE_RANDOM = kinds_with(Trait.RANDOM) | {"Dropout"}
_QUANTISED = frozenset(kind.rpartition("::")[2] for kind in kinds_with(Trait.QUANTISES))
_FOURIER = kinds_with(Trait.FOURIER)


class Noise:
    """Replaces random operators by tables. Nodes that stand for one another in two models read the same table."""

    def __init__(self, original: Graph, candidate: Graph | None, seed: int) -> None:
        self._seed = seed
        self._names = _random_names(original)
        if candidate and len(_random_names(candidate)) != len(self._names):
            self._names = []  # they cannot be paired, so all read one table

    def fixed_in(self, model: Analysed) -> Analysed:
        if not _holds(model, _MAY_BE_RANDOM):
            return model
        probe = Subject.of(model).analyse()
        if not any(map(is_random, probe.graph.walk())):
            return model
        own = _random_names(probe.graph)
        order = self._names if sorted(own) == sorted(self._names) else own
        streams = {node: order.index(node.origin.name) + 1 for node in probe.graph.nodes if is_random(node)}

        def change(b: Builder, node: Node) -> list[Value] | None:
            if is_random(node):
                rng = np.random.default_rng([self._seed, streams.get(node, 0) if self._names else 0])
                with contextlib.suppress(Declined, NeedsOpset):  # it stays random, and is reported so
                    return _drawn(b, node, rng)
            return None

        probe.rewire(change)
        return probe


def _holds(model: Analysed, operators: Collection[str]) -> bool:
    return any(node.op in operators for node in model.graph.walk())


def _random_names(graph: Graph) -> list[str]:
    return [node.origin.name for node in graph.nodes if is_random(node)]


def _drawn(b: Builder, node: Node, rng: np.random.Generator) -> list[Value]:
    attrs, dtype = node.attrs, node.outputs[0].dtype or types.FLOAT
    inputs = [b.value(tensor) for tensor in node.inputs]
    if node.op == "Multinomial":
        return [_classes(b, inputs[0], attrs.get("sample_size", 1), rng).cast(dtype)]
    sizes = b.dims(inputs[0]) if inputs else [b.constant(size) for size in attrs["shape"]]
    if node.op.startswith("RandomNormal"):
        table = rng.normal(attrs.get("mean", 0), attrs.get("scale", 1), _PERIOD)
    else:
        table = rng.uniform(attrs.get("low", 0), attrs.get("high", 1), _PERIOD)
    noise = _laid_out(b, table, sizes)
    if node.op == "Bernoulli":
        return [(noise < inputs[0].cast(types.FLOAT)).cast(dtype)]
    if node.op == "Dropout":
        ratio = inputs[1].cast(types.FLOAT) if node.input(1) else b.constant(0.5)
        ratio = ratio * inputs[2].cast(types.FLOAT)
        kept = noise >= ratio
        return [inputs[0] * (kept.cast(types.FLOAT) / (1 - ratio)).cast(dtype), kept]
    return [noise.cast(dtype)]


def _laid_out(b: Builder, table: np.ndarray, sizes: list[Value]) -> Value:
    """The table, repeated, in this shape."""
    filled = [b.maximum(size, 1) for size in sizes]  # Reshape would read a 0 as "copy"
    positions = b.arange(b.product(filled)) % _PERIOD
    return b.expand(b.op("Reshape", b.gather(b.constant(table, types.FLOAT), positions), b.vector(filled)), sizes)


def _classes(b: Builder, logits: Value, count: int, rng: np.random.Generator) -> Value:
    bounds = b.op("CumSum", b.op("Softmax", logits.cast(types.FLOAT), axis=1), 1)
    noise = _laid_out(b, rng.uniform(0, 1, _PERIOD), [b.dim(logits, 0), b.constant(count)])
    below = (b.unsqueeze(bounds, 1) <= b.unsqueeze(noise, 2)).cast(types.INT64)
    return b.minimum(b.along("ReduceSum", below, [2], keepdims=0), b.dim(logits, 1) - 1)


def for_onnxruntime(model: Analysed, original: Analysed | None = None) -> tuple[Analysed, list[str]]:
    """The model as ONNX Runtime computes it best, and a sentence for each change. A candidate names its `original`."""
    changes, notes = [], []
    if all(any(map(_leaves_order_open, each.graph.walk())) for each in (model, original or model)):
        changes.append(_sorting)
    if _holds(model, _FOURIER):
        changes.append(_in_double)
        notes.append("The reference computes Fourier transforms in double, since its float32 ones are inexact.")
    if any(map(_slides, model.graph.walk())):
        changes.append(_with_spare_rows_cleared)
        notes.append("The reference clears the spare rows of a sliding cache, which ONNX Runtime leaves unwritten.")
    if not changes and not _holds(model, _QUANTISED):
        return model, notes
    probe = Subject.of(model).analyse()
    if any(map(takes_a_shortcut, probe.graph.walk())):
        changes.append(computed_exactly)
        notes.append("The reference computes quantised operators exactly, where ONNX Runtime's kernels would not.")
    if any(map(implied_casts, probe.graph.walk())):
        changes.append(_in_one_type)
        notes.append("The reference casts where a quantiser's scales have another type than the tensor.")
    for change in changes:
        probe.rewire(change)
    return probe if changes else model, notes


def _leaves_order_open(node: Node) -> bool:
    return node.kind == "TopK" and not node.attrs.get("sorted", 1)


def _sorting(b: Builder, node: Node) -> list[Value] | None:
    """TensorRT always sorts, which the standard allows."""
    if not _leaves_order_open(node):
        return None
    return b.like(node, [b.value(tensor) for tensor in node.inputs], sorted=1)


def _in_one_type(b: Builder, node: Node) -> list[Value] | None:
    if not (casts := implied_casts(node)):
        return None
    return b.like(node, [b.value(x).cast(casts.get(position, x.dtype)) for position, x in enumerate(node.inputs)])


def _slides(node: Node) -> bool:
    return node.kind == "com.microsoft::GroupQueryAttention" and bool(node.attrs.get("sliding_window_cache"))


def _with_spare_rows_cleared(b: Builder, node: Node) -> list[Value] | None:
    if not _slides(node) or len(node.outputs) < 3:
        return None
    output, *rest = b.like(node, [b.value(tensor) for tensor in node.inputs])
    capacity, window = b.dim(rest[0], 2), node.attrs.get("local_window_size", 1)
    last = b.reshape(b.value(node.inputs[5]), [-1, 1, 1, 1]).cast(types.INT64)
    last_row = b.where(last < capacity, last, (last - capacity) % (capacity - window + 1) + window - 1)
    is_spare = b.unsqueeze(b.arange(capacity), 1) > last_row
    return [output, *(b.where(is_spare, 0.0, cache) for cache in rest[:2]), *rest[2:]]


def _in_double(b: Builder, node: Node) -> list[Value] | None:
    if node.kind not in _FOURIER or node.inputs[0].dtype not in types.FLOATS:
        return None
    inputs = [b.value(tensor) for tensor in node.inputs]
    [result] = b.like(node, [x.cast(types.DOUBLE) if x.dtype in types.FLOATS else x for x in inputs])
    return [result.cast(node.inputs[0].dtype)]
