"""Integers that TensorRT lacks or cannot compute in, doubles that make sizes, and 8-bit floats."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

from trtmend_models.fuzzing.writer import Writer

INTEGERS = (np.int8, np.uint8, np.int16, np.uint16, np.uint32, np.uint64)
FLOAT8 = (TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2, TensorProto.FLOAT8E5M2FNUZ)


def generate(g: Writer) -> None:
    g.opset = g.pick(14, 17, 19, 21)
    g.pick(_integers, _integers, _integers, _size_in_double, _timestamps, _float8)(g)


def _integers(g: Writer) -> None:
    dtype = g.pick(*INTEGERS)
    limits = np.iinfo(dtype)
    edges = [limits.min, limits.max, limits.max - 1, limits.max // 2, limits.max // 2 + 1, 0, 1, 2, 7, limits.min + 3]
    x, other = g.input(dtype, [g.dim(g.pick(0, 1), 4), 3], edges), g.input(dtype, [3], edges)
    for _ in range(g.pick(1, 2, 3)):
        x = _integer_step(g, x, other, dtype)
    g.output(x)


def _integer_step(g: Writer, x: str, other: str, dtype: Any) -> str:
    def number(value: int) -> np.ndarray:
        return np.array(value, dtype)

    return g.pick(
        lambda: g.op(g.pick("Add", "Sub", "Mul", "Min", "Max"), x, other),
        lambda: g.op(g.pick("Div", "Mod"), x, number(g.pick(3, 100))),
        lambda: g.op(g.pick("Abs", "Sign"), x),
        lambda: g.op("Clip", x, number(2), number(100)),
        lambda: g.cast(g.op(g.pick("Less", "Equal", "GreaterOrEqual"), x, other), dtype),
        lambda: g.cast(g.cast(x, g.pick(*INTEGERS, np.int32, np.int64)), dtype),
        lambda: g.op("Gather", g.op("Concat", x, x, axis=1), [0, 5, 1], axis=1),
        lambda: g.op("Pad", x, [0, 1, 0, -1], number(9)),
        lambda: g.choose(g.input(bool, []), lambda: g.op("Add", x, x), lambda: x),
    )()


def _size_in_double(g: Writer) -> None:
    x = g.input(np.float32, [g.dim(1, 200), g.pick(1, g.dim(1, 20))])
    height, width = (g.cast(g.size(x, axis), np.float64) for axis in (0, 1))
    factor = np.float64(g.pick(0.7, 0.1, 0.35, 1 / 3, 0.5, 0.58))
    scaled = g.pick(
        lambda: g.op("Mul", height, factor),
        lambda: g.op("Div", height, np.float64(1 / factor)),
        lambda: g.op("Mul", height, g.op("Div", factor, width)),
        lambda: g.op("Gather", g.op("Mul", g.op("Concat", width, height, axis=0), factor), [1]),
        lambda: g.op("Sqrt", g.op("Mul", height, factor)),
    )()
    g.output(g.op("Slice", x, [0], g.cast(g.op(g.pick("Floor", "Ceil", "Round", "Identity"), scaled), np.int64), [0]))

    def at_a_tie(feed: dict[str, np.ndarray]) -> None:
        feed[x] = np.resize(feed[x], (-(-len(feed[x]) // 10) * 10, feed[x].shape[1]))

    g.adjust_feed = at_a_tie


def _timestamps(g: Writer) -> None:
    count, epoch = g.dim(0, 4), 1_700_000_000_000
    now, start = (g.cast(g.input(np.int64, [count], (epoch, epoch + 99)), np.float64) for _ in range(2))
    start = g.pick(start, g.constant(epoch, np.float64), g.op("Max", start, now))
    elapsed = g.op("Sub", now, start)
    g.output(g.cast(g.pick(elapsed, g.op("Mul", elapsed, np.float64(0.1)), g.op("Less", now, start)), np.float32))


def _float8(g: Writer) -> None:
    g.opset, g.tolerance = g.pick(19, 21), 0
    # Left out, since ONNX Runtime departs from the standard there: 480 to 496, and 61,440 to 65,535.
    edges = [0, 1e-9, 2.0**-10, 240, 247, 248, 448, 464, 465, 1e3, 57344, 61439, 1e30, np.nan, 1.0625, 1.1875]

    def values(rng: np.random.Generator, shape: list[int]) -> np.ndarray:
        magnitudes = np.where(rng.random(shape) < 0.5, rng.choice(edges, shape), 2 ** rng.uniform(-20, 15.9, shape))
        return np.where(np.abs(magnitudes - 488) <= 8, 479, magnitudes) * rng.choice([-1, 1], shape)

    x = g.input(np.float32, [g.dim(0, 40)], values)
    g.output(g.cast(g.op("Cast", x, to=g.pick(*FLOAT8), saturate=g.pick(0, 1, None)), np.float32))
