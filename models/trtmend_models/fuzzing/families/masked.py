"""Rows that a mask selects are changed and written back: some steps keep the rows apart, and some do not."""

from __future__ import annotations

import numpy as np

from trtmend_models.fuzzing.writer import Writer

WIDTH = 3


def generate(g: Writer) -> None:
    g.opset = g.pick(16, 18, 21)
    lengths = [g.pick(1, 3, g.dim(0, 5), g.dim(1, 4)) for _ in range(g.pick(1, 2, 2))]
    mask = g.input(bool, lengths, g.pick((0, 1), (0, 1), [False]))
    places = g.op("Transpose", g.op("NonZero", mask))
    axes = g.rng.sample(range(len(lengths)), g.rng.randint(1, len(lengths)))
    x = g.input(np.float32, [*(lengths[axis] for axis in axes), WIDTH])
    rows = g.op("GatherND", x, _columns(g, places, axes))
    for _ in range(g.pick(0, 1, 2, 4)):
        rows = _step(g, rows, places, mask, lengths)

    reduction = g.pick("none", "add", "add", "mul")
    axes = g.rng.sample(range(len(lengths)), len(lengths) if reduction == "none" else g.rng.randint(1, len(lengths)))
    spare = g.pick(0, 0, 1)
    target = g.input(np.float32, [*(6 if spare else lengths[axis] for axis in axes), WIDTH])
    index = _columns(g, places, axes)
    if len(axes) == 1 and g.chance(0.4):
        index = g.op("Expand", index, g.op("Shape", rows))
        g.output(g.op("ScatterElements", target, index, rows, reduction=reduction))
    else:
        g.output(g.op("ScatterND", target, g.op("Sub", index, 6) if spare else index, rows, reduction=reduction))


def _columns(g: Writer, places: str, axes: list[int]) -> str:
    if g.chance():
        return g.op("Gather", places, axes, axis=1)
    return g.op("Concat", *(g.op("Slice", places, [axis], [axis + 1], [1]) for axis in axes), axis=1)


def _step(g: Writer, rows: str, places: str, mask: str, lengths: list[int | str]) -> str:
    def only_where_selected(dtype: type, values: tuple[int, int], elsewhere: float) -> str:
        filled = g.op("Where", mask, g.input(dtype, lengths, values), g.constant(elsewhere, dtype))
        return g.along("Unsqueeze", g.op("GatherND", filled, places), [1])

    def numbers() -> str:
        return g.along("Unsqueeze", g.op("Range", 0, g.op("Gather", g.op("Shape", rows), 0), 1), [1])

    def first_column_set() -> str:
        index = g.op("Concat", numbers(), g.op("Expand", [0], g.op("Shape", numbers())), axis=1)
        return g.op("ScatterND", rows, index, g.op("Gather", rows, 2, axis=1))

    axis = g.pick(0, 1, 1, -1)
    steps = [
        lambda: g.op("Tanh", rows),
        lambda: g.op("Gemm", rows, g.weights(WIDTH, WIDTH), g.weights(WIDTH)),
        lambda: g.op("Softmax", rows, axis=axis),
        lambda: g.op("CumSum", rows, axis),
        lambda: g.op("Sub", rows, g.along("ReduceSum", rows, [axis])),
        lambda: g.op("Slice", rows, [-1], [-(2**63) + 1], [axis], [-1]),
        lambda: g.op("Slice", g.op("Pad", rows, g.pick([1, 0, 0, 0], [0, 1, 0, 0])), [0], [-1], [axis]),
        lambda: g.op("Mul", rows, only_where_selected(np.float32, (-2, 2), np.nan)),
        lambda: g.op("Add", rows, g.op("GatherElements", rows, only_where_selected(np.int64, (-3, 2), 99), axis=1)),
        lambda: g.op("Add", rows, g.op("Gather", g.weights(4), only_where_selected(np.int64, (0, 3), -99))),
        lambda: g.op("Add", rows, g.cast(g.op("Div", 7, only_where_selected(np.int64, (1, 3), 0)), np.float32)),
        lambda: g.op("Add", rows, g.cast(numbers(), np.float32)),
        lambda: g.op("Mul", rows, g.cast(g.size(rows, 0), np.float32)),
        lambda: g.op("Add", rows, g.cast(g.op("Slice", places, [0], [1], [1]), np.float32)),
        lambda: g.op("Reshape", g.op("Reshape", g.pick(rows, g.op("Transpose", rows)), [-1]), [-1, WIDTH]),
        lambda: g.op("Transpose", g.op("MatMul", g.weights(WIDTH, WIDTH), g.op("Transpose", rows))),
        lambda: g.op("MatMul", rows, g.op("MatMul", g.op("Transpose", rows), rows)),
        first_column_set,
    ]
    step: str = g.pick(*steps)()
    return step
