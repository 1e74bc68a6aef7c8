"""Repairs that keep an If as a conditional, so that only the branch that is taken costs time."""

from __future__ import annotations

import functools
from collections.abc import Callable

from trtmend.analysis.conditionals import BRANCHES, branch_pairs
from trtmend.legality.conditionals import (
    IF_AXES,
    IF_NESTED,
    IF_OPERATOR,
    cannot_be_in_a_branch,
    cannot_nest,
    shares_and_differs,
)
from trtmend.model.graph import Tensor, needed_for, walk
from trtmend.rewriting.builder import Value
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rewriting.sizes import size_value
from trtmend.rules.branch.guards import replay_guarded
from trtmend.rules.branch.prove import inline
from trtmend.rules.switch import flag_as_size


def is_taken(site: Site, branch: str) -> Value:
    condition = site.b.scalar(site.inputs[0])
    return condition if branch == BRANCHES[0] else ~condition


@rule(
    "If",
    fixes=[IF_OPERATOR, IF_NESTED],
    action="kept as a native conditional; the part that cannot be built in a branch now runs before it, taken or not",
)
def hoist_from_branches(site: Site) -> Outcome:
    """If(c, g(f(x)), b) = If(c, g(y), b) with y = f(x)"""
    b, node = site.b, site.node
    branches = {}
    for name in BRANCHES:
        body = node.bodies[name]
        misplaced = [n for n in body.nodes if cannot_nest(n) or any(map(cannot_be_in_a_branch, walk([n])))]
        hoisted = dict.fromkeys(needed_for(body.nodes, [tensor for inner in misplaced for tensor in inner.outputs]))
        renamed: dict[Tensor, Tensor] = {}
        replay_guarded(site, hoisted, renamed, functools.partial(is_taken, site, name))
        with b.subgraph(body.name) as branches[name]:
            for inner in body.nodes:
                if inner not in hoisted:
                    b.copy(inner, renamed)
            branches[name].set_outputs([renamed.get(tensor, tensor) for tensor in body.outputs])
    return b.like(node, site.inputs, **branches)


@rule(
    "If",
    fixes=[IF_AXES],
    action="kept as a native conditional that returns flat tensors, which are reshaped after it",
)
def flatten_branch_results(site: Site) -> Outcome:
    """If(c, a, b) = Reshape(If(c, flat(a), flat(b)), shape of a or b)"""
    b, node = site.b, site.node
    pairs = branch_pairs(node)
    awkward = [shares_and_differs(*pair) for pair in pairs]
    flag = functools.cache(lambda: flag_as_size(site, site.inputs[0]))
    targets = [_shape_outside(site, *pair, flag) if flat else None for pair, flat in zip(pairs, awkward, strict=True)]
    branches = {}
    for name in BRANCHES:
        with b.subgraph(node.bodies[name].name) as branches[name]:
            results = zip(inline(b, node.bodies[name], {}), awkward, strict=True)
            branches[name].set_outputs([(b.reshape(x, [-1]) if flat else x).tensor for x, flat in results])
    outputs = zip(b.like(node, site.inputs, **branches), targets, strict=True)
    return [x if target is None else b.reshape(x, target) for x, target in outputs]


def _shape_outside(site: Site, then: Tensor, otherwise: Tensor, flag: Callable[[], Value]) -> list[Value | int]:
    b, near = site.b, site.node.reads()
    pairs = list(zip(then.shape or (), otherwise.shape or (), strict=True))
    shared = [a for a, other in pairs if a == other]
    # -1 has no solution beside a length of 0.
    if len(shared) == len(pairs) - 1 and all(site.ranges.shows_at_least(dim, 1) for dim in shared):
        return [size_value(b, a, near) if a == other else -1 for a, other in pairs]
    sizes = [(size_value(b, a, near), size_value(b, other, near)) for a, other in pairs]
    return [a if x == y else other + flag() * (a - other) for (a, other), (x, y) in zip(sizes, pairs, strict=True)]
