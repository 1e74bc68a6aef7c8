"""Between (batch, tokens, hidden) and (batch, heads, tokens, features), which attention works on."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined


def fixed_length(x: Value, axis: int) -> int:
    length = x.shape[axis]
    if not isinstance(length, int):
        raise Declined(f"the length of axis {axis % x.rank} of '{x.tensor.name}' is not fixed")
    return length


def split_heads(b: Builder, x: Value, heads: int) -> Value:
    if heads <= 0:
        raise Declined("it does not give its number of heads")
    batch, tokens, hidden = b.dims(x)
    return b.transpose(b.reshape(x, [batch, tokens, heads, hidden / heads]), [0, 2, 1, 3])


def join_heads(b: Builder, x: Value) -> Value:
    batch, heads, tokens, features = b.dims(x)
    return b.reshape(b.transpose(x, [0, 2, 1, 3]), [batch, tokens, heads * features])


def cut(b: Builder, x: Value, lengths: Sequence[Value | int], axis: int = -1) -> list[Value]:
    """Consecutive parts of these lengths."""
    edges = itertools.accumulate(lengths, initial=b.constant(0))
    return [b.slice(x, start, end, axis) for start, end in itertools.pairwise(edges)]


def for_each_sample(b: Builder, x: Value) -> Value:
    """A vector of one integer to a sample, as (batch, 1, 1, 1)."""
    return b.reshape(x, [b.product(b.dims(x)), 1, 1, 1]).cast(types.INT64)
