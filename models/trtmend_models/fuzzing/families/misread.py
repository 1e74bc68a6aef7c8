"""Forms that the parser misreads, one after another on a tensor of dynamic batch and length."""

from __future__ import annotations

import numpy as np

from trtmend_models.fuzzing.writer import Writer

WIDTH = 3


def _pool(g: Writer, x: str) -> str:
    op, window = g.pick("MaxPool", "AveragePool"), g.rng.randint(1, 3)
    pads = [g.rng.randrange(window), g.rng.randrange(window)]
    counted = g.pick(0, 1) if op == "AveragePool" else None
    stride = g.rng.randint(1, 3)
    return g.op(op, x, kernel_shape=[window], strides=[stride], pads=pads, ceil_mode=1, count_include_pad=counted)


def _transposed(g: Writer, x: str) -> str:
    stride, mode = g.rng.randint(1, 3), g.pick("VALID", "SAME_UPPER", "SAME_LOWER")
    weights, extra = g.weights(WIDTH, WIDTH, g.rng.randint(1, 4)), [g.rng.randrange(stride)]
    return g.op("ConvTranspose", x, weights, g.weights(WIDTH), strides=[stride], auto_pad=mode, output_padding=extra)


def _recurrent(g: Writer, x: str) -> str:
    op, gates, activations = g.pick(("GRU", 3, ["Sigmoid", "Softplus"]), ("LSTM", 4, None))
    weights = [g.weights(1, gates * WIDTH, WIDTH) for _ in range(2)]
    settings = {"clip": 0.8, "activations": activations, "direction": g.pick("forward", "reverse")}
    steps = g.op(op, g.op("Transpose", x, perm=[2, 0, 1]), *weights, hidden_size=WIDTH, **settings)
    return g.op("Transpose", g.along("Squeeze", steps, [1]), perm=[1, 2, 0])


def _log_softmax(g: Writer, x: str) -> str:
    return g.op("Div", g.op("LogSoftmax", g.op("Mul", x, 64.0), axis=g.pick(-1, 1)), 64.0)


def _clip(g: Writer, x: str) -> str:
    return g.op("Add", x, g.op("Clip", x, 0.5, -0.5))


def _triangle(g: Writer, x: str) -> str:
    return g.op("Trilu", x, g.rng.randint(-1, 1)) if g.opset >= 14 else x


def _wrap(g: Writer, x: str) -> str:
    return g.op("Pad", x, [0, 0, -1, 0, 0, 2], mode="wrap") if g.opset >= 19 else x


def _one_group(g: Writer, x: str) -> str:
    if g.opset < 21:
        return x
    return g.op("GroupNormalization", x, g.weights(WIDTH), g.weights(WIDTH), num_groups=1, epsilon=0.1)


def generate(g: Writer) -> None:
    g.opset = g.pick(11, 14, 19, 22)
    x = g.input(np.float32, [g.dim(1, 3), WIDTH, g.dim(6, 12)])
    for step in g.rng.sample([_transposed, _recurrent, _log_softmax, _clip, _triangle, _wrap, _one_group], 2):
        x = step(g, x)
    if g.chance(0.3):
        x = g.choose(g.input(bool, []), lambda: _log_softmax(g, x), lambda: _triangle(g, x))
    g.output(x, _pool(g, x))
