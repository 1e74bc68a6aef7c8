"""The sentences and tables on what an engine costs, which all formats share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from trtmend.report.words import counted, place, some
from trtmend.results import PASSED, Cost, EngineStep, Explanation, LoopCost, Place, Report

STEP_COLUMNS = ("Step", "Kind", "Result", "Reads", "Writes", "From")
_SHOWN = 5


def size(count: int | None) -> str:
    for unit, name in ((1 << 30, "GB"), (1 << 20, "MB"), (1 << 10, "kB")):
        if (count or 0) >= unit:
            return f"{(count or 0) / unit:.1f} {name}"
    return f"{count or 0} B"


def _where(found: Place | None) -> str:
    return place(found) if found else "A node that the plan does not name"


def cost_lines(report: Report) -> Iterator[str]:
    cost = report.cost
    if cost.status != PASSED:
        if report.build.status == PASSED:
            yield f"Cost not run: {cost.message}."
        return
    memory = f"{size(cost.activation_bytes)} of activations, {size(cost.weight_bytes)} of weights"
    fused = f", {counted(cost.fused_attention, 'fused attention')}" if cost.fused_attention else ""
    yield f"Cost: {_counts(cost.launches, cost.waits)} for the host, {memory}{fused}."
    loops = [_loop_line(loop) for loop in cost.loops]
    yield from (
        loops if report.explanation or len(loops) <= _SHOWN else [*loops[:_SHOWN], "`trtmend explain` lists all loops."]
    )
    if cost.loops and cost.run_launches is not None:
        yield f"One run, with each loop's most trips: {_counts(cost.run_launches, cost.run_waits)}."
    if report.explanation or report.padded_outputs:
        for wait, count in Counter(cost.causes_of_waits).items():
            often = f" {count} times" if count > 1 else ""
            yield f"{_where(wait.place)} makes the host wait{often}, to learn {wait.reason}."


def _counts(launches: int | None, waits: int | None) -> str:
    return f"{launches or 0:,} launch{'' if launches == 1 else 'es'}, {counted(waits or 0, 'wait')}"


def _loop_line(loop: LoopCost) -> str:
    trips = "its trips were not counted" if loop.trips is None else f"{counted(loop.trips, 'trip')} on the first feed"
    most = f", and at most {loop.most_trips}" if loop.most_trips != loop.trips else ""
    return f"{_where(loop.place)} is a loop: {_counts(loop.launches, loop.waits)} a trip; {trips}{most}."


def dearest_lines(explanation: Explanation) -> Iterator[str]:
    for unfused, count in Counter(each.reason for each in explanation.unfused).items():
        places = [_where(each.place) for each in explanation.unfused if each.reason == unfused]
        yield f"{counted(count, 'attention')} did not fuse, as {unfused}: {some(places, 2)}."
    ranked = sorted(enumerate(explanation.steps), key=lambda pair: -pair[1].written_bytes)
    for number, step in ranked[:_SHOWN]:
        if step.written_bytes:
            yield f"Step {number} writes {size(step.written_bytes)}, {_shape(step)}: {origins(step) or step.kind}."


def side_by_side(cost: Cost, stock: Cost) -> list[tuple[str, ...]]:
    """With its header."""
    rows: list[tuple[str, ...]] = [("", "Launches", "Waits", "Activations", "Weights", "Fused attention")]
    for title, each in (("trtmend", cost), ("stock", stock)):
        launches, waits = (
            (each.launches, each.waits) if each.run_launches is None else (each.run_launches, each.run_waits)
        )
        memory = size(each.activation_bytes), size(each.weight_bytes)
        rows.append((title, f"{launches or 0:,}", f"{waits or 0:,}", *memory, str(each.fused_attention)))
    return rows


def _shape(step: EngineStep) -> str:
    return "x".join("?" if length < 0 else str(length) for length in step.shape) or "-"


def origins(step: EngineStep, most: int = 3) -> str:
    return some([place(each) for each in step.places], most)


def step_rows(explanation: Explanation, most_nodes: int) -> Iterator[tuple[str, ...]]:
    for number, step in enumerate(explanation.steps):
        kind = ("wait" if step.is_wait else step.kind) + ("" if step.loop is None else f" in loop {step.loop}")
        yield (
            str(number),
            kind,
            _shape(step),
            size(step.read_bytes),
            size(step.written_bytes),
            origins(step, most_nodes),
        )
