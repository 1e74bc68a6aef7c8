"""The plugins that suppress boxes. All but one return a fixed number of rows, so no size waits for the host."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Site
from trtmend.rules.data_sizes.fence import require_top_level
from trtmend.rules.data_sizes.suppression import as_rows
from trtmend.rules.data_sizes.tiles import DEAD, Meets, Plan, overlap_of, picks_by_tiles, upright
from trtmend.rules.operators.common import column, picked
from trtmend.rules.toolkits import rotated
from trtmend.rules.toolkits.nodes import numbered, plugin_lowering

EFFICIENT_CANDIDATES = 5000  # of each picture, the plugin looks at no more
_NO_AREA = 1e-14  # mmdeploy takes a rotated box below this to be any other box
Describe = Callable[
    [list[Value], Value], list[Value]
]  # from the columns of boxes and their classes, what `Meets` reads


@dataclass(frozen=True)
class _Ranked:
    """The best first, and after them rows that are DEAD."""

    scores: Value
    slots: Value  # box · classes + class

    @property
    def is_real(self) -> Value:
        return self.scores > DEAD


class _Detections:
    """`boxes` are [pictures, boxes, 1 or classes, numbers], and `scores` [pictures, boxes, classes]."""

    def __init__(self, site: Site, boxes: Value, scores: Value, passes: Value, background: int) -> None:
        b = self._b = site.b
        self._site = site
        scores, passes = (b.reshape(x, b.dims(x)[:3]) if x.rank > 3 else x for x in (scores, passes))
        self._images, self._count, self._classes = b.dims(scores)
        if background >= 0:
            passes = passes & ~b.equal(b.arange(self._classes), background)
        self._scores = b.where(passes, scores.cast(types.FLOAT), DEAD)
        self._kinds, self._rows = b.dim(boxes, 2), b.product(b.dims(boxes)[:3])
        self._table = b.pad(b.reshape(boxes.cast(types.FLOAT), [self._rows, b.dim(boxes, 3)]), 0, 0, 1)

    def best_of_all(self, most: int) -> _Ranked:
        flat = self._b.reshape(self._scores, [self._images, 1, self._count * self._classes])
        return _Ranked(*self._best(flat, self._fewer(most, flat)))

    def best_of_each_class(self, most: int) -> _Ranked:
        b = self._b
        by_class = b.transpose(self._scores, [0, 2, 1])
        scores, places = self._best(by_class, self._fewer(most, by_class))
        return _Ranked(scores, places * self._classes + column(b, b.arange(self._classes)))

    def survivors(self, candidates: _Ranked, describe: Describe, meets: Meets, most: int) -> _Ranked:
        """Of [pictures, groups, candidates], the best of all groups that no better one of their own group meets."""
        b, (_, groups, length) = self._b, self._b.dims(candidates.scores)
        lists, width = self._images * groups, int(length.tensor.constant or 0)
        boxes, kept = b.reshape(self.boxes(candidates), [lists, length, b.dim(self._table, 1)]), min(most, width)
        classes = b.reshape(self._class_of(candidates), [lists, length]).cast(types.FLOAT)
        scores = b.reshape(candidates.scores, [lists, 1, length])
        plan = Plan.of(self._site.ranges.bounds(scores.shape[0])[1], width, kept)
        edges = describe(_columns(b, boxes), classes)
        picks = picks_by_tiles(b, edges, scores, meets, b.constant(kept), b.constant(kept), plan)
        picks = b.reshape(picks, [self._images, groups, kept])
        scores, slots = (
            b.reshape(picked(b, b.pad(x, 2, 1, 0, fill), picks), [self._images, groups * kept])
            for x, fill in ((candidates.scores, DEAD), (candidates.slots, 0))
        )
        if candidates.scores.shape[1] == 1 and kept == most:
            return _Ranked(scores, slots)
        scores, places = self._best(scores, most)
        return _Ranked(scores, picked(b, b.pad(slots, 1, 0, most), places))

    def boxes(self, ranked: _Ranked) -> Value:
        b = self._b
        first = column(b, b.arange(self._images) * self._count * self._kinds, ranked.slots.rank - 1)
        return b.gather(self._table, b.where(ranked.is_real, first + self._row_of(ranked), self._rows))

    def rows(self, ranked: _Ranked) -> Value:
        """Among a picture's boxes."""
        return self._b.where(ranked.is_real, self._row_of(ranked), -1).cast(types.INT32)

    def classes(self, ranked: _Ranked, fill: int) -> Value:
        return self._b.where(ranked.is_real, self._class_of(ranked), fill).cast(types.INT32)

    def _class_of(self, ranked: _Ranked) -> Value:
        return ranked.slots % self._classes

    def _row_of(self, ranked: _Ranked) -> Value:
        return ranked.slots / (self._classes / self._kinds)

    def _fewer(self, most: int, scores: Value) -> int:
        if most <= 0:
            raise Declined("it needs a positive number of candidates")
        return int(max(min(most, self._site.ranges.bounds(scores.shape[-1])[1]), 1))

    def _best(self, scores: Value, count: int) -> list[Value]:
        is_long = isinstance(scores.shape[-1], int) and scores.shape[-1] >= count
        padded = scores if is_long else self._b.pad(scores, -1, 0, count, DEAD)
        return self._b.ops("TopK", 2, padded, [count], axis=scores.rank - 1)


