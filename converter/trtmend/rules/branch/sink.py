"""Ifs whose branches return what no single tensor can hold: two ranks, or a sequence."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from trtmend.analysis.conditionals import BRANCHES, branch_pairs, possible_branches, unwrapped
from trtmend.analysis.requirements import always_fails
from trtmend.legality.conditionals import IF_RANK, IF_SEQUENCE
from trtmend.model.graph import Node, Tensor, copy_node, needed_for, walk
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rules.branch.prove import inline, keep_only

MAX_CHAINED_IFS = 6


@dataclass
class _Continuation:
    """What follows an If, analysed once for each branch, as far as the two differ."""

    open: set[Tensor] = field(default_factory=set)  # tensors that cannot leave the If
    reaches_output: bool = False
    readers: list[Node] = field(default_factory=list)  # of those
    descendants: set[Node] = field(default_factory=set)
    visited: list[Node] = field(default_factory=list)
    choices: int = 0  # how many more Ifs of two ranks it holds
    fails: tuple[bool, ...] = ()


def _differ(then: Tensor, otherwise: Tensor) -> bool:
    return then.shape is None or then.rank != otherwise.rank


def _chooses_a_rank(node: Node) -> bool:
    is_open = node.kind == "If" and not node.inputs[0].is_constant
    return is_open and any(_differ(*pair) for pair in branch_pairs(node))


def _is_shape_arithmetic(tensor: Tensor) -> bool:
    return tensor.elements is not None or tensor.computed is not None


def _condition_as(site: Site, value: bool, tensors: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """Inside a branch the condition is known, and so is every copy of it."""
    condition = unwrapped(site.node.inputs[0])
    copies = (x for x in tensors if x.static_shape is not None and unwrapped(x) is condition)
    return {x: site.b.constant(np.full(x.static_shape or (), value)).tensor for x in copies}


def _follow(site: Site) -> _Continuation:
    node, inference = site.node, site.b.inference
    following = [(later, later.reads()) for later in site.following]
    last_read = {tensor: position for position, (_, reads) in enumerate(following) for tensor in reads}
    worlds = [dict(zip(node.outputs, branch.outputs, strict=True)) for branch in possible_branches(node)]
    for world, value in zip(worlds, (True, False), strict=True):
        world |= _condition_as(site, value, (tensor for _, reads in following for tensor in reads))
    copies: list[list[Node]] = [[], []]
    found = _Continuation({out for out, pair in zip(node.outputs, branch_pairs(node), strict=True) if _differ(*pair)})
    horizon = max((last_read.get(tensor, -1) for tensor in found.open), default=-1)
    for position, (later, reads) in enumerate(following):
        if position > horizon:
            break
        found.visited.append(later)
        if not any(x.producer is node or x.producer in found.descendants for x in reads):
            inference.node(later)
            continue
        found.descendants.add(later)
        for world, made in zip(worlds, copies, strict=True):
            made.append(copy_node(later, world))
            inference.node(made[-1])
        if not found.open.isdisjoint(reads):
            found.readers.append(later)
            for tensor in later.outputs:
                then, otherwise = (world[tensor] for world in worlds)
                found.reaches_output |= bool(tensor.exits) and len({then.rank, otherwise.rank} - {None}) > 1
                if _differ(then, otherwise) or _is_shape_arithmetic(then):
                    found.open.add(tensor)
                    horizon = max(horizon, last_read.get(tensor, -1))
    found.choices = max(sum(map(_chooses_a_rank, walk(made))) for made in copies)
    found.fails = tuple(always_fails(made, site.ranges) for made in copies)
    for copy in (*copies[0], *copies[1]):
        copy.remove()
    return found


@rule(
    "If",
    fixes=[IF_RANK, IF_SEQUENCE],
    action="kept as a native conditional, with its readers moved into the branches until the ranks agree",
)
def sink_readers(site: Site) -> Outcome:
    """f(If(c, a, b)) = If(c, f(a), f(b))"""
    b, node = site.b, site.node
    after = _follow(site)
    if after.fails[0] != after.fails[1]:
        return keep_only(site, after.fails[1], "what follows the other one is invalid for every shape")
    if after.reaches_output or any(tensor.exits for tensor in after.open & set(node.outputs)):
        owner = f"the enclosing {site.context.enclosing[-1].op}" if site.context.enclosing else "the model"
        raise Declined(f"that reaches an output of {owner}, which must be a tensor of one rank")
    if after.choices >= MAX_CHAINED_IFS:
        raise Declined(f"more than {MAX_CHAINED_IFS} such Ifs follow one another, and each doubles the graph")
    involved = needed_for(after.visited, [tensor for reader in after.readers for tensor in reader.outputs])
    sunk = [later for later in involved if later in after.descendants]
    inside = {inner for later in sunk for inner in walk([later])}
    produced = [tensor for source in (node, *sunk) for tensor in source.outputs if tensor.name]
    leaving = [tensor for tensor in produced if tensor.exits or not inside.issuperset(tensor.consumers)]
    if sum(inner.kind == "If" for inner in inside) >= 1 << MAX_CHAINED_IFS:
        raise Declined(f"its readers hold {1 << MAX_CHAINED_IFS} Ifs or more, which would all be doubled")
    if not leaving or (not sunk and after.open.intersection(leaving)) or (not sunk and leaving == node.outputs):
        raise Declined("nothing that reads its results makes them agree")

    ahead: dict[Tensor, Tensor] = {}
    for later in involved:
        if later not in after.descendants:
            b.copy(later, ahead)
    branches = {}
    for name in BRANCHES:
        with b.subgraph(node.bodies[name].name) as branches[name]:
            renamed = ahead | _condition_as(site, name == BRANCHES[0], (x for later in sunk for x in later.reads()))
            results = inline(b, node.bodies[name], renamed)
            renamed.update((old, new.tensor) for old, new in zip(node.outputs, results, strict=True))
            for later in sunk:
                b.copy(later, renamed)
            branches[name].set_outputs([renamed[tensor] for tensor in leaving])
    results = b.like(node, site.inputs, outputs=leaving, **branches)
    values = {old: b.value(new) for old, new in ahead.items()} | dict(zip(leaving, results, strict=True))
    return Replacement(values, absorbed=involved)
