"""Layer normalisation, and its fusions with what comes before it."""

from __future__ import annotations

from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.legality.transformers import NORMALISATION
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering

SKIP_EPSILON = 1e-12


@lowering("LayerNormalization", fixes=(NORMALISATION,))
def layer_normalization(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = types.FLOAT,
) -> list[Value]:
    """LayerNormalization(x) = its first output alone, with Mean(x) and 1 / √(Variance(x) + ε) beside it"""
    y = _normalised(b, x.cast(scale.dtype), scale, bias, epsilon, axis)
    return [y, *(statistic.cast(stash_type) for statistic in _statistics(b, x, epsilon, axis))]


@lowering("SimplifiedLayerNormalization", "RMSNormalization", fixes=(MISSING_OPERATOR,))
def rms_normalization(
    b: Builder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = types.FLOAT
) -> list[Value]:
    """RMSNormalization(x) = x / √(Mean(x²) + ε) · scale"""
    y, inverse = _rms_normalised(b, x, scale, epsilon, axis)
    return [y, inverse.cast(stash_type)]


@lowering("com.microsoft::SkipLayerNormalization")
def skip_layer_normalization(
    b: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = SKIP_EPSILON,
) -> list[Value]:
    """SkipLayerNormalization(x, skip) = LayerNormalization(x + skip + bias)"""
    total = plus(x + skip, bias)
    mean, inverse = _statistics(b, total, epsilon)
    return [_normalised(b, total, gamma, beta, epsilon), mean.cast(types.FLOAT), inverse.cast(types.FLOAT), total]


@lowering("com.microsoft::SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    b: Builder, x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = SKIP_EPSILON
) -> list[Value]:
    """SkipSimplifiedLayerNormalization(x, skip) = RMSNormalization(x + skip + bias)"""
    total = plus(x + skip, bias)
    y, inverse = _rms_normalised(b, total, gamma, epsilon)
    return [y, b.full(b.dims(inverse), 0, types.FLOAT), inverse.cast(types.FLOAT), total]


@lowering("com.microsoft::EmbedLayerNormalization")
def embed_layer_normalization(
    b: Builder,
    ids: Value,
    segment_ids: Value | None = None,
    words: Value | None = None,
    places: Value | None = None,
    segments: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = SKIP_EPSILON,
    mask_index_type: int = 1,  # only says whether the second output is there
) -> list[Value]:
    """EmbedLayerNormalization(ids) = LayerNormalization(words[ids] + places[position] + segments[segment])"""
    if words is None or places is None or gamma is None:
        raise Declined("it lacks a table or its scale")
    total = b.gather(words, ids) + b.gather(places, b.arange(b.dim(ids, 1)) if position_ids is None else position_ids)
    if segments is not None and segment_ids is not None:
        total = total + b.gather(segments, segment_ids)
    if mask is None:
        lengths = b.full([b.dim(ids, 0)], 0, types.INT32)
    else:
        lengths = b.along("ReduceSum", b.equal(mask, 1).cast(types.INT32), [1], keepdims=0)
    return [_normalised(b, total, gamma, beta, epsilon), lengths, total]


def plus(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + bias


def _normalised(b: Builder, x: Value, scale: Value, bias: Value | None, epsilon: float, axis: int = -1) -> Value:
    operands = [x, scale] if bias is None else [x, scale, bias]
    return b.op("LayerNormalization", *operands, axis=axis, epsilon=epsilon)


def _rms_normalised(b: Builder, x: Value, scale: Value, epsilon: float, axis: int = -1) -> tuple[Value, Value]:
    wide = _widened(x)
    root = _root_mean_square(b, wide, epsilon, axis)
    return (wide / root).cast(scale.dtype) * scale, 1 / root


def _statistics(b: Builder, x: Value, epsilon: float, axis: int = -1) -> tuple[Value, Value]:
    wide = _widened(x)
    mean = _mean(b, wide, axis)
    return mean, 1 / _root_mean_square(b, wide - mean, epsilon, axis)


def _root_mean_square(b: Builder, x: Value, epsilon: float, axis: int) -> Value:
    return b.op("Sqrt", _mean(b, x * x, axis) + epsilon)


def _mean(b: Builder, x: Value, first_axis: int) -> Value:
    return b.along("ReduceMean", x, range(first_axis % x.rank, x.rank))


def _widened(x: Value) -> Value:
    """Squares overflow in 16 bits."""
    return x if x.dtype == types.DOUBLE else x.cast(types.FLOAT)
