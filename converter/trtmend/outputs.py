"""Runs the pipeline for each wanted result, and writes all the results or none."""

from __future__ import annotations

import contextlib
import os
import shutil
from dataclasses import replace
from pathlib import Path

from trtmend.errors import TrtmendError, UsageError
from trtmend.model import files
from trtmend.model.files import Model, Scratch
from trtmend.options import Options
from trtmend.pipeline import Pipeline
from trtmend.results import Report
from trtmend.splitting import Split, Variant


def produce(
    original: Model,
    options: Options,
    report: Report,
    onnx_output: str | os.PathLike[str] | None = None,
    engine_output: str | os.PathLike[str] | None = None,
    builds: bool = False,
) -> None:
    onnx_path, engine_path = (Path(path) if path else None for path in (onnx_output, engine_output))
    targets = [path for path in (onnx_path, engine_path) if path]
    if onnx_path and engine_path and onnx_path.resolve() == engine_path.resolve():
        raise UsageError("--save-onnx and the output are one file")
    split = Split.of(original, options.split_on) if options.split_on else None
    variants = split.variants if split else [Variant()]
    written = [variant.path(path) for path in targets for variant in variants]
    written += map(Split.manifest_path, targets[-1:] if split else [])
    side_files = [Path(path) for path in (options.timing_cache, options.save_repro, options.save_failing) if path]
    for path in (*written, *side_files):
        files.check_writable(path, original.files())

    with Scratch() as scratch, contextlib.ExitStack() as published:
        staged = {path: published.enter_context(files.publishing(path)) for path in targets}
        engine = scratch.folder / "model.engine" if builds else None
        for variant in variants:
            part = _report_for(variant, report) if split else report
            pipeline = Pipeline(
                original, replace(options, split_on=None, fixed={**options.fixed, **variant.fixed}), part, scratch
            )
            report.backend = pipeline.backend
            try:
                part._rewritten = pipeline.run(engine)
            except TrtmendError as error:
                part.exit_code = error.exit_code
                raise
            if onnx_path:
                part._rewritten.write(variant.path(staged[onnx_path]))
                if files.data_path(variant.path(staged[onnx_path])).exists():
                    written.append(files.data_path(variant.path(onnx_path)))
            if engine and engine_path:
                shutil.move(engine, variant.path(staged[engine_path]))
            elif engine:
                part.engine = engine.read_bytes()
        if split and targets:
            split.write_manifest(staged[targets[-1]])
    report.files += map(str, written)


def _report_for(variant: Variant, whole: Report) -> Report:
    [(name, value)] = variant.fixed.items()
    whole.variants.append(Report(command=whole.command, source=f"{whole.source} with {name}={value}"))
    return whole.variants[-1]
