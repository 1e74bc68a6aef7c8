"""One call of TensorRT's builder."""

from __future__ import annotations

from pathlib import Path

from trtmend.engine import backends, child, targets
from trtmend.engine.jobs import BuildJob, BuildProfile, BuildResult
from trtmend.errors import UsageError
from trtmend.legality.backend import BUILDS_WITHOUT_GPU
from trtmend.model import types
from trtmend.model.files import Model
from trtmend.pipeline.job import Job
from trtmend.pipeline.mend import Mended


def attempt(job: Job, model: Model, mended: Mended, engine: Path | None = None, kernels: bool = True) -> BuildResult:
    """Without `kernels`, each plugin node is built as the native form that it carries."""
    options, profile = job.options, mended.profile
    own_types = {name: types.from_name(change["from"]) for name, change in mended.record.types.items()}
    request = BuildJob(
        backend=job.backend,
        model=job.scratch.path_of(model),
        engine=engine and engine.resolve(),
        parse_only=bool(profile.missing),
        profiles=tuple(BuildProfile(part.shapes, part.values) for part in profile.parts or [profile]),
        output_types={name: types.to_numpy(own).name for name, own in own_types.items() if own in types.UNBINDABLE},
        uses_plugins=kernels and bool(mended.plugin_nodes),
        workspace=options.workspace,
        optimization_level=options.optimization_level,
        target_gpus=asked_targets(job),
        timing_cache=Path(options.timing_cache).resolve() if options.timing_cache else None,
        tf32=options.tf32,
    )
    kind = backends.GPU_FREE_WORKER if job.backend.has(BUILDS_WITHOUT_GPU) else None
    try:
        return child.call("trtmend.engine.build:build", request, kind=kind)
    except child.Crashed as crash:
        return BuildResult(errors=[f"{job.backend.title} crashed: {crash}"])


def asked_targets(job: Job) -> tuple[str, ...]:
    if not job.options.target_gpus:
        return ()
    if not job.backend.has(BUILDS_WITHOUT_GPU):
        raise UsageError("--target-gpu is for TensorRT-RTX; standard TensorRT builds for the GPU that is present")
    return targets.named(job.options.target_gpus, backends.find_driver().gpu)
