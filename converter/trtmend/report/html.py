"""One page without scripts or outside files."""

from __future__ import annotations

import base64
import math
import struct
import zlib
from importlib import resources
from xml.etree.ElementTree import Element, tostring

import numpy as np

from trtmend.report import costs, drawing, words
from trtmend.report.tags import table, tag
from trtmend.results import PASSED, Comparison, Explanation, OutputComparison, Report, Step

_RAMP = np.array([[244, 246, 250], [253, 200, 90], [200, 30, 40]])  # no error, half the worst, the worst


def render(report: Report) -> str:
    style = Element("style")
    style.text = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"trtmend {report.command}: {report.source}"),
        style,
    )
    banner = tag(
        "header",
        tag("h1", words.verdict(report)),
        tag("p", report.error or f"trtmend {report.command}"),
        css="passed" if report.ok else "failed",
    )
    body = tag("body", banner, *map(_part, report.variants or [report]))
    return "<!DOCTYPE html>\n" + tostring(tag("html", head, body, lang="en"), encoding="unicode", method="html") + "\n"


def _part(report: Report) -> Element:
    section = tag("section", tag("h2", report.source))
    section.extend(tag("p", line) for line in costs.cost_lines(report))
    if report.explanation:
        section.extend(_explanation(report, report.explanation))
    for title, entries in reversed(list(words.sections(report))):
        section.extend([tag("h3", title), *map(_entry, entries)])
    section.extend(
        tag("p", line) for line in (*words.remarks(report), *words.binding_lines(report), *words.timing_lines(report))
    )
    for name, step in report.steps.items():
        section.extend([tag("h3", name), _step(step)])
    return section


def _explanation(report: Report, explanation: Explanation) -> list[Element]:
    header, *rows = costs.side_by_side(report.cost, explanation.stock)
    is_built = explanation.stock.status == PASSED
    return [
        *(tag("p", line) for line in costs.dearest_lines(explanation)),
        table(header, rows) if is_built else tag("p", f"There is no stock engine, as {explanation.stock.message}"),
        tag("h3", "Memory along the run"),
        drawing.memory_chart(explanation.steps),
        tag("h3", "The steps"),
        drawing.step_graph(explanation.steps),
        tag("details", tag("summary", "As a table"), table(costs.STEP_COLUMNS, costs.step_rows(explanation, 1000))),
    ]


def _entry(entry: words.Entry) -> Element:
    card = tag("div", tag("strong", entry.cause), tag("p", entry.action), css=f"card {entry.status}")
    for finding in entry.nodes:
        if finding.before:
            after = [tag("code", line) for line in finding.after] or [tag("code", "(no nodes)")]
            sides = tag(
                "div",
                tag("div", tag("h4", "Before"), tag("code", finding.before)),
                tag("div", tag("h4", "After"), *after),
                css="sides",
            )
            card.append(tag("details", tag("summary", words.place(finding)), sides))
        else:
            card.append(tag("p", words.place(finding), css="node"))
    return card


def _step(step: Step) -> Element:
    card = tag("div", tag("strong", words.step_summary(step)), css=f"card {step.status.replace(' ', '-')}")
    card.extend(tag("p", detail) for detail in words.comparison_details(step))
    if isinstance(step, Comparison) and step.outputs:
        card.append(table(words.OUTPUT_COLUMNS, map(words.output_row, step.outputs)))
        card.extend(_figures(output) for output in step.outputs if output.histogram)
    return card


def _figures(output: OutputComparison) -> Element:
    tallest = math.log1p(max(output.histogram.values()))
    bars = (
        tag(
            "div",
            tag("span", f"{count:,}" if count else ""),
            tag("i", style=f"height:{90 * math.log1p(count) / tallest:.0f}px"),
            tag("span", label),
        )
        for label, count in output.histogram.items()
    )
    caption = tag("figcaption", f"{output.name}: elements by absolute error, log scale ({output.feed})")
    figures = tag("div", tag("figure", tag("div", *bars, css="bars"), caption), css="figures")
    if output.error_map:
        source = "data:image/png;base64," + base64.b64encode(_png(np.array(output.error_map))).decode()
        caption = tag("figcaption", f"Where the error lies: pale is 0, red is {output.max_abs_error:.3g}")
        figures.append(tag("figure", tag("img", src=source, alt=f"Error map of {output.name}"), caption))
    return figures


def _png(errors: np.ndarray) -> bytes:
    share = np.minimum(errors / (errors[np.isfinite(errors)].max(initial=0) or 1), 1)
    pixels = np.stack([np.interp(share, (0, 0.5, 1), channel) for channel in _RAMP.T], axis=-1).astype(np.uint8)
    chunks = {
        b"IHDR": struct.pack(">2I5B", errors.shape[1], errors.shape[0], 8, 2, 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)),
        b"IEND": b"",
    }
    framed = (
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
