"""ONNX Runtime's general operators: those that the standard took up later, and those that it dropped."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.operators.common import column, stored

MAX_INVERSE = 32
_RENAMED = "made the standard's operator"


@rule(
    *(f"com.microsoft::{op}" for op in ("GatherND", "Trilu", "GridSample")), fixes=[MISSING_OPERATOR], action=_RENAMED
)
def standard_namesake(site: Site) -> Outcome:
    """com.microsoft::op = op"""
    b, node, operands, attrs = site.b, site.node, site.inputs, dict(site.node.attrs)
    if node.op == "GatherND":
        operands[1] = operands[1].cast(types.INT64)
    if b.opset >= 20 and "mode" in attrs:
        attrs["mode"] = attrs["mode"].removeprefix("bi")
    return b.op(node.op, *operands, **attrs)


@lowering("com.microsoft::Pad", action=_RENAMED)
def contributed_pad(b: Builder, x: Value, pads: Value, fill: Value | None = None, *, mode: str = "constant") -> Value:
    """com.microsoft::Pad = Pad"""
    return b.op("Pad", x, b.reshape(pads, [2 * x.rank]), *([] if fill is None else [b.scalar(fill)]), mode=mode)


@lowering("com.microsoft::Range", action=_RENAMED)
def contributed_range(b: Builder, start: Value, limit: Value, step: Value | None = None) -> Value:
    """com.microsoft::Range = Range, with a step of 1 by default"""
    return b.op("Range", b.scalar(start), b.scalar(limit), 1 if step is None else b.scalar(step))


@lowering("com.microsoft::ExpandDims", action=_RENAMED)
def expand_dims(b: Builder, x: Value, axis: Value) -> Value:
    """ExpandDims = Unsqueeze"""
    if axis.constant is None:
        raise Declined("its axis is not constant")
    return b.unsqueeze(x, axis.constant.item())


@lowering("com.microsoft::Unique", action=_RENAMED)
def unique_as_found(b: Builder, x: Value) -> list[Value]:
    """com.microsoft::Unique = Unique, in the order of first occurrence"""
    values, _, places, counts = b.ops("Unique", 4, x, sorted=0)
    return [values, places, counts]


@lowering("com.microsoft::MatMulInteger16")
def matmul_of_shorts(b: Builder, left: Value, right: Value) -> Value:
    """MatMulInteger16(a, b) = a @ b in 32-bit integers"""
    dtype = types.UINT32 if left.dtype == right.dtype == types.UINT16 else types.INT32
    return left.cast(dtype) @ right.cast(dtype)


@rule("com.microsoft::ConvTransposeWithDynamicPads", fixes=[MISSING_OPERATOR], action="cut to size afterwards")
def cut_by_dynamic_pads(site: Site) -> Outcome:
    """ConvTransposeWithDynamicPads(x, w, pads) = ConvTranspose(x, w), less the pads"""
    b, (x, weights, *rest) = site.b, site.inputs
    y = b.op("ConvTranspose", x, weights, *rest[1:], **site.node.attrs)
    if not site.node.input(2) or site.node.attrs.get("auto_pad", "NOTSET") != "NOTSET":
        return y
    axes = x.rank - 2
    ends = b.vector(b.dims(y)[2:]) - b.slice(rest[0], axes, 2 * axes)
    return b.op("Slice", y, b.slice(rest[0], 0, axes), ends, list(range(2, x.rank)))


@lowering("com.microsoft::UnfoldTensor")
def unfold_tensor(b: Builder, x: Value, *, size: int, dim: int = -1, step: int = 1) -> Value:
    """UnfoldTensor(x)[…, i, …, j] = x[…, i · step + j, …]"""
    axis = dim % x.rank
    starts = b.arange((b.dim(x, axis) - size) / step + 1) * step
    return b.move_axis(b.gather(x, b.unfolded("Add", column(b, starts), b.arange(size)), axis), axis + 1, -1)


@lowering("com.microsoft::CDist")
def distances(b: Builder, left: Value, right: Value, *, metric: str = "sqeuclidean") -> Value:
    """CDist(a, b)[i, j] = |a[i]|² - 2 a[i] · b[j] + |b[j]|², or its root"""
    if metric not in ("sqeuclidean", "euclidean"):
        raise Declined(f"no form is known for its metric '{metric}'")
    columns = b.transpose(right, [1, 0])
    squares = (left @ columns) * -2 + b.along("ReduceSumSquare", left, [1]) + b.along("ReduceSumSquare", columns, [0])
    return b.op("Sqrt", b.op("Relu", squares)) if metric == "euclidean" else squares


@lowering("com.microsoft::Inverse", action="computed by elimination")
def inverse_by_elimination(b: Builder, x: Value, *, site: Site) -> Value:
    """Inverse(a) = the right half of [a | 1], once each column's largest unused row has cleared the others"""
    order = site.ranges.constant(x.shape[-1]) if x.rank >= 2 else None
    if order is None or not 0 < order <= MAX_INVERSE:
        raise Declined(f"its matrices are not of one size of at most {MAX_INVERSE} rows")
    count = b.product(b.dims(x)[:-2])
    unit = b.expand(b.constant(np.eye(order), types.FLOAT), [count, order, order])
    rows, pivots = b.concat([b.reshape(x.cast(types.FLOAT), [count, order, order]), unit], 2), []
    numbers, is_used = column(b, b.arange(order)), b.constant(False)
    for _ in range(order):
        first, rest = b.slice(rows, 0, 1, 2), b.slice(rows, 1, 2 * order, 2)
        pivots.append(b.op("ArgMax", b.where(is_used, -1.0, abs(first)), axis=1))
        is_pivot = b.equal(numbers, pivots[-1])
        row = b.along("ReduceSum", b.where(is_pivot, rest / b.where(is_pivot, first, 1.0), 0.0), [1])
        rows, is_used = stored(b, b.where(is_pivot, row, rest - first * row)), is_used | is_pivot
    inverse = b.op("GatherElements", rows, b.expand(b.concat(pivots, 1), [order]), axis=1)
    return b.reshape(inverse, b.dims(x)).cast(x.dtype)


