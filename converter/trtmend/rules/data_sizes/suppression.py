"""NonMaxSuppression."""

from __future__ import annotations

import math

import numpy as np

from trtmend.analysis.values import integers, is_given
from trtmend.legality.data_sizes import NMS_SELECTION, NMS_THRESHOLD
from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.model import dims, types
from trtmend.model.graph import Node, Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Site
from trtmend.rules.data_sizes.compaction import coordinates, true_positions
from trtmend.rules.data_sizes.fence import count_true, require_top_level
from trtmend.targets.operators import NON_ZERO

MAX_FIXED_SLOTS = 1 << 16
MAX_UNSIFTED_SCORES = 4096  # with more, dropping the boxes below the threshold first is worth one more size from data

_LOWEST = np.finfo(np.float32).min
_DEAD = -math.inf
_ANY_COUNT = 1 << 31


@lowering("NonMaxSuppression", fixes=[NMS_THRESHOLD], action="given a score threshold that every score passes")
def state_score_threshold(
    b: Builder,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    *,
    center_point_box: int,
) -> Value:
    """NMS(boxes, scores, k, iou) = NMS(boxes, max(scores, the lowest float), k, iou, -∞)"""
    options = [[0] if limit is None else limit, [0.0] if overlap is None else overlap, [_DEAD]]
    return b.op("NonMaxSuppression", boxes, _above_the_dead(b, scores), *options, center_point_box=center_point_box)


@lowering(
    "NonMaxSuppression",
    fixes=[MISSING_OPERATOR, NMS_SELECTION],
    action="computed by a Loop that picks the best box that is left, and drops those that overlap it",
)
def suppress_in_a_loop(
    b: Builder,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    threshold: Value | None = None,
    *,
    center_point_box: int,
    site: Site,
) -> Value:
    """NMS = while a box is left: pick argmax(score); drop it, and each box whose IoU with it is above the threshold"""
    require_top_level(site)
    limit = b.constant(0) if limit is None else b.scalar(limit)
    candidates = b.dim(scores, 2)
    table, live = _edges(b, boxes, bool(center_point_box)), _live_scores(b, scores, threshold)
    sifted = None
    if threshold is not None and site.ranges.bounds(dims.product(scores.shape))[1] > MAX_UNSIFTED_SCORES:
        is_candidate = b.along("ReduceMax", live, [0, 1], keepdims=0) > _DEAD
        sifted = true_positions(b, is_candidate | b.equal(b.arange(candidates + 1), 0))
        table, live, candidates = b.gather(table, sifted, 2), b.gather(live, sifted, 2), b.dim(sifted, 0)
    most = min(_rows_read(b, site.node.outputs[0]), math.inf if limit.constant is None else int(limit.constant))
    is_capped = most < min(dims.bounds(scores.shape[2])[1], MAX_FIXED_SLOTS)
    slots = b.constant(max(int(most), 1)) if is_capped else b.maximum(candidates, 1)
    picks = _picks(b, table, live, b.constant(0.0) if overlap is None else b.scalar(overlap), slots)
    is_picked = picks > 0
    if limit.constant is None or limit.constant < (1 if is_capped else _ANY_COUNT):
        is_picked = is_picked & (b.arange(slots) < limit)
    return _as_rows(site, picks if sifted is None else b.gather(sifted, picks), is_picked)


def _as_rows(site: Site, picks: Value, is_picked: Value) -> Value:
    """The image, class and box of each pick."""
    b, is_single = site.b, picks.shape[:2] == (1, 1)
    batches, classes, slots = b.dims(picks)
    total = b.product([batches, classes, slots])
    picks, is_picked = b.reshape(picks, [total]), b.reshape(is_picked, [total])
    if is_single and not site.context.backend.has(NON_ZERO):
        rows = b.unsqueeze(picks - 1, 1) * [0, 0, 1]
        return b.slice(rows, 0, count_true(b, is_picked))
    found = true_positions(b, is_picked)
    groups = coordinates(b, found / slots, [batches, classes])
    return b.transpose(b.concat([groups, b.unsqueeze(b.gather(picks, found) - 1, 0)]), [1, 0])


def _live_scores(b: Builder, scores: Value, threshold: Value | None) -> Value:
    """With a dead box in front, which ArgMax picks when no other is left."""
    if threshold is None:
        live = b.where(b.equal(scores, scores), _above_the_dead(b, scores), _DEAD)
    else:
        live = b.where(scores > b.scalar(threshold), scores, _DEAD)
    return _after_a_dead_box(b, live, _DEAD)


