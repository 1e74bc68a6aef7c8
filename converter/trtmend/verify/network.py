"""Holds the network that TensorRT's parser makes of a model against the original."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import onnx

from trtmend.analysis.analysed import Analysed
from trtmend.engine.network import NetworkFault, NotComputable, NotParsed, ParsedNetwork
from trtmend.model.graph import Graph
from trtmend.model.scratch import Scratch
from trtmend.model.types import Feed
from trtmend.results import FAILED, PASSED, Comparison
from trtmend.targets import Target
from trtmend.verify.gate import Gate
from trtmend.verify.running.failures import RunFailed

_WRITE_AT_INDICES = ("Scatter", "ScatterElements", "ScatterND", "MaxUnpool")


def compare_network(gate: Gate, model: Analysed, backend: Target, scratch: Scratch) -> Comparison:
    steady = gate.with_fixed_noise(model).model
    path = scratch.path_of(steady)
    gate.rest()
    try:
        with ParsedNetwork(path, backend.name, own_scatters(gate.subject.graph)) as parsed:
            gate.trips = parsed.trips
            return gate.compare(_Network(parsed, steady.proto.graph), "the parsed network", takes_defaults=False)
    except NotParsed as refusal:
        where = f" at '{refusal.node}'" if refusal.node else ""
        return Comparison(message=f"TensorRT's parser refuses the model{where}: {refusal}")
    except NotComputable as reason:
        return Comparison(message=str(reason))


def whose_fault(network: Comparison, engine: Comparison) -> str | None:
    """What the two steps say together, once an engine has run."""
    if (network.status, engine.status) == (PASSED, FAILED):
        return "The parsed network is right, so the fault lies in the engine's kernels, their fusion or their rounding."
    if (network.status, engine.status) == (FAILED, FAILED):
        return "The parsed network is already wrong, so the fault lies in TensorRT's parser and not in a kernel."
    if (network.status, engine.status) == (FAILED, PASSED):
        return "This engine is right though its parsed network is not: it does more than TensorRT's formulas promise."
    return None


def own_scatters(graph: Graph) -> tuple[str, ...]:
    """Where the user's own writes collide, the original is undefined too, and the feed is to blame."""
    plain = (n for n in graph.walk() if n.kind in _WRITE_AT_INDICES and n.attrs.get("reduction", "none") == "none")
    return tuple(node.origin.name for node in plain)


@dataclass(frozen=True)
class _Network:
    parsed: ParsedNetwork
    graph: onnx.GraphProto

    def run(self, feed: Feed, also: Collection[str] = ()) -> Feed:
        with _as_failed_run():
            return self.parsed.run(feed, also=also)

    def trace(self, feed: Feed, names: Collection[str]) -> Feed:
        with _as_failed_run():
            return self.parsed.trace(feed, names)


@contextlib.contextmanager
def _as_failed_run() -> Iterator[None]:
    try:
        yield
    except NetworkFault as fault:
        failure = RunFailed(str(fault))
        failure.node = fault.node
        raise failure from fault
