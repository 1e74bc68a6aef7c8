"""What is sent to the child process that builds, and what comes back."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

Triples = dict[str, dict[str, list[int]]]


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
class Binding:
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
    inputs: list[Binding] = field(default_factory=list)
    outputs: list[Binding] = field(default_factory=list)
    timing_cache: bytes | None = None

    @property
    def failed(self) -> bool:
        return bool(self.parse_errors or self.errors)
