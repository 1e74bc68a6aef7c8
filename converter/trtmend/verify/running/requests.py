"""What the child process that runs models is told."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

ONNX_RUNTIME, ONNX_REFERENCE = "ONNX Runtime", "onnx.reference"
PIECEWISE = "ONNX Runtime, with NumPy for the plugin nodes"


@dataclass(frozen=True, kw_only=True)
class Loadable:
    path: Path
    size: int  # of its weights, in bytes
    threads: int
    packs: bool  # its weights are copied into the form that its kernels need; else they stay mapped
    has_plugins: bool  # of other toolkits, which have a reference in NumPy
    unsuited: str  # why ONNX Runtime is not tried, if so
    is_lenient: bool  # onnx.reference is tried on any refusal to load; otherwise an invalid model stays refused
    is_trusted: bool  # ONNX Runtime is not known to miscompute it
