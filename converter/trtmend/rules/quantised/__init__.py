"""Quantised operators."""

from __future__ import annotations

from trtmend.rewriting.rule import Rule

RULES: tuple[Rule, ...] = ()
