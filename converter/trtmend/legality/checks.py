"""What each TensorRT back end refuses or gets wrong. How to repair it is the business of `rules/`."""

from __future__ import annotations

from trtmend.legality import (
    builder_faults,
    conditionals,
    control_flow,
    data_sizes,
    defaults,
    domains,
    invalid,
    misread,
    operators,
    opsets,
    quantised,
    resize,
    shape_operands,
    tensors,
    transformers,
)
from trtmend.legality.problem import CODES, Code, Context, Problem
from trtmend.model.graph import Node
from trtmend.model.marks import BRIDGE

_OF_ANY_DOMAIN = (domains, transformers, quantised)
_OF_THE_STANDARD = (
    invalid,
    resize,
    conditionals,
    control_flow,
    data_sizes,
    defaults,
    operators,
    opsets,
    shape_operands,
    misread,
    builder_faults,
    tensors,
)


def problems(node: Node, context: Context) -> list[Problem]:
    if BRIDGE in node.marks:
        return []
    checks = _OF_ANY_DOMAIN if node.domain else _OF_ANY_DOMAIN + _OF_THE_STANDARD
    return [problem for check in checks for problem in check.problems(node, context)]


def code_named(name: str) -> Code:
    if name not in CODES:
        raise ValueError(f"no problem has the code '{name}'; the codes are: {', '.join(sorted(CODES))}")
    return CODES[name]