@lowering("com.microsoft::CropAndResize", action="computed from gathered pixels")
def crop_and_resize(
    b: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    size: Value,
    *,
    mode: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    """CropAndResize(x)[r] = x at a grid of points from one corner of box r to the other; outside, a constant"""
    count, channels, *lengths = b.dims(x)
    table = b.reshape(b.transpose(x, [0, 2, 3, 1]), [b.product([count, *lengths]), channels])
    taps, are_inside = [], []
    for axis, length in enumerate(lengths):
        points, last = b.gather(size, axis).cast(types.INT64), (length - 1).cast(x.dtype)
        low, high = (b.slice(boxes, n, n + 1, 1) for n in (axis, axis + 2))
        numbers, gaps = b.arange(points).cast(x.dtype), (points - 1).cast(x.dtype)
        place = b.where(b.equal(numbers, gaps), high * last, low * last + numbers * ((high - low) * last / gaps))
        place = b.unsqueeze(b.where(gaps > 0, place, (low + high) * 0.5 * last), 2 - axis)
        are_inside.append((place >= 0) & (place <= last))
        place = b.where(are_inside[-1], place, 0.0)
        below = b.floor(place + 0.5 if mode == "nearest" else place)
        taps.append([below.cast(types.INT64), b.ceil(place).cast(types.INT64), column(b, place - below)])
    (top, bottom, down), (left, right, across) = taps

    def along_row(row: Value) -> Value:
        first = (column(b, images.cast(types.INT64), 2) * lengths[0] + row) * lengths[1]
        near = b.gather(table, first + left)
        return near if mode == "nearest" else near + (b.gather(table, first + right) - near) * across

    y = along_row(top) if mode == "nearest" else along_row(top) + (along_row(bottom) - along_row(top)) * down
    return b.transpose(b.where(column(b, are_inside[0] & are_inside[1]), y, extrapolation_value), [0, 3, 1, 2])


@lowering("Affine", "Scale", "ImageScaler")
def scale_and_shift(
    b: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0, scale: float = 1.0, bias: Sequence[float] = ()
) -> Value:
    """Affine(x) = alpha · x + beta; Scale and ImageScaler likewise, the latter with a shift for each channel"""
    return x * (alpha * scale) + (column(b, b.constant(bias, x.dtype), 2) if bias else beta)


@lowering("ScaledTanh", "ParametricSoftplus")
def scaled_activation(b: Builder, x: Value, *, site: Site, alpha: float = 1.0, beta: float = 1.0) -> Value:
    """ScaledTanh(x) = alpha · Tanh(beta · x); ParametricSoftplus likewise"""
    return b.op(site.node.op.removeprefix("Scaled").removeprefix("Parametric"), x * beta) * alpha


@lowering("Crop")
def crop(b: Builder, x: Value, *, border: Sequence[int], scale: Sequence[int] = ()) -> Value:
    """Crop = a Slice within the borders, or of a size from the first two"""
    left, top, right, bottom = border
    ends: list[Value | int] = (
        [top + scale[0], left + scale[1]] if scale else [b.dim(x, 2) - bottom, b.dim(x, 3) - right]
    )
    return b.op("Slice", x, [top, left], b.vector(ends), [2, 3])


@lowering("DynamicSlice", action=_RENAMED)
def dynamic_slice(b: Builder, x: Value, *limits: Value) -> Value:
    """DynamicSlice = Slice"""
    return b.op("Slice", x, *limits)
