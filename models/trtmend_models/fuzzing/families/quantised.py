"""Quantised operators. Scales are powers of two, so that every sum and every tie is exact."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from trtmend_models.fuzzing.writer import Writer

BYTES = (np.int8, np.uint8)
Grid = tuple[Any, Any]  # the scale and the zero point


def generate(g: Writer) -> None:
    g.opset = g.pick(13, 17, 21)
    g.pick(
        round_trip, dequantised_weights, around_conv, around_conv, around_matmul, around_gemm, integer_matmul,
        integer_conv, qlinear_products, qlinear_others, dynamic, few_bits, few_bits, looked_up, moved, lstm,
    )(g)  # fmt: skip


def integers(g: Writer, dtype: Any, *shape: int) -> np.ndarray:
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(g.arrays.integers(limits.min, limits.max, shape, endpoint=True)).astype(dtype)


def weights(g: Writer, dtype: Any, *shape: int) -> np.ndarray:
    """int8 weights keep to 7 bits, beyond which ONNX Runtime's kernels saturate on some processors."""
    return integers(g, dtype, *shape) // np.int8(2) if dtype == np.int8 else integers(g, dtype, *shape)


def scales(g: Writer, *shape: int, around: int = -5) -> np.ndarray:
    return np.asarray(2.0 ** g.arrays.integers(around - 1, around + 2, shape), np.float32)


