"""Carried values that start in another shape than every trip gives them, as Paddle's exporter writes them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

from trtmend.analysis.conditionals import branch_result
from trtmend.analysis.loops import has_limit, is_read
from trtmend.analysis.shapes import Shape
from trtmend.analysis.traits import ELEMENTWISE
from trtmend.analysis.values import integers, single_element
from trtmend.model.graph import Graph, Node, Tensor
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rewriting.sizes import size_value
from trtmend.rules.loops.editing import LoopCopy
from trtmend.rules.operators.common import zeros

_REASON = "TensorRT needs a carried value to start in the shape that each trip gives it"


@rule("Loop", reason=_REASON, action="its single values are carried as scalars", early=True)
def carry_as_scalars(site: Site) -> Outcome:
    """Loop(s ← f(s), s₀) = Loop(s ← Reshape(f(s), []), Reshape(s₀, [])), for one element whose rank never shows"""
    b, node, body = site.b, site.node, site.node.bodies["body"]
    states = zip(node.inputs[2:], body.inputs[2:], node.outputs, strict=False)
    chosen = [
        n
        for n, (start, before, final) in enumerate(states)
        if _is_single(start.shape) and before.shape is None and is_read(before) and not is_read(final)
    ]
    if not chosen:
        raise Declined("no single value changes its rank")
    loop = LoopCopy(site)
    singles = _Singles({loop.states[n].before for n in chosen}, max(node.inputs[2 + n].rank or 0 for n in chosen))
    results = [loop.states[n].after for n in chosen]
    for state in (loop.states[n] for n in chosen):
        state.start, state.before.declared = b.scalar(b.value(state.start)).tensor, None
        with loop.inside():
            state.after = b.unfolded("Reshape", b.value(state.after), b.vector([])).tensor
    values = loop.finish()  # which also finds the ranks of the other carried values
    is_hidden = singles.follow(loop.body) and singles.highest <= singles.allowed
    if not is_hidden or not singles.loose.isdisjoint(loop.body.outputs[1:]) or not all(map(singles.holds, results)):
        raise Declined("the rank of a carried value shows in its results")
    return Replacement(values)


@dataclass
class _Singles:
    loose: set[Tensor]  # of one element, in a rank that follows that of a carried value
    highest: int  # of those ranks
    allowed: float = math.inf  # the highest that vanishes in every broadcast with a larger tensor

    def holds(self, tensor: Tensor) -> bool:
        return tensor in self.loose or all(x in self.loose or _is_single(x.shape) for x in _options(tensor))

    def follow(self, graph: Graph) -> bool:
        """False if such a rank shows in another tensor."""
        return all(map(self._follow, graph.nodes))

    def _follow(self, node: Node) -> bool:
        if self.loose.isdisjoint(node.reads()):
            return True
        if node.kind == "If":
            return all(map(self.follow, node.bodies.values())) and all(
                self._join(result, _options(result))
                for result in node.outputs
                if not self.loose.isdisjoint(_options(result))
            )
        if node.kind in ELEMENTWISE:
            if not self._join(node.outputs[0], node.inputs):
                self.allowed = min(self.allowed, max(x.rank or 0 for x in node.inputs if x not in self.loose))
            return True
        return node.kind == "Reshape" and (sizes := integers(node, 1)) is not None and 0 not in sizes

    def _join(self, result: Tensor, parts: Sequence[Tensor]) -> bool:
        if not all(map(self.holds, parts)):
            return False
        self.highest = max(self.highest, *(x.rank or 0 for part in parts for x in _options(part)))
        self.loose.add(result)
        return True


@rule("Loop", reason=_REASON, action="the placeholders that it starts with are given that shape", early=True)
def size_placeholders(site: Site) -> Outcome:
    """Loop(s ← f, s₀) = Loop(s ← f, zeros in the shape of f), where f does not read s, and a trip is made"""
    b, node, body = site.b, site.node, site.node.bodies["body"]
    starts: dict[int, Tensor] = {}
    for n, (start, before, after) in enumerate(zip(node.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False)):
        is_placeholder = not is_read(before) and (_makes_a_trip(site) or not is_read(node.outputs[n]))
        if is_placeholder and after.shape is not None and start.shape != after.shape and not start.is_sequence:
            with contextlib.suppress(Declined):
                filled = zeros(b, [size_value(b, size, node.reads()) for size in after.shape], start.dtype)
                starts |= {n: filled.tensor} if filled.shape == after.shape else {}
    if not starts:
        raise Declined("it starts with no placeholder")
    loop = LoopCopy(site)
    for n, start in starts.items():
        loop.states[n].start, loop.states[n].before.declared = start, None
    return Replacement(loop.finish())


def _options(tensor: Tensor) -> list[Tensor]:
    if tensor.producer is None or tensor.producer.kind != "If":
        return [tensor]
    return [option for condition in (True, False) for option in _options(branch_result(tensor, condition))]


def _is_single(shape: Shape | None) -> bool:
    return shape is not None and all(isinstance(size, int) and size == 1 for size in shape)


def _makes_a_trip(site: Site) -> bool:
    node, ranges = site.node, site.ranges
    starts = node.input(1) is None or ranges.constant(single_element(node.input(1))) == 1
    return starts and (not has_limit(node) or ranges.at_least(single_element(node.inputs[0]), 1))
