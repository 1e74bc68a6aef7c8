"""Rotary position embedding."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.legality.transformers import ROTARY_TABLES
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rules.transformers.heads import cut, fixed_length, join_heads, split_heads


def rotate(b: Builder, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Turns pairs of each head's first features. The tables are (batch, tokens, pairs)."""
    pairs = b.dim(cos, -1)
    cos, sin = b.unsqueeze(cos, 1), b.unsqueeze(sin, 1)
    if interleaved:
        real, imaginary = (b.op("Slice", x, [first], b.vector([pairs * 2]), [3], [2]) for first in (0, 1))
    else:
        real, imaginary = cut(b, x, [pairs, pairs])
    parts = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    if interleaved:
        parts = [b.reshape(b.stack(parts, 4), [*b.dims(x)[:3], pairs * 2])]
    if x.shape[3] != cos.shape[3] * 2:
        parts.append(b.slice(x, pairs * 2, b.dim(x, 3), 3))
    return b.concat(parts, 3)


@lowering("RotaryEmbedding", fixes=(ROTARY_TABLES, MISSING_OPERATOR))
def rotary_embedding(
    b: Builder,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    """RotaryEmbedding(x) = (re + i·im) · (cos + i·sin)[position], for each pair (re, im) of a head's features"""
    return _embedded(b, x, cos, sin, positions, bool(interleaved), num_heads, rotary_embedding_dim)


@lowering("com.microsoft::RotaryEmbedding")
def rotary_embedding_from_offset(
    b: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    """As the standard's RotaryEmbedding, where a single position p stands for p, p + 1, …"""
    if is_packed_batching or scale != 1:
        raise Declined("no form is known for packed batches or a scale")
    if positions.rank < 2:
        positions = b.unsqueeze(b.arange(b.dim(x, -2)) + positions, 0)
    if x.rank == 3 and not num_heads:
        num_heads = fixed_length(x, 2) // (2 * fixed_length(cos, 1))
    return _embedded(b, x, cos, sin, positions, bool(interleaved), num_heads, rotary_embedding_dim)


def _embedded(
    b: Builder, x: Value, cos: Value, sin: Value, positions: Value | None, interleaved: bool, heads: int, width: int
) -> Value:
    by_heads = x if x.rank == 4 else split_heads(b, x, heads)
    turned, pairs = width or by_heads.shape[3], cos.shape[-1]
    if isinstance(turned, int) and isinstance(pairs, int) and turned != 2 * pairs:
        raise Declined(f"it turns {turned} features, and its tables are for {2 * pairs}")
    if positions is not None:
        cos, sin = b.gather(cos, positions), b.gather(sin, positions)
    y = rotate(b, by_heads, cos, sin, interleaved)
    return y if x.rank == 4 else join_heads(b, y)


@lowering("com.microsoft::MRotaryEmbedding")
def rotary_embedding_in_sections(
    b: Builder,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    """As RotaryEmbedding, where each pair of features turns by one of three positions: time, row or column"""
    if is_packed_batching:
        raise Declined("no form is known for packed batches")
    pairs = np.arange(fixed_length(cos, 1))
    if mrope_layout:
        streams = np.where(pairs < 3 * np.array(mrope_section)[pairs % 3], pairs % 3, 0)
    else:
        streams = np.repeat(range(3), mrope_section)
    places = b.gather(b.transpose(positions, [1, 2, 0]), streams, 2) * len(pairs) + pairs
    cos, sin = (b.gather(b.reshape(table, [-1]), places) * (1 if scale == 1 else scale) for table in (cos, sin))
    heads = num_heads or (0 if x.rank == 4 else fixed_length(x, 2) // (2 * len(pairs)))
    return _embedded(b, x, cos, sin, None, bool(interleaved), heads, rotary_embedding_dim)
