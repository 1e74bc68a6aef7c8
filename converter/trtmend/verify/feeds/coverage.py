"""Which branches a feed takes, and the search for feeds that take the others."""

from __future__ import annotations

import contextlib
import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx

from trtmend.analysis.conditionals import branch_name, condition_of, deciding_inputs
from trtmend.analysis.infer import Inference
from trtmend.analysis.ranges import Ranges
from trtmend.model import types
from trtmend.model.graph import Graph, Node, Origin, Tensor
from trtmend.model.scratch import Scratch
from trtmend.model.types import Feed
from trtmend.results import Coverage
from trtmend.rewriting.builder import Builder, Value
from trtmend.verify.feeds.recipes import FeedMaker, Recipe
from trtmend.verify.running.failures import CannotLoad, Endless, RunFailed
from trtmend.verify.running.runner import Runner
from trtmend.verify.subject import Subject

_COUNTS = "trtmend/branch_counts"
_MAX_ENDLESS_RUNS = 3


@dataclass(frozen=True, eq=False)
class Arm:
    label: str
    parent: Arm | None
    inputs: tuple[str, ...]  # whose values decide it
    is_impossible: bool


class Tracker:
    """Runs a copy of the model that also returns how often each branch ran."""

    def __init__(self, subject: Subject, ranges: Ranges, fixed: Feed, scratch: Scratch) -> None:
        self.arms: list[Arm] = []
        self.reached: set[Arm] = set()
        self.endless_runs = 0
        self._runner: Runner | None = None
        if not any(node.kind == "If" for node in subject.graph.walk()):
            return
        probe = subject.copy()
        for tensor in probe.graph.inputs:
            tensor.computed = fixed.get(tensor.name)
        self._inference = Inference(probe.opset)
        self._inference.graph(probe.graph)
        self._list_arms(probe.graph, None, ranges)
        self._position = itertools.count()
        counts = self._count(probe.graph)
        probe.graph.set_outputs([*probe.graph.outputs, counts.tensor])
        probe.graph.declared_outputs.append(onnx.helper.make_tensor_value_info(_COUNTS, types.INT64, [len(self.arms)]))
        with contextlib.suppress(CannotLoad):
            self._runner = Runner(probe.model, scratch)

    def _list_arms(self, graph: Graph, parent: Arm | None, ranges: Ranges) -> None:
        for node in graph.nodes:
            for name, body in _bodies(node):
                arm = parent
                if node.kind == "If":
                    condition = ranges.constant(condition_of(node))
                    never = condition is not None and name != branch_name(condition)
                    inputs = tuple(tensor.name for tensor in deciding_inputs(node.inputs[0]))
                    arm = Arm(
                        f"{name} of If '{node.origin.name}'",
                        parent,
                        inputs,
                        never or bool(parent and parent.is_impossible),
                    )
                    self.arms.append(arm)
                self._list_arms(body, arm, ranges)

    def _count(self, graph: Graph, own: int | None = None) -> Value:
        """Adds nodes that give a vector with one count for each arm, in the order of `_list_arms`."""
        b = Builder(self._inference, Origin("trtmend/count", "", ""), "count")
        zeros = np.zeros(len(self.arms), np.int64)
        total = b.constant(zeros if own is None else np.arange(len(self.arms)) == own, types.INT64)
        for node in graph.nodes:
            if not any(inner.kind == "If" for _, body in _bodies(node) for inner in (node, *body.walk())):
                continue
            counted = Tensor("trtmend/counted", types.INT64, zeros.shape)
            if node.kind == "If":
                for _, body in _bodies(node):
                    _return(body, len(body.outputs), self._count(body, next(self._position)).tensor)
                node.outputs.append(counted)
            else:
                self._carry(node, b.constant(zeros).tensor, counted)
            total = b.op("Add", total, b.value(counted))
        graph.nodes += b.nodes
        return total

    def _carry(self, node: Node, start: Tensor, counted: Tensor) -> None:
        body = node.bodies["body"]
        first_input, first_output = (2, 1) if node.op == "Loop" else (0, 0)  # of the carried values
        so_far = Tensor("trtmend/so_far", types.INT64, start.shape)
        this_time = self._count(body).tensor
        b = Builder(self._inference, Origin("trtmend/count", "", ""), "count")
        _return(body, first_output, b.op("Add", b.value(so_far), b.value(this_time)).tensor)
        body.nodes += b.nodes
        body.inputs.insert(first_input, so_far)
        node.inputs.insert(first_input, start)
        node.outputs.insert(0, counted)

    def visit(self, feed: Feed) -> bool:
        """True if the feed runs and takes a branch that none took before."""
        if self._runner is None or not self.wanted():
            return False
        try:
            counts = self._runner.run(feed)[_COUNTS]
        except RunFailed as failure:
            if isinstance(failure, Endless):
                self.endless_runs += 1
            return False
        new = {arm for arm, count in zip(self.arms, counts, strict=True) if count} - self.reached
        self.reached |= new
        return bool(new)

    def wanted(self) -> list[Arm]:
        return [arm for arm in self.arms if arm not in self.reached and not arm.is_impossible]

    def summary(self) -> Coverage | None:
        if not self.arms:
            return None
        unreached = tuple(arm.label for arm in self.wanted())
        return Coverage(
            reached=len(self.reached),
            impossible=len(self.arms) - len(self.reached) - len(unreached),
            unreached=unreached,
        )


