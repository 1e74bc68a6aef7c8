"""What the gate holds against the original."""

from __future__ import annotations

from collections.abc import Collection
from typing import Protocol

import onnx

from trtmend.model.files import Model, Scratch
from trtmend.model.importer import inline_functions
from trtmend.model.types import Feed
from trtmend.verify.runners import CannotLoad, RunFailed, Runner

TRACE_SECONDS = 600.0


class Contender(Protocol):
    """Takes feeds in the original's types. Both methods raise RunFailed where it fails, which is a difference."""

    def run(self, feed: Feed) -> Feed: ...

    def trace(self, feed: Feed, names: Collection[str]) -> Feed:
        """Those of the named inner tensors that it has."""


class OnnxContender:
    """Raises CannotLoad. `seconds` limits each run, if the model has a Loop."""

    def __init__(self, model: Model, scratch: Scratch, lenient: bool, trusted: bool, seconds: float) -> None:
        self._model, self._trusted, self._seconds = model, trusted, seconds
        self._runner = Runner(model, scratch, lenient, trusted)

    def run(self, feed: Feed) -> Feed:
        return self._runner.run(feed, self._seconds)

    def trace(self, feed: Feed, names: Collection[str]) -> Feed:
        return traced(self._model, feed, names, self._trusted)


def traced(model: Model, feed: Feed, names: Collection[str], trusted: bool) -> Feed:
    """Those of the named tensors that the model's main graph computes."""
    model, proto = inline_functions(model), onnx.ModelProto()
    proto.CopyFrom(model.proto)
    known = {name for node in proto.graph.node for name in node.output}.intersection(names)
    returned = {info.name for info in proto.graph.output}
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(known - returned))
    try:
        with Scratch() as scratch:
            results = Runner(Model(proto, model.folder), scratch, trusted=trusted).run(feed, TRACE_SECONDS)
    except CannotLoad as error:
        raise RunFailed(str(error)) from error
    return {name: array for name, array in results.items() if name in known}
