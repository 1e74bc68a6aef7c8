"""Pow of integers, and of two types."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.legality.problem import Code, Context, Problem
from trtmend.model import types
from trtmend.model.graph import Node
from trtmend.targets import forms

INTEGER_BASE = Code("integer-base")
EXPONENT_TYPE = Code("exponent-type")
_ADVICE = "Cast both operands to float before this operator."


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if node.op != "Pow":
        return
    backend, (base, exponent) = context.backend, (tensor.dtype for tensor in node.inputs)
    if not {base, exponent} <= types.PLAIN - types.CARRIERS.keys():  # it is judged again in its carriers
        return
    if base in types.INTEGERS:
        if not backend.has(forms.INTEGER_BASE):
            yield Problem(INTEGER_BASE, f"{backend.lacking(forms.INTEGER_BASE)} has no Pow of integers", _ADVICE)
        return
    needed = forms.INTEGER_EXPONENT if exponent in types.INTEGERS else forms.MIXED_POWER
    if exponent != base and not backend.has(needed):
        cause = f"{backend.lacking(needed)} does not raise {types.name(base)} to an exponent in {types.name(exponent)}"
        yield Problem(EXPONENT_TYPE, cause, _ADVICE)
