"""The plugin nodes of mmdeploy, mmcv and NVIDIA. Their reference is the one in NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtmend_models.fuzzing.writer import Values, Writer

F = np.float32


def generate(g: Writer) -> None:
    g.opset = g.pick(11, 11, 13, 17, 21)
    forms = _grid_sampler, _deform_conv, _regions, _regions, _attention, _small, _quantisers
    g.output(*g.pick(*forms, _efficient, _nvidia_batched, _mmdeploy_batched, _rotated)(g))


def _pictures(g: Writer, count: int | str, channels: int = 2) -> str:
    return g.input(F, [count, channels, g.pick(1, 5, g.dim(2, 7)), g.pick(6, 6, g.dim(1, 5))])


def _grid_sampler(g: Writer) -> list[str]:
    count, axes = g.pick(1, g.dim(1, 2)), g.pick(2, 2, 2, 3)
    x = _pictures(g, count) if axes == 2 else g.input(F, [count, 2, 3, 4, 2])
    grid = g.input(F, [count, g.dim(1, 3), *[3] * (axes - 1), axes], g.pick((-1, 1), (-2.5, 2.5)))
    modes = {"interpolation_mode": g.rng.randrange(5 - axes), "padding_mode": g.rng.randrange(3)}
    return [g.op("mmdeploy::grid_sampler", x, grid, align_corners=g.pick(0, 1), **modes)]


def _deform_conv(g: Writer) -> list[str]:
    kernel, stride, padding, dilation = (
        [g.pick(*choices) for _ in "hw"] for choices in ((1, 3), (1, 2), (0, 1), (1, 2))
    )
    groups, parts, taps = g.pick(1, 2), g.pick(1, 2), kernel[0] * kernel[1]
    x = g.input(F, [g.pick(1, g.dim(1, 2)), 4, g.pick(6, g.dim(5, 8)), 7])

    def field(channels: int) -> str:
        return g.op("Conv", x, g.weights(channels, 4, *kernel), strides=stride, pads=padding * 2, dilations=dilation)

    offsets, weights = field(2 * parts * taps), g.weights(6, 4 // groups, *kernel)
    window = {"stride": stride, "dilation": dilation, "groups": groups, "deform_groups": parts}
    if g.chance():
        return [
            g.op("mmdeploy::MMCVDeformConv2d", x, offsets, weights, padding=np.repeat(padding, 2).tolist(), **window)
        ]
    operands = [x, offsets, g.op("Sigmoid", field(parts * taps)), weights, *([g.weights(6)] if g.chance() else [])]
    return [g.op(f"{g.pick('mmcv', 'mmdeploy')}::MMCVModulatedDeformConv2d", *operands, padding=padding, **window)]


def _regions(g: Writer) -> list[str]:
    is_rotated, images = g.chance(), g.pick(1, 2)

    def regions(rng: np.random.Generator, shape: list[int]) -> Any:
        rois = rng.uniform(-3, 14, shape)
        rois[:, 0] = rng.integers(images, size=len(rois))
        return np.where(rng.random((len(rois), 1)) < 0.15, 0, rois)  # as padding does

    rois = g.input(F, [g.pick(3, g.dim(0, 6)), 5 + is_rotated], regions)
    attrs = {"output_height": g.pick(1, 2), "output_width": g.pick(1, 3), "sampling_ratio": g.pick(0, 0, 1, 2, 5)}
    attrs |= {"aligned": g.pick(0, 1), "clockwise": g.pick(0, 1) if is_rotated else None}
    if g.chance():
        kind, mode = ("MMCVRoIAlignRotated", None) if is_rotated else ("MMCVRoiAlign", g.pick("avg", "max"))
        return [g.op(f"mmcv::{kind}", _pictures(g, images), rois, spatial_scale=g.pick(0.3, 1.0), mode=mode, **attrs)]
    maps = [_pictures(g, images) for _ in range(g.pick(1, 3))]
    attrs |= {
        "featmap_strides": [1.0, 2.0, 4.0][: len(maps)],
        "finest_scale": 2,
        "roi_scale_factor": g.pick(1.0, -1.0, 1.3),
    }
    kind, mode = ("MMCVMultiLevelRotatedRoiAlign", None) if is_rotated else ("MMCVMultiLevelRoiAlign", g.pick(0, 1))
    return [g.op(f"mmdeploy::{kind}", rois, *maps, pool_mode=mode, **attrs)]


def _attention(g: Writer) -> list[str]:
    batch, queries, heads, dtype = (
        g.pick(1, g.dim(1, 2)),
        g.pick(3, g.dim(0, 4)),
        g.pick(1, 2),
        g.pick(np.int32, np.int64),
    )
    sizes, starts = np.array([[3, 4], [2, 1]], dtype), np.array([0, 12], dtype)
    fed = g.input(dtype, [2, 2], lambda rng, shape: sizes[:, :: rng.choice([1, -1])]) if g.chance() else sizes
    points = g.input(F, [batch, queries, heads, 2, 3, 2], g.pick((0, 1), (-0.6, 1.6), [0, 0.25, 0.5, 1, 1e20]))
    kind = g.pick("mmdeploy::MMCVMultiScaleDeformableAttention", "nvinfer1::MultiscaleDeformableAttnPlugin_TRT")
    return [
        g.op(kind, g.input(F, [batch, 14, heads, 4]), fed, starts, points, g.input(F, [batch, queries, heads, 2, 3]))
    ]


def _small(g: Writer) -> list[str]:
    batch, form = g.pick(2, g.dim(1, 3)), g.rng.randrange(5)
    if form == 0:
        x, indices = g.input(F, [batch, 5, *g.pick([], [4], [2, 3])]), g.input(np.int64, [batch, g.dim(0, 3)], (0, 4))
        return [g.op("mmdeploy::GatherTopk", x, indices)]
    if form == 1:
        rows, columns = g.input(F, [g.dim(1, 3), 0]), g.input(F, [g.dim(1, 4), 0])
        return [g.op("mmdeploy::GridPriorsTRT", g.weights(3, 4), rows, columns, stride_h=8, stride_w=4)]
    x = _pictures(g, batch)
    if form == 2:
        return [g.op("mmdeploy::TRTBicubicInterpolate", x, scale_factor=[2.0, 3.0], align_corners=g.pick(0, 1))]
    if form == 3:
        return [g.op("mmdeploy::TRTInstanceNormalization", x, g.weights(2), g.weights(2), epsilon=1e-2)]
    operands = [g.input(F, [batch, *shape]) for shape in ([3, 4], [5, 4], [5, 2], [3, 5])]
    return g.ops("mmdeploy::ScaledDotProductAttentionTRT", 2, *operands[: g.pick(3, 4)])


def _quantisers(g: Writer) -> list[str]:
    def rounded(x: str, kind: str, *scales: int, **attrs: Any) -> str:
        scale = g.constant(2.0 ** g.arrays.integers(-8, 0, scales) * g.pick(1, 0.75), F)
        return g.op(
            f"trt::TRT_{kind}DequantizeLinear",
            g.op(f"trt::TRT_{kind}QuantizeLinear", x, scale, **attrs),
            scale,
            **attrs,
        )

    x = rounded(g.input(F, [g.pick(2, g.dim(1, 3)), 128], g.pick((-2, 2), (-900, 900))), "FP8", *g.pick([], [1]))
    weights, form = g.weights(128, 4), g.rng.randrange(3)
    weights = rounded(weights, "INT4", 2, 4) if form == 0 else rounded(weights, "FP8", *[[], [4]][form - 1], axis=1)
    g.tolerance = 2e-3
    return [g.op("MatMul", x, weights)]


def _candidates(g: Writer, numbers: int = 4) -> tuple[str, str]:
    batch, count, classes = g.pick(1, 2, g.dim(1, 3)), g.pick(1, 7, 40, g.dim(0, 30)), g.pick(1, 3)
    # On a coarse grid, boxes repeat, touch, have no area, and overlap by exactly the threshold.
    places: Values = g.pick((0, 4), (-1, 3), [0, 1, 2, 3, 4]) if numbers == 4 else _turned_boxes
    marks: Values = g.pick((0, 1), (-1, 1), [0, 0.25, 0.5, np.nan])
    return g.input(F, [batch, count, g.pick(1, classes), numbers], places), g.input(F, [batch, count, classes], marks)


def _turned_boxes(rng: np.random.Generator, shape: list[int]) -> Any:
    """Half of them lie on a grid, so that sides coincide."""
    on_a_grid = rng.integers(0, 4, shape) * np.array([1, 1, 1, 1, np.pi / 4])
    return np.where(rng.random((*shape[:-1], 1)) < 0.5, on_a_grid, rng.uniform(0, 4, shape))


def _efficient(g: Writer) -> list[str]:
    batch, count, classes = g.pick(1, 2, g.dim(1, 3)), g.pick(1, 7, 40, 2000, g.dim(0, 30)), g.pick(1, 3)
    boxes = g.input(F, [batch, count, *g.pick([], [classes]), 4], g.pick((0, 2), (-1, 1), [0, 1, 2, 3]))
    scores = g.input(F, [batch, count, classes], g.pick((0, 1), (-3, 3), [0, 0.25, 0.5, np.nan]))
    anchors = [g.input(F, [g.pick(1, batch), count, 4], (0, 2))] if g.chance(0.3) else []
    flags = {name: g.pick(0, 1) for name in ("score_activation", "class_agnostic", "box_coding")}
    limits = {"score_threshold": g.pick(0.0, 0.25, 0.5), "iou_threshold": g.pick(0.0, 0.25, 0.5, 0.5, 0.9)}
    limits |= {"max_output_boxes": g.pick(1, 5, 50), "background_class": g.pick(-1, 0), "plugin_version": "1"}
    return g.ops(f"{g.pick('TRT::', '')}EfficientNMS_TRT", 4, boxes, scores, *anchors, **flags, **limits)


def _nvidia_batched(g: Writer) -> list[str]:
    flags = {name: g.pick(0, 1) for name in ("isNormalized", "clipBoxes", "caffeSemantics")}
    limits = {
        "scoreThreshold": g.pick(0.0, 0.25),
        "iouThreshold": g.pick(0.0, 0.25, 0.5),
        "backgroundLabelId": g.pick(-1, 0),
    }
    kind = g.pick("BatchedNMS_TRT", "BatchedNMSDynamic_TRT")
    return g.ops(kind, 4, *_candidates(g), topK=g.pick(6, 100), keepTopK=g.pick(1, 6), **flags, **limits)


def _mmdeploy_batched(g: Writer) -> list[str]:
    is_rotated = g.chance()
    limits = {
        "score_threshold": g.pick(0.0, 0.25),
        "iou_threshold": g.pick(0.11, 0.41) if is_rotated else g.pick(0.0, 0.5),
    }
    limits |= {"topk": g.pick(6, 100), "keep_topk": g.pick(1, 6), "background_label_id": g.pick(-1, 0)}
    kind, count = ("TRTBatchedRotatedNMS", 2) if is_rotated else ("TRTBatchedNMS", g.pick(2, 3))
    return g.ops(f"mmdeploy::{kind}", count, *_candidates(g, 4 + is_rotated), clip_boxes=g.pick(0, 0, 1), **limits)


def _rotated(g: Writer) -> list[str]:
    batch, count = g.pick(1, g.dim(1, 2)), g.pick(9, g.dim(0, 25))
    boxes, scores = g.input(F, [batch, count, 5], _turned_boxes), g.input(F, [batch, g.pick(1, 2), count], (0, 1))
    return [g.op("mmdeploy::NMSRotated", boxes, scores, iou_threshold=g.pick(0.11, 0.41), score_threshold=0.2)]
