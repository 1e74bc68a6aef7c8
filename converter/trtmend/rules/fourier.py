"""DFT and STFT as matrix products."""

from __future__ import annotations

import math

from trtmend.analysis.values import integers, is_given
from trtmend.legality.operators import STFT
from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule

MAX_LENGTH = 8192  # the two matrices have length² elements


@rule("DFT", fixes=[MISSING_OPERATOR], action="computed as products with cosine and sine matrices")
def dft_by_matmul(site: Site) -> Outcome:
    """y[k] = Σₙ x[n] · exp(∓2πi·kn / N), divided by N when inverse"""
    b, node, x = site.b, site.node, site.inputs[0]
    axes = integers(node, 2, "axis") if is_given(node, 2, "axis") else [-2 if b.opset >= 20 else 1]
    if not axes or not isinstance(x.shape[-1], int):
        raise Declined("its axis, or whether its input is complex, is not fixed")
    axis = axes[0] % x.rank
    inverse, onesided = bool(node.attrs.get("inverse")), bool(node.attrs.get("onesided"))
    to_real = inverse and onesided
    given = b.dim(x, axis)
    length = b.scalar(site.inputs[1]).cast(types.INT64) if node.input(1) else (given - 1) * 2 if to_real else given
    longest = int(length.constant) if length.constant is not None else site.ranges.bounds(x.shape[axis])[1]
    if MAX_LENGTH < longest < math.inf:
        raise Declined(f"it is longer than {MAX_LENGTH}")

    # Rows past the end of the input would meet zero padding, so they are left out.
    half = length / 2 + 1
    used = b.minimum(given, half if to_real else length)
    n, k = b.arange(used), b.arange(half if onesided and not inverse else length)
    cos, sin = _phases(b, n, k, length)
    if to_real:
        # Every bin but the first and the middle one stands for its mirror image too.
        weight = b.along("Unsqueeze", b.where(b.equal(n * 2 % length, 0), b.constant(1, types.FLOAT), 2), [1])
        cos, sin = cos * weight, sin * weight
    scale = 1 / length.cast(types.FLOAT) if inverse else 1
    cos, sin = cos * scale, sin * (scale if inverse else -1)

    signal = b.slice(x.cast(types.FLOAT), 0, used, axis)
    parts = [b.move_axis(b.gather(signal, part, x.rank - 1), axis, -1) for part in range(x.shape[-1])]
    real, imaginary = b.op("MatMul", parts[0], cos), b.op("MatMul", parts[0], sin)
    if len(parts) == 2:
        real, imaginary = real - b.op("MatMul", parts[1], sin), imaginary + b.op("MatMul", parts[1], cos)
    results = [b.move_axis(part, -1, axis) for part in ([real] if to_real else [real, imaginary])]
    return b.stack(results, x.rank - 1).cast(x.dtype)


def _phases(b: Builder, n: Value, k: Value, length: Value) -> tuple[Value, Value]:
    # Reducing kn modulo N in integers keeps the angle small, and so accurate in float32.
    turns = (b.along("Unsqueeze", n, [1]) * k % length).cast(types.FLOAT) / length.cast(types.FLOAT)
    angle = b.where(turns > 0.5, turns - 1, turns) * (2 * math.pi)
    return b.op("Cos", angle), b.op("Sin", angle)


@rule("STFT", fixes=[STFT, MISSING_OPERATOR], action="computed as the DFT of gathered frames")
def stft_by_frames(site: Site) -> Outcome:
    """STFT(x)[t] = DFT(window · x[t·step : t·step + length])"""
    b, node, inputs = site.b, site.node, site.inputs
    signal = inputs[0] if inputs[0].rank == 3 else b.along("Unsqueeze", inputs[0], [2])
    step = b.scalar(inputs[1]).cast(types.INT64)
    if node.input(2):
        length = b.dim(inputs[2], 0)
    else:
        length = b.scalar(inputs[3]).cast(types.INT64) if node.input(3) else b.dim(signal, 1)
    starts = b.arange((b.dim(signal, 1) - length) / step + 1) * step
    frames = b.gather(signal, b.along("Unsqueeze", starts, [1]) + b.arange(length), 1)
    if node.input(2):
        frames = frames * b.along("Unsqueeze", inputs[2], [1])
    return b.op("DFT", frames, onesided=node.attrs.get("onesided", 1), **({} if b.opset >= 20 else {"axis": 2}))
