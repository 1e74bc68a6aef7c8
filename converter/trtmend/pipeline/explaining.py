"""The verb explain: the engine's steps with the user's nodes, beside what stock TensorRT makes of the model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from trtmend.engine.plan import Plan
from trtmend.errors import UsageError
from trtmend.pipeline import attempts
from trtmend.pipeline.costing import cost_of, with_trips_counted
from trtmend.pipeline.diagnosis import failure_text
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.fusions import unfused_attentions
from trtmend.pipeline.job import Job
from trtmend.pipeline.outcome import Outcome
from trtmend.pipeline.stages import run_stages
from trtmend.pipeline.tracing import Tracer, place_of
from trtmend.results import Cost, EngineStep, Explanation


def explain_engine(job: Job) -> Iterator[Outcome]:
    """With a lower precision it verifies too, since that decides which nodes stay in float32."""
    if job.options.split_on:
        raise UsageError("explain shows one engine of a model: use --set in place of --split-on")
    job = replace(job, engine=job.scratch.folder / "explained.engine")
    for outcome in run_stages(job.with_options(verify=job.options.verify and bool(job.options.precision))):
        if outcome.draft and outcome.draft.budget:
            outcome = _explained(outcome, outcome.draft)
        yield outcome
    if outcome.draft and not outcome.explanation:
        yield _explained(outcome, outcome.draft)


def _explained(outcome: Outcome, draft: Draft) -> Outcome:
    draft = with_trips_counted(draft)
    if draft.plan is None:
        return replace(outcome, draft=draft)
    tracer = Tracer(draft, draft.plan)
    explanation = Explanation(
        steps=tuple(engine_steps(tracer, draft.plan)),
        unfused=tuple(unfused_attentions(draft, draft.plan)),
        stock=_stock_cost(draft),
    )
    return replace(outcome, draft=draft, explanation=explanation)


def _stock_cost(draft: Draft) -> Cost:
    if draft.model is draft.job.original:
        return cost_of(draft)
    draft.job.options.progress("Building the stock engine")
    stock = draft.untouched(engine=None)
    result = attempts.attempt(stock)
    if not result.built:
        return Cost(message=f"it does not build: {failure_text(result) if result.failed else 'it needs more ranges'}")
    return cost_of(with_trips_counted(replace(stock, plan=result.plan)))


def engine_steps(tracer: Tracer, plan: Plan) -> Iterator[EngineStep]:
    """Without what only the host does."""
    shown = [(index, step) for index, step in enumerate(plan.steps) if step.is_launch or step.is_wait]
    last_read = {buffer.name: number for number, (_, step) in enumerate(shown) for buffer in step.reads}
    writers: dict[str, int] = {}
    alive: dict[str, int] = {}
    for number, (index, step) in enumerate(shown):
        written = {buffer.name: tracer.bytes_of(buffer, step) for buffer in step.writes}
        alive = {name: size for name, size in alive.items() if last_read.get(name, -1) >= number} | written
        largest = max(step.writes, key=lambda buffer: written[buffer.name], default=None)
        cause = tracer.cause_of_wait(index)[0] if step.is_wait else None
        yield EngineStep(
            name=step.name,
            kind=step.kind,
            is_wait=step.is_wait,
            loop=next((number for number, loop in reversed(list(enumerate(plan.loops))) if index in loop), None),
            places=(place_of(cause.origin),) if cause else tracer.places_of(step),
            after=tuple(sorted({writers[buffer.name] for buffer in step.reads if buffer.name in writers})),
            shape=largest.shape if largest else (),
            read_bytes=sum(tracer.bytes_of(buffer, step) for buffer in step.reads),
            written_bytes=sum(written.values()),
            alive_bytes=sum(alive.values()),
        )
        writers |= dict.fromkeys(written, number)
