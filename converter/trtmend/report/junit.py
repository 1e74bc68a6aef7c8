"""Every blocker and every difference is a <failure>; what could not run is <skipped>."""

from __future__ import annotations

from xml.etree import ElementTree

from trtmend.report import words
from trtmend.results import FAILED, NOT_RUN, Comparison, Cost, Report

_VERDICTS = (1, 3, 5)  # the exit codes that a <failure> stands for
_COSTS = ("launches", "waits", "activation_bytes", "weight_bytes", "fused_attention", "run_launches", "run_waits")
_TAGS = {FAILED: "failure", "blocked": "failure", NOT_RUN: "skipped", "kept": "skipped", "error": "error"}


def render(report: Report) -> str:
    root = ElementTree.Element("testsuites", name=f"trtmend {report.command}")
    for part in report.variants or [report]:
        suite = ElementTree.SubElement(root, "testsuite", name=words.printable(part.source))
        _properties(suite, part.cost)
        for finding in (*part.findings, *part.speedups):
            _case(
                suite,
                "nodes",
                f"{words.place(finding)}: {finding.code}",
                finding.status,
                finding.cause,
                [finding.action],
            )
        for name, step in part.steps.items():
            outputs = step.outputs if isinstance(step, Comparison) else []
            details = list(words.comparison_details(step))
            for output in outputs:
                figures = [
                    f"{column}: {cell}"
                    for column, cell in zip(words.OUTPUT_COLUMNS, words.output_row(output), strict=True)
                ]
                _case(suite, name, output.name, output.status, output.message, [*figures, *details])
            if not outputs or (step.status == FAILED and all(outputs)):
                _case(suite, name, name, step.status, step.message, details)
    if report.error and (root.find(".//failure") is None or report.exit_code not in _VERDICTS):
        _case(suite, "command", report.command, FAILED if report.exit_code in _VERDICTS else "error", report.error, [])
    for element in (root, *root):
        for attribute, tag in (
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"


def _properties(suite: ElementTree.Element, cost: Cost) -> None:
    if known := [name for name in _COSTS if getattr(cost, name) is not None]:
        properties = ElementTree.SubElement(suite, "properties")
        for name in known:
            ElementTree.SubElement(properties, "property", name=f"cost.{name}", value=str(getattr(cost, name)))


def _case(suite: ElementTree.Element, group: str, name: str, status: str, message: str, lines: list[str]) -> None:
    case = ElementTree.SubElement(suite, "testcase", classname=f"trtmend.{group}", name=words.printable(name))
    if status in _TAGS:
        ElementTree.SubElement(case, _TAGS[status], message=words.printable(message)).text = "\n".join(
            map(words.printable, lines)
        )