def _columns(b: Builder, boxes: Value) -> list[Value]:
    if not isinstance(boxes.shape[-1], int):
        raise Declined("the length of its boxes is not fixed")
    return [b.gather(boxes, n, boxes.rank - 1) for n in range(boxes.shape[-1])]


def _ordered(b: Builder, corners: Sequence[Value]) -> list[Value]:
    return [order(corners[axis], corners[axis + 2]) for order in (b.minimum, b.maximum) for axis in (0, 1)]


def _counted(b: Builder, ranked: _Ranked) -> Value:
    return b.along("ReduceSum", ranked.is_real.cast(types.INT32), [1])


@plugin_lowering("EfficientNMS_TRT")
def efficient_nms(
    b: Builder,
    boxes: Value,
    scores: Value,
    anchors: Value | None = None,
    *,
    site: Site,
    max_output_boxes: int,
    score_threshold: float = -1.0,
    iou_threshold: float = 0.5,
    background_class: int = -1,
    score_activation: int = 0,
    class_agnostic: int = 0,
    box_coding: int = 0,
) -> list[Value]:
    """EfficientNMS = of the best 5,000 pairs of a box and a class, the best that no kept one of their class overlaps"""
    dtype, is_centred = boxes.dtype, numbered((False, True), box_coding, "box_coding")
    boxes = _as_corners(b, (boxes if boxes.rank == 4 else b.unsqueeze(boxes, 2)).cast(types.FLOAT), anchors, is_centred)
    least = _logit(score_threshold) if score_activation else score_threshold
    found = _Detections(site, boxes, scores, scores.cast(types.FLOAT) >= least, background_class)

    def meets(first: list[Value], second: list[Value]) -> Value:
        overlap = overlap_of(b, first, second)
        is_near = overlap >= iou_threshold if iou_threshold > 0 else b.equal(first[5] - first[5], second[5] - second[5])
        return is_near if class_agnostic else is_near & b.equal(first[5], second[5])

    def describe(corners: list[Value], classes: Value) -> list[Value]:
        return [*upright(_ordered(b, corners)), classes]

    kept = found.survivors(found.best_of_all(EFFICIENT_CANDIDATES), describe, meets, max_output_boxes)
    confidence = b.where(kept.is_real, b.op("Sigmoid", kept.scores) if score_activation else kept.scores, 0.0)
    return [_counted(b, kept), found.boxes(kept).cast(dtype), confidence.cast(dtype), found.classes(kept, 0)]


def _logit(share: float) -> float:
    return -(2.0**15) if share <= 0 else math.inf if share >= 1 else math.log(share / (1 - share))


def _as_corners(b: Builder, boxes: Value, anchors: Value | None, is_centred: bool) -> Value:
    def halves(x: Value) -> tuple[Value, Value]:
        return b.slice(x, 0, 2, 3), b.slice(x, 2, 4, 3)

    first, second = halves(boxes)
    if anchors is not None:
        base, extent = halves(b.unsqueeze(anchors.cast(types.FLOAT), 2))
        if not is_centred:
            return b.concat([order(first, second) + order(base, extent) for order in (b.minimum, b.maximum)], 3)
        first, second = first * extent + base, extent * b.op("Exp", second)
    return b.concat([first - second * 0.5, first + second * 0.5], 3) if is_centred else boxes


