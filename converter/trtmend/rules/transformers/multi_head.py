"""ONNX Runtime's Attention and MultiHeadAttention, which its optimiser writes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Site
from trtmend.rules.transformers.attending import Scoring, attend, hidden_unless, positions_of
from trtmend.rules.transformers.caches import overwritten
from trtmend.rules.transformers.heads import cut, fixed_length, for_each_sample, join_heads, split_heads
from trtmend.rules.transformers.rotary import rotate

DEFAULT_FILTER = -10000.0
ROTARY_BASE = 10000.0


@lowering("com.microsoft::Attention")
def projected_attention(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    site: Site,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = DEFAULT_FILTER,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Value | None]:
    """Attention(x, w, bias) = MultiHeadAttention(q, k, v), where [q, k, v] = x · w + bias"""
    if past_present_share_buffer:
        raise Declined("its past and its present must be one buffer, which only ONNX Runtime's search operators give")
    projected = x @ weights if bias is None else x @ weights + bias
    parts = cut(b, projected, qkv_hidden_sizes or [b.dim(weights, 1) / 3] * 3)
    query, key, value = (split_heads(b, part, num_heads) for part in parts)
    past_length = b.constant(0) if past is None else b.dim(past, 3)
    if do_rotary:
        cos, sin = _angles(b, positions_of(b, query) + past_length, rotary_embedding_dim or fixed_length(query, 3))
        query, key = (rotate(b, part, cos.cast(x.dtype), sin.cast(x.dtype), False) for part in (query, key))
    if past is not None:
        key, value = b.concat([b.gather(past, 0), key], 2), b.concat([b.gather(past, 1), value], 2)
    visible = None if mask is None else _visible(b, mask, query, key, past_length)
    total = _bias(b, query, key, visible, mask_filter_value, past_length if unidirectional else None, attention_bias)
    output = attend(b, query, key, value, Scoring(scale, bias=total), site.context).output
    has_present = any(tensor.name for tensor in site.node.outputs[1:])
    return [join_heads(b, output), b.stack([key, value]) if has_present else None]


@lowering("com.microsoft::MultiHeadAttention")
def multi_head_attention(
    b: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    filled: Value | None = None,
    *,
    site: Site,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = DEFAULT_FILTER,
) -> list[Value | None]:
    """MultiHeadAttention(q, k, v) = Softmax(scale · q · [past, k]ᵀ + mask + attention_bias) · [past, v], by heads"""
    is_projected = key is not None and key.rank == 4  # the cached keys of cross attention hold their bias
    query, key, value = _unpacked(b, query, key, value, num_heads)
    if bias is not None:
        sizes = [b.dim(x, 3) for x in (query, key, value)]
        parts = cut(b, bias, [size * num_heads for size in sizes])
        offsets = [b.reshape(part, [num_heads, 1, size]) for part, size in zip(parts, sizes, strict=True)]
        query = query + offsets[0]
        if not is_projected:
            key, value = key + offsets[1], value + offsets[2]
    past_length = b.constant(0)
    is_filled, is_inspected = None, any(tensor.name for tensor in site.node.outputs[3:])
    if past_key is not None and past_value is not None and filled is not None:  # a buffer with room to spare
        if is_inspected or (mask is not None and mask.rank > 3):
            raise Declined("no form is known for the scores or the square mask of a shared cache")
        past_length = b.scalar(filled).cast(types.INT64)
        is_filled = positions_of(b, past_key) < past_length + b.dim(key, 2)
        key, value = overwritten(b, past_key, key, past_length), overwritten(b, past_value, value, past_length)
        mask, attention_bias = (_as_long_as(b, x, key) for x in (mask, attention_bias))
    elif past_key is not None and past_value is not None:
        past_length = b.dim(past_key, 2)
        key, value = b.concat([past_key, key], 2), b.concat([past_value, value], 2)
    visible = None if mask is None else _visible(b, mask, query, key, past_length)
    total = _bias(b, query, key, visible, mask_filter_value, past_length if unidirectional else None, attention_bias)
    if is_filled is not None:
        total = hidden_unless(b, b.unsqueeze(is_filled, 0), query.dtype if total is None else total.dtype, total)
    scoring = Scoring(scale, bias=total, is_inspected=is_inspected)
    attended = attend(b, query, key, value, scoring, site.context)
    return [join_heads(b, attended.output), key, value, attended.stages[2] if attended.stages else None]


def _as_long_as(b: Builder, x: Value | None, key: Value) -> Value | None:
    return x if x is None or x.rank == 1 else b.gather(x, b.minimum(positions_of(b, key), b.dim(x, -1) - 1), x.rank - 1)


def _unpacked(b: Builder, query: Value, key: Value | None, value: Value | None, heads: int) -> list[Value]:
    def members(packed: Value, count: int) -> list[Value]:
        return [b.transpose(b.gather(packed, index, 3), [0, 2, 1, 3]) for index in range(count)]

    if query.rank == 5:
        return members(query, 3)
    if key is not None and key.rank == 5:
        return [split_heads(b, query, heads), *members(key, 2)]
    if key is None or value is None:
        raise Declined("it lacks its keys or its values")
    return [x if x.rank == 4 else split_heads(b, x, heads) for x in (query, key, value)]


def _visible(b: Builder, mask: Value, query: Value, key: Value, past_length: Value) -> Value:
    """Which keys each query may see, from any of the forms that the mask's shape selects."""
    keys, batch = positions_of(b, key), b.dim(query, 0)
    if mask.rank == 1:  # the end of each sample's keys; if there are just as many numbers again, their start
        visible = keys < for_each_sample(b, b.slice(mask, 0, batch))
        if mask.shape[0] == query.shape[0]:
            return visible
        length = b.dim(mask, 0)
        starts = b.where(b.equal(length, batch * 2), b.slice(mask, length - batch, length), 0)
        return visible & (keys >= for_each_sample(b, starts))
    if mask.rank == 4:  # one square for the longest text
        rows = b.slice(mask, past_length, past_length + b.dim(query, 2), 2)
        return b.slice(rows, 0, b.dim(key, 2), 3) > 0
    return (b.unsqueeze(mask, 1, 2) if mask.rank == 2 else b.unsqueeze(mask, 1)) > 0


def _bias(
    b: Builder,
    query: Value,
    key: Value,
    visible: Value | None,
    filter_value: float,
    causal_offset: Value | None,
    attention_bias: Value | None,
) -> Value | None:
    """Masked keys get finite scores, so a query with none left still has weights. Those need float32's range."""
    bias = None if visible is None else b.where(visible, 0.0, filter_value)
    if causal_offset is not None:
        rows = b.unsqueeze(positions_of(b, query), 1)
        # ONNX Runtime hides nothing from the last query, however many keys there are.
        reach = b.where(rows < b.dim(query, 2) - 1, rows + causal_offset, b.dim(key, 2))
        is_future, lowest = b.unfolded("Greater", positions_of(b, key), reach), b.constant(np.finfo(np.float32).min)
        bias = b.unfolded("Where", is_future, lowest, b.constant(0.0) if bias is None else bias)
    if bias is None or attention_bias is None:
        return attention_bias if bias is None else bias
    return bias + attention_bias.cast(types.FLOAT)


def _angles(b: Builder, positions: Value, width: int) -> tuple[Value, Value]:
    frequencies = (ROTARY_BASE ** -(np.arange(0, width, 2) / width)).astype(np.float32)
    angles = b.unsqueeze(positions.cast(types.FLOAT), 0, 2) * frequencies
    return b.op("Cos", angles), b.op("Sin", angles)
