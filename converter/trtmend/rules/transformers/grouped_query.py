"""ONNX Runtime's GroupQueryAttention: the attention of a decoder, with its cache."""

from __future__ import annotations

import math
from dataclasses import replace

from trtmend.legality.transformers import hiding_level
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Site
from trtmend.rules.transformers.attending import Scoring, any_in_row, attend, hidden_unless, positions_of
from trtmend.rules.transformers.caches import append_at, rows_held, slid
from trtmend.rules.transformers.heads import cut, for_each_sample, join_heads, split_heads
from trtmend.rules.transformers.rotary import rotate


@lowering("com.microsoft::GroupQueryAttention")
def group_query_attention(
    b: Builder,
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    last_positions: Value | None = None,
    total_length: Value | None = None,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    *,
    site: Site,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    qk_norm_epsilon: float = 0.0,  # of inputs that are declined
) -> list[Value]:
    """GroupQueryAttention(q, k, v) = causal attention over the cache, with k and v written after each sample's past"""
    if last_positions is None or total_length is None:
        raise Declined("it lacks seqlens_k or total_sequence_length")
    if (k_quant_type, v_quant_type) != ("NONE", "NONE"):
        raise Declined("no form is known for a quantised cache")
    if sliding_window_cache and (attention_bias is not None or local_window_size < 1):
        raise Declined("no form is known for a sliding cache with a bias or without a window")
    if key is None or value is None:
        packed = split_heads(b, query, num_heads + 2 * kv_num_heads)
        query, key, value = cut(b, packed, [num_heads, kv_num_heads, kv_num_heads], 1)
    else:
        query = split_heads(b, query, num_heads)
        key, value = split_heads(b, key, kv_num_heads), split_heads(b, value, kv_num_heads)

    # The first prompt is padded on the right, and starts at 0. Later tokens end at each sample's last position.
    total_length, tokens = b.scalar(total_length).cast(types.INT64), b.dim(query, 2)
    is_first = b.equal(total_length, tokens)
    counts = for_each_sample(b, last_positions) + 1
    positions = b.where(is_first, 0, counts - tokens) + b.unsqueeze(positions_of(b, query), 1)

    if do_rotary:
        if cos is None or sin is None:
            raise Declined("it lacks the tables for do_rotary")
        rows = b.along("Squeeze", positions, [1, 3])
        if position_ids is not None:  # of a first prompt's, only the very first is read
            rows = b.where(is_first, rows + b.gather(b.gather(position_ids, 0), 0), position_ids)
        cos, sin = b.gather(cos, rows), b.gather(sin, rows)
        query = rotate(b, query, cos, sin, bool(rotary_interleaved))
        if key.shape[2] != 0:  # a layer that reads another's cache brings no keys
            key = rotate(b, key, cos, sin, bool(rotary_interleaved))
    presents, dropped = [key, value], None
    if past_key is not None and past_value is not None and sliding_window_cache:
        capacity, ends = b.dim(past_key, 2), b.along("Squeeze", counts, [2, 3])
        before = b.where(is_first, 0, ends - tokens)
        held, kept = (rows_held(b, count, capacity, local_window_size) for count in (before, ends))
        key, value = (append_at(b, *pair, held, capacity + tokens) for pair in ((past_key, key), (past_value, value)))
        presents = [slid(b, x, ends - kept - (before - held), kept, capacity) for x in (key, value)]
        dropped = for_each_sample(b, before - held)
    elif past_key is not None and past_value is not None:
        added = b.dim(key, 2)
        starts = b.along("Squeeze", b.where(is_first & (added > 0), 0, counts - added), [2, 3])
        length = b.maximum(total_length, b.dim(past_key, 2))
        # A length that comes from data sizes only the outputs.
        capacity = b.dim(past_key, 2) + added if total_length.tensor.sources else length
        key, value = append_at(b, past_key, key, starts, capacity), append_at(b, past_value, value, starts, capacity)
        presents = [x if capacity is length else b.slice(x, 0, length, 2) for x in (key, value)]

    if head_sink is None and smooth_softmax == 1:
        head_sink = b.constant([0.0])
    keys = positions_of(b, key) if dropped is None else positions_of(b, key) + dropped
    ends = b.minimum(positions + 1, counts) if causal else counts
    visible = keys < ends
    # ONNX Runtime has a kernel for plain float32. It slides the window on over a prompt's padding, where the other
    # one stops, and gives 0 for a row that the bias hides, where the other one gives what the formula does.
    is_plain = query.dtype == types.FLOAT and not softcap and head_sink is None and bool(causal)
    if local_window_size >= 0:
        visible = visible & (keys >= (positions + 1 if is_plain else ends) - local_window_size)
    if attention_bias is not None:  # it spans the total length, and the cache may be longer
        attention_bias = b.gather(attention_bias, b.minimum(keys, b.dim(attention_bias, 3) - 1), 3)
    bias = hidden_unless(b, visible, query.dtype, attention_bias)
    scoring = Scoring(scale, softcap, bias, may_hide_all=local_window_size >= 0, keyless=0.0, sinks=head_sink)
    if attention_bias is not None and is_plain:
        is_alone = b.equal(total_length, 1)  # a lone key goes to the other kernel
        level, keyless = b.where(is_alone, -math.inf, hiding_level(types.FLOAT)), b.where(is_alone, math.nan, 0.0)
        scoring = replace(scoring, may_hide_all=True, hiding_level=level, keyless=keyless)
    elif attention_bias is not None and head_sink is None:
        scoring = replace(scoring, keyless=b.where(any_in_row(b, visible), math.nan, 0.0).cast(query.dtype))
    elif attention_bias is None:
        scoring = replace(scoring, hiding_level=hiding_level(query.dtype))
    return [join_heads(b, attend(b, query, key, value, scoring, site.context).output), *presents]
