"""The options that every verb takes as keyword arguments."""

from __future__ import annotations

import difflib
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from typing import Any

from trtmend.errors import UsageError

PRECISIONS = ("float16", "bfloat16")
PLUGINS = ("BroadcastMul", "ColwiseMul", "BroadcastExpand", "ResizeNearest", "ResizeAntialias", "SwitchLayer")
EVERY = ""  # as a key of an option that goes by name: all names that are not listed
SHAPE_OPTIONS = ("min_shapes", "opt_shapes", "max_shapes", "shapes", "dims", "shape_values")
_COUNTED, _MEASURED = ("launches", "waits"), ("memory", "activation", "weights")  # the parts of a budget
_UNITS = {"": 1 << 20, "b": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
_KEYWORD_OF_FLAG = {"fp16": "precision", "bf16": "precision", "set": "fixed", "val_range": "value_ranges"}


@dataclass(frozen=True, kw_only=True)
class Options:
    # Shapes
    min_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    opt_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    max_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    dims: Mapping[str, int | Sequence[int] | str] = field(default_factory=dict)  # a text is a sum of other dimensions
    shape_values: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    profiles: Sequence[Mapping[str, Any]] = ()  # each holds the options above, which here serve for all
    max_length: int | Mapping[str, int] | None = None

    # Rewriting
    fixed: Mapping[str, Any] = field(default_factory=dict)
    split_on: str | None = None
    plugins: str | Sequence[str] = "none"
    precision: str | None = None
    keep_fp32: str | Sequence[str] = ()
    half_io: bool | str | Sequence[str] = False
    narrow_doubles: bool = False
    pad_outputs: bool = False
    speedups: bool = True
    rules: Sequence[Any] = ()  # what `trtmend.rule` makes

    # Verifying
    verify: bool = True
    inputs: str | PathLike[str] | Sequence[str | PathLike[str] | Mapping[str, Any]] | Mapping[str, Any] = ()
    value_ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)
    atol: float | Mapping[str, float] | None = None
    rtol: float | Mapping[str, float] | None = None
    min_cosine: float | Mapping[str, float] | None = None
    max_mismatch: float | Mapping[str, float] | None = None
    top_k: int | Mapping[str, int] | None = None
    network: bool = False  # for a candidate model: compare its parsed network too
    seed: int = 0
    require_gpu: bool = False
    save_failing: str | PathLike[str] | None = None
    save_inputs: str | PathLike[str] | None = None
    save_outputs: str | PathLike[str] | None = None

    # Building
    backend: str = "auto"  # or a product, with or without a version: "rtx", "tensorrt-10.3"
    workspace: int | None = None  # bytes
    optimization_level: int | None = None
    target_gpus: Sequence[str] = ()
    timing_cache: str | PathLike[str] | None = None
    tf32: bool = False
    budget: str | Mapping[str, int | str] | None = None  # as --budget spells it, or by name
    save_onnx: str | PathLike[str] | None = None
    triton: str | PathLike[str] | None = None
    save_repro: str | PathLike[str] | None = None

    progress: Callable[[str], None] = lambda step: None

    def __post_init__(self) -> None:
        for what, value, choices in (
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
        if (self.keep_fp32 or self.half_io) and not self.precision:
            raise UsageError("--keep-fp32 and --half-io need --fp16 or --bf16")
        if not all(isinstance(length, int) and length > 0 for length in by_name(self.max_length).values()):
            raise UsageError("--max-length must be a positive whole number")
        budget_limits(self.budget)
        for profile in self.profiles:
            check_keywords(profile, SHAPE_OPTIONS, "key of a profile")

    @classmethod
    def of(cls, keywords: Mapping[str, Any], also: Sequence[str] = ()) -> Options:
        """`also` are further keywords that the caller knows, and that are left out here."""
        check_keywords(keywords, [*(field.name for field in fields(cls)), *also], "option")
        return cls(**{name: value for name, value in keywords.items() if name not in also})

    def each_profile(self) -> list[Options]:
        """These options once for each shape profile."""
        merged: Iterable[dict[str, Any]] = (
            {name: {**getattr(self, name), **given} for name, given in p.items()} for p in self.profiles
        )
        return [replace(self, profiles=(), **shapes) for shapes in merged] or [self]

    @property
    def plugin_names(self) -> Sequence[str]:
        if not isinstance(self.plugins, str):
            return self.plugins
        presets = {"none": (), "auto": ("ResizeAntialias", "SwitchLayer"), "all": PLUGINS}
        return presets.get(self.plugins, [name.strip() for name in self.plugins.split(",")])


def by_name(option: Any) -> Mapping[str, Any]:
    """An option that is one value for all names, or a value for each, as the latter."""
    if option is None:
        return {}
    return option if isinstance(option, Mapping) else {EVERY: option}


def value_range_flag(name: str) -> str:
    """For advice: the user fills in the range of this input."""
    return f"--val-range {shlex.quote(f'{name}:[LOW,HIGH]')}"


def byte_size(text: str, flag: str) -> int:
    """A bare number counts MiB, as in trtexec."""
    match = re.fullmatch(r"\s*(\d{1,18}\.?\d*)\s*(?:([kmg])i?b?|(b))?\s*", text.lower())
    if match is None:
        raise UsageError(f"{flag} cannot read '{text}': write it as 512M or 2G")
    return int(float(match[1]) * _UNITS[match[2] or match[3] or ""])


def budget_limits(budget: str | Mapping[str, int | str] | None) -> dict[str, int]:
    """Memory that is given as an integer, and not as text, counts bytes."""
    if isinstance(budget, str):
        entries = (entry.strip().partition("=") for entry in budget.strip("'\" ").split(","))
        budget = {name.strip().lower(): limit.strip() for name, _, limit in entries}
    check_keywords(budget or {}, [*_COUNTED, *_MEASURED], "part of a budget")
    limits = {}
    for name, limit in (budget or {}).items():
        if name in _MEASURED and isinstance(limit, str):
            limits[name] = byte_size(limit, "--budget")
        elif re.fullmatch(r"\d{1,18}", str(limit)):
            limits[name] = int(limit)
        else:
            raise UsageError(f"--budget cannot read '{name}={limit}': write it as launches=200,waits=0,memory=1G")
    return limits


def check_keywords(given: Mapping[str, Any], known: Sequence[str], what: str) -> None:
    for name in given:
        if name not in known:
            [nearest] = difflib.get_close_matches(_KEYWORD_OF_FLAG.get(name, name), known, n=1, cutoff=0)
            raise UsageError(f"unknown {what} '{name}'; the nearest is '{nearest}'")
