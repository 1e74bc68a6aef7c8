"""Operators of the standard that TensorRT lacks, wholly or in some forms."""

from __future__ import annotations

from trtmend.rewriting.rule import Rule

RULES: tuple[Rule, ...] = ()
