"""Loops that carry a growing tensor or a sequence."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from trtmend.analysis.values import single_element
from trtmend.legality.control_flow import LOOP_SHAPE, SEQUENCE
from trtmend.model import dims, types
from trtmend.model.graph import Graph, Node, Tensor, copy_graph
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rules.branch.guards import replay_guarded
from trtmend.rules.branch.prove import inline
from trtmend.rules.sequences import join_rows
from trtmend.rules.switch import Selector

CODES = (LOOP_SHAPE, SEQUENCE)
MAX_UNROLLED_NODES = 20_000
MAX_SELECTED_TRIPS = 64


def _arguments(b: Builder, body: Graph, trip: int, goes_on: Value, carried: list[Value]) -> dict[Tensor, Tensor]:
    counter = b.constant(np.full(body.inputs[0].static_shape or (), trip), types.INT64)
    return {inner: value.tensor for inner, value in zip(body.inputs, (counter, goes_on, *carried), strict=True)}


@rule("Loop", fixes=CODES, action="unrolled", early=True)
def unroll_loop(site: Site) -> Outcome:
    """Loop(3, f, x) = f(f(f(x)))"""
    b, node = site.b, site.node
    body = node.bodies["body"]
    limit = site.ranges.constant(single_element(node.input(0)))
    if node.input(0) and limit is None:
        raise Declined("its trip count is not fixed")
    most = MAX_UNROLLED_NODES // max(1, sum(1 for _ in body.walk()))
    if node.input(1) is None and (limit is None or limit > most):
        raise Declined(f"unrolling would make more than {MAX_UNROLLED_NODES} nodes")
    goes_on = site.inputs[1] if node.input(1) else b.constant(True)
    carried = site.inputs[2:]
    collected: list[list[Value]] = []
    while limit is None or len(collected) < limit:
        verdict = site.ranges.constant(single_element(goes_on.tensor))
        if verdict is None:
            raise Declined("it stops on a condition that is known only at run time")
        if not verdict:
            break
        if len(collected) == most:
            raise Declined(f"unrolling would make more than {MAX_UNROLLED_NODES} nodes")
        goes_on, *results = inline(b, body, _arguments(b, body, len(collected), goes_on, carried))
        carried, scanned = results[: len(carried)], results[len(carried) :]
        collected.append(scanned)
    if not collected and len(node.outputs) > len(carried):
        raise Declined("it never runs, so the shape of what it collects is not known")
    return [*carried, *(b.stack(column) for column in zip(*collected, strict=True))]


@dataclass(frozen=True)
class _Accumulator:
    position: int  # among the carried values
    append: Node


def _accumulators(body: Graph) -> list[_Accumulator]:
    """Carried values that each iteration appends to and never reads."""
    found = []
    for position, (before, after) in enumerate(zip(body.inputs[2:], body.outputs[1:], strict=False)):
        append = after.producer
        if append is None or append.kind not in ("Concat", "SequenceInsert") or len(append.inputs) != 2:
            continue
        if before.consumers == [append] and append.inputs[0] is before and not after.consumers and not before.exits:
            found.append(_Accumulator(position, append))
    return found


@rule(
    "Loop", fixes=CODES, action="what each iteration appends is collected as a scan output, and joined after the Loop"
)
def collect_appended(site: Site) -> Outcome:
    """Loop(acc ← Concat(acc, f(i))) = Concat(acc₀, join(Loop(scan output f(i))))"""
    b, node = site.b, site.node
    body = node.bodies["body"]
    accumulators = _accumulators(body)
    outside = frozenset().union(*(dims.symbols(dim) for tensor in node.reads() for dim in tensor.shape or ()))
    pieces = [accumulator.append.inputs[1] for accumulator in accumulators]
    if not pieces or any(p.shape is None or any(dims.symbols(dim) - outside for dim in p.shape) for p in pieces):
        raise Declined("its iterations do more than append pieces of one shape")

    dropped = {accumulator.position for accumulator in accumulators}
    kept = [position for position in range(len(node.inputs) - 2) if position not in dropped]
    renamed: dict[Tensor, Tensor] = {}
    graph = copy_graph(body, renamed)
    graph.inputs = [*graph.inputs[:2], *(graph.inputs[2 + position] for position in kept)]
    results = [tensor for position, tensor in enumerate(graph.outputs, -1) if position not in dropped]
    graph.set_outputs([*results, *(renamed.get(piece, piece) for piece in pieces)])
    graph.remove_unused()
    survivors = [tensor for position, tensor in enumerate(node.outputs) if position not in dropped]
    names = [*survivors, *(b.tensor("pieces") for _ in pieces)]
    outputs = b.like(node, [*site.inputs[:2], *(site.inputs[2 + position] for position in kept)], names, body=graph)

    values = dict(zip(survivors, outputs, strict=False))
    for accumulator, rows in zip(accumulators, outputs[len(survivors) :], strict=True):
        start, append = site.inputs[2 + accumulator.position], accumulator.append
        if append.op == "Concat":
            joined = b.concat([start, join_rows(rows, append.attrs["axis"], stacks=False)], append.attrs["axis"])
        elif start.tensor.producer and start.tensor.producer.kind == "SequenceEmpty":
            joined = b.op("SplitToSequence", rows, axis=0, keepdims=0)
        else:
            raise Declined("the sequence that it appends to does not start empty")
        values[node.outputs[accumulator.position]] = joined
    return Replacement(values)


@rule("Loop", fixes=[LOOP_SHAPE], action="unrolled to its largest trip count; every iteration now costs time")
def unroll_to_the_bound(site: Site) -> Outcome:
    """Loop(n ≤ 2, f, x) = select(n > 1, f(y), y) with y = select(n > 0, f(x), x)"""
    b, node = site.b, site.node
    body, carried = node.bodies["body"], site.inputs[2:]
    limit = single_element(node.input(0))
    most = site.ranges.bounds(limit)[1]
    if most > MAX_SELECTED_TRIPS or not site.ranges.at_least(int(most), limit):
        raise Declined(f"its trip count is not known to stay within {MAX_SELECTED_TRIPS}")
    if len(node.outputs) > len(carried) or any(x.tensor.is_sequence for x in carried):
        raise Declined("it also collects a varying number of items")
    active = b.scalar(site.inputs[1]) if node.input(1) else b.constant(True)
    for trip in range(int(most)):
        active = active & (b.scalar(site.inputs[0]) > trip)
        renamed = _arguments(b, body, trip, b.constant(True), carried)
        replay_guarded(site, body.nodes, renamed, functools.partial(b.scalar, active))
        goes_on, *results = (b.value(renamed.get(tensor, tensor)) for tensor in body.outputs)
        selector = Selector(site, active.cast(types.INT64), 2)
        carried = [selector.pick([old, new], out) for old, new, out in zip(carried, results, node.outputs, strict=True)]
        active = active & b.scalar(goes_on)
    return carried
