"""What a rule is, what it is given, and what it returns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from trtmend.analysis.ranges import Ranges
from trtmend.model.graph import Node, Tensor
from trtmend.rules.builder import Builder, Value
from trtmend.target.problem import Context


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


# A replacement for each output, or the reason for declining, or None if the rule is not about this node.
Outcome: TypeAlias = "Value | Sequence[Value] | Replacement | str | None"


@dataclass(frozen=True)
class Rule:
    function: Callable[[Site], Outcome]
    ops: Collection[str]  # empty: any operator
    action: str
    fixes: Collection[str] = ()  # codes of problems; empty: the rule is tried on every such node
    reason: str = ""  # why a rule that fixes nothing is worth it
    early: bool = False  # tried before the node's subgraphs are rewritten, as well as after
    name: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.function.__name__)


def rule(
    *ops: str, action: str = "", fixes: Collection[str] = (), reason: str = "", early: bool = False
) -> Callable[[Callable[[Site], Outcome]], Rule]:
    """Make a function a rule for these operators. `action` tells the report's reader what was done."""
    return lambda function: Rule(function, ops, action or f"replaced by {function.__name__}", fixes, reason, early)