def grid(g: Writer, dtype: Any, *shape: int, around: int = -5) -> Grid:
    zero = (
        integers(g, dtype, *shape) if g.chance(0.7) else np.full(shape, g.pick(0, ml_dtypes.iinfo(dtype).max // 2 + 1))
    )
    return scales(g, *shape, around=around), np.asarray(zero).astype(dtype)


def floats(g: Writer, *shape: int | str) -> str:
    return g.input(np.float32, shape, lambda rng, sizes: rng.integers(-600, 600, sizes) / 128)


def byte_input(g: Writer, dtype: Any, *shape: int | str) -> str:
    return g.input(dtype, shape, (np.iinfo(dtype).min, np.iinfo(dtype).max))


def operand(g: Writer, array: np.ndarray) -> str:
    """A constant, or now and then an input with those values."""
    return g.input(array.dtype, array.shape, lambda rng, sizes: array) if g.chance(0.2) else g.constant(array)


def rounded(g: Writer, x: str, around: int = -5) -> str:
    on = grid(g, g.pick(*BYTES), around=around)
    return g.op("DequantizeLinear", g.op("QuantizeLinear", x, *on), *on)


def stored(g: Writer, axis: int, *shape: int) -> str:
    """Weights with one scale, or one for each index of an axis: mostly of `axis`."""
    dtype = g.pick(*BYTES, *([ml_dtypes.int4, ml_dtypes.uint4, np.int16] if g.opset >= 21 and g.chance() else []))
    axis = axis if g.chance(0.85) else g.rng.randrange(len(shape))
    on = grid(g, dtype, *([shape[axis]] if g.chance() else []), around=-13 if dtype == np.int16 else -5)
    values = integers(g, dtype, *shape)
    if dtype == np.int16:
        values, on = values & -256, (on[0], on[1] & -256)  # so that the sums stay exact
    return g.op("DequantizeLinear", values, *on, axis=axis)


def any_grid(g: Writer, shape: list[int]) -> tuple[Any, Grid, dict[str, int]]:
    wider = [np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.uint4] if g.opset >= 21 else []
    dtype = g.pick(*BYTES, *wider)
    if not shape:
        return dtype, grid(g, dtype), {}
    axis = g.rng.randrange(-len(shape), len(shape))
    sizes, attrs = g.pick([], [shape[axis]]), {"axis": axis}
    if g.opset >= 21 and g.chance(0.4):
        attrs["block_size"], sizes = g.pick(2, 3, 4), list(shape)
        sizes[axis] = -(-shape[axis] // attrs["block_size"])
    return dtype, grid(g, dtype, *sizes), attrs


def round_trip(g: Writer) -> None:
    shape = [g.rng.randint(1, 6) for _ in range(g.rng.randint(0, 4))]
    dtype, (scale, zero), attrs = any_grid(g, shape)
    domain = "com.microsoft::" if "block_size" not in attrs and g.chance(0.2) else ""
    is_plain = np.dtype(dtype).kind in "iu"
    on = [operand(g, scale), operand(g, zero) if is_plain else g.constant(zero)][: g.pick(1, 2, 2, 2)]
    q = g.op(f"{domain}QuantizeLinear", floats(g, *shape), *on, **attrs)
    g.output(g.op(f"{domain}DequantizeLinear", q, *on, **attrs), *([q] if is_plain and g.chance() else []))


def dequantised_weights(g: Writer) -> None:
    shape = [g.rng.randint(1, 9), g.rng.randint(1, 6)]
    dtype, (scale, zero), attrs = any_grid(g, shape)
    scale = scale * g.arrays.choice(np.array([-1, 0, 1], np.float32), scale.shape) if g.chance(0.3) else scale
    w = g.op("DequantizeLinear", integers(g, dtype, *shape), scale, *([zero] if g.chance(0.8) else []), **attrs)
    g.tolerance = 2e-2 if np.dtype(dtype).itemsize == 2 else 1e-4  # 16 bits leave no room for exact sums
    g.output(g.op("MatMul", floats(g, g.dim(0, 3), shape[0]), w))


def windows(g: Writer) -> tuple[list[int | str], list[int], dict[str, Any]]:
    """The shapes of an input and of weights, and the attributes of a Conv."""
    count, groups = g.pick(1, 2, 2), g.pick(1, 1, 2, 3)
    each, kernel = g.pick(1, 2), [g.rng.randint(1, 3) for _ in range(count)]
    attrs: dict[str, Any] = {"group": groups, "strides": [g.pick(1, 2) for _ in kernel]}
    if g.chance(0.3):
        attrs["auto_pad"] = g.pick("SAME_UPPER", "SAME_LOWER", "VALID")
    else:
        attrs |= {"pads": [g.pick(0, 1, 2) for _ in kernel * 2], "dilations": [g.pick(1, 1, 2) for _ in kernel]}
    sizes = [g.pick(6, 7, g.dim(5, 8)) for _ in kernel]
    return [g.pick(1, g.dim(1, 2)), groups * each, *sizes], [groups * g.pick(1, 2), each, *kernel], attrs


def around_conv(g: Writer) -> None:
    shape, kernels, attrs = windows(g)
    x, op, outputs = rounded(g, floats(g, *shape)), "Conv", kernels[0]
    if "auto_pad" not in attrs and g.chance(0.3):
        op, outputs, kernels = "ConvTranspose", 2 * attrs["group"], [kernels[1] * attrs["group"], 2, *kernels[2:]]
    bias = [g.op("DequantizeLinear", integers(g, np.int16, outputs).astype(np.int32), np.float32(2**-12))]
    y = g.op(op, x, stored(g, 0 if op == "Conv" else 1, *kernels), *bias[: g.pick(0, 1)], **attrs)
    g.output(rounded(g, y, around=-2) if g.chance() else y)


def around_matmul(g: Writer) -> None:
    depth, batch = g.rng.randint(1, 6), g.pick([], [2], [g.dim(0, 2)])
    x = rounded(g, floats(g, *batch, *([g.dim(0, 3)] if g.chance(0.9) else []), depth))
    w = rounded(g, floats(g, *batch, depth, 3)) if g.chance(0.4) else stored(g, -1, *g.pick([], [], [1]), depth, 4)
    g.output(g.op("MatMul", x, w))


def around_gemm(g: Writer) -> None:
    a, b = g.pick(0, 1), g.pick(0, 1)
    x = rounded(g, floats(g, 5, g.dim(1, 3)) if a else floats(g, g.dim(1, 3), 5))
    shape = [4, 5] if b else [5, 4]
    w = rounded(g, floats(g, *shape)) if g.chance(0.2) else stored(g, 1 - b, *shape)
    bias = g.pick([], [scales(g, 4, around=0)], [floats(g, 1, 4)])
    y = g.op("Gemm", x, w, *bias, transA=a, transB=b, alpha=g.pick(None, 0.5), beta=g.pick(None, 2.0))
    g.output(rounded(g, y, around=-2) if g.chance() else y)


def integer_matmul(g: Writer) -> None:
    left, right, batch = g.pick(*BYTES), g.pick(*BYTES), g.pick([], [2])
    depth = g.pick(3, 7, 2500, 17000)
    if g.chance(0.3):
        either = g.pick(depth, g.dim(1, depth))
        x, w = byte_input(g, left, *batch, 2, either), g.input(right, [*batch, either, 3], (0, 63))
    else:
        x = g.input(left, [*batch, *g.pick([], [g.dim(1, 3)]), depth], (100, np.iinfo(left).max))
        w = g.constant(g.pick(weights(g, right, depth, 3), np.full((depth, 3), 63, right)))
    zeros = [operand(g, integers(g, left)), operand(g, integers(g, right, *g.pick([], [3])))]
    g.output(g.op("MatMulInteger", x, w, *zeros[: g.pick(0, 1, 2, 2)]))


def integer_conv(g: Writer) -> None:
    (shape, kernels, attrs), left, right = windows(g), g.pick(*BYTES), g.pick(*BYTES)
    if g.chance(0.2):
        kernels[1], shape[1] = 1100, 1100 * attrs["group"]
    zeros = [operand(g, integers(g, left)), operand(g, integers(g, right))]
    x, values = byte_input(g, left, *shape), weights(g, right, *kernels)
    w = operand(g, values // 2 if (left, right) == BYTES else values)  # ONNX Runtime swaps these two types
    g.output(g.op("ConvInteger", x, w, *zeros[: g.pick(0, 1, 2, 2)], **attrs))


def qlinear_products(g: Writer) -> None:
    dtype, op = g.pick(*BYTES), g.pick("QLinearConv", "QLinearConv", "QLinearMatMul", "com.microsoft::QGemm")
    kind = g.pick(np.int8, dtype)
    shape, kernels, attrs = windows(g) if op == "QLinearConv" else ([g.dim(1, 3), 4], [4, 4], {})
    if "QGemm" in op:
        attrs = {"transB": g.pick(0, 1), "alpha": g.pick(1.0, 0.5)}
    w_scale, w_zero = grid(g, kind, *g.pick([], kernels[:1]))
    w_zero = np.full_like(w_zero, w_zero.flat[0]) if op == "QLinearConv" else w_zero  # as ONNX Runtime insists
    operands = [*grid(g, dtype), weights(g, kind, *kernels), w_scale, w_zero]
    bias, on = [integers(g, np.int16, kernels[0]).astype(np.int32)], grid(g, dtype, around=-2)
    rest = {"QLinearConv": [*on, *bias[: g.pick(0, 1)]], "QLinearMatMul": on}.get(op, [*bias, *on[: g.pick(0, 2)]])
    y = g.op(op, byte_input(g, dtype, *shape), *(operand(g, array) for array in (*operands, *rest)), **attrs)
    g.output(g.op("Flatten", y) if g.chance() else y)


def qlinear_others(g: Writer) -> None:
    dtype = g.pick(*BYTES)
    x, other = ([byte_input(g, dtype, 2, 3, 4, 4), *grid(g, dtype)] for _ in range(2))
    on, last = grid(g, dtype), g.pick(0, 1)
    op, operands, attrs = g.pick(
        (g.pick("Add", "Mul"), [*x, *other, *on], {}),
        ("Sigmoid", [*x, *on], {}),
        ("LeakyRelu", [*x, *on], {"alpha": 0.25}),
        ("Softmax", [*x, *on], {"axis": g.pick(1, -1), "opset": g.pick(11, 13)}),
        ("GlobalAveragePool", [*x, *on], {"channels_last": last}),
        ("AveragePool", [*x, *on], {"kernel_shape": [2, 3], "pads": [0, 1, 0, 1], "channels_last": last}),
        ("Concat", [*on, *x, *other], {"axis": g.pick(0, -1)}),
        ("Where", [g.input(bool, [4]), *x, *other, *on], {}),
    )
    g.tolerance = float(on[0])  # ONNX Runtime's kernels for these round ties their own ways
    g.output(g.op("DequantizeLinear", g.op(f"com.microsoft::QLinear{op}", *operands, **attrs), *on))


def dynamic(g: Writer) -> None:
    x = g.input(np.float32, [g.dim(0, 3), 5], g.pick((-2, 2), (1, 3), (-3, -1), [0]))
    dtype = g.pick(*BYTES)
    w, (scale, zero), bias = weights(g, dtype, 5, 4), grid(g, dtype, *g.pick([], [4])), g.pick(None, g.weights(4))
    q, q_scale, q_zero = g.ops("DynamicQuantizeLinear", 3, x)
    g.output(q, q_scale, q_zero, g.op("com.microsoft::DynamicQuantizeMatMul", x, w, scale, zero, bias))
    g.output(g.op("com.microsoft::MatMulIntegerToFloat", q, w, q_scale, scale, q_zero, zero, bias))


def few_bits(g: Writer) -> None:
    depth, count, block = g.pick(16, 33, 64, 70), g.pick(1, 3, 4), g.pick(16, 32)
    blocks, bits, dtype = -(-depth // block), g.pick(2, 4, 4, 8), g.pick(np.float32, np.float32, np.float16)
    x = g.input(dtype, [*g.pick([], [2]), g.dim(0, 3), depth])
    g.tolerance = 1e-4 if dtype == np.float32 else 2e-2
    sizes = {"K": depth, "N": count, "block_size": block}
    if dtype == np.float32 and g.chance(0.2):
        codes, peaks = integers(g, np.uint8, (depth * count + 1) // 2), scales(g, -(-depth * count // block), around=0)
        return g.output(g.op("com.microsoft::MatMulBnb4", x, codes, peaks, quant_type=g.pick(0, 1), **sizes))
    scale = (scales(g, count, blocks, around=-bits) * g.arrays.choice([-1, 0, 1, 1], (count, blocks))).astype(dtype)
    zero = g.pick(None, integers(g, np.uint8, count, -(-blocks * bits // 8)))
    groups = None
    if bits == 4 and g.chance(0.2):
        zero = g.arrays.uniform(0, 15, (count, blocks)).astype(dtype)
    elif bits == 4 and depth % block == 0 and g.chance(0.3):
        zero, groups = None, g.arrays.permutation(np.arange(depth, dtype=np.int32) // block)
    data, bias = integers(g, np.uint8, count, blocks, block * bits // 8), g.pick(None, np.ones(count, dtype))
    return g.output(g.op("com.microsoft::MatMulNBits", x, data, scale, zero, groups, bias, bits=bits, **sizes))


def looked_up(g: Writer) -> None:
    dtype, width, axis = g.pick(np.uint8, ml_dtypes.int4, ml_dtypes.uint4), g.pick(16, 40, 48), 1
    bits = g.pick(2, 4, 8) if dtype == np.uint8 else 4
    each = 8 // bits if dtype == np.uint8 else 1
    sizes = [19, -(-width // 16)]
    if dtype != np.uint8 and g.chance(0.3):
        axis, sizes = 0, [2, width]
    zero = g.pick(None, integers(g, dtype, sizes[0], -(-sizes[1] // each)))
    indices = g.input(np.int64, g.pick([g.dim(0, 3)], [2, 2], []), (-21, 20))
    operands = [integers(g, dtype, 19, width // each), indices, scales(g, *sizes), zero]
    g.output(g.op("com.microsoft::GatherBlockQuantized", *operands, bits=bits, block_size=16, quantize_axis=axis))


def moved(g: Writer) -> None:
    dtype = g.pick(*BYTES)
    on, table = grid(g, dtype), integers(g, dtype, g.pick(3, 200), 2, 4, 4)
    x = g.op("QuantizeLinear", floats(g, g.dim(1, 2), 2, 4, 4), *on)
    x = g.op("Gather", table, g.input(np.int64, [2], (0, 2))) if g.chance(0.3) else x
    for _ in range(g.rng.randint(1, 3)):
        is_dequantised = g.chance(0.3)
        x = g.op("DequantizeLinear", x, *on) if is_dequantised else x
        op, operands, attrs = g.pick(
            ("MaxPool", [], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
            ("Transpose", [], {"perm": [0, 1, 3, 2]}),
            ("Pad", [[1, 0, 0, 0, 0, 0, 0, 0], *([] if is_dequantised else on[1 : g.pick(1, 2)])], {}),
            ("Concat", [x if is_dequantised else g.pick(x, table[:1])], {"axis": 0}),
        )
        x = g.op(op, x, *operands, **attrs)
        x = g.op("QuantizeLinear", x, *on) if is_dequantised else x
    g.output(g.pick(x, g.op("DequantizeLinear", x, *on)))


def lstm(g: Writer) -> None:
    """Of one row, because ONNX Runtime quantises the rows that share a thread together."""
    direction, dtype = g.pick("forward", "reverse", "bidirectional"), g.pick(*BYTES)
    count = 2 if direction == "bidirectional" else 1
    sizes = g.pick([count], [count, 12])
    on = [scales(g, *sizes, around=-7), np.full(sizes, 0 if dtype == np.int8 else 128, dtype)]
    optional = [g.weights(count, 24), g.input(np.int32, [1], (1, 3)), *(g.weights(count, 1, n) for n in (3, 3))]
    operands = [floats(g, g.dim(3, 4), 1, 2), weights(g, dtype, count, 2, 12), weights(g, dtype, count, 3, 12)]
    operands += [g.pick(None, x) for x in (*optional, g.weights(count, 9))]
    attrs = {"hidden_size": 3, "direction": direction, "clip": g.pick(None, 0.7), "input_forget": g.pick(0, 0, 1)}
    g.output(*g.ops("com.microsoft::DynamicQuantizeLSTM", 3, *operands, *on, *on, **attrs))