def _bodies(node: Node) -> list[tuple[str, Graph]]:
    return sorted(node.bodies.items(), reverse=True) if node.kind in ("If", "Loop", "Scan") else []


def _return(body: Graph, position: int, tensor: Tensor) -> None:
    body.set_outputs([*body.outputs[:position], tensor, *body.outputs[position:]])
    if body.declared_outputs:
        body.declared_outputs.insert(position, onnx.helper.make_tensor_value_info("", types.INT64, tensor.static_shape))


def search(tracker: Tracker, maker: FeedMaker, starts: list[Recipe], budget: int, seed: int) -> list[Recipe]:
    """Vary recipes until every branch is taken or `budget` runs are spent. Each success is varied in turn."""
    found: list[Recipe] = []
    rng = random.Random(seed)
    streams = [_variations(tracker, maker, recipe, rng) for recipe in starts]
    while streams and budget and tracker.wanted() and tracker.endless_runs < _MAX_ENDLESS_RUNS:
        recipe = next(streams[0], None)
        if recipe is None:
            del streams[0]
            continue
        budget -= 1
        streams.append(streams.pop(0))
        if tracker.visit(maker.make(recipe)):
            found.append(recipe)
            streams.insert(0, _variations(tracker, maker, recipe, rng))
    return found


def _variations(tracker: Tracker, maker: FeedMaker, base: Recipe, rng: random.Random) -> Iterator[Recipe]:
    def deciding() -> list[Tensor]:
        frontier = [arm for arm in tracker.wanted() if arm.parent is None or arm.parent in tracker.reached]
        for arm in frontier:  # `base` may not be the feed that reached its parents
            frontier += [arm.parent] if arm.parent else []
        return [tensor for tensor in maker.inputs if any(tensor.name in arm.inputs for arm in frontier)]

    yield from maker.size_variations(base)
    for fills_of in (maker.telling_fills, maker.desperate_fills):
        for tensor in deciding():
            for fill in fills_of(tensor, base.sizes):
                if tensor in deciding():
                    yield replace(base, fills={**base.fills, tensor.name: fill})
        # Conditions on several inputs at once.
        choices = {tensor.name: fills for tensor in deciding() if (fills := fills_of(tensor, base.sizes))}
        if len(choices) > 1:
            combinations = list(itertools.islice(itertools.product(*choices.values()), 256))
            for combination in [combinations[0], *rng.sample(combinations, min(24, len(combinations)))]:
                yield replace(base, fills={**base.fills, **dict(zip(choices, combination, strict=True))})
