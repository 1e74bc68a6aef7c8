"""RoiAlign, MaxRoiPool and DeformConv, with regions and offsets that leave the image."""

from __future__ import annotations

import numpy as np

from trtmend_models.fuzzing.writer import Writer


def generate(g: Writer) -> None:
    g.pick(_roi_align, _roi_align, _roi_align, _max_roi_pool, _deform_conv)(g)


def _images(g: Writer, count: int) -> str:
    return g.input(np.float32, [count, g.pick(1, 3), g.pick(1, 6, g.dim(1, 9)), g.pick(5, g.dim(2, 7))])


def _roi_align(g: Writer) -> None:
    g.opset = g.pick(11, 13, 16, 21)
    images, regions = g.pick(1, 3), g.pick(1, 4, g.dim(0, 5))
    rois = g.input(np.float32, [regions, 4], g.pick((0, 6), (-4, 14), [-1, 0, 2, 5, 6]))
    aligned = g.op(
        "RoiAlign",
        _images(g, images),
        rois,
        g.input(np.int64, [regions], (0, images - 1)),
        mode=g.pick("avg", "avg", "max"),
        output_height=g.pick(1, 2, 3),
        output_width=g.pick(1, 4),
        sampling_ratio=g.pick(0, 0, 1, 2, 3),
        spatial_scale=g.pick(1.0, 0.5, 0.3),
        coordinate_transformation_mode=g.pick(None, "half_pixel", "output_half_pixel") if g.opset >= 16 else None,
    )
    g.output(aligned)


def _max_roi_pool(g: Writer) -> None:
    g.opset = g.pick(11, 17, 21)
    images, regions = g.pick(1, 2), g.pick(3, g.dim(1, 5))
    corners = g.input(np.float32, [regions, 4], g.pick((0, 6), (-4, 14), [-0.5, 0.5, 2.5, 5]))
    rois = g.op("Concat", g.input(np.float32, [regions, 1], list(range(images))), corners, axis=1)
    shape = [g.pick(1, 2, 3), g.pick(1, 2)]
    g.output(g.op("MaxRoiPool", _images(g, images), rois, pooled_shape=shape, spatial_scale=g.pick(1.0, 0.5)))


def _deform_conv(g: Writer) -> None:
    g.opset = g.pick(19, 22)
    count, groups, offset_groups = g.pick(1, g.dim(1, 2)), g.pick(1, 2), g.pick(1, 2)
    lengths, pads = [g.pick(5, 7), 6], [g.pick(0, 1) for _ in range(4)]
    kernel, strides, dilations = ([g.pick(*options) for _ in lengths] for options in ((1, 2, 3), (1, 2), (1, 2)))
    outputs = [
        (lengths[axis] + pads[axis] + pads[axis + 2] - (kernel[axis] - 1) * dilations[axis] - 1) // strides[axis] + 1
        for axis in (0, 1)
    ]
    taps = offset_groups * kernel[0] * kernel[1]
    operands = [
        g.input(np.float32, [count, 4, *lengths]),
        g.weights(2, 4 // groups, *kernel),
        g.input(np.float32, [count, 2 * taps, *outputs], g.pick((-1, 1), (-8, 8), [-1, 0, 2])),
        g.pick(None, g.weights(2)),
    ]
    if g.chance():
        operands.append(g.input(np.float32, [count, taps, *outputs], (0, 1)))
    attrs = {"group": groups, "offset_group": offset_groups, "pads": pads, "strides": strides, "dilations": dilations}
    g.output(g.op("DeformConv", *operands, **attrs))
