"""Applies rules until none fires.

One sweep in execution order is enough. Each node is analysed when it is reached, and a replacement goes to the
front of the queue, so that it is analysed, judged and rewritten in turn before anything reads it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from trtmend import target
from trtmend.analysis.conditionals import join_branches
from trtmend.analysis.infer import Inference
from trtmend.model.graph import Graph, Node, Tensor
from trtmend.rules.builder import Builder, Declined, Value
from trtmend.rules.journal import Journal
from trtmend.rules.rule import Outcome, Replacement, Rule, Site
from trtmend.target.problem import Context, Problem

MAX_GENERATIONS = 200  # replacements of replacements; only rules that undo each other get here


class Driver:
    def __init__(self, graph: Graph, context: Context, rules: Sequence[Rule]) -> None:
        self.journal = Journal()
        self.relies_on_ranges = False
        self._root, self._context, self._rules = graph, context, rules
        self._inference = Inference(context.opset)
        self._rules_by_kind: dict[str, list[Rule]] = {}
        self._generations: dict[Node, int] = {}

    def run(self) -> None:
        self._sweep(self._root, self._context, 0)
        self._root.remove_unused()

    def _sweep(self, graph: Graph, context: Context, generation: int) -> None:
        queue, done = deque(graph.nodes), []
        while queue:
            node = queue.popleft()
            if node.is_removed:
                continue
            self._generations.setdefault(node, generation)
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
        if node.kind == "If":
            join_branches(node)
        else:
            self._inference.node(node)

    def _rewrite(self, node: Node, context: Context, queue: deque[Node], early: bool) -> bool:
        problems = target.problems(node, context)
        reasons = []
        for rule in self._rules_for(node):
            solved = [problem for problem in problems if problem.code in rule.fixes]
            wanted = bool(solved) if rule.fixes else node.made_by != rule.name and not node.is_bridge
            if not wanted or (early and not rule.early):
                continue
            builder = Builder(self._inference, node.origin, rule.name, self._root.inputs)
            context.ranges.relied_on = False
            try:
                outcome = rule.function(Site(node, builder, context, (n for n in queue if not n.is_removed)))
            except Declined as reason:
                outcome = str(reason)
            if outcome is not None and not isinstance(outcome, str):
                self._commit(node, rule, problems, _as_replacement(node, rule, outcome), builder.nodes)
                self.relies_on_ranges |= context.ranges.relied_on
                queue.extendleft(reversed(builder.nodes))
                return True
            for unused in builder.nodes:
                unused.remove()
            if outcome and rule.fixes:
                reasons.append(outcome)
        if not early:
            self.journal.left(node, problems, reasons)
        return False

    def _rules_for(self, node: Node) -> list[Rule]:
        if self._generations[node] >= MAX_GENERATIONS:
            return []
        if node.kind not in self._rules_by_kind:
            self._rules_by_kind[node.kind] = [rule for rule in self._rules if not rule.ops or node.kind in rule.ops]
        return self._rules_by_kind[node.kind]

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


def _as_replacement(node: Node, rule: Rule, outcome: Outcome) -> Replacement:
    if isinstance(outcome, Replacement):
        return outcome
    results = [outcome] if isinstance(outcome, Value) else list(outcome or ())
    if len(results) != len(node.outputs) or not all(isinstance(result, Value) for result in results):
        raise TypeError(f"rule {rule.name} must return one value for each of the {len(node.outputs)} outputs")
    values: dict[Tensor, Value] = dict(zip(node.outputs, results, strict=True))  # type: ignore[arg-type]
    return Replacement(values)
