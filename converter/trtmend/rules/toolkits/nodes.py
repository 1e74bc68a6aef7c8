"""What the lowerings of these nodes share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from trtmend.legality.domains import CUSTOM_OPERATOR
from trtmend.model.toolkits import ANY_DOMAIN
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import Lowering, lowering
from trtmend.rewriting.rule import Outcome, Rule, Site

T = TypeVar("T")


def plugin_lowering(*ops: str) -> Callable[[Lowering], Rule]:
    """As `lowering`, but a plugin that the target has keeps its node."""

    def make_rule(function: Lowering) -> Rule:
        kinds = [ANY_DOMAIN + op for op in ops]
        rule = lowering(*kinds, fixes=[CUSTOM_OPERATOR], action="spelt out, so that it needs no plugin")(function)

        @functools.wraps(function)
        def unless_registered(site: Site) -> Outcome:
            if site.node.op in site.context.registered or site.node.invalid:
                raise Declined(site.node.invalid)
            return rule.apply(site)

        return replace(rule, function=unless_registered)

    return make_rule


def numbered(choices: Sequence[T], number: int, what: str) -> T:
    if number not in range(len(choices)):
        raise Declined(f"no form is known for its {what} {number}")
    return choices[number]
