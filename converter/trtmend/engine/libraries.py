"""Imports a TensorRT into this process, and makes the objects that all work with it starts from."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
from types import ModuleType
from typing import Any

from trtmend.engine.drivers import driver_of
from trtmend.errors import UnavailableError, UsageError
from trtmend.targets import Target, machines, plans

PLUGIN_LIBRARIES = "TRTMEND_PLUGIN_LIBRARIES"


def load_tensorrt(backend: Target, uses_plugins: bool = False) -> ModuleType:
    """`uses_plugins` registers ours, where this back end takes any."""
    driver = driver_of(backend)
    try:
        trt = importlib.import_module(driver.module)
    except (ImportError, OSError) as error:
        raise UnavailableError(f"{backend.title} cannot be loaded: {error}") from None
    driver.start(trt, logger(trt))
    for library in filter(None, os.environ.get(PLUGIN_LIBRARIES, "").split(os.pathsep)):
        try:
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)  # it registers its plugins as it loads
        except OSError as error:
            raise UsageError(f"{PLUGIN_LIBRARIES} takes absolute paths of libraries that load: {error}") from None
    if uses_plugins and backend.has(machines.PLUGIN_KERNELS):
        import trtmend_plugins

        try:
            trtmend_plugins.register(trt)
        except ImportError as error:
            raise UnavailableError(str(error)) from None
    return trt


def start_builder(backend: Target) -> None:
    new_builder(load_tensorrt(backend))


def register_plugins(backend: Target) -> None:
    load_tensorrt(backend, uses_plugins=True)


def registered_plugins(backend: Target) -> set[str]:
    return {creator.name for creator in load_tensorrt(backend).get_plugin_registry().all_creators}


def imported_version(backend: str) -> str:
    return str(load_tensorrt(Target.named(backend)).__version__)


@functools.cache
def logger(trt: ModuleType) -> Any:
    """TensorRT keeps its first logger for the life of the process. This one lists `errors` and `plan`."""

    class Logger(trt.ILogger):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.errors: list[str] = []
            self.plan: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                self.errors.append(message)
            elif message.startswith((plans.PLAN_START, plans.TOTAL_START)):
                self.plan.append(message)

    return Logger()


def new_builder(trt: ModuleType) -> Any:
    return _started(trt, trt.Builder)


def new_network(trt: ModuleType, builder: Any) -> Any:
    strongly_typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)  # implied from TensorRT 11
    return builder.create_network(0 if strongly_typed is None else 1 << int(strongly_typed))


def new_runtime(trt: ModuleType) -> Any:
    return _started(trt, trt.Runtime)


def _started(trt: ModuleType, create: Any) -> Any:
    errors = logger(trt).errors
    errors.clear()
    try:
        return create(logger(trt))
    except TypeError:  # what the bindings make of a null object
        reason = errors[0] if errors else "it gave no reason"
        raise UnavailableError(f"TensorRT cannot start with this driver: {reason}") from None
