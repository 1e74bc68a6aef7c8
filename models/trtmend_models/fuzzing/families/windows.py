"""Pools and convolutions with every kind of padding, also with strides above the window, and inside branches."""

from __future__ import annotations

import numpy as np

from trtmend_models.fuzzing.writer import Writer


def generate(g: Writer) -> None:
    g.opset = g.pick(11, 13, 19, 22)
    axes = g.pick(1, 2)
    x = g.input(np.float32, [1, 2, *(g.dim(g.pick(1, 5), 24) for _ in range(axes))])
    if g.chance(0.3):
        g.output(_windowed(g, x, axes))
        return
    condition = g.pick(g.input(bool, []), g.op("Equal", g.op("Mod", g.size(x, 2), [g.pick(2, 4)]), [1]))
    y = g.choose(condition, lambda: _windowed(g, x, axes), lambda: g.pick(x, _windowed(g, x, axes)))
    if g.chance():  # a second If, of a size that the first decides, takes nodes out of their branches
        y = g.choose(g.op("Greater", g.size(y, 2), [3]), lambda: _windowed(g, y, axes), lambda: y)
    g.output(y)


def _windowed(g: Writer, x: str, axes: int) -> str:
    op, kernel = g.pick("Conv", "MaxPool", "AveragePool", "LpPool"), [g.pick(1, 2, 3) for _ in range(axes)]
    padding = g.pick({"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}, {"auto_pad": "SAME_UPPER"}, {})
    weights = [g.weights(2, 2, *kernel)] if op == "Conv" else []
    return g.op(op, x, *weights, kernel_shape=kernel, strides=[g.pick(1, 2, 4, 8) for _ in range(axes)], **padding)
