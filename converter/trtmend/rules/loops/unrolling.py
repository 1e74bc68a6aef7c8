"""Loops whose iterations differ in shape, written out one after another."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from trtmend.analysis.conditionals import BRANCHES, has_runtime_shape, unwrapped
from trtmend.analysis.loops import GoingOn, can_stop
from trtmend.analysis.traits import Trait, has
from trtmend.analysis.values import single_element
from trtmend.legality.control_flow import LOOP_SHAPE, LOOP_SIZE, SEQUENCE
from trtmend.model import types
from trtmend.model.graph import Graph, Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.branch.guards import replay_guarded
from trtmend.rules.branch.prove import inline, require_copyable
from trtmend.rules.loops.trips import as_size

MAX_UNROLLED_NODES = 20_000
MAX_SELECTED_TRIPS = 256
_TOO_LARGE = f"unrolling would make more than {MAX_UNROLLED_NODES:,} nodes"

Options = list[tuple[Value, Value]]  # each with a flag, of which just one is true


def _arguments(b: Builder, body: Graph, trip: int, carried: Sequence[Value]) -> dict[Tensor, Tensor]:
    counter, goes_on = (
        np.full(x.static_shape or (), value) for x, value in zip(body.inputs, (trip, True), strict=False)
    )
    given = (b.constant(counter, types.INT64), b.constant(goes_on), *carried)
    return {inner: value.tensor for inner, value in zip(body.inputs, given, strict=True)}


def _most_copies(body: Graph) -> int:
    require_copyable(body)
    return MAX_UNROLLED_NODES // max(1, sum(1 for _ in body.walk()))


@rule("Loop", fixes=[LOOP_SHAPE, LOOP_SIZE, SEQUENCE], action="unrolled", early=True)
def unroll_loop(site: Site) -> Outcome:
    """Loop(3, f, x) = f(f(f(x)))"""
    b, node = site.b, site.node
    body = node.bodies["body"]
    limit = site.ranges.constant(single_element(node.input(0)))
    if node.input(0) and limit is None:
        raise Declined("its trip count is not fixed")
    most = _most_copies(body)
    goes_on = site.inputs[1] if node.input(1) else b.constant(True)
    carried = site.inputs[2:]
    collected: list[list[Value]] = []
    while limit is None or len(collected) < limit:
        verdict = site.ranges.constant(single_element(goes_on.tensor))
        if verdict is None:
            raise Declined("it stops on a condition that is known only at run time")
        if not verdict:
            break
        if len(collected) == most or (limit is not None and limit > most and not can_stop(body)):
            raise Declined(_TOO_LARGE)
        goes_on, *results = inline(b, body, _arguments(b, body, len(collected), carried))
        carried, scanned = results[: len(carried)], results[len(carried) :]
        collected.append(scanned)
    if not collected and len(node.outputs) > len(carried):
        raise Declined("it never runs, so the shape of what it collects is not known")
    return [*carried, *(b.stack(column) for column in zip(*collected, strict=True))]


@rule(
    "Loop",
    fixes=[LOOP_SHAPE, LOOP_SIZE],
    action="unrolled to its largest trip count; every iteration now costs time",
    early=True,
)
def unroll_to_the_bound(site: Site) -> Outcome:
    """Loop(n ≤ 2, f, x) = [x, f(x), f(f(x))][the trips made]"""
    b, node = site.b, site.node
    body, states = node.bodies["body"], site.inputs[2:]
    most = _most_trips(site)
    going_on, trips = GoingOn(body), b.scalar(site.inputs[0])
    runs = [(b.scalar(site.inputs[1]) if node.input(1) else b.constant(True)) & (trips > 0)]
    finals: list[Options] = [[(~runs[0], x)] for x in states]
    rows = []
    for trip in range(most):
        iteration = _Iteration(site, _arguments(b, body, trip, states), runs[-1])
        more, *results = body.outputs
        runs.append(runs[-1] & b.scalar(iteration.value(more)) & (trips > trip + 1))
        for options, result in zip(finals, results, strict=False):
            options += iteration.options(result, runs[-2] & ~runs[-1])
        # What a Loop that has ended goes on to compute is never picked, so it need not be right.
        states = [iteration.value_if_going_on(result, going_on) for result in results[: len(states)]]
        rows.append([iteration.value(result) for result in results[len(states) :]])
    return [*(_picked(site, options) for options in finals), *_collected(site, rows, runs)]


def _most_trips(site: Site) -> int:
    most, body = site.ranges.most(single_element(site.node.input(0))), site.node.bodies["body"]
    if most is None or most > MAX_SELECTED_TRIPS:
        raise Declined(f"its trip count is not known to stay within {MAX_SELECTED_TRIPS}")
    if most > _most_copies(body):
        raise Declined(_TOO_LARGE)
    if any(has(inner, Trait.SEQUENCE) for inner in body.walk()):
        raise Declined("it also works on a sequence")
    return most


def unrolled_by_repeating(site: Site) -> list[Value]:
    """A copy past the last trip is given what the last one was, so that it cannot fail where the Loop does not."""
    b, node = site.b, site.node
    body, most, given = node.bodies["body"], _most_trips(site), site.inputs[2:]
    starts = not node.input(1) or site.ranges.constant(single_element(node.input(1))) == 1
    if not starts or not site.ranges.at_least(single_element(node.input(0)), 1):
        raise Declined("it may make no trip")
    if any(has(inner, Trait.RANDOM) for inner in body.walk()):
        raise Declined("it draws random numbers")
    counter, runs, rows = b.constant(0), [b.constant(True)], []
    for trip in range(1, most + 1):
        arguments = _arguments(b, body, 0, given)
        arguments[body.inputs[0]] = b.reshape(counter, body.inputs[0].static_shape or ()).tensor
        more, *results = inline(b, body, arguments)
        states = results[: len(given)]
        if any(new.shape != old.shape for new, old in zip(states, given, strict=True)):
            raise Declined("what it carries changes its shape")
        rows.append(results[len(given) :])
        runs.append(runs[-1] & b.scalar(more) & (b.scalar(site.inputs[0]) > trip))
        counter = b.where(runs[-1], trip, counter)
        given = [b.where(runs[-1], new, old) for new, old in zip(states, given, strict=True)]
    return [*states, *_collected(site, rows, runs[:-1])]


def _collected(site: Site, rows: list[list[Value]], runs: list[Value]) -> list[Value]:
    b, columns = site.b, list(zip(*rows, strict=True))
    if len(columns) < len(site.node.outputs) - len(site.node.inputs) + 2:
        raise Declined("it never runs, so the shape of what it collects is not known")
    if any(item.shape != column[0].shape for column in columns for item in column):
        raise Declined("what it collects may differ in shape between iterations")
    count = as_size(site, sum((flag.cast(types.INT64) for flag in runs), b.constant(0)))
    return [b.slice(b.stack(column), 0, count) for column in columns]


class _Iteration:
    """One guarded copy of the body. Of an If whose branches differ in size, both are computed and kept apart."""

    def __init__(self, site: Site, renamed: dict[Tensor, Tensor], runs: Value) -> None:
        b, self._b, self._renamed = site.b, site.b, renamed
        self._choices: dict[Tensor, Options] = {}
        for node in site.node.bodies["body"].nodes:
            if node.kind != "If" or not any(map(has_runtime_shape, node.outputs)):
                replay_guarded(site, [node], renamed, lambda: runs)
                continue
            condition = b.scalar(self.value(node.inputs[0]))
            for name, flag in zip(BRANCHES, (condition, ~condition), strict=True):
                replay_guarded(site, node.bodies[name].nodes, renamed, functools.partial(runs.__and__, flag))
                for result, inner in zip(node.outputs, node.bodies[name].outputs, strict=True):
                    self._choices.setdefault(result, []).append((flag, self.value(inner)))
            renamed |= {result: _picked(site, self._choices[result]).tensor for result in node.outputs}

    def value(self, tensor: Tensor) -> Value:
        return self._b.value(self._renamed.get(tensor, tensor))

    def options(self, tensor: Tensor, is_wanted: Value) -> Options:
        if unwrapped(tensor) not in self._choices:
            return [(is_wanted, self.value(tensor))]
        return [(is_wanted & flag, option) for flag, option in self._choices[unwrapped(tensor)]]

    def value_if_going_on(self, tensor: Tensor, going_on: GoingOn) -> Value:
        choice = unwrapped(tensor)
        taken = going_on.value_of(choice.inputs[0].inputs[0]) if choice in self._choices else None
        if taken is None:
            return self.value(tensor)
        (_, then), (_, otherwise) = self._choices[choice]
        return then if taken else otherwise


def _picked(site: Site, options: Options) -> Value:
    b = site.b
    options = [(flag, x) for flag, x in options if site.ranges.constant(single_element(flag.tensor)) != 0] or options
    values = [x for _, x in options]
    if any(x.rank != values[0].rank for x in values):
        raise Declined("what it carries changes its rank")

    def pick(numbers: Sequence[Value | int]) -> Value:
        terms = (flag.cast(types.INT64) * number for (flag, _), number in zip(options, numbers, strict=False))
        return sum(terms, b.constant(0))

    def cut(parts: Sequence[Value], axis: int) -> Value:
        edges = list(itertools.accumulate((b.dim(part, axis) for part in parts), initial=b.constant(0)))
        return b.slice(b.concat(parts, axis), as_size(site, pick(edges)), as_size(site, pick(edges[1:])), axis)

    differing = [axis for axis, dim in enumerate(values[0].shape) if any(x.shape[axis] != dim for x in values)]
    if not differing:
        return values[0] if len(values) == 1 else b.gather(b.stack(values), pick(range(len(values))))
    if len(differing) == 1:
        return cut(values, differing[0])
    sizes = b.dims(values[0])
    for axis in differing:
        sizes[axis] = as_size(site, pick([b.dim(x, axis) for x in values]))
    return b.reshape(cut([b.reshape(x, [-1]) for x in values], 0), sizes)
