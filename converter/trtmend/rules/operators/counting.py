"""A stable radix sort, for keys of few bits such as indices. It takes linear time, and needs no bound on the length.

For each digit, blocks are sorted by TopK, which shows how often each block holds each value. A running sum of those
counts gives every element its place.
"""

from __future__ import annotations

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rules.operators.common import column, delayed, picked, zeros

MIN_DIGIT_BITS, MAX_DIGIT_BITS = 6, 11  # a block has as many elements as a digit has values


def digits_for(largest: int) -> tuple[int, int]:
    """The fewest digits that hold keys up to `largest`, and their base."""
    bits = max(largest.bit_length(), MIN_DIGIT_BITS)
    count = -(-bits // MAX_DIGIT_BITS)
    return count, 1 << -(-bits // count)


def rising_order(b: Builder, keys: Value, largest: int) -> Value:
    """For a vector of keys from 0 to `largest`, whose length is a multiple of their base."""
    count, base = digits_for(largest)
    keys = keys.cast(types.INT32)
    order = _order_of_digits(b, keys, base)
    for place in range(1, count):
        order = picked(b, order, _order_of_digits(b, picked(b, keys, order) / base**place, base))
    return order


def _order_of_digits(b: Builder, keys: Value, base: int) -> Value:
    length = b.dim(keys, 0)
    blocks, within = length / base, b.arange(base).cast(types.INT32)
    # With its position as a last digit, no two elements of a block are tied.
    codes, sources = b.ops("TopK", 2, b.reshape(keys % base, [blocks, base]) * -base - within, [base])
    digits = codes / -base
    starts = _at_edges(b, digits, 1, within)
    counts = b.reshape(b.transpose(_at_edges(b, digits, -1, within + 1) - starts, [1, 0]), [length])
    before = b.transpose(b.reshape(b.op("CumSum", counts, 0, exclusive=1), [base, blocks]), [1, 0])
    places = b.reshape(picked(b, before - starts, digits) + within, [length])
    sources = b.reshape(sources + column(b, b.arange(blocks) * base), [length])
    return b.op("ScatterElements", zeros(b, [length], types.INT64), places, sources)


def _at_edges(b: Builder, digits: Value, side: int, marks: Value) -> Value:
    """For each value of the digit, the mark at the first (1) or last (-1) element of its run; 0 if it has none."""
    blocks, base = b.dims(digits)
    is_edge = ~b.equal(digits, delayed(b, digits, 1, side, -1))
    slots = (digits + 1) * is_edge.cast(types.INT32)  # slot 0 takes all the rest, and is cut off
    table, marks = zeros(b, [blocks, base + 1], types.INT32), zeros(b, [blocks, 1], types.INT32) + marks
    return b.slice(b.op("ScatterElements", table, slots, marks, axis=1), 1, base + 1, 1)
