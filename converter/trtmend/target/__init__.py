"""What each TensorRT back end refuses or gets wrong. How to repair it is the business of `rules/`."""

from __future__ import annotations

from trtmend.model.graph import Node
from trtmend.target import conditionals, operators, resize, tensors
from trtmend.target.problem import Context, Problem

_CHECKS = (resize.problems, conditionals.problems, operators.problems, tensors.problems)


def problems(node: Node, context: Context) -> list[Problem]:
    if node.domain or node.is_bridge:
        return []
    return [problem for check in _CHECKS for problem in check(node, context)]
