"""NonMaxSuppression."""

from __future__ import annotations

import math

import numpy as np

from trtmend.analysis.values import integers, is_given
from trtmend.legality.data_sizes import NMS_ORDER, NMS_SELECTION, NMS_THRESHOLD, SORTED_AFTERWARDS
from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.model import types
from trtmend.model.graph import Node, Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.data_sizes.compaction import coordinates, packed_positions, true_positions
from trtmend.rules.data_sizes.fence import count_true, require_top_level
from trtmend.rules.data_sizes.tiles import DEAD, Plan, overlap_of, picks_by_tiles
from trtmend.rules.operators.sorting import rising_order
from trtmend.targets.operators import NON_ZERO

MAX_FIXED_SLOTS = 1 << 16

_LOWEST = np.finfo(np.float32).min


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
    options = [[0] if limit is None else limit, [0.0] if overlap is None else overlap, [DEAD]]
    return b.op("NonMaxSuppression", boxes, _above_the_dead(b, scores), *options, center_point_box=center_point_box)


@rule(
    "NonMaxSuppression", fixes=[NMS_ORDER], action="left to TensorRT's layer, whose picks are then put in ONNX's order"
)
def sort_native_picks(site: Site) -> Outcome:
    """NMS = TensorRT's NMS, which goes by score alone, sorted stably by image and class"""
    b, scores = site.b, site.inputs[1]
    [rows] = b.like(site.node, site.inputs)
    b.nodes[-1].mark(SORTED_AFTERWARDS)
    groups = b.gather(rows, 0, 1) * b.dim(scores, 1) + b.gather(rows, 1, 1)
    return b.gather(rows, rising_order(b, groups.cast(types.INT32), site.ranges.most(rows.shape[0])))


@lowering(
    "NonMaxSuppression",
    fixes=[MISSING_OPERATOR, NMS_SELECTION],
    action="computed by a Loop that settles a tile of the best boxes in each trip",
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
    """NMS = while boxes are left: of the best of them, keep those that no kept box before them overlaps too much"""
    require_top_level(site)
    return as_rows(site, _picks(site, boxes, scores, limit, overlap, threshold))


def padded_picks(site: Site, boxes: Value, scores: Value, options: list[Value]) -> tuple[Value, Value]:
    """The rows of the picks with others after them, and how many are picks. A box whose score is NaN is never one."""
    b, given = site.b, [x if x.tensor.name else None for x in options]
    picks = _picks(site, boxes, scores, *given, *[None] * (3 - len(given)))
    flat = b.reshape(picks, [b.product(b.dims(picks))])
    places = b.arange(b.dim(flat, 0)) if picks.shape[:2] == (1, 1) else packed_positions(b, flat > 0).cast(types.INT64)
    return _rows_at(b, picks, places), b.op("ReduceSum", (flat > 0).cast(types.INT32), keepdims=0).cast(types.INT64)


def _picks(site: Site, boxes: Value, scores: Value, *options: Value | None) -> Value:
    b, (limit, overlap, threshold), center_point_box = site.b, options, site.node.attrs.get("center_point_box")
    limit = b.constant(0) if limit is None else b.scalar(limit)
    images, classes, candidates = (site.ranges.bounds(size)[1] for size in scores.shape)
    most = min(_rows_read(b, site.node.outputs[0]), math.inf if limit.constant is None else int(limit.constant))
    slots = b.constant(max(int(most), 1)) if most < min(candidates, MAX_FIXED_SLOTS) else b.maximum(b.dim(scores, 2), 1)
    plan = Plan.of(images * classes, candidates, most)
    allowed = b.constant(0.0) if overlap is None else b.scalar(overlap)
    edges, live = _edges(b, boxes, bool(center_point_box)), _live_scores(b, scores, threshold)
    return picks_by_tiles(b, edges, live, lambda one, other: overlap_of(b, one, other) > allowed, limit, slots, plan)


def as_rows(site: Site, picks: Value) -> Value:
    b = site.b
    flat = b.reshape(picks, [b.product(b.dims(picks))])
    if picks.shape[:2] == (1, 1) and not site.context.backend.has(NON_ZERO):
        return b.slice(b.unsqueeze(flat - 1, 1) * [0, 0, 1], 0, count_true(b, flat > 0))
    return _rows_at(b, picks, true_positions(b, flat > 0))


def _rows_at(b: Builder, picks: Value, places: Value) -> Value:
    """The image, class and box of the picks at these places."""
    batches, classes, slots = b.dims(picks)
    boxes = b.gather(b.reshape(picks, [batches * classes * slots]), places) - 1
    return b.transpose(b.concat([coordinates(b, places / slots, [batches, classes]), b.unsqueeze(boxes, 0)]), [1, 0])


def _live_scores(b: Builder, scores: Value, threshold: Value | None) -> Value:
    if threshold is None:
        return b.where(b.equal(scores, scores), _above_the_dead(b, scores), DEAD)
    return b.where(scores > b.scalar(threshold), scores, DEAD)


def _above_the_dead(b: Builder, scores: Value) -> Value:
    """Without a threshold -∞ is a score like any other, so the two lowest scores move up by one step."""
    return b.maximum(b.where(b.equal(scores, _LOWEST), np.nextafter(_LOWEST, np.float32(0)), scores), _LOWEST)


def _edges(b: Builder, boxes: Value, is_centred: bool) -> list[Value]:
    columns = b.transpose(boxes, [2, 0, 1])
    first, second = b.slice(columns, 0, 2), b.slice(columns, 2, 4)
    if is_centred:
        low, high = first - second / 2, first + second / 2
    else:
        is_in_order = first < second
        low, high = b.where(is_in_order, first, second), b.where(is_in_order, second, first)
    sides = high - low
    return [*(b.gather(x, axis) for x in (high, -low) for axis in (0, 1)), abs(b.gather(sides, 0) * b.gather(sides, 1))]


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
