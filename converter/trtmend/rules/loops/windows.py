"""A Slice that moves along with a Loop's counter."""

from __future__ import annotations

import numpy as np

from trtmend.analysis.loops import varying_tensors, window_of
from trtmend.analysis.rehearsal import MAX_TRIPS, values_on_each_trip
from trtmend.analysis.values import integers
from trtmend.legality.control_flow import LOOP_SIZE, LOOP_WINDOW
from trtmend.model import types
from trtmend.model.graph import Node, Tensor
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rules.loops.editing import LoopCopy


@rule("Slice", fixes=[LOOP_WINDOW], action="replaced by a Gather, whose size is fixed")
def gather_by_counter(site: Site) -> Outcome:
    """Slice(x, i, i + w) = Gather(x, i + [0, …, w - 1]), where i + w stays within the axis"""
    b, (x, start, *_) = site.b, site.inputs
    loop = next(outer for outer in reversed(site.context.enclosing) if outer.kind == "Loop")
    window = window_of(site.node, loop, site.ranges)
    assert window
    axis, width = window
    return b.gather(x, start.cast(types.INT64) + b.arange(width), axis)


@rule(
    "Loop",
    fixes=[LOOP_SIZE],
    action="its Slices and Ranges are given the length that they have on every trip",
    early=True,
)
def fix_lengths_by_rehearsal(site: Site) -> Outcome:
    """Loop(… x[a : z] …) = Loop(… x[a + [0, …, w - 1]] …), where z - a = w on every trip; Range(a, z) likewise"""
    b, body = site.b, site.node.bodies["body"]
    varying = varying_tensors(body)
    moving = [node for node in body.nodes if _takes_steps_of_one(node) and not varying.isdisjoint(_edges(node))]
    trips = moving and values_on_each_trip(site.node, [edge for node in moving for edge in _edges(node)], b.inference)
    if not trips or any(value is None for value in trips[-1]):
        raise Declined(f"its counters alone do not set its sizes, and end it within {MAX_TRIPS:,} trips")
    edges = np.array([[np.ravel(np.asarray(value))[0] for value in trip] for trip in trips]).reshape(len(trips), -1, 2)
    loop = LoopCopy(site)
    for node, (starts, ends) in zip(moving, edges.transpose(1, 2, 0), strict=True):
        width = int(ends[0] - starts[0])
        if (ends - starts != width).any() or width < 1:
            raise Declined(f"the length of {node.op} '{node.origin.name}' differs among its trips")
        twin = loop.renamed[node.outputs[0]].inputs[0]
        with loop.after(twin):
            places = b.scalar(b.value(_edges(twin)[0])).cast(types.INT64) + b.arange(width)
            if node.op == "Range":
                result = places.cast(node.outputs[0].dtype)
            else:
                x, [axis] = b.value(twin.inputs[0]), integers(node, 3) or [0]
                if starts.min() < 0 or not site.ranges.at_least(x.shape[axis], int(ends.max())):
                    raise Declined(f"Slice '{node.origin.name}' may leave its axis")
                result = b.gather(x, places, axis)
        loop.replace(twin.outputs[0], result.tensor)
    return Replacement(loop.finish())


def _takes_steps_of_one(node: Node) -> bool:
    if node.kind == "Range":
        return integers(node, 2) == [1] and node.outputs[0].dtype in types.INTEGERS
    has_one_axis = (
        node.kind == "Slice" and node.inputs[1].static_shape == (1,) and (not node.input(3) or integers(node, 3))
    )
    return bool(has_one_axis) and (not node.input(4) or integers(node, 4) == [1])


def _edges(node: Node) -> list[Tensor]:
    return node.inputs[:2] if node.op == "Range" else node.inputs[1:3]
