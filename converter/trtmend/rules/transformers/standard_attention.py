"""The standard's Attention."""

from __future__ import annotations

import functools
import math

from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.legality.transformers import ATTENTION, hiding_level
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Site
from trtmend.rules.transformers.attending import Scoring, attend, hidden_unless, positions_of
from trtmend.rules.transformers.heads import for_each_sample, join_heads, split_heads


@lowering(
    "Attention",
    fixes=(ATTENTION, MISSING_OPERATOR),
    action="spelt out, around TensorRT's attention layer where that has a kernel",
)
def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    key_counts: Value | None = None,
    *,
    site: Site,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    is_causal: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
) -> list[Value | None]:
    """Attention(q, k, v) = Softmax(cap(scale · q · [past, k]ᵀ) + mask) · [past, v], and 0 for a query with no key"""
    if scale == 0:
        raise Declined("its scale is 0, which runtimes read in different ways")
    has_heads = query.rank == 4
    if not has_heads:
        query = split_heads(b, query, q_num_heads)
        key, value = split_heads(b, key, kv_num_heads), split_heads(b, value, kv_num_heads)
    first_position = b.constant(0)
    if past_key is not None and past_value is not None:
        first_position = b.dim(past_key, 2)
        key, value = b.concat([past_key, key], 2), b.concat([past_value, value], 2)

    keys, conditions = positions_of(b, key), []
    if key_counts is not None:
        key_counts = for_each_sample(b, key_counts)
        first_position = key_counts - b.dim(query, 2)
        conditions.append(keys < key_counts)
    queries = b.unsqueeze(positions_of(b, query), 1) + first_position
    if is_causal or right_window_size >= 0:
        conditions.append(b.unfolded("Less", keys, queries + (1 if is_causal else right_window_size + 1)))
    if left_window_size >= 0:
        conditions.append(b.unfolded("Greater", keys, queries - (left_window_size + 1)))
    bias = None if mask is None else _bias_of(b, mask, key, pads=site.context.source_opset >= 24)
    if conditions:
        bias = hidden_unless(b, functools.reduce(functools.partial(b.unfolded, "And"), conditions), query.dtype, bias)

    scoring = Scoring(
        scale or 0.0,
        softcap,
        bias,
        may_hide_all=mask is not None or key_counts is not None or left_window_size >= 0,
        hiding_level=hiding_level(query.dtype),
        keyless=0.0,
        precision=types.FLOAT if softmax_precision == types.DOUBLE else softmax_precision or query.dtype,
        is_inspected=any(tensor.name for tensor in site.node.outputs[3:]),
    )
    attended = attend(b, query, key, value, scoring, site.context)
    scores = attended.stages[qk_matmul_output_mode] if attended.stages else None
    return [attended.output if has_heads else join_heads(b, attended.output), key, value, scores]


def _bias_of(b: Builder, mask: Value, key: Value, pads: bool) -> Value:
    """From opset 24, the keys past the end of a mask are hidden."""
    bias = hidden_unless(b, mask, key.dtype) if mask.dtype == types.BOOL else mask.cast(key.dtype)
    if not pads or bias.shape[-1] == key.shape[2]:
        return bias
    hidden = b.full([*b.dims(bias)[:-1], b.dim(key, 2) - b.dim(bias, -1)], -math.inf, bias.dtype)
    return b.concat([bias, hidden], -1)
