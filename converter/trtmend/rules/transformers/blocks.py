"""Spelt-out attention for a block of queries at a time, so that the scores of all are never in memory at once."""

from __future__ import annotations

import math
from collections.abc import Callable

from trtmend.analysis.ranges import Ranges
from trtmend.analysis.traits import ELEMENTWISE
from trtmend.model import dims
from trtmend.rewriting.builder import Builder, Value
from trtmend.rules.operators.common import ceil_div

MAX_SCORES_AT_ONCE = 1 << 26  # 256 MB of float32
SCORES_OF_A_BLOCK = 1 << 24
MIN_ROWS = 256  # fewer would leave a GPU's matrix units idle
_MAX_DEPTH = 8

Rows = Callable[[Value], Value]  # cuts a tensor that broadcasts to the scores to the queries of a block


def by_blocks(b: Builder, query: Value, key: Value, ranges: Ranges, attend: Callable[[Rows], Value]) -> Value:
    """The result is right for any size, so the ranges only choose the form, and are not relied on."""
    tokens, most = b.dim(query, 2), ranges.bounds(query.shape[2])[1]
    scores = math.prod(ranges.bounds(size)[1] for size in (*query.shape[:3], key.shape[2]))
    if not MAX_SCORES_AT_ONCE < scores < math.inf or most < 2 * MIN_ROWS:
        return attend(lambda x: x)
    goes_on = b.constant(True)
    width = max(int(most * SCORES_OF_A_BLOCK / scores) // MIN_ROWS, 1) * MIN_ROWS
    size = b.clip(tokens, 1, width)
    trips = ceil_div(tokens, width)  # by a constant, or TensorRT loses its bound

    def block(number: Value) -> Value:
        rows = b.minimum(b.arange(size) + number * size, tokens - 1)
        return attend(lambda x: _rows_of(b, x, rows, _MAX_DEPTH))

    # Not unrolled: TensorRT would run the blocks side by side, and keep all their scores.
    [stacked] = b.loop(trips, goes_on, [], lambda number: [b.op("Identity", goes_on), block(number)])
    batch, heads, _, features = b.dims(stacked)[1:]
    return b.slice(b.reshape(b.move_axis(stacked, 0, 2), [batch, heads, trips * size, features]), 0, tokens, 2)


def _rows_of(b: Builder, x: Value, rows: Value, depth: int) -> Value:
    """A mask that is computed is computed for these rows alone."""
    if x.rank < 2 or x.shape[-2] == 1:
        return x
    node = x.tensor.producer
    if depth and node and node.kind in ELEMENTWISE and node.made_by:
        return b.like(node, [_rows_of(b, b.value(operand), rows, depth - 1) for operand in node.inputs])[0]
    length = x.shape[-2]
    return b.gather(x, rows if dims.bounds(length)[0] > 1 else b.minimum(rows, b.dim(x, -2) - 1), -2)
