from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from trtmend.report import costs, words
from trtmend.results import PASSED, Comparison, Report

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def render(report: Report) -> str:
    lines = [f"## trtmend {report.command}: {_text(words.verdict(report))}", ""]
    if report.error:
        lines += [_text(report.error), ""]
    for part in report.variants or [report]:
        lines += _part(part)
    return "\n".join(lines)


def _part(report: Report) -> Iterator[str]:
    yield from (f"### {_text(report.source)}", "")
    for title, entries in words.sections(report):
        rows = [(entry.cause, words.some(list(map(words.place, entry.nodes)), 5), entry.action) for entry in entries]
        yield from (f"**{title}**", "", *_table(("Cause", "Nodes", "Action"), rows))
    yield from _list(
        [*words.remarks(report), *costs.cost_lines(report), *words.binding_lines(report), *words.timing_lines(report)]
    )
    if explanation := report.explanation:
        yield from _list(list(costs.dearest_lines(explanation)))
        if explanation.stock.status == PASSED:
            header, *figures = costs.side_by_side(report.cost, explanation.stock)
            yield from _table(header, figures)
        yield from _table(costs.STEP_COLUMNS, costs.step_rows(explanation, 3))
    for name, step in report.steps.items():
        yield from (f"**{name}** {_text(words.step_summary(step))}", "")
        if isinstance(step, Comparison) and step.outputs:
            yield from _table(words.OUTPUT_COLUMNS, map(words.output_row, step.outputs))
        yield from _list(list(words.comparison_details(step)))


def _list(items: Sequence[str]) -> list[str]:
    return [*(f"- {_text(item)}" for item in items), ""] if items else []


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    header = [f"| {' | '.join(columns)} |", "|---" * len(columns) + "|"]
    return [*header, *(f"| {' | '.join(map(_text, row))} |" for row in rows), ""]


def _text(text: str) -> str:
    """Escapes all that could become markup, a link, a mention or a table cell."""
    escaped = re.sub(r"[\\`*_\[\]|~#$@!]|:(?=/)|(?<=www)\.", lambda match: "\\" + match[0], words.printable(text))
    return escaped.translate(str.maketrans(_ENTITIES))
