"""Runs an engine in a process of its own, which frees the GPU afterwards and may crash."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from trtmend.engine import child
from trtmend.engine.runner import CannotLoad
from trtmend.errors import ConversionError, UsageError
from trtmend.model.types import Feed
from trtmend.targets import Target

__all__ = ["CannotLoad", "opened", "run_feeds"]
_SERVER = "trtmend.engine.runtime"


class RemoteEngine:
    def __init__(self, worker: child.Worker, backend: Target, engine: Path, specialised: bool) -> None:
        self._worker = worker
        self.input_names: list[str] = worker.call(f"{_SERVER}:load", backend, engine.resolve(), specialised)

    def taken_from(self, feed: Feed) -> Feed:
        """The original model's feed also holds the inputs that became constants."""
        return {name: feed[name] for name in self.input_names if name in feed}

    def run(self, feed: Feed) -> Feed:
        return self._worker.call(f"{_SERVER}:run", feed)

    def measure(self, feeds: list[Feed], shapes: Mapping[str, Any], runs: int) -> dict[str, list[float]]:
        return self._worker.call(f"{_SERVER}:measure", feeds, dict(shapes), runs)


@contextlib.contextmanager
def opened(backend: Target, engine: Path, specialised: bool = False) -> Iterator[RemoteEngine]:
    try:
        with child.borrowed() as worker:
            yield RemoteEngine(worker, backend, engine, specialised)
    except child.Crashed as crash:
        raise ConversionError(f"the engine crashed: {crash}") from None


def run_feeds(backend: Target, engine: Path, feeds: list[Feed]) -> list[Feed | str]:
    """The outputs for each feed of the original model, or why there are none. Raises CannotLoad or `child.Crashed`."""
    results: list[Feed | str] = []
    with child.borrowed() as worker:
        remote = RemoteEngine(worker, backend, engine, specialised=False)
        for feed in feeds:
            try:
                results.append(remote.run(remote.taken_from(feed)))
            except UsageError as error:
                results.append(str(error))
    return results
