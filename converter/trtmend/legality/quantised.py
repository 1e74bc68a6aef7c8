"""Quantised forms that TensorRT lacks."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.legality.problem import MISSING_OPERATOR, Context, Problem
from trtmend.model.graph import Node

_INTEGER_OPERATORS = ("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul")


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if node.kind in _INTEGER_OPERATORS:
        yield Problem(MISSING_OPERATOR, f"TensorRT has no {node.op}", "Convert the float model instead.")
