"""What the gate holds against the original."""

from __future__ import annotations

from collections.abc import Collection
from typing import Protocol

import numpy as np
import onnx

from trtmend.model.files import Model
from trtmend.model.importer import inline_functions
from trtmend.model.scratch import Scratch
from trtmend.model.types import Feed
from trtmend.verify.running.failures import CannotLoad, RunFailed
from trtmend.verify.running.runner import Runner

PATIENCE = 10  # a repair may cut one trip of a Loop into several


class Contender(Protocol):
    """Takes feeds in the original's types. Both methods raise RunFailed where it fails, which is a difference."""

    @property
    def graph(self) -> onnx.GraphProto: ...

    def run(self, feed: Feed, also: Collection[str] = ()) -> Feed:
        """The outputs, and what `trace` would give."""

    def trace(self, feed: Feed, names: Collection[str]) -> Feed:
        """Those of the named inner tensors that it has."""


class Tracer:
    """Gives the named tensors that a model's main graph computes."""

    def __init__(self, model: Model, scratch: Scratch, trusted: bool) -> None:
        self.model, self._scratch, self._trusted = model, scratch, trusted
        self._shown: set[str] = set()
        self._runner: Runner | None = None

    def trace(self, feed: Feed, names: Collection[str]) -> Feed:
        runner = self._runner_for(names)
        return {name: array for name, array in runner.run(feed).items() if name in names} if runner else {}

    def _runner_for(self, names: Collection[str]) -> Runner | None:
        model = inline_functions(self.model) if names else self.model
        known = {name for node in model.proto.graph.node for name in node.output}.intersection(names)
        if known and known != self._shown:
            self.close()
            self._runner, self._shown = self._showing(model, known), known
        return self._runner if known else None

    def _showing(self, model: Model, names: set[str]) -> Runner:
        proto = onnx.ModelProto()
        proto.CopyFrom(model.proto)
        returned = {info.name for info in proto.graph.output}
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(names - returned))
        try:
            return Runner(Model(proto, model.folder), self._scratch, trusted=self._trusted, patience=PATIENCE)
        except CannotLoad as error:
            raise RunFailed(str(error)) from error

    def close(self) -> None:
        if self._runner:
            self._runner.close()
        self._runner, self._shown = None, set()


class OnnxContender(Tracer):
    """Raises CannotLoad."""

    def __init__(self, model: Model, scratch: Scratch, lenient: bool, trusted: bool) -> None:
        super().__init__(model, scratch, trusted)
        self.graph = model.proto.graph
        self._plain = Runner(model, scratch, lenient, trusted, PATIENCE)

    def run(self, feed: Feed, also: Collection[str] = ()) -> Feed:
        return (self._runner_for(also) or self._plain).run(feed)

    def __enter__(self) -> OnnxContender:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self._plain.close()


class Foreseeing:
    """What had to be traced on one feed will likely be needed on the next, and so comes with its run."""

    def __init__(self, contender: Contender) -> None:
        self._contender, self.graph = contender, contender.graph
        self._names: set[str] = set()
        self._latest: tuple[Feed, Feed] = {}, {}

    def run(self, feed: Feed, also: Collection[str] = ()) -> Feed:
        results = self._contender.run(feed, self._names)
        self._latest = feed, {name: array for name, array in results.items() if name in self._names}
        inner = self._names - {info.name for info in self.graph.output}
        return {name: array for name, array in results.items() if name not in inner}

    def trace(self, feed: Feed, names: Collection[str]) -> Feed:
        fed, traced = self._latest
        is_same = fed.keys() == feed.keys() and all(np.array_equal(fed[name], feed[name]) for name in feed)
        if is_same and self._names.issuperset(names):
            return {name: array for name, array in traced.items() if name in names}
        self._names, self._latest = set(names), ({}, {})
        return self._contender.trace(feed, names)
