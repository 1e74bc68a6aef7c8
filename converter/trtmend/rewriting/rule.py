"""What a rule is, what it is given, and what it returns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from trtmend.analysis.ranges import Ranges
from trtmend.legality.checks import code_named
from trtmend.legality.problem import Code, Context
from trtmend.model.graph import Node, Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined


@dataclass
class Site:
    """A node, the facts about it, and a builder for its replacement."""

    node: Node
    b: Builder
    context: Context
    following: Iterable[Node]  # the rest of the node's graph, not analysed yet

    @property
    def ranges(self) -> Ranges:
        return self.context.ranges

    @property
    def inputs(self) -> list[Value]:
        return [self.b.value(tensor) for tensor in self.node.inputs]


@dataclass
class Replacement:
    """For a rule that replaces more than its own node, or that has more to tell."""

    values: dict[Tensor, Value]
    absorbed: Sequence[Node] = ()  # following nodes that the replacement stands for too
    subject: Node | None = None  # the node to name in the report
    action: str = ""


Outcome: TypeAlias = "Value | Sequence[Value] | Replacement"  # a value for each output


@dataclass(frozen=True, eq=False)
class Rule:
    function: Callable[[Site], Outcome | str | None]
    ops: Collection[str]  # `Op` or `domain::Op`; empty: any operator
    action: str
    fixes: Collection[Code] = ()  # empty: the rule is tried on every such node
    reason: str = ""  # why a rule that fixes nothing is worth it
    early: bool = False  # tried before the node's subgraphs are rewritten, as well as after
    is_speedup: bool = False  # the model would do without it

    @property
    def name(self) -> str:
        return self.function.__name__

    def apply(self, site: Site) -> Replacement:
        """Raises `Declined` if the rule does not take the node."""
        outcome = self.function(site)
        if outcome is None or isinstance(outcome, str):  # as the manual lets users' rules decline
            raise Declined(outcome or f"the rule {self.name} does not apply to it")
        if isinstance(outcome, Replacement):
            return outcome
        results, outputs = [outcome] if isinstance(outcome, Value) else list(outcome), site.node.outputs
        if len(results) != len(outputs) or not all(isinstance(result, Value) for result in results):
            raise TypeError(f"rule {self.name} must return one value for each of the {len(outputs)} outputs")
        return Replacement(dict(zip(outputs, results, strict=True)))


def rule(
    *ops: str, action: str = "", fixes: Collection[Code | str] = (), reason: str = "", early: bool = False
) -> Callable[[Callable[[Site], Outcome | str | None]], Rule]:
    """Make a function a rule for these operators. `action` tells the report's reader what was done."""
    codes = tuple(code_named(code) if isinstance(code, str) else code for code in fixes)
    return lambda function: Rule(function, ops, action or f"replaced by {function.__name__}", codes, reason, early)


def speedup(*ops: str, action: str, reason: str) -> Callable[[Callable[[Site], Outcome]], Rule]:
    """A rule for nodes that TensorRT runs correctly. `reason` says what they cost."""
    return lambda function: replace(rule(*ops, action=action, reason=reason)(function), is_speedup=True)
