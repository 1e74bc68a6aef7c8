"""The verbs. `model` is a path, a ModelProto or an ONNXProgram; `options` are the fields of `Options`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from trtmend.engine import backends
from trtmend.errors import ConversionError, MismatchError, TrtmendError, UnavailableError, UsageError
from trtmend.model import files
from trtmend.model.files import Model, Scratch
from trtmend.model.record import Record
from trtmend.options import Options
from trtmend.outputs import produce
from trtmend.pipeline import compare_models, settle
from trtmend.results import Report

PathLike: TypeAlias = "str | os.PathLike[str]"
_MODEL_SUFFIXES = (".onnx", *files.TEXT_SUFFIXES)


def check(model: Any, **options: Any) -> Report:
    """What TensorRT would refuse or get wrong, and the fix. The report is false if the model cannot be converted."""
    with _reporting("check", model, returned=(ConversionError, MismatchError)) as report:
        produce(files.load(model), Options(**options), report)
    return report


def rewrite(model: Any, output: PathLike | None = None, **options: Any) -> Report:
    """Repair and verify. The result is `report.model`, and is written to `output` if that is given."""
    with _reporting("rewrite", model) as report:
        produce(files.load(model), Options(**options), report, onnx_output=output)
    return report


def convert(model: Any, output: PathLike | None = None, **options: Any) -> Report:
    """Repair, verify and build. The engine is written to `output`, or else returned as `report.engine`."""
    with _reporting("convert", model) as report:
        settings = Options(**options)
        produce(files.load(model), settings, report, settings.save_onnx, output, builds=True)
    return report


def compare(model: Any, candidate: Any = None, **options: Any) -> Report:
    """Hold a model or an engine file against `model`; with neither, convert first. False if the outputs differ."""
    with _reporting("compare", model, returned=(MismatchError,)) as report:
        original, settings = files.load(model), Options(**options)
        if not settings.verify:
            raise UsageError("compare has nothing to do with --no-verify")
        if candidate is None:
            produce(original, settings, report, settings.save_onnx, builds=True)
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


def _compare(original: Model, candidate: Any, options: Options, report: Report) -> None:
    from trtmend.verify.gate import Gate

    if options.split_on or options.plugin_names:
        raise UsageError("--split-on and --plugins apply when compare converts the model itself")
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
            record.precision = options.precision or record.precision
            report.changed_types, report.fixed_inputs = record.types, record.fixed
            report.relied_on_ranges = record.ranges
            report.build.message = report.engine_comparison.message = "the candidate is an ONNX model"
            report.onnx_comparison = compare_models(
                Gate(original, other, record, options, scratch), other, record.precision
            )
    settle(report, options)


def _is_engine(candidate: Any) -> bool:
    return isinstance(candidate, (str, os.PathLike)) and Path(candidate).suffix.lower() not in _MODEL_SUFFIXES
