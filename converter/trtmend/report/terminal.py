from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from trtmend.report import costs, words
from trtmend.results import FAILED, NOT_RUN, PASSED, Comparison, Explanation, Finding, Report

_COLOURS = {
    "fixed": "green",
    "faster": "green",
    "kept": "yellow",
    "blocked": "red",
    PASSED: "green",
    NOT_RUN: "yellow",
    FAILED: "red",
}
_SHOWN_NODES = {"fixed": 1, "faster": 1, "kept": 1, "blocked": 3}
_SHOWN_OUTPUTS = 6


def show(report: Report, console: Console, verbose: bool) -> None:
    def line(text: str, style: str = "") -> None:
        console.print(Text(words.printable(text), style))

    line(words.verdict(report), "bold green" if report.ok else "bold red")
    for part in report.variants or [report]:
        line(part.source, "bold")
        if part.explanation:
            _explain(part, part.explanation, console, verbose)
            continue
        hides_nodes = False
        for title, entries in words.sections(part):
            line(title, f"bold {_COLOURS[entries[0].status]}")
            for entry in entries:
                shown = entry.nodes if verbose else entry.nodes[: _SHOWN_NODES[entry.status]]
                hides_nodes |= len(shown) < len(entry.nodes)
                line(f"  {_counted(entry.nodes)}: {entry.causes[0]}")
                for cause in entry.causes[1:]:
                    line(f"    and {cause}")
                for finding in shown:
                    line(f"    {words.place(finding)}", "dim")
                line(f"    -> {entry.action}")
        if hides_nodes:
            line("--verbose lists every node.", "dim")
        for remark in words.remarks(part):
            line(remark)
        for name, step in part.steps.items():
            if (step.status == NOT_RUN and not step.message) or (
                part.blockers and not (verbose and step.status == FAILED)
            ):
                continue
            line(f"{name} {words.step_summary(step)}", _COLOURS[step.status])
            if isinstance(step, Comparison) and step.outputs:
                console.print(_table(step, verbose), soft_wrap=False)
            for detail in words.comparison_details(step):
                line(f"  {detail}")
        for text in (
            *costs.cost_lines(part),
            *(words.binding_lines(part) if verbose else ()),
            *words.timing_lines(part),
        ):
            line(text)
    for file in report.files:
        line(f"Wrote {file}", "bold")


def _explain(report: Report, explanation: Explanation, console: Console, verbose: bool) -> None:
    for text in (*costs.cost_lines(report), *costs.dearest_lines(explanation)):
        console.print(Text(words.printable(text)))
    if explanation.stock.status == PASSED:
        header, *rows = costs.side_by_side(report.cost, explanation.stock)
        console.print(_grid(header, rows))
    else:
        console.print(Text(words.printable(f"There is no stock engine, as {explanation.stock.message}")))
    console.print(Text("The steps", "bold"))
    for row in (costs.STEP_COLUMNS, *costs.step_rows(explanation, 1000 if verbose else 3)):
        console.print(Text(words.printable("{:>6}  {:<16} {:<18} {:>9} {:>9}  {}".format(*row))))


def _grid(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim", caption_justify="left")
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(Text(words.printable(cell)) for cell in row))
    return table


def _counted(group: list[Finding]) -> str:
    return words.some([f"{count} {op}" for op, count in Counter(finding.op for finding in group).most_common()], 4)


def _table(comparison: Comparison, verbose: bool) -> Table:
    outputs, caption = comparison.outputs, None
    if len(outputs) > _SHOWN_OUTPUTS and not verbose:
        caption = f"  The worst {_SHOWN_OUTPUTS} of {len(outputs)} outputs; --verbose lists all."
        outputs = sorted(outputs, key=lambda output: (bool(output), -output.max_abs_error))[:_SHOWN_OUTPUTS]
    table = _grid(words.OUTPUT_COLUMNS, map(words.output_row, outputs))
    table.caption = caption
    return table
