"""What is sent to the child process that builds, and what comes back."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path

ALSO_AN_OUTPUT = "__"  # the parser puts this before the name of an input that the model returns as well
Triples = dict[str, dict[str, list[int]]]


def model_name(bound_name: str, known: Container[str]) -> str:
    """The model's name for a network input."""
    return bound_name if bound_name in known else bound_name.removeprefix(ALSO_AN_OUTPUT)


@dataclass(frozen=True, kw_only=True)
class BuildJob:
    backend: str
    model: Path
    engine: Path | None  # where to write it, if it is wanted
    parse_only: bool
    shapes: Triples
    values: Triples
    uses_plugins: bool
    workspace: int | None
    optimization_level: int | None
    target_gpus: tuple[str, ...]
    timing_cache: Path | None
    tf32: bool


@dataclass(frozen=True)
class NetworkTensor:
    name: str
    dtype: str  # TensorRT's name for it
    shape: tuple[int, ...]


@dataclass(kw_only=True)
class BuildResult:
    version: str = ""
    built: bool = False
    parse_errors: list[tuple[str, str, str]] = field(default_factory=list)  # node name, operator, message
    errors: list[str] = field(default_factory=list)
    unranged_inputs: list[str] = field(default_factory=list)  # shape inputs that were given no values
    inputs: list[NetworkTensor] = field(default_factory=list)
    outputs: list[NetworkTensor] = field(default_factory=list)
    timing_cache: bytes | None = None

    @property
    def failed(self) -> bool:
        return bool(self.parse_errors or self.errors)
