"""HTML as a tree, so that names can only ever be text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from trtmend.report.words import printable


def tag(name: str, /, *children: Element | str, css: str = "", **attributes: object) -> Element:
    spelt = {key.replace("_", "-"): str(value) for key, value in attributes.items()}
    element = Element(name, spelt | ({"class": css} if css else {}))
    element.text = printable("".join(child for child in children if isinstance(child, str)))
    element.extend(child for child in children if not isinstance(child, str))
    return element


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Element:
    header = tag("tr", *(tag("th", column) for column in columns))
    return tag(
        "div", tag("table", header, *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows)), css="scroll"
    )
