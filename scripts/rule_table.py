"""Writes the tables of `docs/rules.md` from the rules themselves."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from trtmend.report.words import some
from trtmend.rewriting.rule import Rule
from trtmend.rules.catalogue import RULES, SPEEDUPS
from trtmend.rules.plugins.rules import BY_NAME
from trtmend_models.pages import write_or_check

PAGE = Path(__file__).resolve().parent.parent / "docs" / "rules.md"
MOST_LISTED = 5


def table(rules: Iterable[Rule]) -> str:
    rows = ["| Rule | Operators | Repairs | Equation |", "|---|---|---|---|"]
    for rule in rules:
        ops = sorted(rule.ops)
        listed = some(ops, MOST_LISTED)
        codes = ", ".join(f"`{code.name}`" for code in rule.fixes)
        rows.append(f"| `{rule.name}` | {listed or 'Any'} | {codes or rule.reason} | `{rule.function.__doc__}` |")
    return "\n".join(rows)


def updated_page() -> str:
    text = PAGE.read_text(encoding="utf-8")
    for marker, rules in (
        ("rules", RULES),
        ("speed-ups", SPEEDUPS),
        ("plugin rules", [rule for group in BY_NAME.values() for rule in group]),
    ):
        text = re.sub(rf"(?s)(<!-- {marker} -->\n).*?(<!-- end -->)", rf"\1{table(rules)}\n\2", text)
    return text


if __name__ == "__main__":
    sys.exit(write_or_check(PAGE, updated_page, __doc__))
