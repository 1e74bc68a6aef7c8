"""ONNX Runtime sessions whose runs can be ended, by a signal or by a deadline."""

from __future__ import annotations

import math
import time
from concurrent import futures
from typing import Any

import onnxruntime

from trtmend.model.types import Feed

_POLL_SECONDS = 0.1


class Deadline:
    """Passes when the clock and the time computed both say so, so that a busy machine does not bring it closer."""

    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds, self._started = seconds, (time.monotonic(), time.process_time())

    @property
    def spent(self) -> float:
        return min(time.monotonic() - self._started[0], time.process_time() - self._started[1])

    def check(self) -> None:
        if self.spent > self.seconds:
            raise TimeoutError


class Session(onnxruntime.InferenceSession):
    """With no graph optimisations, which would change what is computed."""

    def __init__(self, model: str | bytes, threads: int = 0) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.enable_mem_reuse = False  # it trusts declared shapes, which may be stale
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # several sessions take turns
        super().__init__(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
        self.deadline = Deadline()

    def run(self, output_names: list[str] | None, feed: Feed) -> list[Any]:
        # Python handles no signal while its main thread is inside ONNX Runtime.
        options = onnxruntime.RunOptions()
        options.log_severity_level = 4
        with futures.ThreadPoolExecutor(1) as worker:
            try:
                running = worker.submit(super().run, output_names, feed, options)
                while not futures.wait([running], _POLL_SECONDS).done:
                    self.deadline.check()
                return running.result()
            finally:
                options.terminate = True
