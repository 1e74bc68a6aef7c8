"""Keeps a parsed network in a child process, since TensorRT may abort, and sends it one feed after another."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from trtmend.engine import child
from trtmend.engine.drivers import driver_of
from trtmend.engine.network.evaluation import TIME_LIMIT, Feed, Program
from trtmend.engine.network.failures import NetworkError, NotComputable
from trtmend.engine.network.reading import parse
from trtmend.engine.serving import reuse_freed_memory
from trtmend.errors import UnavailableError
from trtmend.targets import Target

_held: list[Program] = []  # in the child


class ParsedNetwork:
    """What TensorRT's parser makes of a model, computed on the CPU. Close it, or use it in a `with` statement.

    `may_collide` is `Program`'s. Raises NotParsed or NotComputable.
    """

    def __init__(self, model: Path | str, backend: str, may_collide: tuple[str, ...] = ()) -> None:
        self.trips: list[dict[str, int]] = []  # for each run, by the name of the node that repeats
        with contextlib.ExitStack() as stack:
            self._worker = stack.enter_context(child.borrowed(driver_of(Target.named(backend)).worker_kind))
            self._ask("parse", Path(model).resolve(), backend, may_collide)
            self._resources = stack.pop_all()

    def run(self, feed: Feed, seconds: float = TIME_LIMIT, also: Collection[str] = ()) -> Feed:
        """The outputs, in the network's types, and what `trace` gives. Raises NetworkFault or NotComputable."""
        outputs, trips = self._ask("run", feed, seconds, set(also))
        self.trips.append(trips)
        return outputs

    def trace(self, feed: Feed, names: Collection[str], seconds: float = TIME_LIMIT) -> Feed:
        """Those of the named inner tensors that the network has and can compute."""
        return self._ask("trace", feed, set(names), seconds)

    def close(self) -> None:
        with self._resources:
            if self._worker.is_reusable:
                self._ask("forget")

    def __enter__(self) -> ParsedNetwork:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, *request: Any) -> Any:
        try:
            result = self._worker.call(f"{__name__}:answer", *request)
        except (child.Crashed, UnavailableError) as error:
            raise NotComputable(f"the network cannot be read or computed: {error}") from None
        if isinstance(result, NetworkError):
            raise result
        return result


def answer(verb: str, *arguments: Any) -> Any:
    """The child's side of `ParsedNetwork`."""
    try:
        if verb == "run":
            return _held[0].run(*arguments), _held[0].trips
        if verb == "trace":
            return _held[0].trace(*arguments)
        _held.clear()
        if verb == "parse":
            model, backend, may_collide = arguments
            _held.append(Program(parse(model, backend), may_collide))
            reuse_freed_memory()
    except NetworkError as error:
        return error
    return {}
