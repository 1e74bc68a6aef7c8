"""The verbs. `model` is a path, a ModelProto or an ONNXProgram; `options` are the fields of `Options`."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from trtmend.engine import backends
from trtmend.errors import ConversionError, MismatchError, TrtmendError, UnavailableError, UsageError
from trtmend.model import files
from trtmend.model.files import Model, Scratch
from trtmend.model.record import Record
from trtmend.options import Options
from trtmend.pipeline import Pipeline, compare_models, settle
from trtmend.results import Report

PathLike: TypeAlias = "str | os.PathLike[str]"
_MODEL_SUFFIXES = (".onnx", *files.TEXT_SUFFIXES)


def check(model: Any, **options: Any) -> Report:
    """What TensorRT would refuse or get wrong, and the fix. The report is false if the model cannot be converted."""
    with _reporting("check", model, returned=(ConversionError, MismatchError)) as report:
        _produce(files.load(model), Options(**options), report, None, builds=False)
    return report


def rewrite(model: Any, output: PathLike | None = None, **options: Any) -> Report:
    """Repair and verify. The result is `report.model`, and is written to `output` if that is given."""
    with _reporting("rewrite", model) as report:
        _produce(files.load(model), Options(**options), report, output, builds=False)
    return report


def convert(model: Any, output: PathLike | None = None, **options: Any) -> Report:
    """Repair, verify and build. The engine is written to `output`, or else returned as `report.engine`."""
    with _reporting("convert", model) as report:
        _produce(files.load(model), Options(**options), report, output, builds=True)
    return report


def compare(model: Any, candidate: Any = None, **options: Any) -> Report:
    """Hold a model or an engine file against `model`; with neither, convert first. False if the outputs differ."""
    with _reporting("compare", model, returned=(MismatchError,)) as report:
        original, settings = files.load(model), Options(**options)
        if not settings.verify:
            raise UsageError("compare has nothing to do with --no-verify")
        if candidate is None:
            _produce(original, settings, report, None, builds=True)
        else:
            _compare(original, candidate, settings, report)
        for step in (
            step for part in report.variants or [report] for step in (part.onnx_comparison, part.engine_comparison)
        ):
            if step.dropped_feeds and not step.feeds:
                raise UsageError(step.message)
    return report


def bench(model: Any, runs: int = 200, **options: Any) -> Report:
    """The latency of the converted engine, beside the stock engine's where that builds."""
    from trtmend.engine.timing import time_engines

    with _reporting("bench", model) as report:
        time_engines(files.load(model), Options(**options), report, runs)
    return report


@contextlib.contextmanager
def _reporting(command: str, model: Any, returned: tuple[type[TrtmendError], ...] = ()) -> Iterator[Report]:
    """Errors carry the report. Those in `returned` are the verb's verdict, and are not raised."""
    report = Report(
        command=command, source=os.fspath(model) if isinstance(model, (str, os.PathLike)) else "(in memory)"
    )
    try:
        yield report
    except TrtmendError as error:
        report.error, report.exit_code, error.report = str(error), error.exit_code, report
        for part in (report, *report.variants):
            part.engine = part._rewritten = None
        if not isinstance(error, returned):
            raise


def _produce(original: Model, options: Options, report: Report, output: PathLike | None, builds: bool) -> None:
    onnx_path, engine_path = (
        Path(path) if path else None for path in ((options.save_onnx, output) if builds else (output, None))
    )
    targets = [path for path in (onnx_path, engine_path) if path]
    if onnx_path and engine_path and onnx_path.resolve() == engine_path.resolve():
        raise UsageError("--save-onnx and the output are one file")
    variants: list[tuple[Any, Options, Report]] = [(None, options, report)]
    written = list(targets)
    if options.split_on:
        from trtmend import splitting

        flag, values = splitting.flag_values(original, options.split_on)
        report.variants = [
            Report(command=report.command, source=f"{report.source} with {flag}={value}") for value in values
        ]
        variants = [
            (value, replace(options, split_on=None, fixed={**options.fixed, flag: value}), part)
            for value, part in zip(values, report.variants, strict=True)
        ]
        written = [splitting.variant_path(path, value) for path in targets for value in values]
        written += map(splitting.manifest_path, targets[-1:])
    side_files = [Path(path) for path in (options.timing_cache, options.save_repro, options.save_failing) if path]
    for path in (*written, *side_files):
        files.check_writable(path, original.files())

    with Scratch() as scratch, contextlib.ExitStack() as published:
        staged = {path: published.enter_context(files.publishing(path)) for path in targets}

        def destination(path: Path, value: Any) -> Path:
            return splitting.variant_path(staged[path], value) if options.split_on else staged[path]

        for value, settings, part in variants:
            engine = scratch.folder / "model.engine" if builds else None
            try:
                part._rewritten = Pipeline(original, settings, part, scratch).run(engine)
            except TrtmendError as error:
                part.exit_code = error.exit_code
                raise
            finally:
                report.backend = part.backend
            if onnx_path:
                part._rewritten.write(destination(onnx_path, value))
                if (weights := files.data_path(destination(onnx_path, value))).exists():
                    written.append(onnx_path.with_name(weights.name))
            if engine and engine_path:
                shutil.move(engine, destination(engine_path, value))
            elif engine:
                part.engine = engine.read_bytes()
        if options.split_on and targets:
            splitting.manifest_path(staged[targets[-1]]).write_text(
                splitting.manifest(flag, values, targets[-1]), encoding="utf-8"
            )
    report.files += map(str, written)


def _compare(original: Model, candidate: Any, options: Options, report: Report) -> None:
    from trtmend.verify.gate import Gate

    if options.split_on or options.plugin_names or (options.precision and not _is_engine(candidate)):
        raise UsageError("--split-on, --plugins, --fp16 and --bf16 apply when compare converts the model itself")
    with Scratch() as scratch:
        if _is_engine(candidate):
            if not Path(candidate).is_file():
                raise UsageError(f"cannot read '{candidate}': no such file")
            report.backend = backends.choose(options.backend)
            if reason := backends.why_cannot_run(report.backend):
                report.engine_comparison.message = reason
                raise UnavailableError(reason)
            report.onnx_comparison.message = report.build.message = "the candidate is an engine"
            gate = Gate(original, None, Record(precision=options.precision), options, scratch)
            report.engine_comparison = gate.compare_engine(report.backend, Path(candidate))
        else:
            other = files.load(candidate)
            record = Record.read(other.proto)
            report.changed_types, report.fixed_inputs, report.relied_on_ranges = (
                record.types,
                record.fixed,
                record.ranges,
            )
            report.build.message = report.engine_comparison.message = "the candidate is an ONNX model"
            report.onnx_comparison = compare_models(
                Gate(original, other, record, options, scratch), other, record.precision
            )
    settle(report, options)


def _is_engine(candidate: Any) -> bool:
    return isinstance(candidate, (str, os.PathLike)) and Path(candidate).suffix.lower() not in _MODEL_SUFFIXES
