"""Greedy suppression, a tile of the best boxes at a time, for all images and classes at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rules.operators.common import column, padded_to, zeros

DEAD = -math.inf  # the score of a box that is picked, suppressed or too weak
TILES = (1024, 512, 256, 128, 64, 32)
MAX_PAIRS_IN_TILES = 1 << 22
MAX_PAIRS_WITH_ALL = 1 << 25  # past this, a tile meets the picks so far, and not all the boxes that are left
STEPS = 7  # odd; each follows every chain of overlaps one box further
Meets = Callable[[list[Value], list[Value]], Value]  # from what describes two boxes, whether one suppresses the other


@dataclass(frozen=True)
class Plan:
    tile: int
    is_eager: bool  # a tile's picks suppress all other boxes at once, which spares trips where many overlap

    @classmethod
    def of(cls, groups: float, boxes: float, slots: float) -> Plan:
        """From the most images times classes, boxes and picks."""
        tile = next((tile for tile in TILES if groups * tile * tile <= MAX_PAIRS_IN_TILES), TILES[-1])
        tile = int(max(min(tile, boxes), 1))
        return cls(tile, groups * tile * boxes <= MAX_PAIRS_WITH_ALL or 2 * slots > boxes)


def upright(corners: Sequence[Value]) -> list[Value]:
    """From the low corner and the high one: the two high edges, the two low ones negated, and the area."""
    left, top, right, bottom = corners
    return [right, bottom, -left, -top, abs((right - left) * (bottom - top))]


def overlap_of(b: Builder, first: list[Value], second: list[Value]) -> Value:
    """The intersection over the union of `upright` boxes."""
    right, bottom, left, top = (b.op("Min", x, y) for x, y in zip(first[:4], second[:4], strict=True))
    both = b.op("Relu", right + left) * b.op("Relu", bottom + top)
    return both / (first[4] + second[4] - both)


def picks_by_tiles(
    b: Builder, edges: list[Value], scores: Value, meets: Meets, limit: Value, slots: Value, plan: Plan
) -> Value:
    """[images, classes, slots]: 1 + the index of each pick, and then zeros.

    `edges`, each of [images, boxes], describe the boxes to `meets`.
    """
    images, classes, given = b.dims(scores)
    length = given if isinstance(scores.shape[2], int) and scores.shape[2] >= plan.tile else given + plan.tile
    scores, edges = padded_to(b, scores, 2, length, DEAD), [padded_to(b, edge, 1, length) for edge in edges]
    offsets = 0 if scores.shape[0] == 1 else column(b, b.arange(images) * length, 2)
    listed = [b.reshape(edge, [images * length]) for edge in edges]
    ranks, room = b.arange(plan.tile).cast(types.INT32), b.clip(limit, 0, slots).cast(types.INT32)

    def boxes_at(places: Value) -> list[Value]:
        return [b.gather(edge, places + offsets) for edge in listed]

    def overlaps(first: list[Value], second: list[Value]) -> Value:
        """A row for each of the first, and a column for each of the second."""
        return meets([b.unsqueeze(x, 3) for x in first], [b.unsqueeze(y, 2) for y in second])

    def is_hit(hits: Value, is_active: Value) -> Value:
        """For each row, whether an active column hits it."""
        return (
            b.along("ReduceMax", hits.cast(types.FLOAT) * b.unsqueeze(is_active, 2).cast(types.FLOAT), [3], keepdims=0)
            > 0.0
        )

    def trip(_: Value, live: Value, picks: Value, count: Value) -> list[Value]:
        best, places = b.ops("TopK", 2, live, [plan.tile], axis=2)
        tile, is_candidate = boxes_at(places), best > DEAD
        if not plan.is_eager:
            earlier = b.slice(picks, 0, slots, 2)
            is_candidate = is_candidate & ~is_hit(overlaps(tile, boxes_at(b.maximum(earlier - 1, 0))), earlier > 0)
        # "Kept unless a kept box before it overlaps it" has one solution. Repeats close in from both sides.
        hits = overlaps(tile, tile) & b.unfolded("Less", ranks, column(b, ranks))
        may_stay = must_stay = is_candidate
        for _step in range(STEPS):
            may_stay, must_stay = must_stay, is_candidate & ~is_hit(hits, must_stay)
        # Only the settled front can be recorded, since the picks must come in order.
        is_front = ranks < b.along("ReduceMin", b.where(may_stay & ~must_stay, ranks, plan.tile), [2])
        is_kept = must_stay & is_front
        running = b.op("CumSum", is_kept.cast(types.INT32), 2) + count
        targets = b.where(is_kept & (running - 1 < room), running - 1, ranks + slots.cast(types.INT32))  # or a spare
        picks = b.op("ScatterElements", picks, targets, places + 1, axis=2)
        count = b.slice(running, plan.tile - 1, plan.tile, 2)
        live = b.op("ScatterElements", live, places, b.where(may_stay & ~is_front, best, DEAD), axis=2)
        if plan.is_eager:
            is_other = ~b.equal(column(b, b.arange(length)), b.unsqueeze(places, 2))
            is_met = overlaps([b.unsqueeze(edge, 1) for edge in edges], tile) & is_other
            live = b.where(is_hit(is_met, must_stay), DEAD, live)
        goes_on = b.op("ReduceMax", b.where(count < room, live, DEAD), keepdims=0) > DEAD
        return [goes_on, live, picks, count]

    starts = [
        scores,
        zeros(b, [images, classes, slots + plan.tile], types.INT64),
        zeros(b, [images, classes, 1], types.INT32),
    ]
    return b.slice(b.loop(None, b.constant(True), starts, trip)[1], 0, slots, 2)
