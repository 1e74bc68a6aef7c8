"""What this machine can do for a job."""

from __future__ import annotations

from dataclasses import dataclass

from trtmend.engine import backends
from trtmend.errors import UnavailableError, UsageError
from trtmend.pipeline.job import SKIPPED, Job


@dataclass(frozen=True)
class Abilities:
    why_not_built: str | None
    why_not_run: str | None


def abilities(job: Job) -> Abilities:
    """Raises if the job needs what is missing."""
    options = job.options
    if options.require_gpu and job.engine is None:
        raise UsageError("--require-gpu needs a command that runs the engine: convert or compare")
    why_not_built = (
        backends.why_cannot_build(job.backend) if job.engine or options.verify or options.budget else SKIPPED
    )
    if job.engine and why_not_built:
        raise UnavailableError(why_not_built)
    if options.verify and backends.stand_in(job.backend):
        why_not_built = None
    if not options.verify:
        return Abilities(why_not_built, SKIPPED)
    if job.engine is None:
        return Abilities(why_not_built, "only convert and compare run the engine")
    why_not_run = backends.why_cannot_run(job.backend, options.target_gpus)
    if options.require_gpu and why_not_run:
        raise UnavailableError(why_not_run)
    return Abilities(why_not_built, why_not_run)