def _above_the_dead(b: Builder, scores: Value) -> Value:
    """Without a threshold -∞ is a score like any other, so the two lowest scores move up by one step."""
    return b.maximum(b.where(b.equal(scores, _LOWEST), np.nextafter(_LOWEST, np.float32(0)), scores), _LOWEST)


def _after_a_dead_box(b: Builder, x: Value, fill: float) -> Value:
    return b.concat([b.full([*b.dims(x)[:-1], 1], fill, types.FLOAT), x], x.rank - 1)


def _edges(b: Builder, boxes: Value, is_centred: bool) -> Value:
    """[5, batches, 1 + boxes]: the two high edges, the two low ones negated, and the area."""
    columns = b.transpose(boxes, [2, 0, 1])
    first, second = b.slice(columns, 0, 2), b.slice(columns, 2, 4)
    if is_centred:
        low, high = first - second / 2, first + second / 2
    else:
        is_in_order = first < second
        low, high = b.where(is_in_order, first, second), b.where(is_in_order, second, first)
    sides = high - low
    area = abs(b.slice(sides, 0, 1) * b.slice(sides, 1, 2))
    return _after_a_dead_box(b, b.concat([high, -low, area]), 0)


def _halves(b: Builder, x: Value) -> list[Value]:
    return b.ops("Split", 2, x, **({"num_outputs": 2} if b.opset >= 18 else {}))


def _picks(b: Builder, table: Value, scores: Value, overlap: Value, slots: Value) -> Value:
    """[batches, classes, slots]: 1 + the index of each pick, and then zeros. All the classes pick at once."""
    batches, classes, length = b.dims(scores)
    edges, areas = b.unsqueeze(b.slice(table, 0, 4), 2), b.unsqueeze(b.gather(table, 4), 1)
    edge_list, area_list = b.reshape(edges, [4, batches * length]), b.reshape(areas, [batches * length])
    offsets = 0 if scores.shape[0] == 1 else b.unsqueeze(b.arange(batches) * length, 1, 2)
    numbers, dead = b.arange(slots), b.full([batches, classes, 1], _DEAD, types.FLOAT)
    is_single = scores.shape[:2] == (1, 1)

    def pick(number: Value, live: Value, picks: Value) -> list[Value]:
        best = b.op("ArgMax", live, axis=2)
        place = best + offsets
        high, low = _halves(b, b.op("Min", edges, b.gather(edge_list, place, 1)))
        both = b.along("ReduceProd", b.op("Relu", high + low), [0], keepdims=0)
        is_covered = both / (b.gather(area_list, place) + areas - both) > overlap
        live = b.op("ScatterElements", b.where(is_covered, _DEAD, live), best, dead, axis=2)
        latest = b.scalar(best) if is_single else b.op("ReduceMax", best, keepdims=0)
        return [latest > 0, live, b.where(b.equal(numbers, number), best, picks)]

    return b.loop(slots, b.constant(True), [scores, b.full([batches, classes, slots], 0, types.INT64)], pick)[1]


def _rows_read(b: Builder, rows: Tensor) -> float:
    """How many of the first rows matter, where all readers end in a Slice of them."""
    if rows.exits:
        return math.inf
    return max((_rows_read_by(b, node, rows) for node in rows.consumers), default=0)


def _rows_read_by(b: Builder, node: Node, rows: Tensor) -> float:
    b.inference.node(node)  # the driver has not come to it yet
    result = node.outputs[0]
    if node.domain or node.inputs.count(rows) > 1 or not rows.shape or not result.shape:
        return math.inf
    if node.op == "Slice" and node.inputs[0] is rows and (cut := _slice_of_rows(node, len(rows.shape))) is not None:
        return min(cut, _rows_read(b, result))
    keeps_rows = node.op in ("Cast", "Identity", "Squeeze", "Unsqueeze", "Flatten", "Reshape")
    if node.op == "Gather":
        axis = node.attrs.get("axis", 0) % (node.inputs[0].rank or 1)
        keeps_rows = axis > 0 if node.inputs[0] is rows else axis == 0
    return _rows_read(b, result) if keeps_rows and result.shape[0] == rows.shape[0] else math.inf


def _slice_of_rows(node: Node, rank: int) -> float | None:
    """The end of a Slice along axis 0, if it counts from the front."""
    starts, ends = integers(node, 1, "starts"), integers(node, 2, "ends")
    axes = integers(node, 3, "axes") if is_given(node, 3, "axes") else range(len(starts or ()))
    steps = integers(node, 4) if is_given(node, 4) else [1] * len(starts or ())
    if starts is None or ends is None or axes is None or steps is None:
        return None
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=False):
        if axis % rank == 0:
            return end if start == 0 and end >= 0 and step == 1 else None
    return math.inf
