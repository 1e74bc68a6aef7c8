"""The options that every verb takes as keyword arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any

from trtmend.errors import UsageError

if TYPE_CHECKING:
    from trtmend.rules.rule import Rule

BACKENDS = ("auto", "tensorrt", "rtx")
PRECISIONS = ("float16", "bfloat16")
PLUGINS = ("BroadcastMul", "ColwiseMul", "BroadcastExpand", "ResizeNearest", "ResizeAntialias", "SwitchLayer")
EVERY = ""  # as a key of `atol`, `rtol` or `value_ranges`: all names that are not listed


@dataclass(frozen=True, kw_only=True)
class Options:
    # Shapes
    min_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    opt_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    max_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    dims: Mapping[str, int | Sequence[int]] = field(default_factory=dict)
    shape_values: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    # Rewriting
    fixed: Mapping[str, Any] = field(default_factory=dict)
    split_on: str | None = None
    plugins: str | Sequence[str] = "none"
    precision: str | None = None
    rules: Sequence[Rule] = ()

    # Verifying
    verify: bool = True
    inputs: str | PathLike[str] | Sequence[str | PathLike[str] | Mapping[str, Any]] | Mapping[str, Any] = ()
    value_ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)
    atol: float | Mapping[str, float] | None = None
    rtol: float | Mapping[str, float] | None = None
    seed: int = 0
    require_gpu: bool = False
    save_failing: str | PathLike[str] | None = None

    # Building
    backend: str = "auto"
    workspace: int | None = None  # bytes
    optimization_level: int | None = None
    target_gpus: Sequence[str] = ()
    timing_cache: str | PathLike[str] | None = None
    tf32: bool = False
    save_onnx: str | PathLike[str] | None = None
    save_repro: str | PathLike[str] | None = None

    progress: Callable[[str], None] = lambda step: None

    def __post_init__(self) -> None:
        for what, value, choices in (
            ("back end", self.backend, BACKENDS),
            ("precision", self.precision or PRECISIONS[0], PRECISIONS),
            ("optimisation level", self.optimization_level or 0, range(6)),
            *(("plugin", name, PLUGINS) for name in self.plugin_names),
        ):
            if value not in choices:
                raise UsageError(f"unknown {what} '{value}'; choose from {', '.join(map(str, choices))}")
        if self.require_gpu and not self.verify:
            raise UsageError("--require-gpu asks for the comparison that --no-verify skips")
        if self.split_on in self.fixed:
            raise UsageError(f"input '{self.split_on}' is given to both --set and --split-on")
        if self.seed < 0:
            raise UsageError("the seed must not be negative")

    @property
    def plugin_names(self) -> Sequence[str]:
        if not isinstance(self.plugins, str):
            return self.plugins
        # `auto` takes the kernels that are measured to beat the native form, and none has been timed yet.
        presets = {"none": (), "auto": (), "all": PLUGINS}
        return presets.get(self.plugins, [name.strip() for name in self.plugins.split(",")])
