"""Forms that the parser reads wrongly."""

from __future__ import annotations

from trtmend.rewriting.rule import Rule

RULES: tuple[Rule, ...] = ()
