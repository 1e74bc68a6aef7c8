"""Runs the counters of a Loop ahead of time, for what no formula follows, such as a cast to float and back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from trtmend.analysis.data_sizes import is_short
from trtmend.analysis.infer import Inference
from trtmend.analysis.values import integers, single_element
from trtmend.model.graph import Graph, Node, Tensor, copy_graph, needed_for
from trtmend.model.types import INTEGERS

MAX_TRIPS = 8192
_KEEP_ZERO = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze")
Values = list[np.ndarray | None]


def values_on_each_trip(loop: Node, tensors: Sequence[Tensor], inference: Inference) -> list[Values] | None:
    """Of these tensors of its body, on every trip that it may make. None if its counters do not end it in time."""
    renamed: dict[Tensor, Tensor] = {}
    body = copy_graph(loop.bodies["body"], renamed)
    try:
        trips = list(_rehearsed(loop, body, [renamed.get(tensor, tensor) for tensor in tensors], inference))
    finally:
        body.set_outputs([])
        for node in body.nodes:
            node.remove()
    return trips if len(trips) <= MAX_TRIPS else None


def _rehearsed(loop: Node, body: Graph, watched: list[Tensor], inference: Inference) -> Iterator[Values]:
    more, *results = body.outputs
    states = [(before, after) for before, after in zip(body.inputs[2:], results, strict=False) if is_short(before)]
    short = [node for node in body.nodes if not node.bodies and all(map(is_short, (*node.inputs, *node.outputs)))]
    nodes = needed_for(short, [*_conditions(more), *watched, *(after for _, after in states)])
    for before, start in zip(body.inputs[2:], loop.inputs[2:], strict=False):
        before.computed = start.constant if is_short(before) else None
    limit = single_element(loop.input(0))
    for trip in range(min(limit, MAX_TRIPS + 1) if isinstance(limit, int) else MAX_TRIPS + 1):
        for tensor, value in zip(body.inputs, (np.int64(trip), np.True_), strict=False):
            tensor.computed = np.full(tensor.static_shape or (), value)
        for node in nodes:
            inference.node(node)
        yield (values := [tensor.constant for tensor in watched])
        if any(value is None for value in values) or any(single_element(x) == 0 for x in _conditions(more)):
            return
        for (before, _), carried in zip(states, [after.constant for _, after in states], strict=True):
            before.computed = carried


def _conditions(flag: Tensor) -> Iterator[Tensor]:
    """Single values that must all be true for the flag to be. Exporters copy a flag by casts and by adding 0."""
    node = flag.producer
    if flag.static_shape in ((), (1,)):
        yield flag
    is_copy = node and (
        node.kind in _KEEP_ZERO or (node.kind == "Add" and integers(node, 1) == [0] and flag.dtype in INTEGERS)
    )
    for operand in (node.inputs if node.kind == "And" else node.inputs[:1] if is_copy else []) if node else []:
        yield from _conditions(operand)
