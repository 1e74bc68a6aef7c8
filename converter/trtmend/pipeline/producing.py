"""Runs the stages for each wanted result, and writes all the results or none."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from trtmend.errors import UsageError
from trtmend.model.publishing import check_writable, data_path, publishing
from trtmend.pipeline import triton
from trtmend.pipeline.job import Job
from trtmend.pipeline.outcome import Outcome, last_of
from trtmend.pipeline.stages import run_stages
from trtmend.pipeline.variants import Split, Variant


@dataclass(frozen=True)
class Outputs:
    onnx: Path | None = None
    engine: Path | None = None
    builds: bool = False  # an engine is needed, even if it is not written
    served: Path | None = None  # the model's folder in a Triton repository

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.onnx, self.engine) if path]


def produce(job: Job, outputs: Outputs) -> Iterator[Outcome]:
    split = Split.of(job.source, job.options.split_on) if job.options.split_on else None
    variants = split.variants if split else [Variant()]
    written = [variant.path(path) for path in outputs.paths for variant in variants]
    if split and outputs.paths:
        written.append(Split.manifest_path(outputs.paths[-1]))
    _check_paths(job, outputs, written)

    with contextlib.ExitStack() as published:
        onnx_twin, engine_twin = (
            path and published.enter_context(publishing(path)) for path in (outputs.onnx, outputs.engine)
        )
        staged = Outputs(onnx_twin, engine_twin, outputs.builds)
        parts: list[tuple[str, Outcome]] = []
        for variant in variants:
            part = _produce_one(job, variant, staged)
            parts.append((variant.label, part))
            yield (outcome := Outcome(job.backend, variants=parts) if split else part)
            if part.error:
                raise part.error
            if staged.onnx and outputs.onnx and data_path(variant.path(staged.onnx)).exists():
                written.append(data_path(variant.path(outputs.onnx)))
        if split and staged.paths:
            split.write_manifest(staged.paths[-1])
        if outputs.served:
            written += _serve(outputs.served, staged, variants, [part for _, part in parts])
    yield replace(outcome, files=list(map(str, written)))


def _serve(folder: Path, staged: Outputs, variants: list[Variant], parts: list[Outcome]) -> list[Path]:
    configs = [triton.config_of(part.draft) for part in parts if part.draft]
    folders = [variant.path(folder.with_name(f"{folder.name}.plan")).with_suffix("") for variant in variants]
    for variant, part, own, config in zip(variants, parts, folders, configs, strict=True):
        triton.write_model(own, variant.path(staged.engine) if staged.engine else part.engine or b"", config)
    return [file for own in folders for file in triton.files_of(own)]


def _check_paths(job: Job, outputs: Outputs, written: list[Path]) -> None:
    options = job.options
    if outputs.onnx and outputs.engine and outputs.onnx.resolve() == outputs.engine.resolve():
        raise UsageError("--save-onnx and the output are one file")
    if outputs.served:
        triton.check_repository(outputs.served)
    side_files = [
        Path(path)
        for path in (
            options.timing_cache,
            options.save_repro,
            options.save_failing,
            options.save_inputs,
            options.save_outputs,
        )
        if path
    ]
    for path in (*written, *side_files):
        check_writable(path, job.original.files())


def _produce_one(job: Job, variant: Variant, staged: Outputs) -> Outcome:
    options = replace(job.options, split_on=None, fixed={**job.options.fixed, **variant.fixed})
    engine = job.scratch.folder / "model.engine" if staged.builds else None
    outcome = last_of(run_stages(replace(job, options=options, engine=engine)))
    if outcome.error or not outcome.draft:
        return outcome
    if options.triton:
        outcome = replace(outcome, draft=outcome.draft.noting(*triton.notes_on(outcome.draft)))
    if staged.onnx and outcome.draft:
        outcome.draft.model.write(variant.path(staged.onnx))
    if engine and staged.engine:
        shutil.move(engine, variant.path(staged.engine))
    elif engine:
        return replace(outcome, engine=engine.read_bytes())
    return outcome
