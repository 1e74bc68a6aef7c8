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
