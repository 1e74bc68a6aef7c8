"""One model's way through: rewrite, build, compare."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from trtmend.analysis.analysed import Analysed
from trtmend.errors import ConversionError, LengthNeededError, MismatchError
from trtmend.legality.problem import IMPOSSIBLE_RANGE
from trtmend.model.record import Record
from trtmend.pipeline.batching import Widened, declared_request, traced_request, widened
from trtmend.pipeline.building import build
from trtmend.pipeline.costing import held_to_budget, raise_if_over_budget, with_trips_counted
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.job import SKIPPED, Job
from trtmend.pipeline.machine import abilities
from trtmend.pipeline.outcome import Outcome
from trtmend.pipeline.refusing import is_refused, reconsidered, refusal
from trtmend.pipeline.repairing import repair
from trtmend.pipeline.suggesting import float_size_inputs, ranges_needed, with_derived_sizes, with_suggested_flags
from trtmend.results import FAILED, NOT_RUN, NOTHING_REWRITTEN, PASSED, Comparison


def run_stages(job: Job) -> Iterator[Outcome]:
    """Yields all that is known after each stage, and raises when the run cannot succeed."""
    yield Outcome(job.backend)
    if request := declared_request(job):
        yield from _with_any_batch(widened(job, request))
        return
    outcome = Outcome()
    try:
        for outcome in _run(job):
            yield outcome
    except ConversionError:
        draft = outcome.draft
        is_impossible = draft and any(blocker.code == IMPOSSIBLE_RANGE.name for blocker in draft.blockers)
        if not draft or not is_impossible or not (request := traced_request(draft)):
            raise
        yield from _with_any_batch(widened(job, request), draft)


def _with_any_batch(batch: Widened, refused: Draft | None = None) -> Iterator[Outcome]:
    """The new model is held against the original on each sample alone, and is then the reference of all the rest."""
    job = batch.job
    draft = Draft(job, Analysed.of(job.source), Record.read(job.original.proto)).finding(batch.findings)
    yield from _refuse_if_blocked(draft)
    first = batch.comparison() if job.options.verify else Comparison(message=SKIPPED)
    if refused and job.options.verify and first.status == NOT_RUN:  # so the batch was not what it failed on
        yield from _refuse_if_blocked(refused)
    if first.status == FAILED:
        yield replace(Outcome.of(draft), onnx_comparison=first)
        raise MismatchError("with a dynamic batch, the outputs differ from those of each sample alone")
    for outcome in _run(job):
        later = outcome.onnx_comparison
        if later.message == NOTHING_REWRITTEN or (later.status == PASSED and first.status != PASSED):
            later = first
        elif later.status == PASSED:
            later = replace(later, notes=[*later.notes, first.notes[-1]])
        yield replace(outcome, draft=outcome.draft and outcome.draft.finding(batch.findings), onnx_comparison=later)


def _run(job: Job) -> Iterator[Outcome]:
    draft = repair(job)
    if derived := with_derived_sizes(draft):
        draft = repair(job := derived[0]).noting(derived[1])
    yield Outcome.of(draft)
    yield from _ask_for_ranges(draft)

    machine = abilities(job)
    if machine.why_not_built:
        draft = draft.not_built(machine.why_not_built)
    elif not any(blocker.miscomputes for blocker in draft.blockers):
        draft = build(draft)
    if is_refused(draft):
        draft = reconsidered(draft)
    yield Outcome.of(draft)
    yield from _refuse_if_blocked(draft)
    yield from _ask_for_ranges(draft)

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


def _ask_for_ranges(draft: Draft) -> Iterator[Outcome]:
    if draft.job.engine and (draft.profile.missing or draft.size_inputs) and not draft.blockers:
        draft, is_tried = with_suggested_flags(draft)
        yield Outcome.of(draft)
        raise ranges_needed(draft, is_tried)


def _refuse_if_blocked(draft: Draft) -> Iterator[Outcome]:
    if is_refused(draft):
        if isinstance(refusal(draft), LengthNeededError) or float_size_inputs(draft):
            draft, _ = with_suggested_flags(draft)
        yield _without_the_rest(draft, "the model cannot be converted")
        raise refusal(draft)


def _without_the_rest(draft: Draft, reason: str) -> Outcome:
    return replace(
        Outcome.of(replace(draft, build=replace(draft.build, message=draft.build.message or reason))),
        onnx_comparison=Comparison(message=reason),
        network_comparison=Comparison(message=reason),
        engine_comparison=Comparison(message=reason),
    )
