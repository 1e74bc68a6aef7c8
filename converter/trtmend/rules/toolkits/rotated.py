"""The overlap of rotated boxes, by elementwise steps alone: no corners are listed or sorted."""

from __future__ import annotations

from collections.abc import Sequence

from trtmend.rewriting.builder import Builder, Value

_CORNERS = ((-1, -1), (1, -1), (1, 1), (-1, 1))


def described(b: Builder, columns: Sequence[Value]) -> list[Value]:
    """From the centre, width, height and angle: the centre, the half sides, the cosine and sine, and the area."""
    x, y, width, height, angle = columns
    return [x, y, abs(width) * 0.5, abs(height) * 0.5, b.op("Cos", angle), b.op("Sin", angle), width * height]


def overlap(b: Builder, first: Sequence[Value], second: Sequence[Value]) -> Value:
    """The intersection over the union.

    In the second box's frame, the first one's outline is pressed into that box. It then encloses just what they share.
    """
    (x, y, half_width, half_height, cos, sin, area), (*centre, across, down, own_cos, own_sin, own_area) = first, second
    x, y = _turned(x - centre[0], y - centre[1], own_cos, own_sin)
    cos, sin = _turned(cos, sin, own_cos, own_sin)
    along, upright = (half_width * cos, half_width * sin), (-half_height * sin, half_height * cos)
    corners = [(x + along[0] * u + upright[0] * v, y + along[1] * u + upright[1] * v) for u, v in _CORNERS]
    strips = [_under(b, corners[n - 1], corners[n], across, down) for n in range(4)]
    both = abs(sum(strips[1:], strips[0]))
    return both / (area + own_area - both)


def _turned(x: Value, y: Value, cos: Value, sin: Value) -> tuple[Value, Value]:
    return x * cos + y * sin, y * cos - x * sin


def _under(b: Builder, start: tuple[Value, Value], end: tuple[Value, Value], across: Value, down: Value) -> Value:
    """∫ y dx along an edge, with x held within ±across and y within ±down."""
    run, rise = end[0] - start[0], end[1] - start[1]
    ends = [b.clip(x, -across, across) for x in (start[0], end[0])]
    heights = [start[1] + rise * b.clip((x - start[0]) / b.where(b.equal(run, 0), 1.0, run), 0, 1) for x in ends]
    low, high = b.minimum(*heights), b.maximum(*heights)
    span, middle = high - low, (b.clip(low, -down, down) + b.clip(high, -down, down)) * 0.5
    below, above = b.clip(-down - low, 0, span), b.clip(high - down, 0, span)
    mean = middle + (above * (down - middle) - below * (down + middle)) / b.where(span > 0, span, 1.0)
    return (ends[1] - ends[0]) * mean
