"""Writes the tables of `docs/targets.md` from the facts in `trtmend.targets`."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from types import ModuleType

from trtmend import targets
from trtmend.targets import Fact, spelt
from trtmend.targets.fact import Span
from trtmend_models.pages import write_or_check

PAGE = Path(__file__).resolve().parent.parent / "docs" / "targets.md"


def cell(span: Span) -> str:
    limits = [f"{word} {spelt(version)}" for word, version in (("from", span.since), ("up to", span.until)) if version]
    versions = "no" if span.since is None else ", ".join(limits) or "yes"
    return f"{versions} ({span.source or 'observed'})"


def table(module: ModuleType) -> str:
    facts = [value for value in vars(module).values() if isinstance(value, Fact)]
    rows = [f"| `{fact.name}` | {fact.ability} | {cell(fact.tensorrt)} | {cell(fact.rtx)} |" for fact in facts]
    return "\n".join(["| Fact | What | TensorRT | TensorRT-RTX |", "|---|---|---|---|", *rows])


def updated_page() -> str:
    return re.sub(
        r"(?s)(<!-- (\w+) -->\n).*?<!-- end -->",
        lambda found: f"{found[1]}{table(getattr(targets, found[2]))}\n<!-- end -->",
        PAGE.read_text(encoding="utf-8"),
    )


if __name__ == "__main__":
    sys.exit(write_or_check(PAGE, updated_page, __doc__))
