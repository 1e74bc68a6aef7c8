"""A long CumSum, where each element is a trip of a loop."""

from __future__ import annotations

import math

from trtmend.legality.operators.scans import LONG_SCAN, OF_BLOCKS
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Site
from trtmend.rules.operators.common import ceil_div, padded_to

# The trips are about BLOCK · log(n) / log(BLOCK), so short blocks are the fastest.
BLOCK = 32
_ASSUMED_LENGTH = 2 * BLOCK**4  # where nothing bounds it. A longer scan is still right, and its last level longer.


@lowering("CumSum", fixes=[LONG_SCAN], action=f"cut into scans of {BLOCK}")
def scan_in_blocks(b: Builder, x: Value, axis: Value, *, exclusive: int, reverse: int, site: Site) -> Value:
    """CumSum(x) = the CumSum within each block + the exclusive CumSum of the blocks' totals, which is cut likewise"""
    if axis.constant is None:
        raise Declined("its axis is not fixed")
    own, sizes = axis.constant.item() % x.rank, b.dims(x)
    longest = site.ranges.bounds(x.shape[own])[1]
    lines = b.reshape(x, [b.product(sizes[:own]), sizes[own], b.product(sizes[own + 1 :])])
    return b.reshape(
        _scanned(b, lines, longest if math.isfinite(longest) else _ASSUMED_LENGTH, exclusive, reverse), sizes
    )


def _scanned(b: Builder, x: Value, longest: float, exclusive: int, reverse: int) -> Value:
    """Along the second of three axes."""
    if longest <= 2 * BLOCK:
        y = b.op("CumSum", x, 1, exclusive=exclusive, reverse=reverse)
        if y.tensor.producer:
            y.tensor.producer.mark(OF_BLOCKS)
        return y
    outer, length, inner = b.dims(x)
    count = ceil_div(length, BLOCK)
    blocks = b.reshape(padded_to(b, x, 1, count * BLOCK), [outer, count, BLOCK, inner])
    within = b.op("CumSum", blocks, 2, exclusive=exclusive, reverse=reverse)
    last = 0 if reverse else BLOCK - 1
    totals = b.gather(within, last, 2) + (b.gather(blocks, last, 2) if exclusive else 0)
    before = _scanned(b, totals, math.ceil(longest / BLOCK), 1, reverse)
    return b.slice(b.reshape(within + b.unsqueeze(before, 2), [outer, count * BLOCK, inner]), 0, length, 1)
