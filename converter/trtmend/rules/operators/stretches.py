"""Reduces any stretches of a tensor's rows at once. They may be empty, unordered or overlapping.

Each takes single rows at its two ends, and whole blocks of 16, 256, … rows in between. Nothing is subtracted, so a NaN
stays in its own stretch.
"""

from __future__ import annotations

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rules.operators.common import ceil_div, column, padded_to
from trtmend.rules.operators.runs import Reduction

BLOCK = 16


def reduced_stretches(b: Builder, rows: Value, starts: Value, ends: Value, reduction: Reduction, most: int) -> Value:
    """Of rows[starts[i]:ends[i]] for each i. `rows` is a matrix of at most `most` rows."""
    steps, width, result = b.arange(BLOCK), b.dim(rows, 1), None
    while True:
        blocks = b.dim(rows, 0) / BLOCK + 1  # so that there is always a row to gather
        rows = padded_to(b, rows, 0, blocks * BLOCK)
        first_whole = b.minimum(ceil_div(starts, BLOCK) * BLOCK, ends)
        last_whole = b.maximum(ends / BLOCK * BLOCK, first_whole)
        places = b.concat([column(b, starts) + steps, column(b, last_whole) + steps], 1)
        limits = b.concat([b.expand(column(b, end), [1, BLOCK]) for end in (first_whole, ends)], 1)
        picked = b.gather(rows, b.minimum(places, blocks * BLOCK - 1))
        part = reduction.of_chosen(b, column(b, places < limits), picked, 1)
        result = part if result is None else reduction.combine(result, part)
        most //= BLOCK
        if not most:
            return result
        every = b.constant([[[True]]], types.BOOL)
        rows = reduction.of_chosen(b, every, b.reshape(rows, [blocks, BLOCK, width]), 1)
        starts, ends = first_whole / BLOCK, last_whole / BLOCK
