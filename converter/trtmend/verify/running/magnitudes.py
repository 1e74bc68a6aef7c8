"""How large the float tensors of a model get."""

from __future__ import annotations

import contextlib

import numpy as np
import onnx

from trtmend.analysis.analysed import Analysed
from trtmend.analysis.infer import Inference
from trtmend.analysis.traits import Trait, has
from trtmend.model import types
from trtmend.model.graph import Origin, Tensor
from trtmend.model.scratch import Scratch
from trtmend.model.types import Feed
from trtmend.rewriting.builder import Builder
from trtmend.verify.running.failures import CannotLoad, RunFailed
from trtmend.verify.running.runner import Runner

_ENDS = "trtmend/ends"


class Meter:
    """Measures the tensors of the main graph, by name. Those that only move data are as large as what they read."""

    def __init__(self, subject: Analysed, scratch: Scratch) -> None:
        probe = subject.copy()
        graph, nodes, ends = probe.graph, [], []
        self._names: list[str] = []
        self._copies: list[tuple[str, list[str]]] = []
        b = Builder(Inference(probe.opset), Origin(_ENDS, "", ""), "measure")
        for node in graph.nodes:
            for tensor in filter(_is_measured, node.outputs):
                if has(node, Trait.MOVES) and all(_is_measured(t) for t in node.inputs if t.dtype == types.FLOAT):
                    self._copies.append((tensor.name, [t.name for t in node.inputs if t.dtype == types.FLOAT]))
                    continue
                self._names.append(tensor.name)
                ends += [b.unsqueeze(b.op(op, b.value(tensor), keepdims=0), 0) for op in ("ReduceMin", "ReduceMax")]
            nodes += [node, *b.nodes]  # at once, so that no tensor lives longer for it
            b.nodes = []
        graph.set_outputs([b.concat([*ends, b.constant([0.0, 0.0])]).tensor])
        graph.nodes = nodes + b.nodes
        graph.declared_outputs = [onnx.helper.make_tensor_value_info(_ENDS, types.FLOAT, [None])]
        self._runner: Runner | None = None
        with contextlib.suppress(CannotLoad):
            self._runner = Runner(probe.model, scratch)

    def peaks(self, feed: Feed) -> dict[str, float]:
        """The largest magnitude in each tensor; nothing if the model fails."""
        try:
            ends = self._runner.run(feed)[_ENDS].reshape(-1, 2) if self._runner else np.zeros((0, 2))
        except RunFailed:
            return {}
        # An infinity is as good in any type, and an empty tensor has no ends.
        largest = np.abs(np.where(np.isfinite(ends) & (ends[:, :1] <= ends[:, 1:]), ends, 0)).max(axis=1, initial=0)
        peaks = {name: float(np.abs(x).max(initial=0)) for name, x in feed.items() if x.dtype.kind == "f"}
        peaks |= dict(zip(self._names, largest.tolist(), strict=False))
        for name, sources in self._copies:
            peaks[name] = max((peaks.get(source, 0.0) for source in sources), default=0.0)
        return peaks


def _is_measured(tensor: Tensor) -> bool:
    return bool(tensor.name) and tensor.dtype == types.FLOAT and not tensor.is_sequence and not tensor.stored
