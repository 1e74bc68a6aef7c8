"""Plugins that read a picture between its pixels, and the small ones that are a standard operator by another name."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Site
from trtmend.rules.operators.common import column
from trtmend.rules.toolkits.nodes import numbered, plugin_lowering


@plugin_lowering("grid_sampler")
def grid_sampler(
    b: Builder, x: Value, grid: Value, *, interpolation_mode: int = 0, padding_mode: int = 0, align_corners: int = 0
) -> Value:
    """grid_sampler = GridSample, with its modes by number"""
    b.need_opset(16 if x.rank == 4 else 20)
    modes = ("linear", "nearest", "cubic") if b.opset >= 20 else ("bilinear", "nearest", "bicubic")
    mode = numbered(modes, interpolation_mode, "interpolation_mode")
    padding = numbered(("zeros", "border", "reflection"), padding_mode, "padding_mode")
    return b.op("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=align_corners)


@plugin_lowering("MMCVDeformConv2d", "MMCVModulatedDeformConv2d")
def mmcv_deform_conv(
    b: Builder,
    x: Value,
    offsets: Value,
    *operands: Value | None,
    site: Site,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
    deform_groups: int = 1,
    bias: int = 0,  # mmcv's own exporter says here that there is none
    im2col_step: int = 0,
) -> Value:
    """MMCVModulatedDeformConv2d(x, Δ, m, w, b) = DeformConv(x, w, Δ, b, m); the plain one has no m and b"""
    given = list(operands) if "Modulated" in site.node.op else [None, *operands]
    mask, weights, shift = [*given, None, None, None][:3]
    if weights is None:
        raise Declined("it lacks its weights")
    # The first number is for the height and the last for the width, also where each is given twice.
    strides, pads, dilations = ([numbers[0], numbers[-1]] for numbers in (stride, padding, dilation))
    window = {"strides": strides, "pads": pads * 2, "dilations": dilations}
    rest = [shift, mask] if mask is not None else [] if shift is None else [shift]
    return b.op("DeformConv", x, weights, offsets, *rest, group=groups, offset_group=deform_groups, **window)


@plugin_lowering("MMCVMultiScaleDeformableAttention", "MultiscaleDeformableAttnPlugin_TRT")
def deformable_attention(
    b: Builder,
    value: Value,
    sizes: Value,
    starts: Value,
    points: Value,
    weights: Value,
    *,
    im2col_step: int = 0,
    site: Site,
) -> Value:
    """attention[q, h] = Σ over levels and points of weight · (the level's value of head h, bilinear at the point)"""
    (batch, pixels, heads, features), (_, queries, _, levels, count, _) = b.dims(value), b.dims(points)
    last = batch * pixels * heads
    table = b.pad(b.reshape(value, [last, features]), 0, 0, 1)
    height, width = (column(b, b.gather(sizes, axis, 1)).cast(types.INT64) for axis in (0, 1))
    first = column(b, b.arange(batch) * pixels, 4) + column(b, starts.cast(types.INT64))

    def taps(axis: int, length: Value) -> list[tuple[Value, Value, Value]]:
        place = b.gather(points, axis, 5).cast(types.FLOAT) * length.cast(types.FLOAT) - 0.5
        low, found = b.floor(place), []
        for pixel, share in ((low, 1 - (place - low)), (low + 1, place - low)):
            is_inside = (pixel > -1) & (pixel < length.cast(types.FLOAT))
            found.append((b.where(is_inside, pixel, 0.0).cast(types.INT64), b.where(is_inside, share, 0.0), is_inside))
        return found

    terms = []
    for (y, vertical, has_y), (x, horizontal, has_x) in itertools.product(taps(1, height), taps(0, width)):
        rows = b.where(has_y & has_x, (first + y * width + x) * heads + column(b, b.arange(heads), 2), last)
        terms.append(b.gather(table, rows) * column(b, (vertical * horizontal).cast(value.dtype) * weights))
    samples = b.reshape(sum(terms[1:], terms[0]), [batch, queries, heads, levels * count, features])
    y = b.along("ReduceSum", samples, [3], keepdims=0)
    return y if site.node.op.endswith("_TRT") else b.reshape(y, [batch, queries, heads * features])


@plugin_lowering("GatherTopk")
def gather_top_k(b: Builder, x: Value, indices: Value) -> Value:
    """GatherTopk(x, i)[n, k] = x[n, i[n, k]]"""
    axis, sizes = indices.rank - 1, b.dims(x)
    lists = b.product(sizes[:axis])
    firsts = b.reshape(b.arange(lists) * sizes[axis], [*sizes[:axis], 1])
    return b.gather(b.reshape(x, [lists * sizes[axis], *sizes[axis + 1 :]]), firsts + indices.cast(types.INT64))


@plugin_lowering("GridPriorsTRT")
def grid_priors(b: Builder, anchors: Value, rows: Value, columns: Value, *, stride_h: int, stride_w: int) -> Value:
    """GridPriors(anchors)[i, j, a] = anchors[a] + (x, y, x, y), where (x, y) = (j, i) · the strides"""
    height, width = b.dim(rows, 0), b.dim(columns, 0)
    shifts = column(b, b.arange(height), 3) * np.array([0, stride_h] * 2, np.int64)
    shifts = shifts + column(b, b.arange(width), 2) * np.array([stride_w, 0] * 2, np.int64)
    return b.reshape(anchors + shifts.cast(anchors.dtype), [height * width * b.dim(anchors, 0), 4])


@plugin_lowering("TRTBicubicInterpolate")
def bicubic_interpolate(b: Builder, x: Value, *, scale_factor: Sequence[float], align_corners: int = 0) -> Value:
    """TRTBicubicInterpolate = a cubic Resize by whole factors"""
    if any(factor % 1 for factor in scale_factor):
        raise Declined("the plugin sizes its result by whole factors, and these are not")
    mapping = "align_corners" if align_corners else "half_pixel"
    factors = np.array([1, 1, scale_factor[0], scale_factor[-1]], np.float32)
    return b.op("Resize", x, np.zeros(0, np.float32), factors, mode="cubic", coordinate_transformation_mode=mapping)


@plugin_lowering("TRTInstanceNormalization")
def trt_instance_normalization(b: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    """TRTInstanceNormalization = InstanceNormalization"""
    return b.op("InstanceNormalization", x, scale.cast(x.dtype), bias.cast(x.dtype), epsilon=epsilon)


@plugin_lowering("ScaledDotProductAttentionTRT")
def dot_product_attention(b: Builder, query: Value, key: Value, value: Value, mask: Value | None = None) -> list[Value]:
    """attention = p · v and p, where p = Softmax(q · kᵀ / √features + mask)"""
    root = b.op("Sqrt", b.dim(query, 2).cast(types.FLOAT)).cast(query.dtype)
    scores = (query / root) @ b.transpose(key, [0, 2, 1])
    shares = b.op("Softmax", scores if mask is None else scores + mask, axis=2)
    return [shares @ value, shares]
