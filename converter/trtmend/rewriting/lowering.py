"""Rules written as a function of the operator's own inputs and attributes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

from trtmend.analysis.schemas import signature_of
from trtmend.legality.problem import MISSING_OPERATOR, Code
from trtmend.model.graph import Node
from trtmend.model.toolkits import LOOKUP
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Replacement, Rule, Site, rule

Lowering = Callable[..., Value | Sequence[Value | None]]
_ACTION = "spelt out in operators that TensorRT has"


def lowering(
    *ops: str, fixes: Collection[Code] = (MISSING_OPERATOR,), action: str = _ACTION
) -> Callable[[Lowering], Rule]:
    """Makes a rule of `f(b, *inputs, **attributes)`, which returns the first output, or the first several.

    An input that is left out gives its parameter's default. Keyword-only parameters take the attributes of their
    names, with the standard's defaults; one named `site` takes the `Site`. The rule declines a node with an input, an
    attribute or a used output that the function does not cover, so that none is dropped in silence.
    """

    def make_rule(function: Lowering) -> Rule:
        parameters = list(inspect.signature(function).parameters.values())[1:]

        @functools.wraps(function)
        def bound(site: Site) -> Replacement:
            results = function(site.b, *_inputs(site, parameters), **_attributes(site, parameters))
            return _replacement(site.node, [results] if isinstance(results, Value) else results)

        return rule(*ops, action=action, fixes=fixes)(bound)

    return make_rule


def _inputs(site: Site, parameters: Sequence[inspect.Parameter]) -> list[Any]:
    given = [x if x.tensor.name else None for x in site.inputs]
    arguments = []
    for parameter in (p for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD):
        x = given.pop(0) if given else None
        if x is None and parameter.default is parameter.empty:
            raise Declined(f"it lacks the input {parameter.name}")
        arguments.append(parameter.default if x is None else x)
    if any(p.kind == p.VAR_POSITIONAL for p in parameters):
        return arguments + given
    for x in given:
        if x is not None:
            raise Declined(f"no form is known for its input '{x.tensor.name}'")
    return arguments


def _attributes(site: Site, parameters: Sequence[inspect.Parameter]) -> dict[str, Any]:
    node = site.node
    signature = None if node.domain else signature_of(node.op, node.opset)
    defaults = {key: value for key, value in signature.defaults.items() if value is not None} if signature else {}
    named = {p.name: p for p in parameters if p.kind == p.KEYWORD_ONLY}
    for key, value in node.attrs.items():
        if key not in named and value != defaults.get(key) and value not in LOOKUP.get(key, ()):
            raise Declined(f"no form is known for its attribute {key}")
    known = defaults | node.attrs | {"site": site}
    for key, parameter in named.items():
        if key not in known and parameter.default is parameter.empty:
            raise Declined(f"it lacks the attribute {key}")
    return {key: known[key] for key in named if key in known}


def _replacement(node: Node, results: Sequence[Value | None]) -> Replacement:
    values = {tensor: result for tensor, result in zip(node.outputs, results, strict=False) if result is not None}
    for tensor in node.outputs:
        if tensor.name and tensor not in values and (tensor.consumers or tensor.exits):
            raise Declined(f"no form is known for its output '{tensor.name}'")
    return Replacement(values)
