"""Times an engine on the GPU's own clock."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from trtmend.engine.fitting import best_profile
from trtmend.engine.runner import cuda_runtime
from trtmend.engine.session import Session
from trtmend.errors import UsageError
from trtmend.results import Binding

WARM_UP_SECONDS = 0.2


def typical_feed(session: Session, profile: int, shapes: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Inputs of the given shapes, or else the profile's opt. Whole numbers are 1, which suits masks and indices."""
    wanted = {}
    for name, bound in session.by_model_name.items():
        best = shapes.get(name, bound.profiles[profile]["opt"] if bound.profiles else bound.shape)
        is_scalar = bound.shape == () and len(best) == 1
        values = np.array(best[0] if is_scalar else best)
        wanted[bound.name] = values if bound.holds_sizes else SimpleNamespace(shape=tuple(best))
    best_profile(session.inputs, wanted)  # refuses a shape before its memory is taken
    return {name: _filled(bound, wanted[bound.name]) for name, bound in session.by_model_name.items()}


def _filled(bound: Binding, wanted: Any) -> np.ndarray:
    if bound.holds_sizes:
        return wanted
    if "float" in bound.dtype:
        return np.random.default_rng(0).random(wanted.shape, np.float32)
    return np.ones(wanted.shape, bound.dtype)


def seconds_of_runs(session: Session, feed: Mapping[str, Any], runs: int) -> list[float]:
    """Between a CUDA event before each run and one after it, with inputs and outputs staying on the GPU."""
    outputs = session.launch(feed)
    context, cuda = session.runner.context, cuda_runtime()
    for name, output in outputs.items():
        if -1 not in tuple(context.get_tensor_shape(name)):  # or each run would call Python for its memory
            context.set_output_allocator(name, None)
            context.set_tensor_address(name, output.array.ptr)
    stream = ctypes.c_void_p(session.runner.stream.ptr)
    start, end, milliseconds = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_float()
    for event in (start, end):
        cuda.check(cuda.handle.cudaEventCreate(ctypes.byref(event)))

    def once() -> float:
        recorded = cuda.handle.cudaEventRecord(start, stream)
        has_run = context.execute_async_v3(stream.value)
        cuda.check(cuda.handle.cudaEventRecord(end, stream) or recorded)
        if not has_run:
            raise UsageError("the engine failed when it was run again on the same inputs")
        cuda.check(cuda.handle.cudaEventSynchronize(end))
        cuda.check(cuda.handle.cudaEventElapsedTime(ctypes.byref(milliseconds), start, end))
        return milliseconds.value / 1000

    warm_until = time.monotonic() + WARM_UP_SECONDS
    while time.monotonic() < warm_until:
        once()
    return [once() for _ in range(runs)]
