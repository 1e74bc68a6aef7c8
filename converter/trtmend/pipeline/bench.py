"""Times engines: one that exists, or the converted one beside that which TensorRT builds from the untouched model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from trtmend.engine import backends, running
from trtmend.engine.loading import EngineFiles
from trtmend.errors import UnavailableError, UsageError
from trtmend.options import Options
from trtmend.pipeline import attempts
from trtmend.pipeline.diagnosis import failure_text
from trtmend.pipeline.job import Job
from trtmend.pipeline.outcome import Outcome
from trtmend.pipeline.stages import run_stages
from trtmend.results import Timing
from trtmend.verify.feeds import saved
from trtmend.verify.gate import Gate

_ONLY_FOR_A_MODEL = (
    "min_shapes", "max_shapes", "dims", "shape_values", "profiles", "fixed", "split_on", "plugin_names", "precision",
    "workspace", "optimization_level", "target_gpus", "timing_cache", "tf32",
)  # fmt: skip


def time_engine_file(engine: Path, options: Options, runs: int) -> Iterator[Outcome]:
    """On the user's inputs or shapes, or else at the opt shapes of each profile."""
    _check_runs(runs)
    if any(getattr(options, name) for name in _ONLY_FOR_A_MODEL):
        raise UsageError("an engine is timed as it was built: only --inputs, --shapes and --backend apply to it")
    backend = EngineFiles.of(engine).runtime(options.backend)
    yield Outcome(backend)
    options.progress("Timing the engine")
    with running.opened(backend, engine, specialised=True) as opened:
        feeds = [dict(feed) for _, feed in saved.read_feeds(options.inputs, opened.input_names)]
        measured = opened.measure(feeds, {**options.shapes, **options.opt_shapes}, runs)
    names = {label: f"{engine.name} ({label})" if label else engine.name for label in measured}
    yield Outcome(backend, timings=[_timing(names[label], seconds) for label, seconds in measured.items()])


def time_engines(job: Job, runs: int) -> Iterator[Outcome]:
    options = job.options
    _check_runs(runs)
    if options.split_on:
        raise UsageError("bench times one engine of a model: use --set in place of --split-on")
    if reason := backends.why_cannot_run(job.backend, options.target_gpus):
        raise UnavailableError(reason)
    engines = {"trtmend": job.scratch.folder / "converted.engine", "stock": job.scratch.folder / "stock.engine"}
    for outcome in run_stages(replace(job, engine=engines["trtmend"])):
        yield outcome
    options.progress("Building the stock engine")
    draft = outcome.draft
    assert draft
    stock = attempts.attempt(draft.untouched(engines["stock"]))
    if not stock.built:
        del engines["stock"]
        reason = failure_text(stock) if stock.failed else "it needs more ranges"
        outcome = replace(outcome, draft=draft.noting(f"The stock engine does not build: {reason}"))
    feed = Gate(job.source, None, draft.record, options, job.scratch).typical_feed()
    timings = []
    for name, engine in engines.items():
        options.progress(f"Timing the {name} engine")
        try:
            with running.opened(job.backend, engine, specialised=True) as opened:
                [seconds] = opened.measure([opened.taken_from(feed)], {}, runs).values()
        except running.CannotLoad as error:
            raise UnavailableError(str(error)) from None
        timings.append(_timing(name, seconds))
    yield replace(outcome, timings=timings)


def _check_runs(runs: int) -> None:
    if runs < 1:
        raise UsageError("bench needs at least one run")


def _timing(name: str, seconds: list[float]) -> Timing:
    median, p99 = map(float, np.percentile(seconds, [50, 99]) * 1000)
    return Timing(engine=name, median_ms=median, p99_ms=p99, runs_per_second=len(seconds) / max(sum(seconds), 1e-9))
