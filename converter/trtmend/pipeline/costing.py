"""What an engine costs, and whether that keeps to a budget."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trtmend.engine.plan import Plan
from trtmend.errors import BudgetError
from trtmend.options import budget_limits
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.tracing import Tracer, place_of
from trtmend.results import FAILED, NOT_RUN, PASSED, Cost, LoopCost, Step, Wait

Trips = Mapping[str, int]  # on one feed, by the name of the node that repeats


def cost_of(draft: Draft) -> Cost:
    plan = draft.plan
    if plan is None:
        is_built = draft.build.status == PASSED
        reason = "its plan could not be read" if is_built and not draft.stand_in else "it was not built for its target"
        return Cost(message=reason)
    tracer, loops = Tracer(draft, plan), []
    for loop, node in zip(plan.loops, tracer.loop_nodes, strict=True):
        own = [plan.steps[index] for index in loop if _innermost(plan, index) == loop]
        trips = [counts.get(node.label, 0) for counts in draft.trips] if node else []
        loops.append(
            LoopCost(
                place=node and place_of(node.origin),
                launches=sum(step.is_launch for step in own),
                waits=sum(step.is_wait for step in own),
                trips=trips[0] if trips else None,
                most_trips=max(trips, default=None),
            )
        )
    waits = [tracer.cause_of_wait(index) for index, step in enumerate(plan.steps) if step.is_wait]
    cost = Cost(
        status=PASSED,
        launches=sum(step.is_launch for step in plan.steps),
        waits=len(waits),
        activation_bytes=plan.activation_bytes,
        weight_bytes=plan.weight_bytes,
        fused_attention=sum(step.is_fused_attention for step in plan.steps),
        loops=tuple(loops),
        causes_of_waits=tuple(Wait(place=node and place_of(node.origin), reason=reason) for node, reason in waits),
    )
    return _with_one_run(cost, [id(node) for node in tracer.loop_nodes])


def _innermost(plan: Plan, index: int) -> range:
    return [loop for loop in plan.loops if index in loop][-1]


def _with_one_run(cost: Cost, owners: Sequence[int]) -> Cost:
    """Where the builder has made an unrolled copy of a loop too, the plain one counts for every trip."""
    if any(loop.most_trips is None for loop in cost.loops):
        return cost
    plain = dict(sorted(zip(owners, cost.loops, strict=True), key=lambda pair: -pair[1].launches)).values()
    again = [(loop, max((loop.most_trips or 0) - 1, 0)) for loop in plain]
    return replace(
        cost,
        run_launches=(cost.launches or 0) + sum(loop.launches * count for loop, count in again),
        run_waits=(cost.waits or 0) + sum(loop.waits * count for loop, count in again),
    )


def with_trips_counted(draft: Draft) -> Draft:
    """On one feed, if no comparison has counted them."""
    if draft.trips or draft.plan is None or not draft.plan.loops:
        return draft
    from trtmend.engine.network import NetworkError, ParsedNetwork  # ONNX Runtime is slow to import
    from trtmend.verify.gate import Gate

    job = draft.job
    job.options.progress("Counting the trips of the loops")
    feed = Gate(job.source, None, draft.record, job.options, job.scratch).typical_feed()
    try:
        with ParsedNetwork(job.scratch.path_of(draft.model), job.backend.name, may_collide=("",)) as network:
            network.run(feed)
            return replace(draft, trips=network.trips)
    except NetworkError:
        return draft


def held_to_budget(draft: Draft) -> Draft:
    cost, limits = cost_of(draft), budget_limits(draft.job.options.budget)
    if cost.status == NOT_RUN:
        return replace(draft, budget=Step(status=FAILED, message=f"the cost is not known, as {cost.message}"))
    spent = {
        "launches": cost.run_launches,
        "waits": cost.run_waits if any(loop.waits for loop in cost.loops) else cost.waits,
        "memory": (cost.activation_bytes or 0) + (cost.weight_bytes or 0),
        "activation": cost.activation_bytes,
        "weights": cost.weight_bytes,
    }
    excesses = [
        f"{what}: the trips of a loop are not known"
        if spent[what] is None
        else f"{what}: {spent[what]:,} is above {limit:,}"
        for what, limit in limits.items()
        if spent[what] is None or (spent[what] or 0) > limit
    ]
    kept = ", ".join(f"{what}: {spent[what] or 0:,} of {limit:,}" for what, limit in limits.items())
    return replace(draft, budget=Step(status=FAILED if excesses else PASSED, message="; ".join(excesses) or kept))


def raise_if_over_budget(draft: Draft) -> None:
    if draft.budget and draft.budget.status == FAILED:
        raise BudgetError(f"the engine is over its budget: {draft.budget.message}")
