"""Runs ONNX models in a child process, since ONNX Runtime may abort, and so that its memory can be given back."""

from __future__ import annotations

import contextlib
import math
import threading
from typing import Any

from trtmend.engine import child
from trtmend.model import storage, toolkits, types
from trtmend.model.files import Model
from trtmend.model.scratch import Scratch
from trtmend.model.types import Feed
from trtmend.verify.running.failures import CannotLoad, Endless, OutOfTime, RunFailed, RuntimeCrashed
from trtmend.verify.running.requests import Loadable
from trtmend.verify.running.trips import CAP_NODE, capped

MOST_TRIPS, MOST_TRIPS_OF_A_LARGE_MODEL = 10_000, 1000
LARGE_MODEL_BYTES = 8 << 20
SECONDS = 600.0  # for one run of a model with a Loop
_SESSIONS = "trtmend.verify.running.sessions"
# ScatterND races on repeated indices. DynamicQuantizeLSTM picks a scale for each thread's rows, so each row gets one.
_THREADS = {"ScatterND": 1, "DynamicQuantizeLSTM": 64}


class Host:
    """The child that all runners of one `Scratch` share. It loads a model again if it has let it go, or has crashed."""

    def __init__(self) -> None:
        self._worker: child.Worker | None = None
        self._borrowing = contextlib.ExitStack()

    def __enter__(self) -> Host:
        return self

    def __exit__(self, *_: object) -> None:
        self.rest()

    def rest(self) -> None:
        """Gives all its memory back."""
        with self._borrowing, contextlib.suppress(child.Crashed):
            if self._worker and self._worker.is_reusable:
                self._worker.call(f"{_SESSIONS}:forget", None)
        self._worker = None

    def forget(self, model: Loadable) -> None:
        with contextlib.suppress(child.Crashed):
            if self._worker:
                self.call("forget", model.path)

    def call(self, function: str, *arguments: Any, seconds: float = math.inf) -> Any:
        worker = self._worker = self._worker or self._borrowing.enter_context(child.borrowed("onnxruntime"))
        alarm = threading.Timer(min(seconds, threading.TIMEOUT_MAX), worker.kill)
        try:
            if seconds < math.inf:
                alarm.start()
            return worker.call(f"{_SESSIONS}:{function}", *arguments)
        except BaseException as error:  # after an interrupt, too, its answer would go to the next caller
            self.rest()
            if isinstance(error, child.Crashed) and worker.was_killed:
                raise OutOfTime(f"a run did not end within {seconds:.0f} s") from None
            raise
        finally:
            alarm.cancel()


class Runner:
    """Raises CannotLoad. `lenient` and `trusted` are `Loadable`'s. A Loop may make `patience` times the usual trips."""

    def __init__(
        self, model: Model, scratch: Scratch, lenient: bool = True, trusted: bool = True, patience: int = 1
    ) -> None:
        graph, size = model.proto.graph, storage.bytes_in(model.proto)
        operators = {node.op_type for node in storage.nodes_in(model.proto)}
        self._input_types = {info.name: info.type.tensor_type.elem_type for info in graph.input}
        self._trips = patience * (MOST_TRIPS if size < LARGE_MODEL_BYTES else MOST_TRIPS_OF_A_LARGE_MODEL)
        self._seconds = SECONDS if "Loop" in operators else math.inf
        unsuited = "" if trusted else "it is known to miscompute this model"
        if any(info.type.tensor_type.elem_type == types.BFLOAT16 for info in (*graph.input, *graph.output)):
            unsuited = "bfloat16 inputs and outputs are not supported"
        model = capped(model, self._trips)
        self._is_temporary = model.path is None
        self._host, self._model = (
            scratch.shared(Host),
            Loadable(
                path=scratch.written(model) if self._is_temporary else scratch.path_of(model),
                size=size,
                threads=next((count for op, count in _THREADS.items() if op in operators), 0),
                packs="MatMulNBits" in operators,
                has_plugins=any(toolkits.is_known(n.domain, n.op_type) for n in storage.nodes_in(model.proto)),
                unsuited=unsuited,
                is_lenient=lenient,
                is_trusted=trusted,
            ),
        )
        self.name = ""
        try:
            self._ask(None)
        except RuntimeCrashed as crash:
            raise CannotLoad(str(crash)) from None

    def run(self, feed: Feed) -> Feed:
        """Takes from `feed` the inputs that the model has, in its types. Raises RunFailed or OutOfTime."""
        wanted = {name: types.to_numpy(dtype) for name, dtype in self._input_types.items() if name in feed}
        try:
            return self._ask({name: feed[name].astype(dtype, copy=False) for name, dtype in wanted.items()})
        except RunFailed as failure:
            if failure.node.startswith(CAP_NODE):
                raise Endless(f"a Loop has not ended after {self._trips:,} trips") from None
            raise

    def close(self) -> None:
        self._host.forget(self._model)
        if self._is_temporary:
            self._model.path.unlink()

    def _ask(self, feed: Feed | None) -> Feed:
        try:
            result = self._host.call("answer", self._model, feed, seconds=self._seconds)
        except child.Crashed as crash:
            raise RuntimeCrashed(f"ONNX Runtime crashed: {crash}") from None
        if isinstance(result, Exception):
            raise result
        self.name, outputs = result
        return dict(outputs)
