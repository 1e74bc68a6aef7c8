"""Writing into a cache, at another place for each sample. Gathers do it, so no two writes can collide."""

from __future__ import annotations

from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.legality.transformers import CACHE_UPDATE
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering


@lowering("TensorScatter", fixes=(CACHE_UPDATE, MISSING_OPERATOR))
def tensor_scatter(
    b: Builder, cache: Value, update: Value, starts: Value | None = None, *, axis: int, mode: str
) -> Value:
    """TensorScatter(cache, update, start)[t] = update[t - start] where that exists, else cache[t]"""
    axis %= cache.rank
    capacity = b.dim(cache, axis)
    slots = b.arange(capacity)
    starts = b.constant([[0]]) if starts is None else b.unsqueeze(starts, 1)
    offsets = slots - starts
    if mode == "circular":
        offsets = (offsets + (starts / capacity + 1) * capacity) % capacity  # no operand is negative
    is_new = (offsets > -1) & (offsets < b.dim(update, axis))
    return _pick_rows(b, b.concat([cache, update], axis), b.where(is_new, offsets + capacity, slots), axis)


def append_at(b: Builder, past: Value, new: Value, starts: Value, capacity: Value) -> Value:
    """Each sample's past up to its start, the new tokens, then zeros. `starts` is (batch, 1)."""
    batch, heads, kept, features = b.dims(past)
    slots = b.arange(capacity)
    zeros = b.full([batch, heads, 1, features], 0, past.dtype)
    rows = b.where(slots < starts, slots, b.minimum(slots - starts, b.dim(new, 2)) + kept)
    return _pick_rows(b, b.concat([past, new, zeros], 2), rows, 2)


def _pick_rows(b: Builder, x: Value, rows: Value, axis: int) -> Value:
    """y[i, …, t, …] = x[i, …, rows[i, t], …]"""
    sizes = b.dims(x)
    blocks = b.product(sizes[:axis])
    firsts = b.reshape(b.arange(blocks) * sizes[axis], [*sizes[:axis], 1])
    flat = b.reshape(x, [blocks * sizes[axis], *sizes[axis + 1 :]])
    return b.gather(flat, firsts + b.unsqueeze(rows, *range(1, axis)))


def rows_held(b: Builder, positions: Value, capacity: Value, window: int) -> Value:
    """How many of so many positions a sliding cache has. When it is full, it drops all that the next cannot see."""
    step = capacity - window + 1
    return positions - (b.maximum(positions - capacity, 0) + step - 1) / step * step


def slid(b: Builder, joined: Value, first: Value, count: Value, capacity: Value) -> Value:
    """`count` rows of each sample from `first` on, then zeros. Both are (batch, 1)."""
    slots = b.arange(capacity)
    return _pick_rows(b, b.pad(joined, 2, 0, 1), b.where(slots < count, slots + first, b.dim(joined, 2)), 2)


def overwritten(b: Builder, cache: Value, new: Value, start: Value) -> Value:
    """With the new tokens from this place on, in every sample."""
    capacity = b.dim(cache, 2)
    offsets = b.arange(capacity) - start
    is_new = (offsets > -1) & (offsets < b.dim(new, 2))
    return b.gather(b.concat([cache, new], 2), b.where(is_new, offsets + capacity, b.arange(capacity)), 2)
