"""The standard's formulas, for the operators that the parser spells out otherwise."""

from __future__ import annotations

import math

from trtmend.analysis.values import integers, is_given
from trtmend.legality.misread import arithmetic
from trtmend.legality.operators.forms import CHANNEL_FACTORS
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.operators.common import at_least_float


@lowering("LogSoftmax", fixes=[arithmetic.LOG_SOFTMAX], action="computed as a difference")
def log_softmax_by_difference(b: Builder, x: Value, *, axis: int, site: Site) -> Value:
    """LogSoftmax(x) = s - log(sum(exp(s))), with s = x - max(x)"""
    axes = [axis] if site.node.opset >= 13 else list(range(axis % x.rank, x.rank))
    wide = at_least_float(x)
    shifted = wide - b.along("ReduceMax", wide, axes)
    return (shifted - b.op("Log", b.along("ReduceSum", b.op("Exp", shifted), axes))).cast(x.dtype)


@rule("ReduceLogSumExp", fixes=[arithmetic.PLAIN_LOG_SUM_EXP], action="computed from the distances to the maximum")
def log_sum_exp_by_shift(site: Site) -> Outcome:
    """ReduceLogSumExp(x) = m + log(sum(exp(x - m))), with m = max(x), or 0 where that is not finite"""
    b, node, x = site.b, site.node, site.inputs[0]
    axes = integers(node, 1, "axes") if is_given(node, 1, "axes") else []
    if axes is None:
        raise Declined("its axes are not fixed")
    if x.rank == 0 or (not axes and node.attrs.get("noop_with_empty_axes")):
        return x
    axes, wide = axes or list(range(x.rank)), at_least_float(x)
    peak = b.along("ReduceMax", wide, axes)
    shift = b.where(abs(peak) < math.inf, peak, 0.0)
    y = b.op("Log", b.along("ReduceSum", b.op("Exp", wide - shift), axes)) + shift
    return (y if node.attrs.get("keepdims", 1) else b.along("Squeeze", y, axes)).cast(x.dtype)


@rule("ReduceLogSumExp", fixes=[arithmetic.LONG_HALF_SUM], action="computed in float32")
def sum_exponentials_in_float(site: Site) -> Outcome:
    """ReduceLogSumExp(x) = float16(ReduceLogSumExp(float32(x)))"""
    x, *axes = site.inputs
    [y] = site.b.like(site.node, [x.cast(types.FLOAT), *axes])
    return y.cast(x.dtype)


@rule(
    "ReduceL1",
    "ReduceL2",
    "ReduceLogSum",
    "ReduceSumSquare",
    fixes=[arithmetic.IDLE_REDUCTION],
    action="replaced by its elementwise step",
)
def reduce_nothing(site: Site) -> Outcome:
    """Over no axis, ReduceL1(x) = ReduceL2(x) = |x|, ReduceLogSum(x) = log(x) and ReduceSumSquare(x) = x * x"""
    op, x = site.node.op, site.inputs[0]
    if op == "ReduceLogSum":
        return site.b.op("Log", x)
    return x * x if op == "ReduceSumSquare" else abs(x)


@rule("Clip", fixes=[arithmetic.CLIP_BOUNDS], action="computed with Max and Min")
def clip_by_comparison(site: Site) -> Outcome:
    """Clip(x, low, high) = min(max(x, low), high)"""
    b, node, x = site.b, site.node, site.inputs[0]
    y = x.cast(types.INT32) if x.dtype == types.INT8 else x
    for position, name, limit in ((1, "min", b.maximum), (2, "max", b.minimum)):
        if operand := node.input(position):
            y = limit(y, b.value(operand).cast(y.dtype))
        elif name in node.attrs:
            y = limit(y, node.attrs[name])
    return y.cast(x.dtype)


@lowering("Mean", fixes=[arithmetic.HALF_MEAN], action="computed as a sum in float32")
def mean_in_float(b: Builder, *terms: Value) -> Value:
    """Mean(x1, ... xn) = (x1 + ... + xn) / n"""
    return (b.op("Sum", *map(at_least_float, terms)) / float(len(terms))).cast(terms[0].dtype)


@lowering("Pow", fixes=[arithmetic.INTEGER_POWER], action="given an exponent of the base's type")
def raise_in_integers(b: Builder, x: Value, exponent: Value) -> Value:
    """Pow(x, n) = Pow(x, n in the type of x)"""
    if (exponent.dtype, x.dtype) == (types.INT64, types.INT32):
        # Only 0, 1 and -1 bear such a power, and for those its sign and its last bit decide.
        exponent = b.where(abs(exponent) > 64, b.clip(exponent, -64, 64) + exponent % 2, exponent)
    return b.op("Pow", x, exponent.cast(x.dtype))


@rule("ReduceMean", fixes=[arithmetic.EMPTY_MEAN], action="computed as a sum over a count of at least 1")
def mean_as_sum(site: Site) -> Outcome:
    """ReduceMean(x) = ReduceSum(x) / max(the number of elements, 1)"""
    b, node, x = site.b, site.node, site.inputs[0]
    axes, wide = arithmetic.reduced_axes(node) or [], at_least_float(x)
    count = b.maximum(b.product([b.dim(x, axis) for axis in axes]), 1).cast(wide.dtype)
    return (b.along("ReduceSum", wide, axes, keepdims=node.attrs.get("keepdims", 1)) / count).cast(x.dtype)


@lowering("MatMul", fixes=[arithmetic.VECTOR_PRODUCT], action="multiplied as a matrix of one row")
def vector_as_row(b: Builder, vector: Value, matrices: Value) -> Value:
    """v @ m = (v[None] @ m)[..., 0, :]"""
    return b.along("Squeeze", b.unsqueeze(vector, 0) @ matrices, [matrices.rank - 2])


@rule("Gemm", fixes=[arithmetic.IGNORED_ADDEND], action="given no C")
def drop_ignored_addend(site: Site) -> Outcome:
    """Gemm<beta=0>(a, b, c) = Gemm(a, b)"""
    return site.b.respelt(site.node, site.inputs[:2], beta=None)


@lowering(
    "GroupNormalization",
    fixes=[arithmetic.ONE_GROUP, CHANNEL_FACTORS],
    action="normalised with each group as one channel",
)
def normalise_groups_as_channels(
    b: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int, stash_type: int = 1
) -> Value:
    """GroupNormalization(x, scale, bias) = InstanceNormalization(x with each group as one channel) * scale + bias"""
    batch, channels, *sizes = b.dims(x)
    groups = b.reshape(at_least_float(x), [batch, num_groups, b.product([channels / num_groups, *sizes])])
    normalised = b.op("InstanceNormalization", groups, [1.0] * num_groups, [0.0] * num_groups, epsilon=epsilon)
    scale, bias = (b.unsqueeze(factor, *range(1, x.rank - 1)) for factor in (scale, bias))
    return b.reshape(normalised, [batch, channels, *sizes]).cast(x.dtype) * scale + bias
