"""NaN, infinity, overflow, ties and nothing at all, in operators that the parser or a lowering spells out."""

from __future__ import annotations

import numpy as np

from trtmend_models.fuzzing.writer import Writer

SPECIAL = [0, -0.0, 1, 1, -2, 3, np.nan, np.inf, -np.inf]
FAR = [1e30, -1e30, 1e-30, 1e20, 1e-20, 2, -0.5, 3, 1, 1, 1]


def generate(g: Writer) -> None:
    g.opset = g.pick(13, 18, 22)
    g.pick(_remainder, _max_pool, _running_product, _range, _mean, _one_hot, _nearest, _unique, _sort, _unpool)(g)


def _remainder(g: Writer) -> None:
    dtype, g.tolerance = g.pick(np.float32, np.float32, np.float16), 0
    large = [6e4, 1e-4, 6e-8] if dtype == np.float16 else [1e9, 3e38, 1e-38, 1e-44]
    values = [0.5, 1.5, 0.3, -0.7, 0.1, 360, -725, *large, *SPECIAL]
    x = g.input(dtype, [g.dim(0, 20)], g.pick(values, (-1000, 1000)))
    divisor = g.pick(g.input(dtype, [3, 1], values), np.array(g.pick(0.1, 2, 0.25, -6.2831, 360), dtype))
    g.output(g.op("Mod", x, divisor, fmod=1))


def _max_pool(g: Writer) -> None:
    axes = g.pick(1, 2, 2, 3)
    x = g.input(np.float32, [g.dim(1, 2), 2, *(g.dim(5, 8) for _ in range(axes))], SPECIAL)
    count = g.pick(1, 2, 2)
    attrs = {"kernel_shape": [g.pick(2, 3) for _ in range(axes)], "strides": [g.pick(1, 2)] * axes}
    attrs |= {"pads": [g.pick(0, 1)] * 2 * axes, "dilations": [g.pick(2, 3 - count)] * axes}
    g.output(*g.ops("MaxPool", count, x, storage_order=g.pick(0, 1), ceil_mode=g.pick(0, 1), **attrs))


def _running_product(g: Writer) -> None:
    g.opset, g.tolerance = 26, 1e-5
    x = g.input(np.float32, [2, g.dim(1, g.pick(6, 40))], g.pick(FAR, FAR + SPECIAL, (-3, 3)))
    g.output(g.op("CumProd", x, g.pick(0, 1, 1), exclusive=g.pick(0, 1), reverse=g.pick(0, 1)))


def _range(g: Writer) -> None:
    step = g.pick(0.1, 0.2, 0.3, 0.25, 1 / 3)
    if g.chance():
        tenths = g.input(np.float32, [8], [n / 10 for n in range(70)])
        limit = g.op("Clip", g.op("Gather", tenths, 0), 0.05, 7.95)
    else:
        limit = g.op(
            "Div", g.cast(g.op("Gather", g.op("Shape", g.input(np.float32, [g.dim(1, 70)])), 0), np.float32), 10.0
        )
    g.output(g.pick(lambda: g.op("Range", 0.0, limit, step), lambda: g.op("Range", limit, 0.0, -step))())


def _mean(g: Writer) -> None:
    x = g.input(np.float32, [g.dim(g.pick(0, 1), 4), 3])
    rows = g.pick(x, g.op("Slice", x, [2], [9], [0]), g.op("Compress", x, g.input(bool, [1]), axis=0))
    g.output(g.along("ReduceMean", rows, g.pick([0], [0, 1], [1]), keepdims=g.pick(0, 1)))


def _one_hot(g: Writer) -> None:
    indices = g.input(np.int64, [g.dim(1, 6)], [0, 2, -1, -4, -5, 4, 2**32, 2**32 + 1, -(2**32) + 2, 2**62])
    g.output(g.op("OneHot", indices, 4, [0.0, 1.0], axis=g.pick(0, -1)))


def _nearest(g: Writer) -> None:
    x = g.input(np.float32, [1, 1, g.dim(*g.pick((355, 365), (1, 60))), 2])
    height = g.pick(lambda: [g.pick(224, 14, 41)], lambda: g.op("Mul", g.size(x, 2), [g.pick(2, 3, 7)]))()
    mapping = g.pick("asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel")
    rounding = g.pick("floor", "round_prefer_floor", "round_prefer_ceil", "ceil")
    sizes = g.op("Concat", [1, 1], height, [2], axis=0)
    g.output(g.op("Resize", x, None, None, sizes, coordinate_transformation_mode=mapping, nearest_mode=rounding))


def _unique(g: Writer) -> None:
    x = g.input(np.float32, [g.dim(0, g.pick(9, 200))], g.pick(SPECIAL, [*range(30), np.nan]))
    g.output(*g.ops("Unique", 4, x, sorted=g.pick(0, 1)))


def _sort(g: Writer) -> None:
    x = g.input(np.float32, [g.pick(1, 2), g.dim(4000, g.pick(4100, 9000))], g.pick(SPECIAL, [*range(3000), *SPECIAL]))
    g.output(*g.ops("TopK", 2, x, g.pick([3900], g.size(x, 1)), largest=g.pick(0, 1)))


def _unpool(g: Writer) -> None:
    x, indices = g.input(np.float32, [1, 2, 3], SPECIAL), g.input(np.int64, [1, 2, 3], (0, 11))
    g.output(g.op("MaxUnpool", x, indices, kernel_shape=[2], strides=[2]))
