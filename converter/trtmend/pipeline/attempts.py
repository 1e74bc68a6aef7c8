"""One call of TensorRT's builder."""

from __future__ import annotations

from pathlib import Path

from trtmend.engine import child
from trtmend.engine.jobs import BuildJob, BuildResult
from trtmend.legality.backend import BUILDS_WITHOUT_GPU
from trtmend.model.files import Model
from trtmend.pipeline.job import Job
from trtmend.pipeline.mend import Mended


def attempt(job: Job, model: Model, mended: Mended, engine: Path | None = None) -> BuildResult:
    options = job.options
    request = BuildJob(
        backend=job.backend.name,
        model=job.scratch.path_of(model),
        engine=engine and engine.resolve(),
        parse_only=bool(mended.profile.missing),
        shapes=mended.profile.shapes,
        values=mended.profile.values,
        uses_plugins=bool(mended.plugin_nodes),
        workspace=options.workspace,
        optimization_level=options.optimization_level,
        target_gpus=tuple(options.target_gpus),
        timing_cache=Path(options.timing_cache).resolve() if options.timing_cache else None,
        tf32=options.tf32,
    )
    # A worker that has built on the GPU would hold on to its memory.
    kind = f"build with {job.backend.name}" if job.backend.has(BUILDS_WITHOUT_GPU) else None
    try:
        return child.call("trtmend.engine.build:build", request, kind=kind)
    except child.Crashed as crash:
        return BuildResult(errors=[f"{job.backend.title} crashed: {crash}"])
