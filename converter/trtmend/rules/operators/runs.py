"""Reduces rows by their targets: sorted into runs, which are scanned in blocks, and the blocks' ends likewise.

A difference of running sums would be shorter, but would lose small sums beside large ones, and spread a NaN.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.rule import Site
from trtmend.rules.operators.common import ceil_div, column, delayed, integer_sum, padded_to, zeros
from trtmend.rules.operators.sorting import MAX_LENGTH, rising_order

# A scan compares each row of a block with each. The blocks grow as the rows thin out, so no level costs over 4 passes.
BLOCKS = (4, 16, 64, 256, 4096)
FEW_PLACES, MAX_COMPARED_PLACES, MAX_COMPARED = 16, 1024, 1 << 25


@dataclass(frozen=True)
class Reduction:
    op: str
    combine: Callable[[Value, Value], Value]
    neutral: float

    def of_chosen(self, b: Builder, is_chosen: Value, rows: Value, axis: int) -> Value:
        neutral = self.neutral
        if rows.dtype != types.FLOAT and math.isinf(neutral):
            limits = np.iinfo(types.to_numpy(rows.dtype))
            neutral = limits.min if neutral < 0 else limits.max
        chosen = b.where(is_chosen, rows, b.constant(neutral, rows.dtype))
        if self.op == "ReduceSum" and rows.dtype != types.FLOAT:
            return integer_sum(b, chosen, axis)
        if self.is_integer_product(rows):
            return _product_by_halves(b, chosen, axis)
        result = b.along(self.op, chosen, [axis], keepdims=0)
        if rows.dtype != types.FLOAT or math.isfinite(neutral):
            return result
        has_nan = b.along("ReduceMax", b.op("IsNaN", chosen).cast(types.FLOAT), [axis], keepdims=0) > 0.0
        return b.where(has_nan, math.nan, result)

    def is_integer_product(self, rows: Value) -> bool:
        return self.op == "ReduceProd" and rows.dtype != types.FLOAT


def _product_by_halves(b: Builder, x: Value, axis: int) -> Value:
    """Along an axis of fixed length. ONNX Runtime's ReduceProd saturates, where a Mul wraps."""
    length = x.shape[axis]
    assert isinstance(length, int)
    while length > 1:
        x, length = b.pad(x, axis, 0, 1, 1) if length % 2 else x, math.ceil(length / 2)
        x = b.slice(x, 0, length, axis) * b.slice(x, length, 2 * length, axis)
    return b.along("Squeeze", x, [axis])


REDUCTIONS = {
    "add": Reduction("ReduceSum", operator.add, 0),
    "mul": Reduction("ReduceProd", operator.mul, 1),
    "max": Reduction("ReduceMax", lambda x, y: x.b.maximum(x, y), -math.inf),
    "min": Reduction("ReduceMin", lambda x, y: x.b.minimum(x, y), math.inf),
}


def reduced_into(site: Site, start: Value, targets: Value, rows: Value, reduction: Reduction | None) -> Value:
    """Each row is combined into the row of `start` that it targets. With no reduction, the last one wins."""
    b = site.b
    places, width = (site.ranges.most(size) or MAX_LENGTH for size in start.shape)
    most = site.ranges.most(targets.shape[0]) or MAX_LENGTH
    is_small = places <= MAX_COMPARED_PLACES and places * most * width <= MAX_COMPARED
    if reduction and not reduction.is_integer_product(rows) and (places <= FEW_PLACES or is_small):
        is_own = b.equal(column(b, b.arange(b.dim(start, 0)), 2), column(b, targets))
        return reduction.combine(start, reduction.of_chosen(b, is_own, rows, 1))
    return _by_runs(b, start, targets.cast(types.INT32), rows, reduction, most)


def _by_runs(b: Builder, start: Value, targets: Value, rows: Value, reduction: Reduction | None, most: int) -> Value:
    places, count, known = b.dim(start, 0), b.dim(targets, 0), targets.constant
    longest = most if known is None else int(np.unique(known, return_counts=True)[1].max(initial=0))
    if _may_be_empty(targets):  # one more row, for a spare place, leaves something to gather
        targets, rows = b.concat([targets, b.vector([places]).cast(types.INT32)]), b.pad(rows, 0, 0, 1)
        count, most = count + 1, min(most + 1, MAX_LENGTH)
    order = rising_order(b, targets, most) if targets.constant is None else b.constant(_stable_order(targets))
    targets, rows = b.gather(targets, order), b.gather(rows, order)
    # For each place, the last row of its run. A place with none gets any row, whose target then differs.
    ends_run = ~b.equal(targets, delayed(b, targets, 0, -1, -1))
    slots = column(b, b.where(ends_run, targets.cast(types.INT64), places))
    ends = b.slice(b.op("ScatterND", zeros(b, [places + 1], types.INT64), slots, b.arange(count)), 0, places)
    own = b.arange(places).cast(types.INT32)
    if reduction is None:
        return b.where(column(b, b.equal(b.gather(targets, ends), own)), b.gather(rows, ends), start)
    result = start
    for block in BLOCKS:
        block = min(block, most)
        targets, rows = _scanned(b, targets, rows, block, reduction)
        at = b.maximum(ends, 0)
        belongs = b.equal(b.gather(targets, at), own) & (ends > -1)
        result = b.where(column(b, belongs), reduction.combine(result, b.gather(rows, at)), result)
        # What is left of the run ends with the block before.
        ends, most, longest = at / block - 1, math.ceil(most / block), math.ceil((longest - 1) / block)
        if most <= 1 or not longest:
            break
        targets, rows = (b.op("Slice", x, [block - 1], [MAX_LENGTH], [0], [block]) for x in (targets, rows))
    return result


def _may_be_empty(x: Value) -> bool:
    return not isinstance(x.shape[0], int) or x.shape[0] == 0


def _stable_order(targets: Value) -> np.ndarray:
    return np.argsort(np.asarray(targets.constant), kind="stable").astype(np.int64)


def _scanned(b: Builder, targets: Value, rows: Value, block: int, reduction: Reduction) -> tuple[Value, Value]:
    """Each row combined with the earlier rows of its target in its block. The last block is filled up."""
    blocks, width = ceil_div(b.dim(targets, 0), block), b.dim(rows, 1)
    targets, rows = padded_to(b, targets, 0, blocks * block, -1), padded_to(b, rows, 0, blocks * block)
    alike = b.equal(b.reshape(targets, [blocks, block, 1, 1]), b.reshape(targets, [blocks, 1, block, 1]))
    is_earlier = column(b, b.arange(block)) < column(b, b.arange(block) + 1, 2)
    scanned = reduction.of_chosen(b, alike & is_earlier, b.reshape(rows, [blocks, 1, block, width]), 2)
    return targets, b.reshape(scanned, [blocks * block, width])
