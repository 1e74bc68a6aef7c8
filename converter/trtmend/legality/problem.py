"""Why a back end would refuse or miscompute a node."""

from __future__ import annotations

from dataclasses import dataclass, field

from trtmend.analysis.ranges import Ranges
from trtmend.model.graph import Node
from trtmend.options import Options
from trtmend.targets import Fact, Target

CODES: dict[str, Code] = {}


@dataclass(frozen=True)
class Code:
    """A kind of problem. Checks and rules share the object, so that a misspelt one is an error."""

    name: str  # as reports spell it

    def __post_init__(self) -> None:
        if CODES.setdefault(self.name, self) is not self:
            raise ValueError(f"the code {self.name} is declared twice")


MISSING_OPERATOR = Code("missing-operator")
BUILD_FAILURE = Code("build-failure")
IMPOSSIBLE_RANGE = Code("impossible-range")
FIXED_BATCH = Code("fixed-batch")
TRACED_BATCH = Code("traced-batch")


@dataclass(frozen=True)
class Problem:
    code: Code
    cause: str
    advice: str = ""  # what the user can do, if no rule helps
    miscomputes: bool = False  # it builds, so that a successful build does not clear it
    lacks: Fact | None = None  # what a target without this problem can do
    passes_through: bool = False  # no blocker: the node is kept unjudged if no rule takes it

    @property
    def standard_accepts(self) -> bool:
        return self.lacks is not None and self.lacks.holds_for_standard


@dataclass(frozen=True)
class Context:
    backend: Target
    ranges: Ranges
    source_opset: int  # of the user's model
    opset: int  # of the result
    options: Options = field(default_factory=Options)
    cautious: bool = False  # a build failed for an unforeseen reason, so native forms that have a safer one are suspect
    enclosing: tuple[Node, ...] = ()
    registered: frozenset[str] = frozenset()  # the toolkits' plugins that the model uses and the target has

    @property
    def in_branch(self) -> bool:
        return any(node.kind == "If" for node in self.enclosing)
