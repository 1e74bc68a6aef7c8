"""The plugins that suppress boxes, one pick at a time. Of equal scores the first wins, which the kernels leave open."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from trtmend.verify.running.toolkits.tensors import Array, Functions

F = np.float32
Suppresses = Callable[[Array, Array], Array]  # which of many boxes one box suppresses


def _best(scores: Array, passes: Array, most: int) -> Array:
    found = np.flatnonzero(passes)
    return found[np.argsort(-scores[found], kind="stable")][:most]


def _greedy(boxes: Array, suppresses: Suppresses, most: int) -> list[int]:
    left, kept = np.arange(len(boxes)), list[int]()
    while left.size and len(kept) < most:
        kept.append(left[0])
        left = left[1:][~suppresses(boxes[left[0]], boxes[left[1:]])]
    return kept


def _in_order(boxes: Array) -> Array:
    return np.concatenate([order(boxes[..., :2], boxes[..., 2:4]) for order in (np.minimum, np.maximum)], -1)


def _overlaps(box: Array, others: Array, area_margin: int = 0, margin: int = 0) -> Array:
    sides = np.minimum(box[2:4], others[:, 2:4]) - np.maximum(box[:2], others[:, :2])
    both = (np.where((sides < 0).any(1, keepdims=True), 0, sides) + margin).prod(1)
    own, theirs = ((x[..., 2:4] - x[..., :2] + area_margin).prod(-1) for x in (box, others))
    return np.where(both > 0, both / (own + theirs - both), 0)


def _outline(box: Array) -> list[complex]:
    x, y, width, height, angle = map(float, box)
    corners = (complex(u * abs(width), v * abs(height)) / 2 for u, v in ((-1, -1), (1, -1), (1, 1), (-1, 1)))
    return [complex(x, y) + corner * np.exp(1j * angle) for corner in corners]


def _shared_area(first: Array, second: Array) -> float:
    """One outline is cut by each side of the other."""
    points, frame = _outline(first), _outline(second)
    for start, end in zip(frame, frame[1:] + frame[:1], strict=True):
        depths, cut = [((point - start) * (end - start).conjugate()).imag for point in points], []
        for n, (point, depth) in enumerate(zip(points, depths, strict=True)):
            if (depth < 0) != (depths[n - 1] < 0):
                cut.append(point + (points[n - 1] - point) * depth / (depth - depths[n - 1]))
            if depth >= 0:
                cut.append(point)
        points = cut
    return abs(sum((points[n - 1].conjugate() * point).imag for n, point in enumerate(points))) / 2


def _rotated_overlaps(box: Array, others: Array, without_area: float) -> Array:
    areas, overlaps = others[:, 2] * others[:, 3], np.zeros(len(others))
    reach = (np.hypot(*box[2:4]) + np.hypot(*others[:, 2:4].T)) / 2
    for n in np.flatnonzero(np.hypot(*(others[:, :2] - box[:2]).T) < reach):
        both = _shared_area(box, others[n])
        overlaps[n] = both / (np.float64(areas[n]) + box[2] * box[3] - both)
    return np.where((areas < 1e-14) | (box[2] * box[3] < 1e-14), without_area, overlaps)


def _for_each_class(boxes: Array, scores: Array) -> tuple[Array, Array]:
    scores = scores.reshape(scores.shape[:3]).astype(F)
    return np.broadcast_to(boxes.astype(F), (*scores.shape, boxes.shape[-1])), scores


def _efficient(
    boxes: Array,
    scores: Array,
    anchors: Array | None = None,
    *,
    max_output_boxes: int,
    score_threshold: float = -1.0,
    iou_threshold: float = 0.5,
    background_class: int = -1,
    score_activation: int = 0,
    class_agnostic: int = 0,
    box_coding: int = 0,
) -> tuple[Array, ...]:
    dtype, (boxes, scores) = boxes.dtype, _for_each_class(boxes if boxes.ndim == 4 else boxes[:, :, None], scores)
    if box_coding:
        centres, sides = np.split(boxes, 2, -1)
        if anchors is not None:
            places, sizes = np.split(anchors[:, :, None].astype(F), 2, -1)
            centres, sides = centres * sizes + places, sizes * np.exp(sides)
        boxes = np.concatenate([centres - sides / 2, centres + sides / 2], -1)
    elif anchors is not None:
        boxes = _in_order(boxes) + _in_order(anchors[:, :, None].astype(F))
    shown = 1 / (1 + np.exp(-scores.astype(np.float64))) if score_activation else scores

    def suppresses(box: Array, others: Array) -> Array:
        return (_overlaps(box, others) >= F(iou_threshold)) & ((others[:, 4] == box[4]) | bool(class_agnostic))

    counts, rows = np.zeros((len(boxes), 1), np.int32), np.zeros((len(boxes), max_output_boxes, 6), F)
    classes = np.indices(scores.shape[1:])[1].ravel()
    for n in range(len(boxes)):
        best = _best(scores[n].ravel(), (shown[n].ravel() >= score_threshold) & (classes != background_class), 5000)
        found = np.column_stack([boxes[n].reshape(-1, 4)[best], classes[best], shown[n].ravel()[best]]).astype(F)
        kept = _greedy(np.column_stack([_in_order(found), found[:, 4]]), suppresses, max_output_boxes)
        counts[n], rows[n, : len(kept)] = len(kept), found[kept]
    return counts, rows[..., :4].astype(dtype), rows[..., 5].astype(dtype), rows[..., 4].astype(np.int32)


def _batched(
    boxes: Array, scores: Array, suppresses: Suppresses, least: float, background: int, each: int, most: int, clips: int
) -> tuple[Array, Array, Array]:
    """Each pick's box with its score after it, its class, and its place among the picture's boxes."""
    dtype, kinds, (boxes, scores) = boxes.dtype, boxes.shape[2], _for_each_class(boxes, scores)
    rows = np.zeros((len(boxes), most, boxes.shape[3] + 1), dtype)
    classes, places = np.full((2, len(boxes), most), -1, np.int32)
    for n in range(len(boxes)):
        picks = []
        for kind in (kind for kind in range(scores.shape[2]) if kind != background):
            best = _best(scores[n, :, kind], scores[n, :, kind] > F(least), each)
            picks += [(box, kind) for box in best[_greedy(boxes[n, best, kind], suppresses, most)]]
        for row, (box, kind) in enumerate(sorted(picks, key=lambda pick: -scores[(n, *pick)])[:most]):
            rows[n, row] = [*(boxes[n, box, kind].clip(0, 1) if clips else boxes[n, box, kind]), scores[n, box, kind]]
            classes[n, row], places[n, row] = kind, box * kinds + kind % kinds
    return rows, classes, places


def _of_nvidia(count_shape: tuple[int, ...], boxes: Array, scores: Array, **fields: Any) -> tuple[Array, ...]:
    in_pixels = not fields.get("isNormalized")
    margins = int(in_pixels), int(in_pixels and fields.get("caffeSemantics", 1))

    def suppresses(box: Array, others: Array) -> Array:
        return _overlaps(_in_order(box), _in_order(others), *margins) > F(fields.get("iouThreshold", 0))

    choice = fields.get("scoreThreshold", 0), fields.get("backgroundLabelId", 0), fields["topK"], fields["keepTopK"]
    rows, classes, _ = _batched(boxes, scores, suppresses, *choice, fields.get("clipBoxes", 1))
    counts = (classes >= 0).sum(1, dtype=np.int32).reshape(count_shape)
    return counts, rows[..., :4], rows[..., 4], classes.astype(boxes.dtype)


def _of_mmdeploy(boxes: Array, scores: Array, **fields: Any) -> tuple[Array, ...]:
    def suppresses(box: Array, others: Array) -> Array:
        overlaps = _rotated_overlaps(box, others, 1.0) if len(box) == 5 else _overlaps(box, others)
        return overlaps > F(fields.get("iou_threshold", 0))

    choice = fields.get("score_threshold", 0), fields.get("background_label_id", 0), fields["topk"], fields["keep_topk"]
    return _batched(boxes, scores, suppresses, *choice, fields.get("clip_boxes", 1))


def _rotated(boxes: Array, scores: Array, iou_threshold: float, score_threshold: float) -> Array:
    rows = []
    for n, kind in np.ndindex(scores.shape[:2]):
        best = _best(scores[n, kind], scores[n, kind] > F(score_threshold), scores.shape[2])
        kept = _greedy(boxes[n, best], lambda box, others: _rotated_overlaps(box, others, 0) > iou_threshold, len(best))
        rows += [(n, kind, box) for box in best[kept]]
    return np.array(rows, np.int64).reshape(-1, 3)


FUNCTIONS: Functions = {
    "EfficientNMS_TRT": _efficient,
    "BatchedNMS_TRT": functools.partial(_of_nvidia, (-1,)),
    "BatchedNMSDynamic_TRT": functools.partial(_of_nvidia, (-1, 1)),
    "TRTBatchedNMS": _of_mmdeploy,
    "TRTBatchedRotatedNMS": _of_mmdeploy,
    "NMSRotated": _rotated,
}
