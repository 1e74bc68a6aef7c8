"""NonZero, Compress and Unique, of any rank and with empty results."""

from __future__ import annotations

import numpy as np

from trtmend_models.fuzzing.writer import Writer


def generate(g: Writer) -> None:
    g.opset = g.pick(11, 13, 17, 21)
    shape = [g.pick(1, 2, 3, g.dim(0, 4), g.dim(1, 9)) for _ in range(g.pick(1, 1, 2, 3, 4))]
    g.pick(_nonzero, _nonzero, _compress, _unique, _unique)(g, shape)


def _nonzero(g: Writer, shape: list[int | str]) -> None:
    dtype, values = g.pick(
        (bool, (0, 1)),
        (bool, [False]),
        (np.float32, [0, -0.0, 0, 0.25, -3, np.nan, np.inf]),
        (np.int64, [0, 0, 1, -1, 2**32]),
        (np.int32, [0, 5]),
        (np.uint8, [0, 255]),
    )
    x = g.input(dtype, [] if g.chance(0.1) else shape, values)
    g.output(*(g.op("NonZero", x) for _ in range(g.pick(1, 2))))


def _compress(g: Writer, shape: list[int | str]) -> None:
    axis = g.pick(None, *range(-len(shape), len(shape)))
    length = shape[axis] if axis is not None and g.chance(0.7) else g.dim(0, 6)
    g.output(g.op("Compress", g.input(g.pick(np.float32, np.int64), shape), g.input(bool, [length]), axis=axis))


def _unique(g: Writer, shape: list[int | str]) -> None:
    dtype, values = g.pick(
        (np.float32, [-1.5, 0, 2, np.inf]), (np.float32, (-2, 2)), (np.int64, [3, 2**40, 2**40 + 1]), (np.int8, (-3, 3))
    )
    axis = g.pick(None, *range(-len(shape), len(shape)))
    if axis is not None:  # ONNX Runtime aborts on items of no elements
        shape = [
            length if place == axis % len(shape) else g.pick(1, 2, g.dim(1, 3)) for place, length in enumerate(shape)
        ]
    results = g.ops("Unique", g.pick(1, 3, 4, 4), g.input(dtype, shape, values), axis=axis, sorted=g.pick(0, 1))
    g.output(*results)
