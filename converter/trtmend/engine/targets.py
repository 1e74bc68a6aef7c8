"""The GPUs that TensorRT-RTX builds for."""

from __future__ import annotations

from collections.abc import Sequence

from trtmend.engine.device import Gpu
from trtmend.errors import UnavailableError, UsageError

PORTABLE = ("sm80", "sm86", "sm89", "sm120")  # what an engine runs on when no target is named
TURING = "sm75"
SUPPORTED = (TURING, *PORTABLE, "sm121")
CURRENT = "current"


def needs_its_own_engine(gpu: Gpu) -> bool:
    return gpu.target in SUPPORTED and gpu.target not in PORTABLE


def named(asked: Sequence[str], gpu: Gpu | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_target(word, gpu) for word in asked))


def _target(word: str, gpu: Gpu | None) -> str:
    if word.lower() == CURRENT:
        if gpu is None or gpu.target not in SUPPORTED:
            raise UnavailableError(
                f"--target-gpu current needs a GPU that TensorRT-RTX supports, and has {gpu or 'none'}"
            )
        return gpu.target
    target = "sm" + word.lower().removeprefix("sm").replace("_", "").replace(".", "")
    if target not in SUPPORTED:
        raise UsageError(f"unknown target GPU '{word}'; choose from {', '.join([CURRENT, *SUPPORTED])}")
    return target
