"""Opens Polygraphy's runner on an engine, with the TensorRT and the CUDA runtime that this machine needs."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import importlib.metadata
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from trtmend.engine import libraries
from trtmend.engine.device import find_driver
from trtmend.engine.drivers import driver_of
from trtmend.engine.replay import Replaying, can_be_replayed
from trtmend.errors import UnavailableError, UsageError
from trtmend.targets import Target

_RUNTIME_WHEELS = {13: "nvidia-cuda-runtime", 12: "nvidia-cuda-runtime-cu12"}


class CannotLoad(UsageError):
    """TensorRT refuses the engine on this machine."""


def open_runner(backend: Target, content: bytes, source: str, specialised: bool = False) -> tuple[ModuleType, Any]:
    """`specialised` asks for the fastest kernels of each shape from the first run on, as a timing needs."""
    trt, hint = libraries.load_tensorrt(backend), ""
    try:
        libraries.load_tensorrt(backend, uses_plugins=True)
    except UnavailableError as missing:  # which matters only to an engine that holds one
        hint = f" If it holds trtmend's plugins: {missing}"
    _direct_polygraphy_to(backend)
    from polygraphy.backend.trt import TrtRunner

    engine = libraries.new_runtime(trt).deserialize_cuda_engine(content)
    driver, replays = driver_of(backend), engine is not None and can_be_replayed(trt, engine)
    settings = [] if engine is None else driver.context_settings(trt, engine, specialised, replays)
    context = None if engine is None else engine.create_execution_context(*settings)
    if context is None:
        reason = next(iter(libraries.logger(trt).errors), "it is no engine, or is for another runtime or GPU")
        raise CannotLoad(f"{backend.title} {trt.__version__} cannot load {source}: {reason.rstrip('.')}.{hint}")
    cuda_runtime()
    runner = TrtRunner(context)
    runner.settings = settings  # the bindings do not keep them alive
    runner.activate()
    if replays and not driver.replays_by_itself:
        runner.context = Replaying(context, cuda_runtime().handle, libraries.logger(trt).errors)
    return trt, runner


def close_runner(runner: Any) -> None:
    for buffer in runner.output_allocator.buffers.values():  # Polygraphy frees only the inputs
        buffer.free()
    if isinstance(runner.context, Replaying):
        runner.context.forget()
    runner.deactivate()


def _direct_polygraphy_to(backend: Target) -> None:
    """Each of Polygraphy's modules picks its TensorRT when it is first imported."""
    from polygraphy import config
    from polygraphy.datatype import tensorrt as data_types

    switch = driver_of(backend).polygraphy_switch
    if switch == config.USE_TENSORRT_RTX:
        return
    if "polygraphy.backend.trt" in sys.modules:
        raise UsageError(f"this engine needs {backend.title}, and Polygraphy already uses the other in this process")
    config.USE_TENSORRT_RTX = switch
    importlib.reload(data_types)


@functools.cache
def cuda_runtime() -> Any:
    """Polygraphy's wrapper of libcudart. By itself it misses the CUDA 13 wheel, and may take one that is too new."""
    from polygraphy.cuda import wrapper

    variable = "PATH" if os.name == "nt" else "LD_LIBRARY_PATH"
    before = os.environ.get(variable, "")
    os.environ[variable] = os.pathsep.join([*_runtime_folders(), before])
    try:
        return wrapper()
    except OSError as error:
        raise UnavailableError(f"the CUDA runtime cannot be loaded, see `trtmend doctor`: {error}") from None
    finally:
        os.environ[variable] = before
        if not before:
            del os.environ[variable]


def current_gpu() -> int:
    index = ctypes.c_int()
    cuda_runtime().check(cuda_runtime().handle.cudaGetDevice(ctypes.byref(index)))
    return index.value


def _runtime_folders() -> list[str]:
    """Of the newest wheel that the driver runs. Without one, Polygraphy finds the system's toolkit."""
    for cuda, wheel in _RUNTIME_WHEELS.items():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            if (cuda,) <= find_driver().cuda:
                files = importlib.metadata.files(wheel) or []
                return [str(Path(f.locate()).parent) for f in files if f.name.startswith(("libcudart.so", "cudart64"))]
    return []
