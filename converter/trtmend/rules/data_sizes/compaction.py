"""NonZero and Compress."""

from __future__ import annotations

from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rules.data_sizes.fence import count_true, require_top_level


def true_positions(b: Builder, mask: Value) -> Value:
    """Of a vector."""
    return b.along("Squeeze", b.op("NonZero", mask), [0])


def as_mask(b: Builder, x: Value) -> Value:
    return ~b.equal(x, 0) if x.dtype in types.FLOATS else x.cast(types.BOOL)


def coordinates(b: Builder, positions: Value, lengths: list[Value]) -> Value:
    """One row for each axis, from positions in the flattened tensor."""
    rows = []
    for length in reversed(lengths[1:]):
        divisor = b.maximum(length, 1)
        quotient = positions / divisor
        rows.append(positions - quotient * divisor)
        positions = quotient
    return b.stack([positions, *reversed(rows)])


def packed_positions(b: Builder, mask: Value) -> Value:
    """Those of a vector's true elements, and then the others."""
    ones, positions = mask.cast(types.INT32), b.arange(b.dim(mask, 0)).cast(types.INT32)
    before = b.op("CumSum", ones, 0) - ones
    # The false elements fill the slots from the end, so that no two writes collide.
    slots = b.where(mask, before, b.dim(mask, 0).cast(types.INT32) - 1 - positions + before)
    return b.op("ScatterElements", positions, slots, positions)


@rule("NonZero", fixes=[MISSING_OPERATOR], action="the positions are moved to the front by a running count, and cut")
def nonzero_by_running_count(site: Site) -> Outcome:
    """NonZero(m) = Scatter(i → the number of true elements before i)[: Σ m]"""
    require_top_level(site)
    b, [x] = site.b, site.inputs
    mask = as_mask(b, x)
    flat = mask if x.rank == 1 else b.reshape(mask, [b.product(b.dims(x))])
    packed = packed_positions(b, flat)
    found = coordinates(b, b.slice(packed, 0, count_true(b, flat)).cast(types.INT64), b.dims(x))
    twins = [node for node in site.following if node.kind == "NonZero" and node.inputs[0] is x.tensor]
    return Replacement({node.outputs[0]: found for node in (site.node, *twins)}, absorbed=twins)


@lowering("Compress", action="replaced by a Gather at the positions of the true conditions")
def compress_by_gather(b: Builder, x: Value, condition: Value, *, axis: int | None = None, site: Site) -> Value:
    """Compress(x, m) = Gather(x, NonZero(m))"""
    if axis is None:
        x, axis = b.reshape(x, [b.product(b.dims(x))]), 0
    if not site.ranges.at_least(x.shape[axis], condition.shape[0]):
        condition = b.slice(condition, 0, b.dim(x, axis))
    return b.gather(x, true_positions(b, condition), axis)
