"""Repairs ONNX models that TensorRT refuses or miscomputes, builds the engine, and verifies it."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from trtmend.errors import BudgetError, ConversionError, MismatchError, TrtmendError, UnavailableError, UsageError
from trtmend.version import VERSION

if TYPE_CHECKING:
    from trtmend.api import bench, check, compare, convert, explain, rewrite
    from trtmend.engine.loading import load
    from trtmend.results import Finding, Report
    from trtmend.rewriting.rule import Site, rule

__version__ = VERSION
__all__ = [
    "BudgetError",
    "ConversionError",
    "Finding",
    "MismatchError",
    "Report",
    "Site",
    "TrtmendError",
    "UnavailableError",
    "UsageError",
    "bench",
    "check",
    "compare",
    "convert",
    "explain",
    "load",
    "rewrite",
    "rule",
]

_HOMES = {
    "load": "engine.loading",
    "Finding": "results",
    "Report": "results",
    "Site": "rewriting.rule",
    "rule": "rewriting.rule",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `trtmend --help` does not wait for ONNX."""
    if name not in __all__:
        raise AttributeError(f"module 'trtmend' has no attribute '{name}'")
    return getattr(importlib.import_module(f"trtmend.{_HOMES.get(name, 'api')}"), name)
