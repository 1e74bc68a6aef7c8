"""Traces the steps of an engine's plan back, through the rewrites, to the user's nodes."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterator, Sequence

from trtmend.analysis.traits import Trait, has
from trtmend.engine.plan import Buffer, Plan, Step
from trtmend.model.graph import Graph, Node, Origin, Tensor
from trtmend.pipeline.draft import Draft
from trtmend.results import Place
from trtmend.rewriting.journal import source_line
from trtmend.targets.plans import UNNAMED


def place_of(origin: Origin) -> Place:
    return Place(node=origin.name, op=origin.op, scope=origin.scope, source=source_line(origin))


class Tracer:
    def __init__(self, draft: Draft, plan: Plan) -> None:
        self._plan, self._ranges = plan, draft.profile.ranges
        self._around = dict(_with_enclosing(draft.graph, ()))
        self._by_name = draft.content.named_nodes
        self._sizes: dict[str, int] = {}

    def nodes_of(self, step: Step) -> list[Node]:
        found = (self._by_name.get(name) or self._by_name.get(name.removeprefix(UNNAMED)) for name in step.nodes)
        return [node for node in found if node]

    def places_of(self, step: Step) -> tuple[Place, ...]:
        return tuple(map(place_of, dict.fromkeys(node.origin for node in self.nodes_of(step))))

    @functools.cached_property
    def loop_nodes(self) -> list[Node | None]:
        """For each loop of the plan, the node that repeats. Other work may be moved in, so the steps vote."""
        found = []
        for loop in self._plan.loops:
            depth = sum(other != loop and loop.start in other for other in self._plan.loops)
            chains = (self._repeating(node) for index in loop for node in self.nodes_of(self._plan.steps[index]))
            votes = collections.Counter(chain[min(depth, len(chain) - 1)] for chain in chains if chain)
            found.append(votes.most_common(1)[0][0] if votes else None)
        # An unrolled copy names no node, and comes before the loop that makes the remaining trips.
        return [node or later for node, later in zip(found, [*found[1:], None], strict=True)] if found else []

    def _repeating(self, node: Node) -> list[Node]:
        chain = (*self._around.get(node, ()), node)
        return [each for each in chain if each.kind in ("Loop", "Scan") or has(each, Trait.RECURRENT)]

    def cause_of_wait(self, index: int) -> tuple[Node | None, str]:
        """The node that needs a value on the host, and what for."""
        plan, step = self._plan, self._plan.steps[index]
        loops = list(zip(plan.loops, self.loop_nodes, strict=True))
        if inside := [node for loop, node in loops if index in loop]:
            return inside[-1], "whether to go on, on every trip"
        makers = [self._by_name[buffer.name] for buffer in step.reads if buffer.name in self._by_name]
        if makers:
            return makers[0], "a size that follows from data"
        later = next(
            (place for place in range(index + 1, len(plan.steps)) if plan.steps[place].is_wait), len(plan.steps)
        )
        if following := [node for loop, node in loops if index < loop.start <= later]:
            return following[0], "how many trips to make"
        after = (node for step in plan.steps[index + 1 : later] for node in self.nodes_of(step))
        if choice := next(
            (outer for node in after for outer in self._around.get(node, ()) if outer.kind == "If"), None
        ):
            return choice, "which branch to take"
        before = (self.nodes_of(step) for step in reversed(plan.steps[:index]))
        return next((nodes[-1] for nodes in before if nodes), None), "a size that follows from data"

    def bytes_of(self, buffer: Buffer, step: Step) -> int:
        """At the max shapes. What the plan leaves open is taken from a like tensor of the step's nodes."""
        if -1 not in buffer.shape:
            return int(math.prod(buffer.shape) * buffer.element_bytes)
        if buffer.name not in self._sizes:
            nodes = self.nodes_of(step)[::-1]
            made, read = [x for node in nodes for x in node.outputs], [x for node in nodes for x in node.inputs]
            count = self._likely_count(buffer.shape, [*made, *read] if buffer in step.writes else [*read[::-1], *made])
            self._sizes[buffer.name] = int(count * buffer.element_bytes)
        return self._sizes[buffer.name]

    def _likely_count(self, shape: Sequence[int], tensors: list[Tensor]) -> int:
        fixed = math.prod(size for size in shape if size >= 0)
        most = [[self._ranges.bounds(dim)[1] for dim in x.shape or ()] for x in tensors if x.static_shape is None]
        known = [
            sizes for sizes in most if sizes and all(map(math.isfinite, sizes)) and not math.prod(sizes) % (fixed or 1)
        ]
        alike = (sizes for sizes in known if all(a in (-1, b) for a, b in zip(shape[::-1], sizes[::-1], strict=False)))
        return int(math.prod(next(alike, known[0] if known else [fixed])))


def _with_enclosing(graph: Graph, around: tuple[Node, ...]) -> Iterator[tuple[Node, tuple[Node, ...]]]:
    for node in graph.nodes:
        yield node, around
        for body in node.bodies.values():
            yield from _with_enclosing(body, (*around, node))
