"""Loops, Scans and sequences that TensorRT refuses or misreads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from trtmend.analysis.conditionals import alternatives, deciding_inputs
from trtmend.analysis.loops import (
    NO_LIMIT,
    can_stop,
    has_limit,
    is_read,
    scan_outputs,
    varying_tensors,
    window_of,
)
from trtmend.analysis.traits import Trait, has, shape_operands
from trtmend.analysis.values import single_element
from trtmend.legality.problem import Code, Context, Problem
from trtmend.model import dims
from trtmend.model.graph import Node, Tensor
from trtmend.model.marks import Mark
from trtmend.targets.control import SIZES_BY_ITERATION, SIZES_FROM_ANY_VALUE

SEQUENCE = Code("sequence")
LOOP_SHAPE = Code("loop-shape")
LOOP_CONDITION = Code("loop-condition")
LOOP_LIMIT = Code("loop-limit")
LOOP_COUNT = Code("loop-count")
LOOP_EARLY_END = Code("loop-early-end")
LOOP_WINDOW = Code("loop-window")
LOOP_SIZE = Code("loop-size")
SCAN_FORM = Code("scan-form")

CLAMPED = Mark("a Loop whose trip count lies between 0 and the largest int32")
CUT = Mark("a Loop whose scan outputs are cut to the trips that it made")


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if has(node, Trait.SEQUENCE) or (node.op in ("Loop", "Identity") and any(t.is_sequence for t in node.inputs)):
        yield Problem(SEQUENCE, "TensorRT has no sequences", "Keep the items in one tensor instead of a list.")
    elif node.op == "Loop" and (culprit := _sized_by_iteration(node, context)):
        title = context.backend.title
        cause = f"{title} cannot let a size follow the iterations, as {culprit.op} '{culprit.origin.name}' does"
        advice = "Index with Gather in place of that, or give the Loop a small, fixed trip count."
        yield Problem(LOOP_SIZE, cause, advice, lacks=SIZES_BY_ITERATION)
    elif node.op == "Loop" and _carries_a_changing_shape(node, context):
        cause = "a tensor that the Loop carries changes shape between iterations"
        yield Problem(LOOP_SHAPE, cause, _how_to_bound(node))
    elif node.op == "Slice" and _is_window(node, context):
        cause = f"{context.backend.title} cannot move a Slice with the counter of a Loop"
        yield Problem(LOOP_WINDOW, cause, lacks=SIZES_BY_ITERATION)
    elif node.op == "Loop":
        yield from _condition_problems(node)
        yield from _trip_problems(node, context)
    elif node.op == "Scan" and node.opset > 8:
        if len(node.inputs) == node.attrs["num_scan_inputs"]:
            yield Problem(SCAN_FORM, "TensorRT's parser needs a Scan to carry a state")
        elif min([0, *node.attrs.get("scan_input_axes", ()), *node.attrs.get("scan_output_axes", ())]) < 0:
            yield Problem(SCAN_FORM, "TensorRT's parser does not take a Scan's axes counted from the end")


def _is_window(node: Node, context: Context) -> bool:
    loops = [outer for outer in context.enclosing if outer.kind == "Loop"]
    if not loops or context.backend.has(SIZES_BY_ITERATION) or all(x.is_constant for x in shape_operands(node)):
        return False
    return node.inputs[1] in varying_tensors(loops[-1].bodies["body"]) and bool(
        window_of(node, loops[-1], context.ranges)
    )


def _sized_by_iteration(loop: Node, context: Context) -> Node | None:
    if context.backend.has(SIZES_BY_ITERATION):
        return None
    body = loop.bodies["body"]
    varying = varying_tensors(body)
    sized = (node for node in body.walk() if not varying.isdisjoint(shape_operands(node)))
    return next((node for node in sized if node.kind != "Slice" or not window_of(node, loop, context.ranges)), None)


def _carries_a_changing_shape(node: Node, context: Context) -> bool:
    """Only a provable change counts: sizes that are merely unknown mostly stay the same."""
    body = node.bodies["body"]
    inside = replace(context, enclosing=(*context.enclosing, node))
    if any(inner.kind == "Slice" and _is_window(inner, inside) for inner in body.walk()):
        return False  # its width is known once it is a Gather, and the Loop is judged again then
    states = zip(node.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False)
    return any(_changes(start, before, option) for start, before, after in states for option in alternatives(after))


def _changes(start: Tensor, before: Tensor, after: Tensor) -> bool:
    sizes = list(zip(start.shape or (), before.shape or (), after.shape or (), strict=False))
    varying = frozenset().union(*(dims.symbols(old) for first, old, _ in sizes if old != first))
    return any(
        (isinstance(new - first, int) and new != first) or (old != new and not varying.isdisjoint(dims.symbols(new)))
        for first, old, new in sizes
    )


def _how_to_bound(node: Node) -> str:
    trips = node.inputs[0]
    names = [source.name for source in deciding_inputs(trips) if source.static_shape in ((), (1,))]
    sizes = sorted(symbol.name for symbol in dims.symbols(single_element(trips)) if symbol.kind == "input")
    other = "carry a tensor of the final size and write into it."
    if names:
        return f"Fix its trip count with --set {names[0]}=VALUE, or {other}"
    if sizes:
        return f"Give {', '.join(sizes)} a range that keeps its trip count small, or {other}"
    return f"Give it a small, fixed trip count in the model, or {other}"


def _condition_problems(node: Node) -> Iterator[Problem]:
    body, condition = node.bodies["body"], node.input(1)
    if condition is None and body.inputs[1].consumers:
        yield Problem(LOOP_CONDITION, "TensorRT cannot give the body a condition that the Loop leaves out")
    elif condition is None and can_stop(body):
        cause = "where a Loop leaves its condition out, TensorRT ignores the body's, and ONNX Runtime heeds it"
        yield Problem(LOOP_CONDITION, cause, miscomputes=True)
    elif condition is not None and condition.is_input:
        cause = f"TensorRT's parser renames the input '{condition.name}', because it is the condition of a Loop"
        yield Problem(LOOP_CONDITION, cause, miscomputes=True)


def _trip_problems(node: Node, context: Context) -> Iterator[Problem]:
    body = node.bodies["body"]
    if not has_limit(node):
        if scan_outputs(node):
            cause = "TensorRT needs a trip count to collect what each iteration gives, and this Loop has none"
            advice = "Give it a trip count in the model."
            if can_assume_a_limit(context):
                advice = "Give --max-length N, where N is the greatest number of iterations that you need."
            yield Problem(LOOP_LIMIT, cause, advice)
        elif is_read(body.inputs[0]):
            yield Problem(LOOP_LIMIT, "TensorRT numbers the iterations only of a Loop that has a trip count")
        return
    if CLAMPED not in node.marks and _may_be_no_count(node, context):
        cause = "TensorRT takes the trip count as an int32 that is not negative, and this one may be none"
        yield Problem(LOOP_COUNT, cause, miscomputes=True)
    if CUT not in node.marks and any(map(is_read, scan_outputs(node))) and _may_end_early(node, context):
        cause = "TensorRT gives a row for every trip that the count allows, also if the condition ends the Loop sooner"
        yield Problem(LOOP_EARLY_END, cause, miscomputes=True)


def can_assume_a_limit(context: Context) -> bool:
    """Only there do the rules for sizes from data make an excess show in the outputs."""
    return not context.enclosing and not context.backend.has(SIZES_FROM_ANY_VALUE)


def _may_be_no_count(node: Node, context: Context) -> bool:
    trips = single_element(node.inputs[0])
    if dims.depends_on(trips, "value") or not context.ranges.shows_within(trips, NO_LIMIT):
        return True
    return bool(scan_outputs(node)) and not context.ranges.at_least(trips, 0)


def _may_end_early(node: Node, context: Context) -> bool:
    starts = node.input(1) is None or context.ranges.constant(single_element(node.input(1))) == 1
    return not starts or can_stop(node.bodies["body"])
