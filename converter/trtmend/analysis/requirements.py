"""Which nodes fail, by what they demand of sizes: is a branch dead, and is a shape range impossible?"""

from __future__ import annotations

import contextlib

from trtmend.analysis.conditionals import condition_of, possible_branches
from trtmend.analysis.demands import Requirement, Unlisted, demands_of
from trtmend.analysis.ranges import Ranges, value_at
from trtmend.model.dims import Atom
from trtmend.model.graph import Node


def requirements(node: Node) -> list[Requirement]:
    """Those that are known, and not met for every size."""
    known = []
    with contextlib.suppress(Unlisted):
        for requirement in demands_of(node):
            if requirement.holds != 1:
                known.append(requirement)
    return known


def always_fails(nodes: list[Node], ranges: Ranges) -> bool:
    """True if these nodes fail for every input within the ranges."""
    for node in nodes:
        if node.invalid or any(ranges.constant(requirement.holds) == 0 for requirement in requirements(node)):
            return True
        if node.kind == "If":
            branches = possible_branches(node, ranges.constant(condition_of(node)))
            if all(always_fails(branch.nodes, ranges) for branch in branches):
                return True
    return False


def failure_at(nodes: list[Node], sizes: dict[Atom, int]) -> tuple[Node, Requirement] | None:
    """The first node that fails for these input sizes, whichever branches are taken."""
    for node in nodes:
        if node.kind == "If":
            branches = possible_branches(node, value_at(condition_of(node), sizes))
            failures = [failure_at(branch.nodes, sizes) for branch in branches]
            if all(failures):
                return failures[0]
        for requirement in requirements(node):
            if value_at(requirement.holds, sizes) == 0:
                return node, requirement
    return None
