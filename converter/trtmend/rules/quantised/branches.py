"""Quantised weights that an If shares with other parts of the model."""

from __future__ import annotations

from trtmend.legality.quantised import QUANTISED_IN_BRANCH, dequantisers_of_shared_weights
from trtmend.model.graph import Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.quantised.integers import array_of


@rule(
    "If", fixes=[QUANTISED_IN_BRANCH], action="kept as a native conditional, with those weights dequantised before it"
)
def dequantise_before_branches(site: Site) -> Outcome:
    """If(c, f(DequantizeLinear(w)), g(DequantizeLinear(w))) = If(c, f(y), g(y)) with y = DequantizeLinear(w)"""
    b = site.b
    hoisted = {
        node.outputs[0]: b.op(node.op, b.value(node.inputs[0]), _outside(b, node.inputs[1]), **node.attrs)
        for node in dequantisers_of_shared_weights(site.node)
    }
    renamed: dict[Tensor, Tensor] = {}
    twin = b.copy(site.node, renamed)
    for inner, outer in hoisted.items():
        renamed[inner].replace_with(outer.tensor)
    for body in twin.bodies.values():
        body.remove_unused()
    return [b.value(tensor) for tensor in twin.outputs]


def _outside(b: Builder, scale: Tensor) -> Value:
    """Equal small scales become one constant, so that the branches share one DequantizeLinear."""
    values = array_of(b.value(scale), "scales")
    return b.value(scale) if scale.producer is None and values.ndim else b.constant(values)
