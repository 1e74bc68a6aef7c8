"""The doubles that are left are computed in float32. Where their values leave double, that must have been enough."""

from __future__ import annotations

import numpy as np

from trtmend.analysis import rounding
from trtmend.analysis.rounding import Rounding
from trtmend.analysis.traits import Trait, has
from trtmend.legality.tensors import DOUBLE, Inexact
from trtmend.model import dims, types
from trtmend.model.graph import Graph, Node, Tensor
from trtmend.options import value_range_flag
from trtmend.rewriting.builder import Value
from trtmend.rewriting.carriers import widened
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rules import narrow
from trtmend.rules.doubles.carrier import as_double, rounding_of, rounding_of_results
from trtmend.rules.doubles.sizes import follows_from_sizes

_ACCEPTED = "computed in float32, as --narrow-doubles allows"
_SHOWN = "computed in float32, with a bound on the error"


@rule(fixes=[DOUBLE], action=_SHOWN)
def round_doubles(site: Site) -> Outcome:
    """op(doubles) ≈ op(their nearest float32), where analysis bounds the error or --narrow-doubles accepts it"""
    node, is_accepted = site.node, site.context.options.narrow_doubles
    if follows_from_sizes(node) and not is_accepted:
        raise Declined("a size must not be rounded to float32")
    if node.op == "BitCast":
        raise Declined("no form is known for the bits of double")
    if node.op == "If":
        return _through_branches(site)
    if (compared := _against_a_constant(site)) is not None:
        return compared
    replacement = narrow.cast(site) if node.op in ("Cast", "CastLike") else narrow.compute(site)
    error, values = rounding_of_results(site), replacement.values
    for old, new in values.items():
        if old.dtype == types.DOUBLE:
            values[old] = as_double(widened(new), error)
        elif not error.is_enough and not is_accepted and old.name:
            values[old] = _flagged(site, new, error)
    return Replacement(values, action=_ACCEPTED if is_accepted else _SHOWN)


def _against_a_constant(site: Site) -> Value | None:
    """A float32 is below a double just if it is below the next float32 up."""
    node = site.node
    if not has(node, Trait.COMPARES) or node.op == "Equal":
        return None
    x, limit = site.inputs
    if limit.constant is None or not rounding_of(site, x.tensor).is_exact:
        return None
    upwards = node.op in ("Less", "GreaterOrEqual")
    with np.errstate(over="ignore"):
        nearest = limit.constant.astype(np.float32)
    is_past = nearest < limit.constant if upwards else nearest > limit.constant
    moved = np.where(is_past, np.nextafter(nearest, np.float32(np.inf if upwards else -np.inf)), nearest)
    return site.b.like(node, [widened(x), site.b.constant(moved)])[0]


def _through_branches(site: Site) -> Outcome:
    """Its branches have been rewritten, so each double that they return has its carrier."""
    b, node = site.b, site.node
    errors = [
        rounding.hull([rounding_of(site, body.outputs[position]) for body in node.bodies.values()])
        for position in range(len(node.outputs))
    ]
    bodies = {key: _returning_carriers(site, body) for key, body in node.bodies.items()}
    results = zip(b.like(node, site.inputs, **bodies), node.outputs, errors, strict=True)
    return [as_double(new, error) if old.dtype == types.DOUBLE else new for new, old, error in results]


def _returning_carriers(site: Site, body: Graph) -> Graph:
    renamed: dict[Tensor, Tensor] = {}
    with site.b.subgraph(body.name) as graph:
        for inner in body.nodes:
            site.b.copy(inner, renamed)
        results = [site.b.value(renamed.get(tensor, tensor)) for tensor in body.outputs]
        graph.set_outputs([(widened(y) if y.dtype == types.DOUBLE else y).tensor for y in results])
    graph.remove_unused()
    return graph


def _flagged(site: Site, y: Value, error: Rounding) -> Value:
    """It is a blocker only if something still reads it in the end."""
    flag = site.b.make("Identity", [y.tensor], 1, {})
    flag.origin = error.culprit or site.node.origin
    flag.mark(Inexact("float32 is not shown to be enough for it", _what_would_show(site, site.node)))
    return site.b.value(flag.outputs[0])


def _what_would_show(site: Site, node: Node) -> str:
    """The flag that is missing, if one is."""
    inputs = sorted(source.name for x in node.inputs for source in x.sources if source.is_input)
    if inputs:
        return "" if site.context.options.value_ranges else value_range_flag(inputs[0])
    symbols = {symbol for x in site.b.model_inputs for size in x.shape or () for symbol in dims.symbols(size)}
    return "" if symbols <= site.ranges.sizes.keys() else "the shape ranges"
