"""The verbs. `model` is a path, a ModelProto or an ONNXProgram; `options` are the fields of `Options`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from trtmend.engine import backends
from trtmend.errors import BudgetError, ConversionError, MismatchError, TrtmendError, UsageError
from trtmend.model import files
from trtmend.model.scratch import Scratch
from trtmend.model.source import Source
from trtmend.options import Options
from trtmend.pipeline.checking import check_model
from trtmend.pipeline.job import Job
from trtmend.pipeline.outcome import Outcome, assemble, last_of
from trtmend.pipeline.producing import Outputs, produce
from trtmend.report import FORMATS, report_paths, write_reports
from trtmend.results import Report

PathLike: TypeAlias = "str | os.PathLike[str]"


def check(model: Any, **options: Any) -> Report:
    """What TensorRT would refuse or get wrong, and the fix. The report is false if the model cannot be converted."""
    return _run("check", [model], options, check_model, (ConversionError, MismatchError, BudgetError))


def rewrite(model: Any, output: PathLike | None = None, **options: Any) -> Report:
    """Repair and verify. The result is `report.model`, and is written to `output` if that is given."""
    return _run("rewrite", [model, output], options, lambda job: produce(job, Outputs(onnx=_path(output))))


def convert(model: Any, output: PathLike | None = None, **options: Any) -> Report:
    """Repair, verify and build. The engine is written to `output`, or else returned as `report.engine`."""

    def work(job: Job) -> Iterator[Outcome]:
        name = Path(output or (model if isinstance(model, (str, os.PathLike)) else "model")).stem
        served = Path(job.options.triton, name) if job.options.triton else None
        return produce(job, Outputs(_path(job.options.save_onnx), _path(output), True, served))

    return _run("convert", [model, output], options, work)


def compare(model: Any, candidate: Any = None, **options: Any) -> Report:
    """Hold a model or an engine file against `model`; with neither, convert first. False if the outputs differ."""
    from trtmend.pipeline.comparing import compare_candidate, require_evidence

    def work(job: Job) -> Iterator[Outcome]:
        if not job.options.verify:
            raise UsageError("compare has nothing to do with --no-verify")
        outputs = Outputs(_path(job.options.save_onnx), builds=True)
        for outcome in produce(job, outputs) if candidate is None else compare_candidate(job, candidate):
            yield outcome
        require_evidence(outcome)

    return _run("compare", [model, candidate], options, work, (MismatchError,))


def explain(model: Any, **options: Any) -> Report:
    """What the engine costs, in `report.cost`, and its steps, in `report.explanation`."""
    from trtmend.pipeline.explaining import explain_engine

    return _run("explain", [model], options, explain_engine)


def bench(model: Any, runs: int = 200, **options: Any) -> Report:
    """The latency of an engine file, or of a model's converted engine beside the stock one where that builds."""
    from trtmend.engine.loading import is_engine
    from trtmend.pipeline.bench import time_engine_file, time_engines

    if is_engine(model):
        return _report("bench", [model], options, lambda settings: time_engine_file(Path(model), settings, runs))
    return _run("bench", [model], options, lambda job: time_engines(job, runs))


def _path(path: PathLike | None) -> Path | None:
    return Path(path) if path else None


def _run(
    command: str,
    arguments: list[Any],
    keywords: dict[str, Any],
    work: Callable[[Job], Iterator[Outcome]],
    returned: tuple[type[TrtmendError], ...] = (),
) -> Report:
    def on_the_model(options: Options) -> Iterator[Outcome]:
        if options.triton and command != "convert":
            raise UsageError("only convert writes a Triton model repository")
        backend = backends.choose(options.backend)
        with Scratch() as scratch:
            yield from work(Job(Source(files.load(arguments[0]), is_shared=options.verify), options, backend, scratch))

    return _report(command, arguments, keywords, on_the_model, returned)


def _report(
    command: str,
    arguments: list[Any],
    keywords: dict[str, Any],
    work: Callable[[Options], Iterator[Outcome]],
    returned: tuple[type[TrtmendError], ...] = (),
) -> Report:
    """Errors carry the report. Those in `returned` are the verb's verdict, and are not raised."""
    model = arguments[0]
    reports: dict[str, Path] = {}

    def progress() -> Iterator[Outcome]:
        reports.update(report_paths(keywords, arguments))
        yield from work(Options.of(keywords, also=list(FORMATS)))

    outcome = last_of(progress())
    report = assemble(command, os.fspath(model) if isinstance(model, (str, os.PathLike)) else "(in memory)", outcome)
    write_reports(report, reports)
    if outcome.error:
        outcome.error.report = report
        if not isinstance(outcome.error, returned):
            raise outcome.error
    return report
