"""The normalisations and sums that ONNX Runtime's optimiser writes for diffusion models."""

from __future__ import annotations

import numpy as np

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering
from trtmend.rules.transformers.activations import silu


@lowering("com.microsoft::GroupNorm")
def group_norm(
    b: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: int = 1,
) -> Value:
    """GroupNorm(x) = InstanceNormalization(x by groups of channels) · gamma + beta, then SiLU if asked for"""
    return _by_groups(b, x, gamma, beta, groups, activation, epsilon, channels_last)


@lowering("com.microsoft::SkipGroupNorm")
def skip_group_norm(
    b: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    skip: Value,
    bias: Value | None = None,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: int = 1,
) -> list[Value]:
    """SkipGroupNorm(x, skip, bias) = GroupNorm(x + skip + bias)"""
    if skip.rank == 2:
        skip = b.unsqueeze(skip, 1, 2) if channels_last else b.unsqueeze(skip, 2, 3)
    total = x + skip
    if bias is not None:
        total = total + (bias if channels_last else b.unsqueeze(bias, 1, 2))
    return [_by_groups(b, total, gamma, beta, groups, activation, epsilon, channels_last), total]


@lowering("com.microsoft::BiasAdd")
def bias_add(b: Builder, x: Value, bias: Value, skip: Value) -> Value:
    """BiasAdd(x, bias, skip) = x + bias + skip"""
    return x + bias + skip


def _by_groups(
    b: Builder, x: Value, gamma: Value, beta: Value, groups: int, activation: int, epsilon: float, channels_last: int
) -> Value:
    image = (b.move_axis(x, -1, 1) if channels_last else x).cast(types.FLOAT)
    sizes = b.dims(image)
    grouped = b.reshape(image, [sizes[0], groups, b.product([sizes[1] / groups, *sizes[2:]])])
    ones, zeros = np.ones(groups, np.float32), np.zeros(groups, np.float32)
    normalised = b.reshape(b.op("InstanceNormalization", grouped, ones, zeros, epsilon=epsilon), sizes)
    gamma, beta = (b.unsqueeze(vector.cast(types.FLOAT), 1, 2) for vector in (gamma, beta))
    y = normalised * gamma + beta
    y = (silu(b, y) if activation else y).cast(x.dtype)
    return b.move_axis(y, 1, -1) if channels_last else y
