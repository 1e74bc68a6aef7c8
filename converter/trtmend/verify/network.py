"""Holds the network that TensorRT's parser makes of a model against the original."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from trtmend.engine.network import NetworkFault, NotComputable, NotParsed, ParsedNetwork
from trtmend.model.files import Model, Scratch
from trtmend.model.types import Feed
from trtmend.results import Comparison
from trtmend.verify.gate import Gate
from trtmend.verify.runners import RunFailed


@dataclass(frozen=True)
class _Network:
    parsed: ParsedNetwork

    def run(self, feed: Feed) -> Feed:
        try:
            return self.parsed.run(feed)
        except NetworkFault as fault:
            raise RunFailed(str(fault)) from fault

    def trace(self, feed: Feed, names: Collection[str]) -> Feed:
        try:
            return self.parsed.trace(feed, names)
        except NetworkFault as fault:
            raise RunFailed(str(fault)) from fault


def compare_network(gate: Gate, model: Model, backend: str, scratch: Scratch) -> Comparison:
    try:
        with ParsedNetwork(scratch.path_of(gate.with_fixed_noise(model)), backend) as parsed:
            return gate.compare(_Network(parsed), "the parsed network")
    except (NotParsed, NotComputable) as error:
        return Comparison(message=str(error))
