"""Ifs of which only one branch can ever give a result."""

from __future__ import annotations

from trtmend.analysis.conditionals import branch_name, condition_of, possible_branches
from trtmend.analysis.requirements import always_fails
from trtmend.analysis.traits import Trait, has
from trtmend.model.graph import Graph, Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule

_NEEDLESS = "the If decides at run time what is known beforehand"


def inline(b: Builder, body: Graph, renamed: dict[Tensor, Tensor]) -> list[Value]:
    for node in body.nodes:
        b.copy(node, renamed)
    return [b.value(renamed.get(tensor, tensor)) for tensor in body.outputs]


def require_copyable(body: Graph) -> None:
    """Each copy of a random operator would start again from its seed."""
    for node in body.walk():
        if "seed" in node.attrs and (has(node, Trait.RANDOM) or node.input(2)):
            raise Declined(f"{node.op} '{node.origin.name}' has a seed, so that each copy would draw the same numbers")


def keep_only(site: Site, condition: int, why: str) -> Replacement:
    [branch] = possible_branches(site.node, condition)
    values = dict(zip(site.node.outputs, inline(site.b, branch, {}), strict=True))
    return Replacement(values, action=f"replaced by its {branch_name(condition)}: {why}")


@rule("If", action="replaced by the branch that is proved to be taken", reason=_NEEDLESS, early=True)
def prove_condition(site: Site) -> Outcome:
    """If(true, a, b) = a"""
    by_ranges = site.ranges.watch()
    condition = site.ranges.constant(condition_of(site.node))
    if condition is None:
        raise Declined("its condition is known only at run time")
    scope = "within the shape ranges" if by_ranges else "for every input"
    return keep_only(site, condition, f"the condition is proved {scope}")


@rule("If", action="replaced by the only branch that can run", reason=_NEEDLESS, early=True)
def drop_invalid_branch(site: Site) -> Outcome:
    """If(c, a, b) = a, where b fails for every shape"""
    then_fails, else_fails = (always_fails(branch.nodes, site.ranges) for branch in possible_branches(site.node))
    if then_fails == else_fails:
        raise Declined("neither branch is the only one that can run")
    return keep_only(site, else_fails, "the other one is invalid for every shape")