@plugin_lowering("BatchedNMS_TRT", "BatchedNMSDynamic_TRT")
def batched_nms(
    b: Builder,
    boxes: Value,
    scores: Value,
    *,
    site: Site,
    topK: int,
    keepTopK: int,
    scoreThreshold: float = 0.0,
    iouThreshold: float = 0.0,
    backgroundLabelId: int = 0,
    isNormalized: int = 0,
    clipBoxes: int = 1,
    caffeSemantics: int = 1,
    shareLocation: int = 0,  # the shapes say this and the next
    numClasses: int = 0,
    scoreBits: int = 16,  # lets the plugin sort float16 scores roughly
) -> list[Value]:
    """BatchedNMS = NMS of each class's topK boxes, and of what is left the best keepTopK"""
    found = _Detections(site, boxes, scores, scores.cast(types.FLOAT) > scoreThreshold, backgroundLabelId)
    margin = 0.0 if isNormalized else 1.0  # boxes in pixels include their last pixel

    def describe(corners: list[Value], _: Value) -> list[Value]:
        left, top, right, bottom = corners = _ordered(b, corners)
        return [*upright(corners)[:4], (right - left + margin) * (bottom - top + margin)]

    def meets(first: list[Value], second: list[Value]) -> Value:
        if not (margin and caffeSemantics):
            return overlap_of(b, first, second) > iouThreshold
        right, bottom, left, top = map(b.minimum, first[:4], second[:4])
        across, down = right + left, bottom + top
        both = b.where((across < 0) | (down < 0), 1.0, (across + 1) * (down + 1))  # the plugin's empty box has a pixel
        return both / (first[4] + second[4] - both) > iouThreshold

    kept = found.survivors(found.best_of_each_class(topK), describe, meets, keepTopK)
    count = _counted(b, kept) if "Dynamic" in site.node.op else b.along("Squeeze", _counted(b, kept), [1])
    corners = b.clip(found.boxes(kept), 0, 1) if clipBoxes else found.boxes(kept)
    floats = corners, b.where(kept.is_real, kept.scores, 0.0), found.classes(kept, -1)
    return [count, *(x.cast(boxes.dtype) for x in floats)]


@plugin_lowering("TRTBatchedNMS", "TRTBatchedRotatedNMS")
def mmdeploy_batched_nms(
    b: Builder,
    boxes: Value,
    scores: Value,
    *,
    site: Site,
    topk: int,
    keep_topk: int,
    score_threshold: float = 0.0,
    iou_threshold: float = 0.0,
    background_label_id: int = 0,
    clip_boxes: int = 1,
    is_normalized: int = 0,  # it adds no pixel either way
    num_classes: int = 0,
    return_index: int = 0,
) -> list[Value]:
    """TRTBatchedNMS = BatchedNMS, with each score after its box; the rotated one has a centre, sides and an angle"""
    found = _Detections(site, boxes, scores, scores.cast(types.FLOAT) > score_threshold, background_label_id)
    is_rotated = "Rotated" in site.node.op

    def describe(columns: list[Value], _: Value) -> list[Value]:
        return rotated.described(b, columns) if is_rotated else upright(columns)

    def meets(first: list[Value], second: list[Value]) -> Value:
        if not is_rotated:
            return overlap_of(b, first, second) > iou_threshold
        is_nothing = (first[-1] < _NO_AREA) | (second[-1] < _NO_AREA)
        return b.where(is_nothing, 1.0, rotated.overlap(b, first, second)) > iou_threshold

    kept = found.survivors(found.best_of_each_class(topk), describe, meets, keep_topk)
    numbers = b.clip(found.boxes(kept), 0, 1) if clip_boxes else found.boxes(kept)
    rows = b.concat([numbers, column(b, b.where(kept.is_real, kept.scores, 0.0))], 2)
    return [rows.cast(boxes.dtype), found.classes(kept, -1), found.rows(kept)]


@plugin_lowering("NMSRotated")
def nms_rotated(
    b: Builder, boxes: Value, scores: Value, *, site: Site, iou_threshold: float, score_threshold: float
) -> Value:
    """NMSRotated = NonMaxSuppression of boxes with a centre, sides and an angle"""
    require_top_level(site)
    images, classes, candidates = (site.ranges.bounds(size)[1] for size in scores.shape)
    live, slots = scores.cast(types.FLOAT), b.maximum(b.dim(scores, 2), 1)

    def meets(first: list[Value], second: list[Value]) -> Value:
        return (rotated.overlap(b, first, second) > iou_threshold) & (first[-1] > 0) & (second[-1] > 0)

    edges = rotated.described(b, _columns(b, boxes.cast(types.FLOAT)))
    plan = Plan.of(images * classes, candidates, candidates)
    return as_rows(
        site, picks_by_tiles(b, edges, b.where(live > score_threshold, live, DEAD), meets, slots, slots, plan)
    )
