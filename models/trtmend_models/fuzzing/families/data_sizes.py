"""Shape operands that are computed from data, also inside an If or a Loop."""

from __future__ import annotations

import numpy as np

from trtmend_models.fuzzing.writer import Writer


def generate(g: Writer) -> None:
    g.opset = g.pick(13, 17, 19)
    g.options["max_length"] = 400  # no feed goes past it
    x = g.input(np.float32, [g.pick(6, g.dim(4, 30)), 4])

    def sized() -> str:
        y = _sized(g, x, _size(g, x))
        return _sized(g, y, _size(g, x)) if g.chance(0.2) else y

    def add_total(_: str, goes_on: str, total: str) -> list[str]:
        return [goes_on, g.op("Add", total, g.along("ReduceSum", sized(), [0]))]

    place = g.pick("top", "top", "top", "if", "loop")
    if place == "if":
        g.output(g.choose(g.input(bool, []), sized, g.pick(sized, lambda: g.op("Neg", x))))
    elif place == "loop":
        body = g.body(add_total, (np.int64, 0), (bool, 0), (np.float32, 2))
        trips = g.pick(g.constant(2), g.op("Gather", g.op("Shape", x), 0))
        g.output(g.op("Loop", trips, True, g.weights(1, 4), body=body))
    else:
        g.output(sized())


def _size(g: Writer, x: str) -> str:
    """A vector of one element."""

    def total(each: str) -> str:
        return g.cast(g.along("ReduceSum", each, [0]), np.int64)

    def column() -> str:
        return g.op("Gather", x, g.pick(0, 1), axis=1)

    sizes = [
        lambda: total(g.cast(g.op("Greater", column(), 0.0), np.int64)),
        lambda: total(g.op("Ceil", g.op("Abs", column()))),
        lambda: total(g.op("Round", g.op("Mul", g.op("Sigmoid", column()), 1.7))),
        lambda: g.op("ArgMax", column()),
        lambda: g.cast(g.input(np.float32, [1], (-1, 5)), np.int64),
        lambda: g.cast(g.op("Clip", g.input(np.float32, [1], (-3, 9)), 1.0, 4.0), np.int64),
        lambda: g.op("Gather", g.op("CumSum", g.input(np.int64, [g.dim(1, 3)], (0, 2)), 0), [-1]),
    ]
    size: str = g.pick(*sizes)()
    return g.op(g.pick("Add", "Sub", "Mul"), size, [2]) if g.chance(0.3) else size


def _sized(g: Writer, x: str, n: str) -> str:
    """A matrix of four columns."""

    def joined(*parts: str | list[int]) -> str:
        return g.op("Concat", *parts, axis=0)

    def counted() -> str:
        dtype, limit = g.pick(np.int64, np.int32, np.float32), g.along("Squeeze", n, [0])
        start, step = (g.constant(number, dtype) for number in g.pick((0, 1), (1, 2), (9, -2)))
        steps = g.cast(g.op("Range", start, g.cast(limit, dtype), step), np.float32)
        return g.op("Mul", g.along("Unsqueeze", steps, [1]), g.weights(4))

    forms = [
        lambda: g.op("Slice", x, [0], n, [0]),
        lambda: g.op("Slice", x, n, [2**63 - 1], [0]),
        lambda: g.ops("TopK", 2, x, g.op("Min", n, g.size(x, 0)), axis=0)[0],
        lambda: g.op("Expand", g.along("ReduceSum", x, [0]), joined(n, g.pick([1], g.size(x, 1)))),
        lambda: g.op("Add", g.op("ConstantOfShape", joined(n, [4])), g.weights(4)),
        lambda: g.op("Tile", g.op("Slice", x, [0], [2], [0]), joined(n, [1])),
        lambda: g.op("Pad", x, joined(*g.pick(([0, 0], n, [0]), (n, [0, 1, 0]), (n, [0], n, [0])))),
        lambda: g.op("Resize", x, None, None, joined(n, [4]), mode=g.pick("nearest", "linear")),
        counted,
    ]
    y: str = g.pick(*forms)()
    return y
