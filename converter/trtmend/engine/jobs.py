"""What is sent to the child process that builds, and what comes back."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trtmend.engine.plan import Plan
from trtmend.results import Binding
from trtmend.targets import Target

ALSO_AN_OUTPUT = "__"  # the parser puts this before the name of an input that the model returns as well
_TYPE_NAMES = {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16", "FP8": "float8_e4m3fn"}
Triples = dict[str, dict[str, list[int]]]


def model_name(bound_name: str, known: Container[str]) -> str:
    """The model's name for a network input."""
    return bound_name if bound_name in known else bound_name.removeprefix(ALSO_AN_OUTPUT)


def type_name(dtype: Any) -> str:
    """NumPy's name for a type of TensorRT."""
    return _TYPE_NAMES.get(dtype.name, dtype.name.lower())


@dataclass(frozen=True)
class BuildProfile:
    shapes: Triples
    values: Triples  # of the inputs whose values are sizes


@dataclass(frozen=True, kw_only=True)
class BuildJob:
    backend: Target
    model: Path
    engine: Path | None = None  # where to write it, if it is wanted
    parse_only: bool = False
    profiles: tuple[BuildProfile, ...]
    # NumPy's names for the model's own types, where the engine must bind others
    output_types: dict[str, str] = field(default_factory=dict)
    padded: dict[str, list[int]] = field(default_factory=dict)  # outputs, with the axes that their counts give
    inspects: bool = False  # a GPU can load the engine, to list its steps
    uses_plugins: bool = False
    workspace: int | None = None
    optimization_level: int | None = None
    target_gpus: tuple[str, ...] = ()
    timing_cache: Path | None = None
    tf32: bool = False


@dataclass(kw_only=True)
class BuildResult:
    version: str = ""
    built: bool = False
    parse_errors: list[tuple[str, str, str]] = field(default_factory=list)  # node name, operator, message
    errors: list[str] = field(default_factory=list)
    unranged_inputs: list[str] = field(default_factory=list)  # shape inputs that were given no values
    inputs: list[Binding] = field(default_factory=list)
    outputs: list[Binding] = field(default_factory=list)
    plan: Plan | None = None
    timing_cache: bytes | None = None

    @property
    def failed(self) -> bool:
        return bool(self.parse_errors or self.errors)
