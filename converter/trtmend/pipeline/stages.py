"""One model's way through: rewrite, build, compare."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from trtmend.analysis.suggestions import flags_to_copy
from trtmend.errors import UsageError
from trtmend.pipeline.building import build
from trtmend.pipeline.costing import held_to_budget, raise_if_over_budget, with_trips_counted
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.job import SKIPPED, Job
from trtmend.pipeline.machine import abilities
from trtmend.pipeline.outcome import Outcome
from trtmend.pipeline.refusing import is_refused, reconsidered, refusal
from trtmend.pipeline.repairing import repair
from trtmend.results import Comparison


def run_stages(job: Job) -> Iterator[Outcome]:
    """Yields all that is known after each stage, and raises when the run cannot succeed."""
    yield Outcome(job.backend)
    draft = repair(job)
    yield Outcome.of(draft)
    if job.engine and draft.profile.missing and not draft.blockers:
        raise UsageError(_ranges_needed(draft))

    machine = abilities(job)
    if machine.why_not_built:
        draft = draft.not_built(machine.why_not_built)
    elif not any(blocker.miscomputes for blocker in draft.blockers):
        draft = build(draft)
    if is_refused(draft):
        draft = reconsidered(draft)
    yield Outcome.of(draft)
    yield from _refuse_if_blocked(draft)

    outcome = _without_the_rest(draft, SKIPPED)
    if job.options.verify:
        from trtmend.pipeline.comparing import compare_result  # ONNX Runtime is slow to import

        for outcome in compare_result(draft, machine.why_not_run):
            draft = outcome.draft or draft
            yield outcome
        yield from _refuse_if_blocked(draft)
    if job.options.budget:
        draft = held_to_budget(with_trips_counted(draft))
    yield replace(outcome, draft=replace(draft, build=(outcome.draft or draft).build))
    raise_if_over_budget(draft)


def _refuse_if_blocked(draft: Draft) -> Iterator[Outcome]:
    if is_refused(draft):
        yield _without_the_rest(draft, "the model cannot be converted")
        raise refusal(draft)


def _without_the_rest(draft: Draft, reason: str) -> Outcome:
    return replace(
        Outcome.of(replace(draft, build=replace(draft.build, message=draft.build.message or reason))),
        onnx_comparison=Comparison(message=reason),
        network_comparison=Comparison(message=reason),
        engine_comparison=Comparison(message=reason),
    )


def _ranges_needed(draft: Draft) -> str:
    names = [f"'{tensor.name}' {list(tensor.shape or ['...'])}" for tensor in draft.profile.missing]
    listed = ", ".join(names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} more inputs"])
    flags = flags_to_copy(draft.graph, draft.profile)
    return f"an engine needs shape ranges for {listed}; put your own sizes into: {flags}"
