"""The plan of an engine as two pictures: the memory along the run, and the graph of its steps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from trtmend.report import costs
from trtmend.report.tags import tag
from trtmend.results import EngineStep

_ROW, _MARGIN, _WIDTH, _CHART = 22, 170, 1080, 130


def _look(step: EngineStep) -> str:
    return "wait" if step.is_wait else "launch" if step.loop is None else "looped"


def _hint(number: int, step: EngineStep) -> Element:
    figures = f"reads {costs.size(step.read_bytes)}, writes {costs.size(step.written_bytes)}"
    return tag(
        "title", f"{number}: {step.name}; {figures}; {costs.size(step.alive_bytes)} alive; {costs.origins(step, 12)}"
    )


def memory_chart(steps: Sequence[EngineStep]) -> Element:
    """A bar for each step, which leads to that step."""
    peak, width = max((step.alive_bytes for step in steps), default=0) or 1, _WIDTH / max(len(steps), 1)
    chart = tag("svg", viewBox=f"0 0 {_WIDTH} {_CHART}", role="img", css="plan")
    for number, step in enumerate(steps):
        height = _CHART if step.is_wait else max(_CHART * step.alive_bytes / peak, 1)
        corner = {"x": f"{number * width:.2f}", "y": f"{_CHART - height:.1f}"}
        bar = tag(
            "rect", _hint(number, step), css=_look(step), **corner, width=f"{width * 0.9:.2f}", height=f"{height:.1f}"
        )
        chart.append(tag("a", bar, href=f"#step-{number}"))
    caption = f"The live tensors, up to {costs.size(peak)}. Red is a wait, and yellow lies in a loop."
    return tag("figure", chart, tag("figcaption", caption))


def step_graph(steps: Sequence[EngineStep]) -> Element:
    """In the order of the run. An arc leads from a step to each that reads its result, as thick as that is large."""
    most = max((step.written_bytes for step in steps), default=0) or 1
    graph = tag("svg", viewBox=f"0 0 {_WIDTH} {_ROW * len(steps)}", role="img", css="plan")
    for number, step in enumerate(steps):
        y = _ROW * number + _ROW // 2
        arcs = []
        for earlier in step.after:
            start, reach = _ROW * earlier + _ROW // 2, _MARGIN - min(22 * math.log2(1 + number - earlier), _MARGIN + 40)
            thickness = f"{0.6 + 4 * math.sqrt(steps[earlier].written_bytes / most):.1f}"
            arcs.append(
                tag(
                    "path",
                    d=f"M{_MARGIN} {start}C{reach:.0f} {start} {reach:.0f} {y} {_MARGIN} {y}",
                    stroke_width=thickness,
                )
            )
        kind = "wait" if step.is_wait else step.kind
        label = f"{number} {kind}  {costs.size(step.written_bytes)}  {costs.origins(step, 2)}"
        dot = tag("circle", cx=_MARGIN, cy=y, r=5, css=_look(step))
        text = tag("text", label, x=_MARGIN + 14, y=y + 4)
        graph.append(tag("g", _hint(number, step), *arcs, dot, text, id=f"step-{number}"))
    return graph
