"""The last resort for an If: no conditional at all."""

from __future__ import annotations

import functools

from trtmend.analysis.conditionals import BRANCHES
from trtmend.legality.conditionals import IF_AS_SHAPE, IF_AXES, IF_RUNTIME_SHAPE, IF_SHAPES, IF_SUSPECT
from trtmend.model import types
from trtmend.model.graph import Tensor
from trtmend.rewriting.builder import Value
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.branch.guards import replay_guarded
from trtmend.rules.branch.native import is_taken
from trtmend.rules.switch import Selector

_ACTION = "both branches are computed and one result is selected, so both now cost time"


@rule("If", fixes=[IF_RUNTIME_SHAPE, IF_SHAPES, IF_AS_SHAPE, IF_SUSPECT], action=_ACTION)
def select_between_branches(site: Site) -> Outcome:
    """If(c, a, b) = [b, a][c]"""
    b, node = site.b, site.node
    results: list[list[Value]] = []
    for name in reversed(BRANCHES):
        body = node.bodies[name]
        renamed: dict[Tensor, Tensor] = {}
        replay_guarded(site, body.nodes, renamed, functools.partial(is_taken, site, name))
        results.append([b.value(renamed.get(tensor, tensor)) for tensor in body.outputs])
    selector = Selector(site, b.scalar(site.inputs[0]).cast(types.INT64), 2)
    return [
        selector.pick(options, tensor) for tensor, options in zip(node.outputs, zip(*results, strict=True), strict=True)
    ]


@rule("If", fixes=[IF_AXES], action=_ACTION)
def select_when_flattening_fails(site: Site) -> Outcome:
    """If(c, a, b) = [b, a][c]"""
    return select_between_branches.apply(site)
