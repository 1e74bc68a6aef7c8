"""Which TensorRT is installed, and which GPU it could use."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import importlib.util
from dataclasses import dataclass, replace

from trtmend.engine import child
from trtmend.legality.backend import BUILDS_WITHOUT_GPU, RTX, TENSORRT, Backend

MODULES = {backend.name: backend.module for backend in (TENSORRT, RTX)}
TITLES = {backend.name: backend.title for backend in (TENSORRT, RTX)}
STANDARD_EXTRA = "the extra trtmend[tensorrt]"
_RTX_CAPABILITIES = {(7, 5), (8, 0), (8, 6), (8, 9)}


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]


def is_installed(backend: Backend) -> bool:
    return importlib.util.find_spec(backend.module) is not None


def choose(asked: str) -> Backend:
    """With nothing installed, models are repaired for TensorRT-RTX, the stricter of the two."""
    backend = TENSORRT if asked == "tensorrt" or (asked == "auto" and is_installed(TENSORRT)) else RTX
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return replace(backend, version=tuple(map(int, importlib.metadata.version(backend.module).split(".")[:2])))
    return backend


@functools.cache
def find_gpu() -> Gpu | None:
    found = child.call("trtmend.engine.device:first_gpu") if importlib.util.find_spec("cuda") else None
    return Gpu(*found) if found else None


def why_cannot_build(backend: Backend) -> str | None:
    if not is_installed(backend):
        remedy = (
            STANDARD_EXTRA if backend.name == "tensorrt" else "tensorrt-rtx, which exists for x86-64 Linux and Windows"
        )
        return f"{backend.title} is not installed: install {remedy}"
    if not backend.has(BUILDS_WITHOUT_GPU) and find_gpu() is None:
        return "standard TensorRT needs a GPU to build, and none was found; --backend rtx builds without one"
    return None


def why_cannot_run(backend: Backend) -> str | None:
    gpu = find_gpu()
    if gpu is None:
        return "the engine was not run, because that needs a GPU and none was found"
    if backend.name == "rtx" and gpu.capability not in _RTX_CAPABILITIES and gpu.capability[0] != 12:
        return (
            f"the engine was not run, because TensorRT-RTX does not support this GPU ({gpu.name}, compute capability"
            f" {gpu.capability[0]}.{gpu.capability[1]}): install standard TensorRT with {STANDARD_EXTRA}"
        )
    return None if is_installed(backend) else why_cannot_build(backend)
