"""A misread form is a function that gives the cause if a node has that form."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from trtmend.legality.problem import Code, Context, Problem
from trtmend.model.graph import Node
from trtmend.targets import Fact

Cause = Callable[[Node, Context], str | None]


@dataclass(frozen=True)
class Form:
    code: Code
    ops: tuple[str, ...]  # empty: any operator
    cause: Cause
    advice: str
    unless: Fact  # a target that has this reads the form rightly


FORMS: list[Form] = []


def misread(code: Code, *ops: str, unless: Fact, advice: str = "") -> Callable[[Cause], Cause]:
    def register(cause: Cause) -> Cause:
        FORMS.append(Form(code, ops, cause, advice, unless))
        return cause

    return register


def problems(node: Node, context: Context) -> Iterator[Problem]:
    for form in _forms_of(node.op):
        if (cause := form.cause(node, context)) and not context.backend.has(form.unless):
            yield Problem(form.code, cause, form.advice, miscomputes=True)


@functools.cache
def _forms_of(op: str) -> list[Form]:
    return [form for form in FORMS if not form.ops or op in form.ops]


def is_used(node: Node, position: int) -> bool:
    return any(tensor.name and (tensor.consumers or tensor.exits) for tensor in node.outputs[position : position + 1])
