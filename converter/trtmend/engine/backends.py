"""Which TensorRT is installed, and which GPU it could use."""

from __future__ import annotations

import importlib.util
from dataclasses import dataclass

from trtmend.engine import child

MODULES = {"tensorrt": "tensorrt", "rtx": "tensorrt_rtx"}
TITLES = {"tensorrt": "TensorRT", "rtx": "TensorRT-RTX"}
STANDARD_EXTRA = "the extra trtmend[tensorrt]"
_RTX_CAPABILITIES = {(7, 5), (8, 0), (8, 6), (8, 9)}


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]


def is_installed(backend: str) -> bool:
    return importlib.util.find_spec(MODULES[backend]) is not None


def choose(asked: str) -> str:
    """With nothing installed, models are repaired for TensorRT-RTX, the stricter of the two."""
    return asked if asked != "auto" else "tensorrt" if is_installed("tensorrt") else "rtx"


def find_gpu() -> Gpu | None:
    found = child.call("trtmend.engine.device:first_gpu") if importlib.util.find_spec("cuda") else None
    return Gpu(*found) if found else None


def why_cannot_build(backend: str) -> str | None:
    if not is_installed(backend):
        remedy = STANDARD_EXTRA if backend == "tensorrt" else "tensorrt-rtx, which exists for x86-64 Linux and Windows"
        return f"{TITLES[backend]} is not installed: install {remedy}"
    if backend == "tensorrt" and find_gpu() is None:
        return "standard TensorRT needs a GPU to build, and none was found; --backend rtx builds without one"
    return None


def why_cannot_run(backend: str) -> str | None:
    gpu = find_gpu()
    if gpu is None:
        return "the engine was not run, because that needs a GPU and none was found"
    if backend == "rtx" and gpu.capability not in _RTX_CAPABILITIES and gpu.capability[0] != 12:
        return (
            f"the engine was not run, because TensorRT-RTX does not support this GPU ({gpu.name}, compute capability"
            f" {gpu.capability[0]}.{gpu.capability[1]}): install standard TensorRT with {STANDARD_EXTRA}"
        )
    return None if is_installed(backend) else why_cannot_build(backend)
