"""The formula of attention, which every attention operator is lowered to."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from trtmend.legality.problem import Context
from trtmend.legality.transformers import hiding_level, keeps_a_key_in_each_row, why_no_fused_kernel
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rules.transformers.blocks import Rows, by_blocks
from trtmend.targets.fusions import HEAD_SIZES


@dataclass(frozen=True)
class Scoring:
    """How the products of queries and keys become weights."""

    scale: float = 0.0  # 0: one over the root of the head size
    softcap: float = 0.0
    bias: Value | None = None  # broadcasts to (batch, heads, queries, keys); -inf hides a key
    may_hide_all: bool = False  # a query may have no key left
    hiding_level: Value | float = -math.inf  # a query whose whole bias is at or below this has none
    keyless: Value | float = math.nan  # the result of such a query, for each row
    sinks: Value | None = None  # for each head, the score of one more key, whose value is 0
    precision: int = types.FLOAT  # of the softmax
    is_inspected: bool = False  # the scores are an output


@dataclass(frozen=True)
class Attended:
    output: Value
    stages: tuple[Value, ...] = ()  # the scores when scaled, when capped, when biased, and the weights


def attend(b: Builder, query: Value, key: Value, value: Value, scoring: Scoring, context: Context) -> Attended:
    """softmax(cap(scale · query · keyᵀ) + bias) · value, on (batch, heads, tokens, features).

    Neighbouring query heads share a key head. TensorRT's fused layer computes it where it can.
    """
    fuses = _can_fuse(query, key, value, scoring, context)
    if fuses or scoring.is_inspected:
        return _attended(b, query, key, value, scoring, fuses)
    if _fuses_once_lowered(key, scoring, context):
        return _attended(b, query, _for_each_head(b, key, query), _for_each_head(b, value, query), scoring, False)

    def block(rows: Rows) -> Value:
        bias = None if scoring.bias is None else rows(scoring.bias)
        keyless = rows(scoring.keyless) if isinstance(scoring.keyless, Value) else scoring.keyless
        return _attended(b, rows(query), key, value, replace(scoring, bias=bias, keyless=keyless), fuses=False).output

    return Attended(by_blocks(b, query, key, context.ranges, block))


def _attended(b: Builder, query: Value, key: Value, value: Value, scoring: Scoring, fuses: bool) -> Attended:
    bias, is_keyless = scoring.bias, None
    if bias is not None and (scoring.may_hide_all or fuses):
        bias = _for_each_query(b, bias, query, key) if fuses else bias
        if not keeps_a_key_in_each_row(bias.tensor):
            peak = b.along("ReduceMax", bias, [-1])
            is_keyless = b.binary("LessOrEqual", peak, scoring.hiding_level)
            is_shifted = fuses and scoring.hiding_level != hiding_level(bias.dtype)  # or the layer would hide more
            bias = b.where(is_keyless, 0, bias - peak if is_shifted else bias)

    def without_keyless(x: Value) -> Value:
        return x if is_keyless is None else b.where(is_keyless, scoring.keyless, x)

    if fuses:
        scale = {"scale": scoring.scale} if scoring.scale else {}
        return Attended(without_keyless(b.op("Attention", query, key, value, *_given(bias), **scale)))
    scaled = _products(b, query, key, scoring.scale)
    capped = b.op("Tanh", scaled / scoring.softcap) * scoring.softcap if scoring.softcap > 0 else scaled
    widened = capped.cast(scoring.precision)
    masked = widened if bias is None else widened + bias.cast(scoring.precision)
    weights = _softmax(b, masked, scoring.sinks).cast(query.dtype)
    output = without_keyless(_by_groups(b, weights, value.cast(query.dtype)))
    if not scoring.is_inspected:
        return Attended(output)
    biased = masked if scoring.bias is None else widened + scoring.bias.cast(scoring.precision)
    return Attended(output, (scaled, capped, biased.cast(query.dtype), without_keyless(weights)))


def any_in_row(b: Builder, mask: Value) -> Value:
    return b.along("ReduceMax", mask.cast(types.INT32), [-1]) > 0


def hidden_unless(b: Builder, visible: Value, dtype: int, bias: Value | None = None) -> Value:
    """The bias, or 0, where a key is visible, and -inf elsewhere."""
    return b.unfolded("Where", visible, b.constant(0, dtype) if bias is None else bias, b.constant(-math.inf, dtype))


def positions_of(b: Builder, x: Value) -> Value:
    """0, 1, … for the tokens of x."""
    return b.arange(b.dim(x, 2))


def _given(x: Value | None) -> list[Value]:
    return [] if x is None else [x]


def _can_fuse(query: Value, key: Value, value: Value, scoring: Scoring, context: Context) -> bool:
    is_plain = scoring.softcap <= 0 and scoring.sinks is None and not scoring.is_inspected and scoring.scale >= 0
    return (
        is_plain
        and all(x.dtype == query.dtype for x in (value, *_given(scoring.bias)))
        and not why_no_fused_kernel(query.dtype, query.shape[1], key.shape[3], value.shape[3], context)
    )


def _fuses_once_lowered(key: Value, scoring: Scoring, context: Context) -> bool:
    is_plain = scoring.softcap <= 0 and scoring.sinks is None and key.shape[3] in range(HEAD_SIZES.stop)
    return is_plain and bool(context.options.precision) and key.dtype == types.FLOAT and not context.cautious


def _for_each_head(b: Builder, x: Value, query: Value) -> Value:
    """The fused kernel reads through this Expand."""
    if x.shape[1] in (1, query.shape[1]):
        return x
    batch, groups, tokens, width = b.dims(x)
    heads = b.dim(query, 1)
    return b.reshape(b.expand(b.unsqueeze(x, 2), [heads / groups, 1, 1]), [batch, heads, tokens, width])


def _for_each_query(b: Builder, bias: Value, query: Value, key: Value) -> Value:
    """ONNX Runtime's Attention does not broadcast a mask over the queries."""
    if bias.shape[-2:] == (query.shape[2], key.shape[2]):
        return bias
    return b.expand(bias, [b.dim(query, 2), b.dim(key, 2)])


