"""ai.onnx.ml, ONNX Runtime's general operators, those of hybrid decoders, experts, and sliding or roomy caches."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtmend_models.cases import Feed
from trtmend_models.fuzzing.writer import Writer

F = np.float32
MS, ML = "com.microsoft::", "ai.onnx.ml::"


def generate(g: Writer) -> None:
    g.opset = g.pick(11, 14, 17, 21)
    general = _namesakes, _namesakes, _numeric, _crops, _withdrawn, _classical
    g.output(
        *g.pick(*general, _gates, _causal_conv, _linear_attention, _rotary, _experts, _experts, _sliding, _spare)(g)
    )


def _namesakes(g: Writer) -> list[str]:
    x = g.input(F, [g.dim(1, 3), 2, 5, 4])
    forms = [
        lambda: g.op(MS + "GatherND", x, g.input(g.pick(np.int32, np.int64), [g.dim(1, 3), 2], (-1, 0))),
        lambda: g.op(MS + "Trilu", x, *g.pick([], [np.int64(1)]), upper=g.pick(0, 1)),
        lambda: g.op(
            MS + "GridSample",
            g.input(F, [1, 2, 4, 4]),
            g.input(F, [1, 3, 3, 2]),
            mode=g.pick("bilinear", "nearest", "bicubic"),
            padding_mode="zeros",
            align_corners=g.pick(0, 1),
        ),
        lambda: g.op(
            MS + "Pad", x, [0, 0, 1, 2, 0, 0, 0, 1], *g.pick([], [[1.5]]), mode=g.pick("constant", "edge", "reflect")
        ),
        lambda: g.op(MS + "Range", np.int64(-1), g.op("Size", x), *g.pick([], [np.int64(3)])),
        lambda: g.op(MS + "ExpandDims", x, np.int32(g.pick(0, 2, -1, -5))),
        lambda: g.op(MS + "UnfoldTensor", x, size=g.pick(1, 2), dim=g.pick(1, 2, -1), step=g.pick(1, 3)),
        lambda: g.op(
            MS + "MatMulInteger16",
            g.input(np.int16, [g.dim(1, 3), 5], (-32768, 32767)),
            g.input(np.int16, [5, 2], (-999, 999)),
        ),
        lambda: g.op(
            MS + "ConvTransposeWithDynamicPads", x, g.weights(2, 3, 3, 3), [1, 0, 2, 1], g.weights(3), strides=[2, 1]
        ),
    ]
    if g.chance(0.1):
        return g.ops(MS + "Unique", 3, g.input(F, [g.dim(1, 9)], [0, 1, 2.5, -1]))
    return [g.pick(*forms)()]


def _numeric(g: Writer) -> list[str]:
    if g.chance():
        left, right = g.input(F, [g.dim(1, 4), 3], (0, 1)), g.input(F, [g.dim(1, 4), 3], (-2, -1))
        return [g.op(MS + "CDist", left, right, metric=g.pick("euclidean", "sqeuclidean"))]

    def regular(rng: np.random.Generator, shape: list[int]) -> Any:
        return rng.uniform(-1, 1, shape) * rng.integers(2) + rng.permutation(np.eye(shape[-1])) * (shape[-1] + 1)

    order = g.pick(1, 2, 3, 4, 7)
    return [g.op(MS + "Inverse", g.input(F, [*g.pick([], [g.dim(1, 3)], [2, 2]), order, order], regular))]


def _crops(g: Writer) -> list[str]:
    count = g.dim(1, 4)
    x, boxes = g.input(F, [2, 3, g.dim(1, 6), 5]), g.input(F, [count, 4], g.pick((-0.2, 1.2), [0, 0.25, 0.5, 1]))
    size = np.array([g.pick(1, 3), g.pick(1, 5)], np.int32)
    attrs = {"mode": g.pick("bilinear", "nearest"), "extrapolation_value": 7.0}
    return [g.op(MS + "CropAndResize", x, boxes, g.input(np.int32, [count], (0, 1)), size, **attrs)]


def _withdrawn(g: Writer) -> list[str]:
    g.opset = g.pick(7, 9)
    x = g.input(F, [1, 2, g.dim(4, 6), 5])
    forms = [
        lambda: g.op(g.pick("Affine", "ScaledTanh", "ParametricSoftplus"), x, alpha=1.5, beta=-0.7),
        lambda: g.op("ImageScaler", x, scale=0.5, bias=[1.0, -2.0]),
        lambda: g.op("Scale", x, scale=3.0),
        lambda: g.op("Crop", x, border=[1, 0, 2, 1], scale=g.pick(None, [2, 3])),
        lambda: g.op("DynamicSlice", x, [1, 0], [-1, 3], *g.pick([], [[3, 2]])),
    ]
    return [g.op("Relu", g.pick(*forms)())]


def _classical(g: Writer) -> list[str]:
    x = g.input(F, g.pick([g.dim(1, 4), 3], [3]), g.pick((-2, 2), [0, 0, 1, -1]))
    linear = {"coefficients": [1.0, -2.0, 0.5, 0.0, 3.0, 1.0], "intercepts": [0.5, -1.0]}
    if g.chance(0.2):
        ending = g.pick("NONE", "LOGISTIC", "SOFTMAX")
        return g.ops(ML + "LinearClassifier", 2, x, classlabels_ints=[7, 3], post_transform=ending, **linear)
    gappy = g.input(F, [g.dim(1, 4), 3], [np.nan, 0, 1])
    forms = [
        lambda: g.op(ML + "Scaler", x, offset=[1.0, 2.0, 0.0], scale=[0.5, 2.0, -1.0]),
        lambda: g.op(ML + "Normalizer", x, norm=g.pick("MAX", "L1", "L2")),
        lambda: g.op(ML + "Binarizer", x, threshold=g.pick(0.0, 0.5)),
        lambda: g.op(
            ML + "Imputer",
            gappy,
            imputed_value_floats=g.pick([5.0], [5.0, 6.0, 7.0]),
            replaced_value_float=g.pick(0.0, np.nan),
        ),
        lambda: g.op(ML + "ArrayFeatureExtractor", x, g.input(np.int64, g.pick([2], [g.dim(1, 3), 1]), (0, 2))),
        lambda: g.op(ML + "LinearRegressor", x, targets=2, **linear),
    ]
    return [g.pick(*forms)()]


def _gates(g: Writer) -> list[str]:
    rows = [g.dim(1, 2), g.dim(1, 3)]
    x, y = g.input(F, [*rows, 6]), g.input(F, [*rows, 6], (-30, 30))
    forms = [
        lambda: [g.op(MS + "GatedAdd", x, y, g.input(F, [*rows, 1]))],
        lambda: [g.op(MS + "ScaledSiLU", y, *g.pick([], [F(0.3)]), alpha=g.pick(None, 2.0))],
        lambda: [
            g.op(
                MS + "GatedRMSNorm",
                x,
                g.weights(g.pick(3, 6)),
                y,
                activation=g.pick(None, "sigmoid"),
                epsilon=g.pick(None, 0.1),
            )
        ],
        lambda: [
            g.op(
                MS + "BranchwiseRMSNorm",
                x,
                *g.pick([], [g.weights(3)], [g.weights(6)], [g.weights(2, 3)]),
                num_branches=2,
            )
        ],
        lambda: [g.op(MS + "BranchwiseRMSNorm", g.input(F, [rows[0], 2, 3]), g.weights(*g.pick([3], [6], [2, 3])))],
        lambda: g.ops(MS + "LinearAttentionGate", 2, y, g.weights(6), g.weights(6), x),
    ]
    return list(g.pick(*forms)())


def _causal_conv(g: Writer) -> list[str]:
    batch, taps, dilation = g.dim(1, 2), g.pick(2, 4), g.pick(1, 1, 2)
    past = g.input(F, [batch, 3, (taps - 1) * dilation]) if g.chance() else None
    operands = g.input(F, [batch, 3, g.dim(1, 5)]), g.weights(3, 1, taps), g.weights(3) if g.chance() else None, past
    return g.ops(MS + "CausalConvWithState", 2, *operands, activation=g.pick("none", "silu"), dilation=dilation, ndim=1)


def _linear_attention(g: Writer) -> list[str]:
    rows, (readers, keyed, heads) = [g.dim(1, 2), g.dim(1, 5)], g.pick((2, 2, 2), (4, 2, 2), (2, 2, 4), (1, 1, 1))
    operands: list[Any] = [g.input(F, [*rows, width], (-1, 1)) for width in (readers * 4, keyed * 4, heads * 3)]
    update = g.pick("linear", "gated", "delta", "gated_delta", "gated_delta")
    operands.append(g.input(F, [rows[0], heads, 4, 3]) if g.chance() else None)
    operands.append(g.input(F, [*rows, heads * g.pick(1, 4)], (-2, 0)) if "gated" in update else None)
    operands.append(g.input(F, [*rows, g.pick(1, heads)], (0, 1)) if "delta" in update else None)
    attrs = {"q_num_heads": readers, "kv_num_heads": heads, "update_rule": update, "scale": g.pick(None, 1.0)}
    return g.ops(MS + "LinearAttention", 2, *operands, **attrs)


def _rotary(g: Writer) -> list[str]:
    batch, tokens, size = g.dim(1, 2), g.dim(1, 4), g.pick(12, 16)
    x = g.input(F, g.pick([batch, tokens, 2 * size], [batch, 2, tokens, size]))
    attrs = {
        "mrope_section": g.pick([2, 2, 2], [3, 2, 1], [6, 0, 0]),
        "mrope_layout": g.pick(0, 1),
        "interleaved": g.pick(0, 1),
    }
    attrs |= {"num_heads": 2, "rotary_embedding_dim": 12, "scale": g.pick(None, 1.5)}
    positions = g.input(np.int64, [3, batch, tokens], (0, 8))
    return [g.op(MS + "MRotaryEmbedding", x, positions, g.weights(9, 6), g.weights(9, 6), **attrs)]


def _experts(g: Writer) -> list[str]:
    tokens, experts, hidden, inner, is_quantised = g.dim(1, 4), g.pick(2, 5), 32, g.pick(32, 64), g.chance()
    activation = "swiglu" if is_quantised else g.pick("relu", "gelu", "silu", "identity", "swiglu")
    attrs = {"k": g.pick(1, 2), "normalize_routing_weights": g.pick(0, 1), "activation_type": activation}
    if activation == "swiglu":
        attrs |= {
            "swiglu_fusion": 1,
            "swiglu_limit": g.pick(None, 1.0),
            "activation_alpha": 1.7,
            "activation_beta": g.pick(0.0, 1.0),
        }
    x, scores = (
        g.input(F, [*g.pick([], [1]), tokens, hidden], (-1, 1)),
        g.input(F, [tokens, experts], g.pick((-2, 2), [0, 1, 2])),
    )
    shapes, g.tolerance = (
        [(experts, inner * (2 if activation == "swiglu" else 1), hidden), (experts, hidden, inner)],
        1e-3,
    )
    biases = [g.weights(*shape[:2]) if g.chance() else None for shape in shapes]
    if not is_quantised:
        return [
            g.op(MS + "MoE", x, scores, g.weights(*shapes[0]), biases[0], g.weights(*shapes[1]), biases[1], **attrs)
        ]
    bits, block, has_zeros = g.pick(4, 8), g.pick(None, 16, 32), g.chance(0.3)
    operands: list[Any] = []
    zeros: list[Any] = []
    for (*rows, depth), bias in zip(shapes, biases, strict=True):
        scales = [*rows, depth // block] if block else rows
        data, points = (
            g.arrays.integers(256, size=[*size[:-1], -(-size[-1] * bits // 8)], dtype=np.uint8)
            for size in ([*rows, depth], scales)
        )
        operands += [data, g.arrays.uniform(-1, 1, scales).astype(F) / 2**bits, bias]
        zeros.append(points if has_zeros and block else None)
    return [
        g.op(
            MS + "QMoE",
            x,
            scores,
            *operands,
            None,
            None,
            None,
            *zeros,
            expert_weight_bits=bits,
            block_size=block,
            **attrs,
        )
    ]


def _sliding(g: Writer) -> list[str]:
    window = g.pick(1, 3, 4)
    capacity, (batch, tokens) = window + g.pick(0, 0, 1, 3), g.pick((1, g.dim(1, 9)), (g.dim(1, 3), 1))
    operands = [g.input(F, [batch, tokens, heads * 16]) for heads in (2, 1, 1)]
    operands += [g.input(F, [batch, 1, capacity, 16]) for _ in "kv"]
    last, total = g.input(np.int32, [batch], [0, 0, 1, 2, 3, 5, 6, 7, 11]), g.input(np.int32, [])

    def adjust(feed: Feed) -> None:
        feed[last] += feed[operands[0]].shape[1] - 1
        feed[total] = np.array(feed[last].max() + 1, np.int32)

    g.adjust_feed, tables = adjust, [g.weights(24, 8), g.weights(24, 8)] if g.chance() else []
    attrs = {
        "local_window_size": window,
        "sliding_window_cache": 1,
        "do_rotary": int(bool(tables)),
        "softcap": g.pick(None, 2.0),
    }
    return g.ops(MS + "GroupQueryAttention", 3, *operands, last, total, *tables, num_heads=2, kv_num_heads=1, **attrs)


def _spare(g: Writer) -> list[str]:
    batch, tokens = g.dim(1, 2), g.dim(1, 3)
    operands = [g.input(F, [batch, tokens, 8]) for _ in "qkv"]
    caches, filled = [g.input(F, [batch, 2, 7, 4]) for _ in "kv"], g.input(np.int32, [1], (0, 4))
    mask = g.input(np.int32, [batch], (1, 3)) if g.chance(0.3) else None
    attrs = {"num_heads": 2, "unidirectional": g.pick(0, 1)}
    return g.ops(MS + "MultiHeadAttention", 3, *operands, None, mask, None, *caches, filled, **attrs)
