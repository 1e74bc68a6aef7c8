"""ONNX Runtime's fused operators other than attention, and the standard's cache update."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtmend_models.fuzzing.writer import Writer

WIDTH = 16


def generate(g: Writer) -> None:
    dtype = g.pick(np.float32, np.float32, np.float16)
    if dtype == np.float16:
        g.tolerance = 1e-2
    g.opset = g.pick(11, 13, 17, 21)
    g.pick(rotary, skip, normalisation, embedding, activation, matmul, gemm, conv, scatter)(g, dtype)


def rotary(g: Writer, dtype: Any) -> None:
    batch, tokens, width = g.dim(1, 3), g.dim(1, 5), g.pick(0, 4, 8)
    x = g.input(dtype, g.pick([batch, tokens, WIDTH], [batch, 2, tokens, 8]))
    positions = g.input(np.int64, g.pick([1], [batch, tokens]), (0, 6))
    cos, sin = (g.input(dtype, [12, width // 2 or 4], (-1, 1)) for _ in range(2))
    attrs = {"interleaved": g.pick(0, 1), "rotary_embedding_dim": width, "num_heads": 2 if width else g.pick(0, 2)}
    g.output(g.op("com.microsoft::RotaryEmbedding", x, positions, cos, sin, **attrs))


def skip(g: Writer, dtype: Any) -> None:
    shape: list[int | str] = [g.dim(1, 3), g.dim(1, 5), WIDTH]
    x, other = g.input(dtype, shape), g.input(dtype, g.pick(shape, [1, *shape[1:]], shape[1:]))
    op, optional = g.pick(("SkipLayerNormalization", 2), ("SkipSimplifiedLayerNormalization", 1))
    vectors = [g.input(dtype, [WIDTH]) if index == 0 or g.chance() else None for index in range(optional + 1)]
    g.output(*g.ops(f"com.microsoft::{op}", g.pick(1, 4), x, other, *vectors, epsilon=g.pick(None, 0.1)))


def normalisation(g: Writer, dtype: Any) -> None:
    axis = g.pick(-1, 2, 1)
    x, affine = g.input(dtype, [g.dim(1, 3), 3, WIDTH]), [3, WIDTH] if axis == 1 else [WIDTH]
    op, most = g.pick(("LayerNormalization", 3), ("SimplifiedLayerNormalization", 2))
    operands = [g.input(dtype, affine) for _ in range(g.rng.randint(1, most - 1))]
    g.output(*g.ops(op, g.pick(1, most), x, *operands, axis=axis, epsilon=g.pick(None, 0.1)))


def embedding(g: Writer, dtype: Any) -> None:
    shape, has_segments = [g.dim(1, 3), g.dim(1, 5)], g.chance()
    ids = [g.input(np.int32, shape, (0, 8)), g.input(np.int32, shape, (0, 1)) if has_segments else None]
    tables = [g.input(dtype, [rows, WIDTH]) if rows else None for rows in (9, 7, 2 if has_segments else 0)]
    affine = [g.input(dtype, [WIDTH]) for _ in range(2)]
    mask = g.input(np.int32, shape, (0, 2)) if g.chance() else None
    positions = g.input(np.int32, g.pick(shape, [1, shape[1]]), (0, 6)) if g.chance() else None
    g.output(*g.ops("com.microsoft::EmbedLayerNormalization", g.pick(2, 3), *ids, *tables, *affine, mask, positions))


def activation(g: Writer, dtype: Any) -> None:
    x = g.input(dtype, [g.dim(0, 3), WIDTH], g.pick((-3, 3), (-300, 300)))
    op, has_bias = g.pick(("Gelu", False), ("BiasGelu", True), ("FastGelu", g.chance()), ("QuickGelu", False))
    bias = [g.input(dtype, [WIDTH])] if has_bias else []
    g.output(g.op(f"com.microsoft::{op}", x, *bias, alpha=g.pick(None, 1.0) if op == "QuickGelu" else None))


def matmul(g: Writer, dtype: Any) -> None:
    batch, operands, attrs = [g.dim(1, 3), *g.pick([], [2])], [], {"alpha": g.pick(None, 0.5)}
    matrices: dict[str, list[int | str]] = {"A": [g.dim(1, 4), 5], "B": [5, 3]}
    for side, matrix in matrices.items():
        transposed, rows_first = g.pick(0, 1), g.pick(0, 0, 1)
        rows, columns = matrix[::-1] if transposed else matrix
        operands.append(g.input(dtype, [rows, *batch, columns] if rows_first else [*batch, rows, columns]))
        attrs |= {f"trans{side}": transposed, f"transBatch{side}": rows_first}
    g.output(g.op("com.microsoft::FusedMatMul", *operands, **attrs))


def gemm(g: Writer, dtype: Any) -> None:
    name, attrs = g.pick(
        *((name, {}) for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")),
        *((name, {"activation_alpha": 0.3}) for name in ("LeakyRelu", "Elu", "ThresholdedRelu")),
        ("HardSigmoid", {"activation_alpha": 0.3, "activation_beta": 0.4}),
        ("Selu", {"activation_alpha": 0.3, "activation_gamma": 0.4}),
    )
    operands = g.input(np.float32, [g.dim(1, 4), 5]), g.weights(3, 5), g.weights(3)
    g.output(g.op("com.microsoft::FusedGemm", *operands, transB=1, alpha=0.5, beta=2.0, activation=name, **attrs))


def conv(g: Writer, dtype: Any) -> None:
    name, parameters = g.pick(
        *((name, None) for name in ("Relu", "Tanh", "Sigmoid")),
        ("LeakyRelu", [0.3]),
        ("Clip", [-0.5, 1.0]),
        ("HardSigmoid", [0.3, 0.4]),
    )
    x, group = g.input(np.float32, [g.dim(1, 2), 4, g.dim(5, 8), 6]), g.pick(1, 2)
    same_size = g.pick({"pads": [1] * 4}, {"auto_pad": "SAME_UPPER"}, {"pads": [2] * 4, "dilations": [2, 2]})
    geometry, skipped = g.pick((same_size, [x]), (same_size, []), ({"strides": [2, 1]}, []))
    operands = x, g.weights(4, 4 // group, 3, 3), g.weights(4), *skipped
    attrs = {"activation": name, "activation_params": parameters, "group": group}
    g.output(g.op("com.microsoft::FusedConv", *operands, **attrs, **geometry))


def scatter(g: Writer, dtype: Any) -> None:
    g.opset = 24
    batch, mode, axis = g.dim(1, 3), g.pick("linear", "circular"), g.pick(1, 2)
    shapes: list[list[int | str]] = [[batch, *[2] * (axis - 1), length, 3] for length in (g.dim(6, 8), g.dim(1, 3))]
    starts = [g.input(np.int64, [batch], (0, 20 if mode == "circular" else 3))] if g.chance(0.8) else []
    g.output(g.op("TensorScatter", *(g.input(dtype, shape) for shape in shapes), *starts, mode=mode, axis=axis))
