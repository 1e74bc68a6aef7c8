"""A form: a condition on a node, with the versions in which it is a fault."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial

from trtmend_models.standard_parser.nodes import Node, Version

OLDEST = (10, 3)
ANY_OPERATOR = ""
Condition = Callable[[Node], object]


class Effect(Enum):
    REFUSED = "refused"
    MISREAD = "misread"
    SLOW = "slow"


@dataclass(frozen=True)
class Form:
    name: str
    cause: str
    effect: Effect
    operators: frozenset[str]  # empty for all
    source: str
    since: Version
    until: Version | None  # the last version with the fault
    condition: Condition

    @property
    def versions(self) -> str:
        first = "{}.{}".format(*self.since)
        if self.until is None:
            return f"{first} on"
        return first if self.until == self.since else "{} to {}.{}".format(first, *self.until)

    def is_in(self, version: Version) -> bool:
        return self.since <= version <= (self.until or version)

    def holds(self, node: Node) -> bool:
        return (not self.operators or node.op in self.operators) and bool(self.condition(node))


def _form(
    effect: Effect, operators: str, source: str = "importer", since: Version = OLDEST, until: Version | None = None
) -> Callable[[Condition], Form]:
    """The function's name is the form's, and its docstring the cause. `source` says where the condition stands."""

    def decorate(condition: Condition) -> Form:
        name, cause = condition.__name__.replace("_", "-"), " ".join((condition.__doc__ or "").split())
        return Form(name, cause, effect, frozenset(operators.split()), source, since, until, condition)

    return decorate


refused = partial(_form, Effect.REFUSED)
misread = partial(_form, Effect.MISREAD)
slow = partial(_form, Effect.SLOW)
