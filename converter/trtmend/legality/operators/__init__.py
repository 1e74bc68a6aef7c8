"""Operators of the standard that TensorRT lacks, wholly or in some forms."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.legality.operators import forms, missing, operands, powers, scans
from trtmend.legality.operators.forms import STFT, UNSUPPORTED_FORM
from trtmend.legality.operators.missing import JUDGED_ELSEWHERE
from trtmend.legality.problem import Context, Problem
from trtmend.model.graph import Node

__all__ = ["JUDGED_ELSEWHERE", "STFT", "UNSUPPORTED_FORM", "problems"]


def problems(node: Node, context: Context) -> Iterator[Problem]:
    for check in (missing, forms, operands, powers, scans):
        yield from check.problems(node, context)
