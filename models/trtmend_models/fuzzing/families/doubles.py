"""Chains of doubles on timestamps, coordinates, positions and pixels. What is not refused must be right."""

from __future__ import annotations

import numpy as np

from trtmend_models.fuzzing.writer import Writer

EPOCH = 1_700_000_000
CONSTANTS = (0.1, 3.0, 1000.0, float(EPOCH), 1e-30, 1e30, 1 / 3, -0.485)


def generate(g: Writer) -> None:
    g.opset = g.pick(13, 17, 21)
    length = g.dim(g.pick(0, 1), 6)
    x, other = (g.pick(_integers, _floats, _ranged, _positions, _pixels)(g, length) for _ in range(2))
    for _ in range(g.pick(1, 2, 3)):
        x = _step(g, x, other)
    g.output(g.pick(lambda: g.cast(x, np.float32), lambda: g.op("Less", x, _constant(g)), lambda: _as_integer(g, x))())


def _constant(g: Writer) -> np.ndarray:
    return np.array(g.pick(*CONSTANTS))


def _as_integer(g: Writer, x: str) -> str:
    """Past int64, and for NaN, a Cast is not defined."""
    limit = np.array(2.0**62)
    return g.cast(g.op("Where", g.op("Less", g.op("Abs", x), limit), x, limit), np.int64)


def _integers(g: Writer, length: str) -> str:
    start = g.pick(0, 2**24, EPOCH, EPOCH * 1000, EPOCH * 10**9)
    return g.cast(g.input(np.int64, [length], (start, start + 4000)), np.float64)


def _floats(g: Writer, length: str) -> str:
    values = g.pick((-2, 2), (48.85, 48.86), [0, 0.1, 1 / 3, 1e-30, 1e30, -3e38, np.inf, np.nan])
    return g.cast(g.input(np.float32, [length], values), np.float64)


def _ranged(g: Writer, length: str) -> str:
    span = g.pick((-2, 2), (1, 100), (EPOCH, EPOCH + 4000))
    x = g.input(np.float64, [length], span)
    g.options.setdefault("value_ranges", {})[x] = span
    return x


def _positions(g: Writer, length: str) -> str:
    count = g.op("Gather", g.op("Shape", g.input(np.float32, [length])), 0)
    return g.cast(g.op("Mul", g.op("Range", 0, count, 1), g.pick(1, 4001)), np.float64)


def _pixels(g: Writer, length: str) -> str:
    return g.cast(g.input(np.uint8, [length], (0, 255)), np.float64)


def _step(g: Writer, x: str, other: str) -> str:
    return g.pick(
        lambda: g.op(g.pick("Add", "Sub", "Mul", "Div", "Max"), x, g.pick(other, _constant(g))),
        lambda: g.op(g.pick("Add", "Sub", "Mul", "Div"), _constant(g), x),
        lambda: g.op(g.pick("Sqrt", "Log", "Exp", "Sin", "Tanh", "Floor", "Abs", "Neg", "Reciprocal"), x),
        lambda: g.op("Mod", x, _constant(g), fmod=1),
        lambda: g.op("Mul", x, x),
        lambda: g.op("CumSum", x, 0),
        lambda: g.op("Where", g.op("Greater", x, other), x, other),
        lambda: g.choose(g.input(bool, []), lambda: g.op("Mul", x, _constant(g)), lambda: other),
    )()
