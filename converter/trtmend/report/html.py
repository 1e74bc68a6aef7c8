"""One page without scripts or outside files. It is built as a tree, so that names can only ever be text."""

from __future__ import annotations

import base64
import math
import struct
import zlib
from importlib import resources
from xml.etree.ElementTree import Element, tostring

import numpy as np

from trtmend.report import words
from trtmend.results import Comparison, OutputComparison, Report, Step

_RAMP = np.array([[244, 246, 250], [253, 200, 90], [200, 30, 40]])  # no error, half the worst, the worst


def _tag(name: str, /, *children: Element | str, css: str = "", **attributes: str) -> Element:
    element = Element(name, attributes | ({"class": css} if css else {}))
    element.text = words.printable("".join(child for child in children if isinstance(child, str)))
    element.extend(child for child in children if not isinstance(child, str))
    return element


def render(report: Report) -> str:
    style = Element("style")
    style.text = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", f"trtmend {report.command}: {report.source}"),
        style,
    )
    banner = _tag(
        "header",
        _tag("h1", words.verdict(report)),
        _tag("p", report.error or f"trtmend {report.command}"),
        css="passed" if report.ok else "failed",
    )
    body = _tag("body", banner, *map(_part, report.variants or [report]))
    return "<!DOCTYPE html>\n" + tostring(_tag("html", head, body, lang="en"), encoding="unicode", method="html") + "\n"


def _part(report: Report) -> Element:
    section = _tag("section", _tag("h2", report.source))
    for title, entries in reversed(list(words.sections(report))):
        section.extend([_tag("h3", title), *map(_entry, entries)])
    section.extend(
        _tag("p", line) for line in (*words.remarks(report), *words.binding_lines(report), *words.timing_lines(report))
    )
    for name, step in report.steps.items():
        section.extend([_tag("h3", name), _step(step)])
    return section


def _entry(entry: words.Entry) -> Element:
    card = _tag("div", _tag("strong", entry.cause), _tag("p", entry.action), css=f"card {entry.status}")
    for finding in entry.nodes:
        if finding.before:
            after = [_tag("code", line) for line in finding.after] or [_tag("code", "(no nodes)")]
            sides = _tag(
                "div",
                _tag("div", _tag("h4", "Before"), _tag("code", finding.before)),
                _tag("div", _tag("h4", "After"), *after),
                css="sides",
            )
            card.append(_tag("details", _tag("summary", words.place(finding)), sides))
        else:
            card.append(_tag("p", words.place(finding), css="node"))
    return card


def _step(step: Step) -> Element:
    card = _tag("div", _tag("strong", words.step_summary(step)), css=f"card {step.status.replace(' ', '-')}")
    card.extend(_tag("p", detail) for detail in words.comparison_details(step))
    if isinstance(step, Comparison) and step.outputs:
        header = _tag("tr", *(_tag("th", column) for column in words.OUTPUT_COLUMNS))
        rows = (_tag("tr", *(_tag("td", cell) for cell in words.output_row(output))) for output in step.outputs)
        card.append(_tag("div", _tag("table", header, *rows), css="scroll"))
        card.extend(_figures(output) for output in step.outputs if output.histogram)
    return card


def _figures(output: OutputComparison) -> Element:
    tallest = math.log1p(max(output.histogram.values()))
    bars = (
        _tag(
            "div",
            _tag("span", f"{count:,}" if count else ""),
            _tag("i", style=f"height:{90 * math.log1p(count) / tallest:.0f}px"),
            _tag("span", label),
        )
        for label, count in output.histogram.items()
    )
    caption = _tag("figcaption", f"{output.name}: elements by absolute error, log scale ({output.feed})")
    figures = _tag("div", _tag("figure", _tag("div", *bars, css="bars"), caption), css="figures")
    if output.error_map:
        source = "data:image/png;base64," + base64.b64encode(_png(np.array(output.error_map))).decode()
        caption = _tag("figcaption", f"Where the error lies: pale is 0, red is {output.max_abs_error:.3g}")
        figures.append(_tag("figure", _tag("img", src=source, alt=f"Error map of {output.name}"), caption))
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
