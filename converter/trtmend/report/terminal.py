from __future__ import annotations

from collections import Counter

from rich.console import Console
from rich.table import Table
from rich.text import Text

from trtmend.report import words
from trtmend.results import FAILED, NOT_RUN, PASSED, Comparison, Finding, Report

_COLOURS = {"fixed": "green", "kept": "yellow", "blocked": "red", PASSED: "green", NOT_RUN: "yellow", FAILED: "red"}
_SHOWN_NODES = {"fixed": 1, "kept": 1, "blocked": 3}
_SHOWN_OUTPUTS = 6


def show(report: Report, console: Console, verbose: bool) -> None:
    def line(text: str, style: str = "") -> None:
        console.print(Text(words.printable(text), style))

    for part in report.variants or [report]:
        line(part.source, "bold")
        if not part.findings and part.ok and part.command != "compare":
            line("No node needs repair.")
        for title, groups in words.sections(part):
            line(title, f"bold {_COLOURS[groups[0][0].status]}")
            for group in groups:
                line(f"  {group[0].cause}: {_counted(group)}")
                for finding in group if verbose else group[: _SHOWN_NODES[group[0].status]]:
                    line(f"    {words.place(finding)}", "dim")
                line(f"    -> {group[0].action}")
        if not verbose and any(
            len(g) > _SHOWN_NODES[g[0].status] for _, groups in words.sections(part) for g in groups
        ):
            line("--verbose lists every node.", "dim")
        for remark in words.remarks(part):
            line(remark)
        for name, step in part.steps.items():
            if step.status == NOT_RUN and not part.ok and not (isinstance(step, Comparison) and step.dropped_feeds):
                continue
            line(f"{name} {words.step_summary(step)}", _COLOURS[step.status])
            if isinstance(step, Comparison) and step.outputs:
                console.print(_table(step, verbose), soft_wrap=False)
            for detail in words.comparison_details(step):
                line(f"  {detail}")
        for timing in words.timing_lines(part):
            line(timing)
    for file in report.files:
        line(f"Wrote {file}", "bold")


def _counted(group: list[Finding]) -> str:
    return words.some([f"{count} {op}" for op, count in Counter(finding.op for finding in group).most_common()], 4)


def _table(comparison: Comparison, verbose: bool) -> Table:
    outputs = comparison.outputs
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim", caption_justify="left")
    for column in words.OUTPUT_COLUMNS:
        table.add_column(column, overflow="fold")
    if len(outputs) > _SHOWN_OUTPUTS and not verbose:
        table.caption = f"  The worst {_SHOWN_OUTPUTS} of {len(outputs)} outputs; --verbose lists all."
        outputs = sorted(outputs, key=lambda output: (bool(output), -output.max_abs_error))[:_SHOWN_OUTPUTS]
    for output in outputs:
        table.add_row(*(Text(words.printable(cell)) for cell in words.output_row(output)))
    return table
