"""The standard's formulas, for the operators that the parser spells out otherwise."""

from __future__ import annotations

from trtmend.legality.misread import arithmetic
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Outcome, Site, rule


def _at_least_float(x: Value) -> Value:
    return x.cast(types.FLOAT) if x.dtype in (types.FLOAT16, types.BFLOAT16) else x


@lowering("LogSoftmax", fixes=[arithmetic.LOG_SOFTMAX], action="computed as a difference")
def log_softmax_by_difference(b: Builder, x: Value, *, axis: int, site: Site) -> Value:
    """LogSoftmax(x) = s - log(sum(exp(s))), with s = x - max(x)"""
    axes = [axis] if site.node.opset >= 13 else list(range(axis % x.rank, x.rank))
    wide = _at_least_float(x)
    shifted = wide - b.along("ReduceMax", wide, axes)
    return (shifted - b.op("Log", b.along("ReduceSum", b.op("Exp", shifted), axes))).cast(x.dtype)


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
    return (b.op("Sum", *map(_at_least_float, terms)) / float(len(terms))).cast(terms[0].dtype)


@lowering("Pow", fixes=[arithmetic.INTEGER_POWER], action="given an exponent of the base's type")
def raise_in_integers(b: Builder, x: Value, exponent: Value) -> Value:
    """Pow(x, n) = Pow(x, n in the type of x)"""
    if (exponent.dtype, x.dtype) == (types.INT64, types.INT32):
        # Only 0, 1 and -1 bear such a power, and for those its sign and its last bit decide.
        exponent = b.where(abs(exponent) > 64, b.clip(exponent, -64, 64) + exponent % 2, exponent)
    return b.op("Pow", x, exponent.cast(x.dtype))


@lowering("Mod", fixes=[arithmetic.INFINITE_DIVISOR], action="passed over where the divisor is the larger")
def keep_small_dividend(b: Builder, x: Value, y: Value, *, fmod: int) -> Value:
    """fmod(x, y) = x where |x| < |y|"""
    remainder = b.op("Mod", x, y, fmod=fmod)
    if remainder.tensor.producer:
        remainder.tensor.producer.mark(arithmetic.NEEDS_NO_INFINITY)
    return b.where(abs(x) < abs(y), x, remainder)


@lowering("MatMul", fixes=[arithmetic.VECTOR_PRODUCT], action="multiplied as a matrix of one row")
def vector_as_row(b: Builder, vector: Value, matrices: Value) -> Value:
    """v @ m = (v[None] @ m)[..., 0, :]"""
    return b.along("Squeeze", b.unsqueeze(vector, 0) @ matrices, [matrices.rank - 2])


@rule("Gemm", fixes=[arithmetic.IGNORED_ADDEND], action="given no C")
def drop_ignored_addend(site: Site) -> Outcome:
    """Gemm<beta=0>(a, b, c) = Gemm(a, b)"""
    return site.b.respelt(site.node, site.inputs[:2], beta=None)


@lowering("GroupNormalization", fixes=[arithmetic.ONE_GROUP], action="normalised as one long channel")
def normalise_one_group(
    b: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int, stash_type: int = 1
) -> Value:
    """GroupNormalization<num_groups=1>(x, scale, bias) = InstanceNormalization(x as one channel) * scale + bias"""
    batch, *sizes = b.dims(x)
    channel = b.reshape(_at_least_float(x), [batch, 1, b.product(sizes)])
    normalised = b.op("InstanceNormalization", channel, [1.0], [0.0], epsilon=epsilon)
    scale, bias = (b.unsqueeze(factor, *range(1, x.rank - 1)) for factor in (scale, bias))
    return b.reshape(normalised, [batch, *sizes]).cast(x.dtype) * scale + bias
