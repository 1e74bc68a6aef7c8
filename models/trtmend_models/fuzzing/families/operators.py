"""Operators of the standard that TensorRT lacks, wholly or in some forms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import helper

from trtmend_models.fuzzing.writer import Writer

Sizes = list[int | str]
_ODD_FLOATS = [0.0, -0.0, 1.0, -1.0, 1e-42, -1e-38, 3.4028235e38, math.inf, -math.inf, math.nan, 0.1, 0.25]


def generate(g: Writer) -> None:
    g.opset = g.pick(18, 19, 21)
    g.pick(*FORMS)(g)


def _size(g: Writer, low: int, high: int) -> int | str:
    return g.dim(low, high) if g.chance(0.4) else g.rng.randint(max(low, 1), high)


def _sizes(g: Writer, rank: int, low: int, high: int) -> Sizes:
    return [_size(g, low, high) for _ in range(rank)]


def _numbers(g: Writer, count: int, low: int, high: int) -> list[int]:
    return [g.rng.randint(low, high) for _ in range(count)]


def _whole_range(dtype: Any) -> Any:
    limits = np.iinfo(dtype)
    return (limits.min, limits.max)


def top_k(g: Writer) -> None:
    g.opset = g.pick(13, 18)
    dtype, length = g.pick(np.float32, np.float32, np.int32, np.int64), g.pick(4000, 7000, 9000, 40_000)
    values = g.pick((-3, 3), _ODD_FLOATS if dtype == np.float32 else _whole_range(dtype))
    shape: Sizes = [g.pick(length, g.dim(g.pick(1, 3900), length)), *([_size(g, 1, 2)] if g.chance() else [])]
    axis = g.rng.randrange(len(shape))
    x = g.input(dtype, shape[::-1] if axis else shape, values)
    k = g.size(x, axis) if length < 10_000 and g.chance() else g.op("Min", g.size(x, axis), [g.pick(3841, 3900)])
    g.output(*g.ops("TopK", 2, x, k, axis=axis - len(shape) * g.pick(0, 1), largest=g.pick(0, 1)))


def scatter(g: Writer) -> None:
    reduction, dtype = g.pick("add", "mul", "max", "min"), g.pick(np.float32, np.float32, np.int32, np.int64, np.uint8)
    values = (0.9, 1.1) if dtype == np.float32 else [1] * 30 + [2, 3] if reduction == "mul" else (0, 100)
    places, count, width = g.pick(1, 2, 9, 3000), _size(g, 0, g.pick(12, 300, 9000)), _size(g, 1, 3)
    g.tolerance = 1e-3
    data = g.input(dtype, [places, width], values)
    kind = g.pick("rows", "tuples", "elements", "expanded", "constant")
    if kind == "tuples":
        indices = g.input(np.int64, [count, 2], (-1, 0))
        g.output(g.op("ScatterND", data, indices, g.input(dtype, [count], values), reduction=reduction))
        return
    updates = g.input(dtype, [count, width], values)
    if kind == "constant" and isinstance(count, int):
        indices = g.constant(g.arrays.integers(-places, places, [count, 1]))
    else:
        indices = g.input(np.int64, [count, width if kind == "elements" else 1], (-places, places - 1))
    if kind in ("rows", "constant"):
        g.output(g.op("ScatterND", data, indices, updates, reduction=reduction))
        return
    operands = [data, g.op("Expand", indices, g.op("Shape", updates)), updates]
    axis = g.pick(0, -1)
    operands = [g.op("Transpose", x) for x in operands] if axis else operands
    g.output(g.op("ScatterElements", *operands, axis=axis, reduction=reduction))


def _window(g: Writer, rank: int) -> tuple[list[int], dict[str, Any]]:
    kernel = _numbers(g, rank, 1, 3)
    pads = [g.rng.randrange(taps) for taps in kernel * 2]
    return kernel, {"strides": _numbers(g, rank, 1, 4), "dilations": _numbers(g, rank, 1, 3), "pads": pads}


def pool(g: Writer) -> None:
    op, rank = g.pick("MaxPool", "MaxPool", "AveragePool", "LpPool"), g.pick(1, 2, 2, 3)
    g.opset = g.pick(11, 19) if op == "MaxPool" else 19
    kernel, attrs = _window(g, rank)
    attrs |= {"kernel_shape": kernel, "ceil_mode": g.pick(0, 1)}
    x = g.input(np.float32, [_size(g, 0, 2), 2, *_sizes(g, rank, 7, 11)], g.pick((-2, 2), [-1.0, 0.0, 2.0]))
    if op == "MaxPool" and g.chance():
        g.output(*g.ops(op, 2, x, storage_order=g.pick(0, 1), **attrs))
        return
    extra = {"AveragePool": {"count_include_pad": g.pick(0, 1)}, "LpPool": {"p": g.pick(1, 2, 3, 5)}}
    g.output(g.op(op, x, **attrs, **extra.get(op, {})))


def unpool(g: Writer) -> None:
    attrs = {"kernel_shape": [g.pick(2, 3)] * 2, "strides": [g.pick(2, 3)] * 2}
    x = g.input(np.float32, [_size(g, 1, 2), 2, *_sizes(g, 2, 4, 9)])
    pooled, indices = g.ops("MaxPool", 2, x, **attrs)
    mixed = g.op("CumSum", pooled, 3)
    g.output(g.op("MaxUnpool", mixed, indices, g.op("Shape", x), **attrs))


def fold(g: Writer) -> None:
    rank = g.pick(1, 2, 2, 3)
    kernel, attrs = _window(g, rank)
    if rank != 2:
        del attrs["dilations"]  # ONNX Runtime misplaces the channels then
    image = g.input(np.float32, [_size(g, 1, 2), 1, *_sizes(g, rank, 7, 10)])
    patches = g.op("Conv", image, g.weights(2 * math.prod(kernel), 1, *kernel), **attrs)
    columns = g.op("Reshape", patches, [0, 0, -1])
    g.output(g.op("Col2Im", columns, g.op("Shape", image, start=2), kernel, **attrs))


def convolve(g: Writer) -> None:
    rank, groups, op = g.pick(1, 2, 2, 3), g.pick(1, 1, 2), g.pick("Conv", "ConvTranspose")
    kernel, attrs = _window(g, rank)
    if op == "Conv" and g.chance(0.3):
        attrs = {"strides": attrs["strides"], "auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    taps: Sizes = [g.dim(size, 3) if groups > 1 or g.chance(0.2) else size for size in kernel]
    kernels = g.dim(1, 4) if groups == 1 else 4
    x = g.input(np.float32, [_size(g, 1, 2), 2 * groups, *_sizes(g, rank, 7, 9)])
    weights = g.input(np.float32, [kernels, 2, *taps] if op == "Conv" else [2 * groups, kernels, *taps])
    bias = [g.input(np.float32, [kernels])] if g.chance() and (op == "Conv" or groups == 1) else []
    g.output(g.op(op, x, weights, *bias, group=groups, **attrs))


def bits(g: Writer) -> None:
    op = g.pick("BitwiseAnd", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift")
    signed = [] if op == "BitShift" else [np.int8, np.int16, np.int32, np.int64]
    dtype, size = g.pick(np.uint8, np.uint32, np.uint64, *signed), _size(g, 0, 9)
    x = g.input(dtype, [size], _whole_range(dtype))
    if op == "BitShift":
        count = g.input(dtype, [size], (0, np.iinfo(dtype).bits - 1))
        g.output(g.op(op, x, count, direction=g.pick("LEFT", "RIGHT")))
    elif op == "BitwiseNot":
        g.output(g.op(op, x))
    else:
        other = g.input(dtype, [2, 1], _whole_range(dtype)) if g.chance() else g.constant(g.pick(1, 6, 15, 127), dtype)
        g.output(g.op(op, x, other))


def bit_cast(g: Writer) -> None:
    g.opset, g.tolerance = 26, 0
    source, target = g.pick(
        (np.float32, np.int32), (np.int32, np.float32), (np.uint32, np.float32), (np.int8, np.uint8)
    )

    def any_bits(rng: np.random.Generator, shape: list[int]) -> np.ndarray:
        return rng.integers(0, 1 << 32, shape, np.uint32).view(np.float32)

    def any_number(rng: np.random.Generator, shape: list[int]) -> np.ndarray:
        return rng.integers(0, 0x7F800001, shape, np.int32).view(np.float32) * rng.choice(
            np.array([1, -1], np.float32), shape
        )

    def as_type(x: str, dtype: Any) -> str:
        return g.op("BitCast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    values = g.pick(any_number, any_number, any_bits) if source == np.float32 else _whole_range(source)
    x = g.input(source, [500], values)
    if values is any_number:
        g.options["value_ranges"] = {x: (np.finfo(np.float32).min, np.finfo(np.float32).max)}
    y = as_type(x, target)
    if target == np.float32:
        y = g.pick(lambda: y, lambda: g.op("Mul", y, -1.0), lambda: as_type(g.op("Concat", y, y, axis=0), source))()
    g.output(y)


def integer_product(g: Writer) -> None:
    dtype, (m, k, n) = g.pick(np.int32, np.int64), g.pick(_sizes(g, 3, 1, 4), [64, 300, 64])
    left, right = g.pick(([m, k], [k, n]), ([2, m, k], [k, n]), ([k], [2, k, n]), ([m, k], [k]), ([k], [k]))
    values = g.pick((-9, 9), _whole_range(dtype))
    g.output(g.op("MatMul", g.input(dtype, left, values), g.input(dtype, right, values)))


def einsum(g: Writer) -> None:
    sizes = {letter: _size(g, 1, 3) for letter in "abAZ"}
    labels = ["".join(g.rng.choices("abAZ", k=g.rng.randint(1, 3))) for _ in range(g.pick(1, 2, 2, 3))]
    letters, lead = sorted(set("".join(labels))), g.pick("", "", "...")
    result = g.pick("", f"->{lead}" + "".join(g.rng.sample(letters, g.rng.randint(0, len(letters)))))
    dtype = g.pick(np.float32, np.int32, np.int64)
    operands = [g.input(dtype, [*([2] if lead else []), *map(sizes.__getitem__, label)], (-9, 9)) for label in labels]
    g.tolerance = 1e-2
    g.output(g.op("Einsum", *operands, equation=",".join(lead + label for label in labels) + result))


def scan_along(g: Writer) -> None:
    op, g.opset = g.pick("CumSum", "CumProd"), 26
    x = g.input(g.pick(np.float32, np.int64), _sizes(g, 2, 0, 9), (-2, 2))
    axis = g.input(np.int32, [], (-2, 1)) if g.chance() else g.pick(0, -1)
    g.output(g.op(op, x, axis, exclusive=g.pick(0, 1), reverse=g.pick(0, 1)))


def determinant(g: Writer) -> None:
    order, g.tolerance = g.rng.randint(1, 5), 1e-3
    g.output(
        g.op("Det", g.input(np.float32, [*_sizes(g, g.pick(0, 1), 1, 3), order, order], g.pick((-2, 2), [0.0, 1.0])))
    )


def grid_sample(g: Writer) -> None:
    g.opset, g.tolerance = 20, 1e-3
    batch, corners = _size(g, 1, 2), g.pick(0, 1)
    x = g.input(np.float32, [batch, 2, *_sizes(g, 3, 1, 5)])
    size = g.op("Concat", g.op("Shape", x, end=3), [3, 4], axis=0)
    grid = g.op("AffineGrid", g.input(np.float32, [batch, 3, 4]), size, align_corners=corners)
    g.output(g.op("GridSample", x, grid, align_corners=corners, padding_mode=g.pick("zeros", "border", "reflection")))


def loss(g: Writer) -> None:
    g.opset = g.pick(13, 17, 21)
    batch, classes = _size(g, 1, 4), g.rng.randint(2, 5)
    x, labels = g.input(np.float32, [batch, classes]), g.input(np.int64, [batch], (0, classes - 1))
    op, reduction = g.pick("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"), g.pick("none", "sum", "mean")
    g.output(
        g.op(op, x, labels, *([g.input(np.float32, [classes], (1, 2))] if g.chance() else []), reduction=reduction)
    )


def respelt(g: Writer) -> None:
    g.opset = g.pick(11, 13, 18)
    vector = g.input(np.float32, [g.dim(1, 6)], g.pick((-2, 2), [1.0, 2.0]))
    matrix = g.input(np.float32, [g.dim(1, 4), g.dim(1, 5)])
    image = g.input(np.float32, [1, 20, 2, _size(g, 1, 3)])
    integers = g.input(np.int32, [3, _size(g, 1, 4)], (-999, 999))
    forms = [
        lambda: g.op(g.pick("ArgMax", "ArgMin"), vector, keepdims=g.pick(0, 1)),
        lambda: g.op(g.pick("Softmax", "LogSoftmax", "Hardmax"), vector, axis=0),
        lambda: g.op("Hardmax", g.pick(matrix, image), axis=g.pick(0, 1, -1)),
        lambda: g.op("EyeLike", matrix, k=g.pick(-1, 0, 2)),
        lambda: g.op("OneHot", g.input(np.int64, [2, 3], (-6, 6)), g.size(vector, 0), [2.0, 5.0], axis=g.pick(0, -1)),
        lambda: g.op("Slice", image, [0, 1], [1, 15], *g.pick([], [None, [1, 2]], [[0, 1], [1, 2**63 - 1]])),
        lambda: g.op("LRN", image, size=17, alpha=0.5),
        lambda: g.op("Gemm", matrix, matrix, None, transB=1),
        lambda: g.op(g.pick("ReduceSum", "ReduceL2", "ReduceMin"), g.op("ReduceMax", vector, keepdims=0)),
        lambda: g.op("ConvTranspose", image, g.weights(20, 1, 2, 2), strides=[2, 1], dilations=[2, 3]),
        lambda: g.along("ReduceL2", integers, [0]),
        lambda: g.op("ReduceSum", matrix, *([g.op("Add", [0], [1])] if g.opset > 11 else [])),
    ]
    g.output(g.pick(*forms)())
    g.output(g.op("Concat", *(g.op("Shape", x) for x in (vector, matrix, image, integers)), axis=0))


FORMS = (
    top_k, scatter, scatter, pool, pool, unpool, fold, convolve, bits, bit_cast, integer_product, einsum, scan_along,
    determinant, grid_sample, loss, respelt, respelt,
)  # fmt: skip
