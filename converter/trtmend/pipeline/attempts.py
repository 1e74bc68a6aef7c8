"""One call of TensorRT's builder."""

from __future__ import annotations

from pathlib import Path

from trtmend.engine import backends, child
from trtmend.engine.drivers import driver_of
from trtmend.engine.jobs import BuildJob, BuildProfile, BuildResult
from trtmend.model import types
from trtmend.model.files import Model
from trtmend.pipeline.draft import Draft


def attempt(draft: Draft, part: Model | None = None, kernels: bool = True) -> BuildResult:
    """Builds the draft into the job's engine, or else tries a `part` of it.

    Without `kernels`, each plugin node is built as the native form that it carries.
    """
    job, profile = draft.job, draft.profile
    options, driver = job.options, driver_of(job.backend)
    own_types = {name: types.from_name(change["from"]) for name, change in draft.record.types.items()}
    request = BuildJob(
        backend=job.backend,
        model=job.scratch.path_of(part or draft.model),
        engine=job.engine.resolve() if job.engine and not part else None,
        parse_only=bool(profile.missing),
        profiles=tuple(BuildProfile(each.shapes, each.values) for each in profile.parts or [profile]),
        output_types={name: types.to_numpy(own).name for name, own in own_types.items() if own in types.UNBINDABLE},
        padded={} if part else draft.record.padded,
        inspects=not part and not backends.why_cannot_run(job.backend, options.target_gpus),
        uses_plugins=kernels and bool(draft.plugin_nodes),
        workspace=options.workspace,
        optimization_level=options.optimization_level,
        target_gpus=driver.named_gpus(options.target_gpus),
        timing_cache=Path(options.timing_cache).resolve() if options.timing_cache else None,
        tf32=options.tf32,
    )
    try:
        return child.call("trtmend.engine.build:build", request, kind=driver.worker_kind)
    except child.Crashed as crash:
        return BuildResult(errors=[f"{job.backend.title} crashed: {crash}"])
