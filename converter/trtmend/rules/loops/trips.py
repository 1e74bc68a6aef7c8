"""Trip counts and conditions, respelt so that TensorRT's parser reads them as ONNX Runtime does."""

from __future__ import annotations

from trtmend.analysis.conditionals import deciding_inputs
from trtmend.analysis.loops import NO_LIMIT, has_limit, is_read, scan_outputs, trip_bound
from trtmend.analysis.values import single_element
from trtmend.legality.control_flow import (
    CLAMPED,
    CUT,
    LOOP_CONDITION,
    LOOP_COUNT,
    LOOP_EARLY_END,
    LOOP_LIMIT,
    LOOP_SHAPE,
    LOOP_SIZE,
    SCAN_FORM,
    SEQUENCE,
    can_assume_a_limit,
)
from trtmend.legality.data_sizes import assumed_bound
from trtmend.model import types
from trtmend.model.graph import Tensor, copy_graph
from trtmend.model.marks import Mark
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rewriting.sizes import size_value
from trtmend.rules.data_sizes.fence import fenced
from trtmend.rules.loops.editing import LoopCopy, State
from trtmend.targets.control import SIZES_FROM_ANY_VALUE

_COUNTED = Mark("a Loop whose trip count holds the bound that its condition sets")


@rule(
    "Loop",
    fixes=[LOOP_LIMIT, LOOP_EARLY_END, LOOP_SHAPE, LOOP_SIZE, SEQUENCE],
    action="given the trip count that follows from its condition",
    early=True,
)
def count_trips(site: Site) -> Outcome:
    """Loop(∞, while i + 1 < n, f) = Loop(max(n, 1), f)"""
    b, node = site.b, site.node
    bound = None if _COUNTED in node.marks else trip_bound(node)
    if bound is None or (isinstance(bound.most, int) and bound.most >= NO_LIMIT):
        raise Declined("its condition does not count its trips")
    numbers = {symbol: b.scalar(b.value(tensor)).cast(types.INT64) for symbol, tensor in bound.numbers.items()}
    trips = size_value(b, bound.most, node.reads(), numbers)
    if has_limit(node):
        trips = b.minimum(trips, b.scalar(site.inputs[0]))
    loop = LoopCopy(site)
    if bound.is_reached:
        if node.input(1) and site.ranges.constant(single_element(node.input(1))) != 1:
            trips = b.where(b.scalar(site.inputs[1]), trips, 0)
        loop.goes_on = loop.more = b.constant(True).tensor
    loop.trips = trips.tensor
    return Replacement(loop.finish(_COUNTED))


@rule("Loop", fixes=[LOOP_CONDITION], action="given a condition of its own")
def give_condition(site: Site) -> Outcome:
    """Loop(n, , f) = Loop(n, true, f), and Loop(n, c, f) = Loop(n, Identity(c), f)"""
    b, loop = site.b, LoopCopy(site)
    loop.goes_on = (b.op("Identity", site.inputs[1]) if site.node.input(1) else b.constant(True)).tensor
    return Replacement(loop.finish())


@rule("Loop", fixes=[LOOP_COUNT], action="its trip count is kept between 0 and the largest int32")
def clamp_trips(site: Site) -> Outcome:
    """Loop(n, f) = Loop(clip(n, 0, 2³¹ - 2), f)"""
    b, loop = site.b, LoopCopy(site)
    trips = b.scalar(site.inputs[0])
    lacks_range = any(source.name not in site.context.options.shape_values for source in deciding_inputs(trips.tensor))
    if loop.scans and lacks_range and not site.context.enclosing:
        trips = as_size(site, trips)  # else TensorRT would want the range of that input
    loop.trips = b.clip(trips, 0, NO_LIMIT - 1).tensor
    return Replacement(loop.finish(CLAMPED))


def as_size(site: Site, count: Value) -> Value:
    return (
        count if site.context.backend.has(SIZES_FROM_ANY_VALUE) or not count.tensor.sources else fenced(site.b, count)
    )


def _counter(site: Site, loop: LoopCopy) -> State:
    state = loop.carry(site.b.constant(0))
    with loop.inside():
        state.after = (site.b.value(state.before) + 1).tensor
    return state


@rule("Loop", fixes=[LOOP_EARLY_END], action="it counts its trips, and what it collects is cut to that many rows")
def cut_scan_outputs(site: Site) -> Outcome:
    """rows = Loop(n, c, f) = Slice(rows, 0, the trips made)"""
    b, loop = site.b, LoopCopy(site)
    counter = _counter(site, loop)
    values = loop.finish(CUT)
    count = as_size(site, b.value(counter.final))
    return Replacement({old: b.slice(x, 0, count) if x.tensor in loop.scans else x for old, x in values.items()})


@rule("Loop", fixes=[LOOP_LIMIT], action="given the largest trip count that TensorRT takes")
def limit_trips(site: Site) -> Outcome:
    """rows = Loop(∞, c, f) = Gather(Loop(bound + 1, c, f), Range(the trips made)), where Range shows an excess"""
    b, node = site.b, site.node
    most = assumed_bound(node, site.context)
    collects = any(map(is_read, scan_outputs(node)))
    if collects and (most is None or not can_assume_a_limit(site.context)):
        raise Declined("nothing in the model bounds the number of its iterations")
    loop = LoopCopy(site)
    if not collects or most is None:
        loop.trips, loop.scans = b.constant(NO_LIMIT - 1).tensor, {}
        return Replacement(loop.finish())
    loop.trips, counter = b.constant(most + 1).tensor, _counter(site, loop)
    values = loop.finish(CUT)
    made = b.arange(b.value(counter.final))
    action = f"it is taken to end within {most} iterations; past that, the outputs are NaN"
    return Replacement(
        {old: b.gather(x, made) if x.tensor in loop.scans else x for old, x in values.items()}, action=action
    )


@rule("Scan", fixes=[SCAN_FORM], action="given a state, and axes that count from the start")
def respell_scan(site: Site) -> Outcome:
    """Scan(xs, axis = -1) = Scan(0, xs, axis = rank - 1), with a state that nothing reads"""
    b, node, inputs = site.b, site.node, site.inputs
    states = len(inputs) - node.attrs["num_scan_inputs"]
    scanned = {"scan_input_axes": inputs[states:], "scan_output_axes": list(map(b.value, node.outputs[states:]))}
    axes = {
        name: [axis % x.rank for axis, x in zip(node.attrs[name], tensors, strict=True)]
        for name, tensors in scanned.items()
        if name in node.attrs
    }
    body = copy_graph(node.bodies["body"], {})
    if states:
        return b.like(node, inputs, body=body, **axes)
    body.inputs.insert(0, Tensor(b.tensor("idle").name, types.FLOAT, ()))
    body.set_outputs([body.inputs[0], *body.outputs])
    return b.like(node, [b.constant(0.0), *inputs], [b.tensor("idle"), *node.outputs], body=body, **axes)[1:]
