"""Operators of the standard that TensorRT lacks, wholly or in some forms."""

from __future__ import annotations

from trtmend.rewriting.rule import Rule
from trtmend.rules.operators import bodies, folding

RULES: tuple[Rule, ...] = (
    folding.fold_constant_node,
    bodies.inline_function_body,
)
