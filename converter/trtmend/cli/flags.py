"""The flags, in groups that commands share, and their translation into the library's options."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import typer

from trtmend.cli import profiles, values
from trtmend.errors import UsageError
from trtmend.options import byte_size

Repeated = list[str] | None


def _group(topic: str, *rows: tuple[str, Any, str, str]) -> list[inspect.Parameter]:
    """Each row is: spellings, type, what to call the value, help."""
    return [
        inspect.Parameter(
            spellings.split()[0].removeprefix("--").replace("-", "_"),
            inspect.Parameter.KEYWORD_ONLY,
            annotation=kind,
            default=typer.Option(
                False if kind is bool else None,
                *spellings.split(),
                metavar=metavar or None,
                help=text,
                show_default=False,
                rich_help_panel=topic,
            ),
        )
        for spellings, kind, metavar, text in rows
    ]


SHAPES = _group(
    "Shapes",
    ("--min-shapes --minShapes --trt-min-shapes", Repeated, "SHAPES", "The smallest shapes, as x:1x3x8x8,y:1x4."),
    ("--opt-shapes --optShapes --trt-opt-shapes", Repeated, "SHAPES", "The shapes to optimise for."),
    ("--max-shapes --maxShapes --trt-max-shapes", Repeated, "SHAPES", "The largest shapes."),
    ("--shapes --input-shapes", Repeated, "SHAPES", "One shape for min, opt and max."),
    ("--dim", Repeated, "NAME=MIN:OPT:MAX", "The range of a named dimension, or its formula, as total=seq+past."),
    (
        "--shape-values",
        Repeated,
        "NAME=MIN:OPT:MAX",
        "The values of an input that sets sizes, as size=8x8:32x32:64x64.",
    ),
    ("--profile", Repeated, "N", "The shape flags that follow belong to profile N, counted from 0."),
    ("--max-length", Repeated, "N|NAME:N", "The bound of a size computed from data, where the graph gives none."),
)
REWRITING = _group(
    "Rewriting",
    ("--set", Repeated, "NAME=VALUE", "Fix an input to a constant and remove it."),
    ("--split-on", str | None, "NAME", "One result for each value of a flag; NAME=V1,V2 for an integer."),
    ("--narrow-doubles", bool, "", "Accept float32 in place of double, also where that is not shown to be enough."),
    ("--pad-outputs", bool, "", "Outputs whose size follows data get their greatest size, and a count."),
    ("--no-speedups", bool, "", "Only what is needed to build and be right."),
    ("--plugins", str | None, "none|auto|all|NAME,…", "Which patterns become plugin nodes. Default: none."),
)
PRECISION = _group(
    "Lower precision",
    ("--fp16", bool, "", "Compute in float16; inputs and outputs keep their types."),
    ("--bf16", bool, "", "Compute in bfloat16; inputs and outputs keep their types."),
    ("--keep-fp32", Repeated, "PATTERN", "Node names and operator types that stay in float32; * matches anything."),
    ("--half-io", Repeated, "[NAME,…]", "Lower the inputs and outputs too: all, or those named."),
)
VERIFYING = _group(
    "Verifying",
    (
        "--inputs --load-inputs",
        list[Path] | None,
        "PATH",
        "Your own data: .npz, .npy folder, Polygraphy JSON, test_data_set_*.",
    ),
    ("--val-range", Repeated, "RANGE", "Values to generate, as [0,1] or NAME:[0,255]."),
    ("--atol", Repeated, "TOLERANCE", "Absolute tolerance, as 1e-3 or NAME:1e-3. Default: 1e-4 plus measured noise."),
    ("--rtol", Repeated, "TOLERANCE", "Relative tolerance. Default: 1e-3."),
    ("--min-cosine", Repeated, "C", "For a lossy model: the least cosine similarity, as 0.999 or NAME:0.999."),
    ("--max-mismatch", Repeated, "SHARE", "For a lossy model: the share of elements that may differ, as 0.01."),
    ("--top-k", Repeated, "K", "For a lossy model: the K largest scores must be of the same classes."),
    ("--seed", int | None, "N", "Seed of the generated inputs. Default: 0."),
    ("--save-failing", Path | None, "F.npz", "Where to save a failing feed. Default: the temporary folder."),
    ("--save-inputs", Path | None, "F.json", "Save every feed, for `polygraphy run --load-inputs`."),
    ("--save-outputs", Path | None, "F.json", "Save every result, for `polygraphy run --load-outputs`."),
)
NO_VERIFY = _group("Verifying", ("--no-verify", bool, "", "Skip the comparison, and any trial build."))
NETWORK = _group(
    "Verifying", ("--network", bool, "", "Also compare the network that TensorRT parses from CANDIDATE.onnx.")
)
REQUIRE_GPU = _group("Verifying", ("--require-gpu", bool, "", "Exit 4 unless the engine is run and compared."))
BUILDING = _group(
    "Building",
    (
        "--backend",
        str | None,
        "auto|tensorrt|rtx[-VERSION]",
        "auto: standard TensorRT where it is installed, else TensorRT-RTX. With a version, as tensorrt-10.3, the model"
        " is repaired for that one, whatever is installed.",
    ),
    ("--workspace", str | None, "SIZE", "Scratch memory that layers may use, as 512M or 2G."),
    ("--optimization-level --builderOptimizationLevel", int | None, "0-5", "TensorRT's optimisation level."),
    ("--target-gpu", Repeated, "SM", "TensorRT-RTX: build for sm86, sm89, sm120, … or current."),
    ("--timing-cache --timingCacheFile", Path | None, "FILE", "Read this timing cache, and update it."),
    ("--tf32", bool, "", "Allow TF32 products: faster, with errors near 1e-3."),
    ("--budget", Repeated, "LIMITS", "Exit 5 if one run costs more, as launches=200,waits=0,memory=1G."),
    ("--save-repro", Path | None, "F.onnx", "If the build fails, save a small model that fails in the same way."),
)
TRITON = _group("Building", ("--triton", Path | None, "FOLDER", "Also write a Triton model repository."))
SAVE_ONNX = _group("Building", ("--save-onnx", Path | None, "F.onnx", "Also write the rewritten model."))
REPORTS = _group(
    "Reports",
    ("--report", Path | None, "F.json", "The findings for programs."),
    ("--junit", Path | None, "F.xml", "The findings for CI."),
    ("--markdown", Path | None, "F.md", "The findings for a job summary."),
    ("--html", Path | None, "F.html", "The findings for people, on one self-contained page."),
    ("--verbose -v", bool, "", "List every node, not just a few for each cause."),
)

_AS_GIVEN = (
    "split_on", "plugins", "inputs", "seed", "save_failing", "require_gpu", "backend", "optimization_level",
    "timing_cache", "tf32", "save_repro", "save_onnx", "network", "save_inputs", "save_outputs", "narrow_doubles",
    "pad_outputs", "triton",
)  # fmt: skip


def to_options(flags: Mapping[str, Any]) -> dict[str, Any]:
    def words(name: str) -> list[str]:
        return flags.get(name) or []

    if flags["fp16"] and flags["bf16"]:
        raise UsageError("give one of --fp16 and --bf16")
    options = {name: flags[name] for name in _AS_GIVEN if flags.get(name) is not None}
    return (
        options
        | _shape_options(flags)
        | {
            "profiles": [_shape_options(profile) for profile in profiles.unpack(words("profile"))],
            "max_length": values.counts("--max-length", words("max_length")),
            "keep_fp32": values.names(words("keep_fp32")),
            "half_io": values.ALL in words("half_io") or values.names(words("half_io")),
            "min_cosine": values.tolerances("--min-cosine", words("min_cosine")),
            "max_mismatch": values.tolerances("--max-mismatch", words("max_mismatch")),
            "top_k": values.counts("--top-k", words("top_k")),
            "fixed": values.assignments(words("set")),
            "precision": "float16" if flags["fp16"] else "bfloat16" if flags["bf16"] else None,
            "speedups": not flags.get("no_speedups"),
            "verify": not flags.get("no_verify"),
            "value_ranges": values.value_ranges(words("val_range")),
            "atol": values.tolerances("--atol", words("atol")),
            "rtol": values.tolerances("--rtol", words("rtol")),
            "workspace": byte_size(flags["workspace"], "--workspace") if flags["workspace"] else None,
            "budget": ",".join(words("budget")) or None,
            "target_gpus": [name.strip() for word in words("target_gpu") for name in word.split(",")],
        }
    )


def _shape_options(flags: Mapping[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {
        name: values.shapes(f"--{name.replace('_', '-')}", flags.get(name) or [])
        for name in ("min_shapes", "opt_shapes", "max_shapes", "shapes")
    }
    options["dims"] = values.dimensions(flags.get("dim") or [])
    options["shape_values"] = values.shape_values(flags.get("shape_values") or [])
    return options