def _products(b: Builder, query: Value, key: Value, scale: float) -> Value:
    """The query is scaled first, so that a 16-bit product does not overflow."""
    factor = b.constant(scale, types.FLOAT) if scale else 1.0 / b.op("Sqrt", b.dim(query, 3).cast(types.FLOAT))
    if query.dtype == types.BFLOAT16 and scale >= 0:  # its rounding shows, so keep to the standard's order
        factor = b.op("Sqrt", factor)
        key = key * factor.cast(key.dtype)
    query = query * factor.cast(query.dtype)
    return _by_groups(b, query, b.transpose(key, [0, 1, 3, 2]))


def _by_groups(b: Builder, rows: Value, matrices: Value) -> Value:
    """rows · matrices. The heads of a group are stacked as rows, so that no key or value is copied."""
    if matrices.shape[1] in (1, rows.shape[1]):
        return rows @ matrices
    batch, heads, tokens, width = b.dims(rows)
    groups = b.dim(matrices, 1)
    stacked = b.reshape(rows, [batch, groups, heads / groups * tokens, width])
    return b.reshape(stacked @ matrices, [batch, heads, tokens, b.dim(matrices, 3)])


def _softmax(b: Builder, scores: Value, sinks: Value | None) -> Value:
    if sinks is None:
        return b.op("Softmax", scores, axis=-1)
    column = b.expand(b.unsqueeze(sinks.cast(scores.dtype), 1, 2), [*b.dims(scores)[:3], 1])
    return b.slice(b.op("Softmax", b.concat([scores, column], 3), axis=-1), 0, b.dim(scores, 3), 3)
