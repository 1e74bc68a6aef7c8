"""Times the converted engine beside the one that TensorRT builds from the untouched model."""

from __future__ import annotations

import numpy as np

from trtmend.engine import backends, child
from trtmend.engine.building import failure_text
from trtmend.errors import ConversionError, UnavailableError, UsageError
from trtmend.model.files import Model, Scratch
from trtmend.options import Options
from trtmend.pipeline import Pipeline
from trtmend.results import Report, Timing
from trtmend.verify.gate import Gate


def time_engines(original: Model, options: Options, report: Report, runs: int) -> None:
    if runs < 1 or options.split_on:
        raise UsageError("bench needs at least one run, and times one engine: use --set in place of --split-on")
    if reason := backends.why_cannot_run(backends.choose(options.backend)):
        raise UnavailableError(reason)
    with Scratch() as scratch:
        pipeline = Pipeline(original, options, report, scratch)
        engines = {"trtmend": scratch.folder / "converted.engine", "stock": scratch.folder / "stock.engine"}
        pipeline.run(engines["trtmend"])
        options.progress("Building the stock engine")
        stock = pipeline.builder.build(original, pipeline.mended, engines["stock"])
        if not stock.built:
            del engines["stock"]
            report.notes.append(
                f"The stock engine does not build: {failure_text(stock) if stock.failed else 'it needs more ranges'}"
            )
        feed = Gate(original, None, pipeline.mended.record, options, scratch).typical_feed()
        for name, engine in engines.items():
            options.progress(f"Timing the {name} engine")
            try:
                seconds = child.call("trtmend.engine.runtime:measure", pipeline.backend, engine, feed, runs)
            except child.Crashed as crash:
                raise ConversionError(f"the {name} engine crashed: {crash}") from None
            median, p99 = np.percentile(seconds, [50, 99]) * 1000
            report.timings.append(
                Timing(
                    engine=name, median_ms=float(median), p99_ms=float(p99), runs_per_second=len(seconds) / sum(seconds)
                )
            )
