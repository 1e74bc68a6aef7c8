"""Times the converted engine beside the one that TensorRT builds from the untouched model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trtmend.engine import backends, child
from trtmend.errors import ConversionError, UnavailableError, UsageError
from trtmend.pipeline import attempts
from trtmend.pipeline.diagnosis import failure_text
from trtmend.pipeline.job import Job
from trtmend.pipeline.mend import mend
from trtmend.pipeline.outcome import Outcome
from trtmend.pipeline.stages import run_stages
from trtmend.results import Timing
from trtmend.verify.gate import Gate


def time_engines(job: Job, runs: int) -> Iterator[Outcome]:
    options = job.options
    if runs < 1 or options.split_on:
        raise UsageError("bench needs at least one run, and times one engine: use --set in place of --split-on")
    if reason := backends.why_cannot_run(job.backend):
        raise UnavailableError(reason)
    engines = {"trtmend": job.scratch.folder / "converted.engine", "stock": job.scratch.folder / "stock.engine"}
    for outcome in run_stages(replace(job, engine=engines["trtmend"])):
        yield outcome
    options.progress("Building the stock engine")
    mended = mend(job.original, replace(options, plugins="none"), job.backend)
    stock = attempts.attempt(job, job.original, mended, engines["stock"])
    if not stock.built:
        del engines["stock"]
        reason = failure_text(stock) if stock.failed else "it needs more ranges"
        outcome = replace(outcome, notes=[f"The stock engine does not build: {reason}"])
    feed = Gate(job.original, None, mended.record, options, job.scratch).typical_feed()
    timings = []
    for name, engine in engines.items():
        options.progress(f"Timing the {name} engine")
        try:
            seconds = child.call("trtmend.engine.runtime:measure", job.backend.name, engine, feed, runs)
        except child.Crashed as crash:
            raise ConversionError(f"the {name} engine crashed: {crash}") from None
        median, p99 = map(float, np.percentile(seconds, [50, 99]) * 1000)
        timings.append(Timing(engine=name, median_ms=median, p99_ms=p99, runs_per_second=len(seconds) / sum(seconds)))
    yield replace(outcome, timings=timings)
