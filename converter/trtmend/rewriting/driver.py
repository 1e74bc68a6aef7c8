"""Applies rules until none fires.

One sweep in execution order is enough. Each node is analysed when it is reached, and a replacement goes to the
front of the queue, so that it is analysed, judged and rewritten in turn before anything reads it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import replace

from trtmend.analysis.conditionals import join_branches
from trtmend.analysis.infer import Inference
from trtmend.errors import ConversionError
from trtmend.legality import checks
from trtmend.legality.problem import Context, Problem
from trtmend.model import types
from trtmend.model.graph import Graph, Node, needed_for
from trtmend.model.marks import BRIDGE
from trtmend.rewriting.builder import Builder
from trtmend.rewriting.exits import BadNode, Declined
from trtmend.rewriting.journal import Journal
from trtmend.rewriting.rule import Replacement, Rule, Site

MAX_GENERATIONS = 200  # replacements of replacements; only rules that undo each other get here


class Driver:
    def __init__(self, graph: Graph, context: Context, rules: Sequence[Rule], journal: Journal | None = None) -> None:
        self.journal = journal or Journal()
        self.has_rewritten = False
        self._rewrote_by_ranges = False
        self._kept_by_ranges: list[Node] = []
        self._root, self._context, self._rules = graph, context, rules
        self._inference = Inference(context.opset, context.ranges)
        self._rules_by_kind: dict[tuple[str, bool], list[Rule]] = {}
        self._generations: dict[Node, int] = {}
        self._analysed: set[Node] = set()
        self._settled: set[Node] = set()

    def run(self, only: Collection[Node] | None = None) -> None:
        """With `only`, the graph has been analysed, and these nodes have changed since it was repaired."""
        self._analysed = set() if only is None else set(self._root.walk())
        self._settled = self._analysed.difference(only or ())
        self.sweep()
        self._root.remove_unused()

    def sweep(self) -> None:
        """Leaves the nodes that nothing reads any more."""
        self._sweep(self._root, self._context, 0)

    @property
    def relies_on_ranges(self) -> bool:
        """Whether a rewrite, or the verdict that a node needs none, holds only within the shape ranges."""
        rests_on_analysis = self.journal.has_changes and self._context.ranges.underlie_shapes
        return self._rewrote_by_ranges or rests_on_analysis or not all(node.is_removed for node in self._kept_by_ranges)

    def _sweep(self, graph: Graph, context: Context, generation: int) -> None:
        queue, done = deque(graph.nodes), []
        while queue:
            node = queue.popleft()
            if node.is_removed:
                continue
            self._generations.setdefault(node, generation)
            if node in self._settled:
                self._sweep_bodies(node, context)
                done.append(node)
                continue
            if node not in self._analysed:
                self._inference.node(node)
            if node.bodies:
                if self._rewrite(node, context, queue, early=True):
                    continue
                self._sweep_bodies(node, context)
            if not self._rewrite(node, context, queue, early=False):
                done.append(node)
        graph.nodes = done

    def _sweep_bodies(self, node: Node, context: Context) -> None:
        for body in node.bodies.values():
            self._sweep(body, replace(context, enclosing=(*context.enclosing, node)), self._generations[node])
            body.remove_unused()
        if node in self._settled:
            return
        if node.kind == "If":
            join_branches(node)
        else:
            self._inference.node(node)

    def _rewrite(self, node: Node, context: Context, queue: deque[Node], early: bool) -> bool:
        judged_by_ranges = context.ranges.watch()
        problems = checks.problems(node, context)
        stays_by_ranges = bool(judged_by_ranges)
        reasons: dict[Rule, str] = {}
        for rule in self._rules_for(node, bool(problems)):
            if not _is_wanted(rule, node, problems) or (early and not rule.early):
                continue
            try:
                self._apply(rule, node, problems, context, queue)
            except Declined as reason:
                if rule.fixes:
                    reasons[rule] = str(reason)
            else:
                return True
        if not early:
            self.journal.left(node, problems, reasons)
            if stays_by_ranges:
                self._kept_by_ranges.append(node)
        return False

    def _apply(self, rule: Rule, node: Node, problems: list[Problem], context: Context, queue: deque[Node]) -> None:
        builder = Builder(self._inference, node.origin, rule.name, self._root.inputs)
        proved_by_ranges = context.ranges.watch()
        made: list[Node] = []
        try:
            replacement = rule.apply(Site(node, builder, context, (n for n in queue if not n.is_removed)))
            _check_types_are_kept(replacement)
            made = needed_for(builder.nodes, [value.tensor for value in replacement.values.values()])
        except BadNode as fault:
            raise ConversionError(
                f"the rule {rule.name} is at fault on {node.op} '{node.origin.name}': {fault}"
            ) from fault
        finally:
            for unused in set(builder.nodes).difference(made):
                unused.remove()
        self._commit(node, rule, problems, replacement, made)
        self.has_rewritten = True
        self._rewrote_by_ranges |= bool(proved_by_ranges)
        queue.extendleft(reversed(made))

    def _rules_for(self, node: Node, has_problems: bool) -> list[Rule]:
        if self._generations[node] >= MAX_GENERATIONS:
            return []
        key = (node.full_name, has_problems)
        if key not in self._rules_by_kind:
            names = {node.kind, node.full_name}
            rules = (rule for rule in self._rules if has_problems or not rule.fixes)
            self._rules_by_kind[key] = [rule for rule in rules if not rule.ops or not names.isdisjoint(rule.ops)]
        return self._rules_by_kind[key]

    def _commit(
        self, node: Node, rule: Rule, problems: list[Problem], replacement: Replacement, made: list[Node]
    ) -> None:
        self.journal.replaced(node, rule, problems, replacement, made)
        for old_node in (node, *replacement.absorbed):
            old_node.remove()
        fresh = {tensor for new_node in made for tensor in new_node.outputs}
        for old, value in replacement.values.items():
            new = value.tensor
            if old.name and new in fresh:
                # The name lets a user, and the search for a diverging tensor, match the two models up.
                fresh.remove(new)
                new.name = old.name
                new.declared = new.declared or old.declared
            old.replace_with(new)
        self._generations |= dict.fromkeys(made, self._generations[node] + 1)


def _is_wanted(rule: Rule, node: Node, problems: list[Problem]) -> bool:
    if rule.fixes:
        return any(problem.code in rule.fixes for problem in problems)
    return node.made_by != rule.name and BRIDGE not in node.marks


def _check_types_are_kept(replacement: Replacement) -> None:
    for old, new in replacement.values.items():
        if old.name and old.dtype and new.dtype and old.dtype != new.dtype:
            raise BadNode(f"it gives {types.name(new.dtype)} for '{old.name}', which is {types.name(old.dtype)}")
