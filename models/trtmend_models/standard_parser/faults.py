"""Holds every node of a model against every form."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx

from trtmend_models.standard_parser import (
    arithmetic,
    control,
    movement,
    operators,
    plugins,
    quantisation,
    recurrence,
    tensors,
    windows,
)
from trtmend_models.standard_parser.form import Effect, Form
from trtmend_models.standard_parser.nodes import Version
from trtmend_models.standard_parser.walk import walk

FORMS = {
    form.name: form
    for module in (operators, tensors, arithmetic, movement, windows, recurrence, control, quantisation, plugins)
    for form in vars(module).values()
    if isinstance(form, Form)
}


@dataclass(frozen=True)
class Fault:
    form: Form
    node: str  # its name, or else its first output's
    is_named: bool
    operator: str
    scope: tuple[str, ...]  # the nodes whose subgraph or function it lies in

    def __str__(self) -> str:
        place = "/".join((*self.scope, self.node))
        return f"{self.operator} '{place}' is {self.form.effect.value} ({self.form.name}): {self.form.cause}"


def faults(
    model: onnx.ModelProto,
    version: Version,
    max_shapes: Mapping[str, Sequence[int]] | None = None,
    registered: Collection[str] = (),
) -> list[Fault]:
    """What is slow is judged at `max_shapes`. `registered` names the plugins that there are besides NVIDIA's."""
    forms = [form for form in FORMS.values() if form.is_in(version)]
    passes: list[tuple[list[Form], Mapping[str, Sequence[int]]]] = [(forms, {})]
    if max_shapes:
        passes.append(([form for form in forms if form.effect is Effect.SLOW], max_shapes))
    found = (
        Fault(form, node.name, bool(node.proto.name), node.op, node.scope)
        for chosen, sizes in passes
        for node in walk(model, version, registered, sizes)
        for form in chosen
        if (not form.operators or operators.is_built_in(node)) and form.holds(node)
    )
    return list(dict.fromkeys(found))
