"""One model's way through: rewrite, build, compare."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from trtmend.analysis.suggestions import flags_to_copy
from trtmend.errors import ConversionError, LengthNeededError, UsageError
from trtmend.legality.data_sizes import UNBOUNDED_SIZE
from trtmend.pipeline.building import build
from trtmend.pipeline.job import SKIPPED, Job
from trtmend.pipeline.machine import abilities
from trtmend.pipeline.mend import Mended
from trtmend.pipeline.outcome import Build, Outcome
from trtmend.pipeline.repairing import repair
from trtmend.results import FAILED, Comparison, Step


def run_stages(job: Job) -> Iterator[Outcome]:
    """Yields all that is known after each stage, and raises when the run cannot succeed."""
    yield (outcome := Outcome(job.backend))
    mended, repaired = repair(job)
    yield (outcome := replace(outcome, repair=repaired))
    if job.engine and mended.profile.missing and not repaired.blockers:
        raise UsageError(_ranges_needed(mended))

    if repaired.blockers and all(blocker.code == UNBOUNDED_SIZE.name for blocker in repaired.blockers):
        yield _without_the_rest(outcome, "a size has no bound")
        first = repaired.blockers[0]
        raise LengthNeededError(f"{first.op} '{first.node}': {first.cause}. {first.action}")

    machine = abilities(job)
    if machine.why_not_built:
        outcome = replace(outcome, build=Build(Step(message=machine.why_not_built)))
    elif not any(blocker.miscomputes for blocker in repaired.blockers):
        built = build(job, mended, repaired)
        mended, outcome = built.mended, replace(outcome, repair=built.repair, build=built.build)
    yield outcome
    yield from _refuse_if_blocked(outcome)

    if not job.options.verify:
        yield _without_the_rest(outcome, SKIPPED)
        return
    from trtmend.pipeline.comparing import compare_result  # ONNX Runtime is slow to import

    for outcome in compare_result(job, mended, outcome, machine.why_not_run):  # noqa: B020
        yield outcome
    yield from _refuse_if_blocked(outcome)


def _refuse_if_blocked(outcome: Outcome) -> Iterator[Outcome]:
    blockers = outcome.repair.blockers if outcome.repair else []
    if not blockers and outcome.build.step.status != FAILED:
        return
    yield _without_the_rest(outcome, "the model cannot be converted")
    if not blockers:
        raise ConversionError(f"the build failed: {outcome.build.step.message}")
    first, more = blockers[0], f" (and {len(blockers) - 1} more)" if len(blockers) > 1 else ""
    raise ConversionError(f"cannot convert {first.op} '{first.node}'{more}: {first.cause}. {first.action}")


def _without_the_rest(outcome: Outcome, reason: str) -> Outcome:
    step = outcome.build.step
    return replace(
        outcome,
        build=replace(outcome.build, step=replace(step, message=step.message or reason)),
        onnx_comparison=Comparison(message=reason),
        network_comparison=Comparison(message=reason),
        engine_comparison=Comparison(message=reason),
    )


def _ranges_needed(mended: Mended) -> str:
    names = [f"'{tensor.name}' {list(tensor.shape or ['...'])}" for tensor in mended.profile.missing]
    listed = ", ".join(names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} more inputs"])
    flags = flags_to_copy(mended.graph, mended.profile)
    return f"an engine needs shape ranges for {listed}; put your own sizes into: {flags}"
