"""Runs a model with plugin nodes of other toolkits: those in NumPy, and the pieces between them on ONNX Runtime."""

from __future__ import annotations

import graphlib
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtmend.model import storage, toolkits, types
from trtmend.verify.running.plain import plain_session
from trtmend.verify.running.reference import evaluator
from trtmend.verify.running.toolkits import computed


def _is_plugin(node: onnx.NodeProto) -> bool:
    return toolkits.is_known(node.domain, node.op_type)


def _within(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    return [node, *(inner for body in storage.subgraphs(node) for g in storage.graphs_in(body) for inner in g.node)]


def _reads(node: onnx.NodeProto) -> set[str]:
    """And the names within its subgraphs, which the main graph cannot have."""
    returned = {info.name for inner in _within(node) for body in storage.subgraphs(inner) for info in body.output}
    return returned.union(*(inner.input for inner in _within(node))) - {""}


def _cut(nodes: list[onnx.NodeProto]) -> list[list[onnx.NodeProto]]:
    """In an order in which they can run. A node that is or holds a plugin is alone."""
    makers = {name: n for n, node in enumerate(nodes) for name in node.output}
    earlier = {n: {makers[name] for name in _reads(node) & makers.keys()} for n, node in enumerate(nodes)}
    stages, pieces = dict[int, int](), dict[tuple[int, int], list[onnx.NodeProto]]()
    for n in graphlib.TopologicalSorter(earlier).static_order():
        stage, is_alone = max((stages[each] for each in earlier[n]), default=0), any(map(_is_plugin, _within(nodes[n])))
        pieces.setdefault((stage, n if is_alone else -1), []).append(nodes[n])
        stages[n] = stage + is_alone
    return [pieces[key] for key in sorted(pieces)]


class Piecewise:
    """Has `output_names` and `run`, like onnx.reference."""

    def __init__(self, model: onnx.ModelProto, threads: int, is_trusted: bool) -> None:
        self._model, self._threads, self._is_trusted = model, threads, is_trusted
        self.output_names = [info.name for info in model.graph.output]
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self._pieces = _cut(list(model.graph.node))
        self._reads = [set().union(*map(_reads, piece)) for piece in self._pieces]
        self._last_reader = {name: n for n, names in enumerate([*self._reads, self.output_names]) for name in names}
        self._runners: dict[Any, Callable[[dict[str, Any]], Any]] = {}

    def run(self, _: None, feed: dict[str, np.ndarray]) -> list[Any]:
        known: dict[str, Any] = dict(feed)
        for n, piece in enumerate(self._pieces):
            if _is_plugin(piece[0]):
                inputs = [self._value(name, known) if name else None for name in piece[0].input]
                known |= zip(piece[0].output, computed(piece[0], inputs), strict=False)
            elif wanted := [name for node in piece for name in node.output if self._last_reader.get(name, n) > n]:
                given = {name: known[name] for name in sorted(self._reads[n] & known.keys())}
                if (key := (n, *given)) not in self._runners:
                    self._runners[key] = self._runner(self._as_model(n, given, wanted))
                known |= zip(wanted, self._runners[key](given), strict=True)
            known = {name: value for name, value in known.items() if self._last_reader.get(name, n) > n}
        return [self._value(name, known) for name in self.output_names]

    def _value(self, name: str, known: dict[str, Any]) -> Any:
        return known[name] if name in known else numpy_helper.to_array(self._weights[name])

    def _as_model(self, n: int, given: dict[str, Any], wanted: list[str]) -> onnx.ModelProto:
        inputs = [helper.make_tensor_value_info(name, types.from_numpy(x.dtype), None) for name, x in given.items()]
        weights = [self._weights[name] for name in self._reads[n] & self._weights.keys() - given.keys()]
        outputs = [onnx.ValueInfoProto(name=name) for name in wanted]
        graph = helper.make_graph(self._pieces[n], "piece", inputs, outputs, weights)
        whole = self._model
        return helper.make_model(graph, ir_version=max(whole.ir_version, 4), opset_imports=whole.opset_import)

    def _runner(self, piece: onnx.ModelProto) -> Callable[[dict[str, Any]], Any]:
        if self._is_trusted and all(info.type.tensor_type.elem_type < types.BFLOAT16 for info in piece.graph.input):
            try:
                session = plain_session(piece.SerializeToString(), self._threads)
            except Exception:  # it holds a plugin node, or lacks a kernel
                pass
            else:
                return lambda given: session.run(None, given)
        reference = evaluator(piece, self._is_trusted)
        return lambda given: reference.run(None, given)
