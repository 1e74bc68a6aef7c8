"""Runs an engine as a CUDA graph: one launch in place of all its own."""

from __future__ import annotations

import ctypes
from types import ModuleType
from typing import Any

from trtmend.engine.plan import steps_in

_THREAD_LOCAL = 1  # cudaStreamCaptureModeThreadLocal, which leaves the caller's other threads free


def can_be_replayed(trt: ModuleType, engine: Any) -> bool:
    """Not if the host takes part in a run: it would not in a replay."""
    if any(map(engine.is_shape_inference_io, _tensor_names(engine))):
        return False
    listing = engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.ONELINE)
    return not any(step.is_wait for step in steps_in(listing))


def _tensor_names(engine: Any) -> list[str]:
    return [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]


class Replaying:
    """Stands for an execution context. A run with the shapes and addresses of the one before is captured."""

    def __init__(self, context: Any, cuda: Any, errors: list[str]) -> None:
        self._context, self._cuda, self._errors = context, cuda, errors
        self._names = _tensor_names(context.engine)
        self._last_bound: object = None
        self._graph: ctypes.c_void_p | None = None
        self._can_capture = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def execute_async_v3(self, stream: int) -> bool:
        context = self._context
        tensors = [(tuple(context.get_tensor_shape(name)), context.get_tensor_address(name)) for name in self._names]
        bound = (context.active_optimization_profile, tensors)
        if bound != self._last_bound:  # TensorRT must run once for itself after any change
            self.forget()
        elif self._graph is None and self._can_capture:
            self._graph = self._captured(stream)
            self._can_capture = self._graph is not None
        if self._graph is None:
            has_run = bool(context.execute_async_v3(stream))
        else:
            has_run = not self._cuda.cudaGraphLaunch(self._graph, ctypes.c_void_p(stream))
        self._last_bound = bound if has_run else None
        return has_run

    def forget(self) -> None:
        if self._graph is not None:
            self._cuda.cudaGraphExecDestroy(self._graph)
        self._graph = None

    def _captured(self, stream: int) -> ctypes.c_void_p | None:
        cuda, handle = self._cuda, ctypes.c_void_p(stream)
        graph, runnable, is_captured = ctypes.c_void_p(), ctypes.c_void_p(), False
        if not cuda.cudaStreamBeginCapture(handle, _THREAD_LOCAL):
            try:
                is_enqueued = self._context.execute_async_v3(stream)
            finally:
                is_ended = not cuda.cudaStreamEndCapture(handle, ctypes.byref(graph))
            if is_enqueued and is_ended:
                is_captured = not cuda.cudaGraphInstantiateWithFlags(
                    ctypes.byref(runnable), graph, ctypes.c_ulonglong()
                )
        if graph:
            cuda.cudaGraphDestroy(graph)
        if not is_captured:
            cuda.cudaGetLastError()  # or the next call would report it
            self._errors.clear()
        return runnable if is_captured else None
