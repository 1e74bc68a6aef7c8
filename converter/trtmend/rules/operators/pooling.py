"""Pooling, one axis at a time, and its inverse."""

from __future__ import annotations

import math

import numpy as np

from trtmend.legality.operators import UNSUPPORTED_FORM
from trtmend.model import types
from trtmend.model.graph import Node
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rules.operators.common import ceil_div, column, every, zeros
from trtmend.rules.operators.scatter import scattered_rows
from trtmend.rules.operators.windows import Windows, steps_of, windows_of
from trtmend.targets.forms import MAX_WINDOW


@rule("MaxPool", "AveragePool", "LpPool", fixes=[UNSUPPORTED_FORM], action="pooled one axis at a time")
def pool_by_axes(site: Site) -> Outcome:
    """pool(x) = pool along each axis in turn, where dilation d is a plain pool down the axis folded in rows of d"""
    b, node, [x] = site.b, site.node, site.inputs
    axes, y = _windows(site), x.cast(types.FLOAT)
    if node.op == "MaxPool":
        if any(tensor.consumers or tensor.exits for tensor in node.outputs[1:] if tensor.name):
            raise Declined("its indices are used")
        if any(axis.dilation > 1 for axis in axes):  # ONNX Runtime's plain pool gives the lowest float for -inf
            greatest = _pooled(b, "MaxPool", _without_nan(b, y) * 0.5, axes) * 2.0
        else:
            greatest = _pooled(b, "MaxPool", _without_nan(b, y), axes)
        first = _first_of_each(b, y, axes)
        return Replacement({node.outputs[0]: b.where(b.op("IsNaN", first), first, greatest).cast(x.dtype)})
    if node.op == "LpPool":
        p = float(node.attrs.get("p", 2))
        if p < 1:
            raise Declined(f"p = {p:g} is no norm")
        sums = _pooled(b, "AveragePool", b.op("Pow", abs(y), p), axes) * float(math.prod(node.attrs["kernel_shape"]))
        return b.op("Pow", sums, 1 / p).cast(x.dtype)
    factor, counts_pads = b.constant(1.0), node.attrs.get("count_include_pad")
    if counts_pads and any(axis.dilation > 1 and _may_overhang(node, axis) for axis in axes):
        raise Declined("ONNX Runtime and the standard divide a last window that passes the padding differently")
    for axis in axes:
        first, end = axis.taps_within(*((-axis.before, axis.length + axis.after) if counts_pads else (0, axis.length)))
        factor = column(b, factor) * (axis.taps.cast(types.FLOAT) / b.maximum(end - first, 1).cast(types.FLOAT))
    return (_pooled(b, "AveragePool", y, axes) * factor).cast(x.dtype)


def _without_nan(b: Builder, x: Value) -> Value:
    """ONNX Runtime passes over a NaN, unless that is the first element of its window."""
    return b.where(b.op("IsNaN", x), -math.inf, x)


def _first_places(b: Builder, axis: Windows) -> Value:
    return b.clip(axis.starts + axis.taps_within(0, axis.length)[0] * axis.dilation, 0, axis.length - 1)


def _first_of_each(b: Builder, x: Value, axes: list[Windows]) -> Value:
    for position, axis in enumerate(axes, 2):
        x = b.gather(x, _first_places(b, axis), position)
    return x


def _may_overhang(node: Node, axis: Windows) -> bool:
    beyond = ((axis.count - 1) * axis.stride + axis.span - axis.before - axis.length - axis.after).constant
    return bool(node.attrs.get("ceil_mode")) and axis.stride > 1 and (beyond is None or int(beyond) > 0)


def _windows(site: Site) -> list[Windows]:
    b = site.b
    kernel = [b.constant(taps) for taps in site.node.attrs["kernel_shape"]]
    return windows_of(b, site.node, b.dims(site.inputs[0])[2:], kernel)


def _pooled(b: Builder, op: str, x: Value, axes: list[Windows]) -> Value:
    for position, axis in enumerate(axes, 2):
        x = _pooled_along(b, op, x, position, axis)
    return x


def _pooled_along(b: Builder, op: str, x: Value, position: int, axis: Windows) -> Value:
    shape, sizes, taps = x.shape, b.dims(x), int(axis.taps.constant or 0)
    outer, inner = b.product(sizes[:position]), b.product(sizes[position + 1 :])
    shared = math.gcd(axis.stride, axis.dilation)
    stride, dilation = axis.stride // shared, axis.dilation // shared
    rows = ceil_div(b.maximum((axis.count - 1) * stride, 0) + 1, dilation) + (taps - 1)
    needed = rows * axis.dilation
    x = b.reshape(x, [outer, axis.length, inner])
    after = b.maximum(needed - axis.before - axis.length, 0)
    if not (axis.before.constant == 0 and after.constant == 0):
        x = b.pad(x, 1, axis.before, after, -math.inf if op == "MaxPool" else 0.0)
    # ONNX Runtime lets only the first axis be empty, as the axes that are pooled already may be.
    is_filled = all(isinstance(size, int) and size for size in shape[2:position])
    planes: list[Value | int] = [sizes[0], b.product(sizes[1:position])] if is_filled else [outer, 1]
    x = b.reshape(every(b, x, 0, needed, shared, 1), [*planes, rows, inner * dilation])
    native_stride = stride if dilation == 1 else 1
    if taps <= MAX_WINDOW:
        y = b.op(op, x, kernel_shape=[taps, 1], strides=[native_stride, 1])
    else:  # a pool over three axes may be larger
        y = b.op(op, b.unsqueeze(x, 4), kernel_shape=[taps, 1, 1], strides=[native_stride, 1, 1])
    y = b.reshape(y, [outer, b.dim(y, 2) * dilation, inner])
    step = stride // native_stride
    y = every(b, y, 0, axis.count * step, step, 1)
    return b.reshape(y, [*sizes[:position], axis.count, *sizes[position + 1 :]])


@rule("MaxPool", fixes=[UNSUPPORTED_FORM], action="computed by ArgMax over gathered windows, one axis at a time")
def max_pool_with_indices(site: Site) -> Outcome:
    """MaxPool(x) = x at the ArgMax of each window, from the last axis to the first; each winner carries its index"""
    b, node, [x] = site.b, site.node, site.inputs
    axes, sizes = _windows(site), b.dims(x)
    planes, lengths = sizes[0] * sizes[1], sizes[2:]
    # With the planes last, each gather copies whole rows.
    y = b.move_axis(b.reshape(_without_nan(b, x.cast(types.FLOAT)), [planes, *lengths]), 0, -1)
    index, first_index = None, b.constant(0)
    for position, axis in reversed(list(enumerate(axes))):
        trailing = len(axes) - position
        first, end = (column(b, axis.starts + tap * axis.dilation) for tap in axis.taps_within(0, axis.length))
        # A tap in the padding reads the window's nearest real element again.
        table = b.clip(b.clip(axis.positions, first, end - axis.dilation), 0, axis.length - 1)
        tap = b.op("ArgMax", b.gather(y, table, position), axis=position + 1, keepdims=0)
        source = tap * axis.dilation + column(b, axis.starts, trailing)
        source = b.maximum(source, column(b, b.gather(table, 0, 1), trailing))
        source = b.minimum(source, axis.length - 1)
        y = b.op("GatherElements", y, source, axis=position)
        pitch = b.product(lengths[:position] if node.attrs.get("storage_order") else lengths[position + 1 :])
        offset, first_index = source * pitch, column(b, _first_places(b, axis) * pitch, trailing - 1) + first_index
        index = offset if index is None else offset + b.op("GatherElements", index, source, axis=position)
    assert index is not None
    shape = [*sizes[:2], *(axis.count for axis in axes)]
    y, index = (b.reshape(b.move_axis(result, -1, 0), shape) for result in (y, index))
    first = _first_of_each(b, x.cast(types.FLOAT), axes)
    starts_with_nan = b.op("IsNaN", first)
    plane_starts = column(b, b.reshape(b.arange(planes) * b.product(lengths), sizes[:2]), len(axes))
    results = [
        b.where(starts_with_nan, first, y).cast(x.dtype),
        b.where(starts_with_nan, first_index, index) + plane_starts,
    ]
    return results[: len(node.outputs)]


@lowering("MaxUnpool", action="scattered into zeros")
def unpool_by_scatter(
    b: Builder,
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    site: Site,
) -> Value:
    """MaxUnpool(x, indices) = zeros, with x at these flat indices; where one repeats, the last value wins"""
    sizes, rank = b.dims(x), len(kernel_shape)
    strides, _, pads = steps_of(site.node, rank)
    if output_shape is None:
        spread = zip(sizes[2:], strides, kernel_shape, pads, pads[rank:], strict=False)
        shape = [*sizes[:2], *((size - 1) * step + (taps - low - high) for size, step, taps, low, high in spread)]
    else:
        shape = [b.gather(output_shape, axis) for axis in range(x.rank)]
    count, places = b.product(sizes), b.product(shape)
    targets, values = b.reshape(indices, [count]), b.reshape(x, [count])
    if _never_repeat(indices):
        return b.reshape(b.op("ScatterND", zeros(b, [places], x.dtype), column(b, targets), values), shape)
    table = zeros(b, [places, 1], x.dtype)
    return b.reshape(scattered_rows(site, table, targets, column(b, values), "none"), shape)


def _never_repeat(indices: Value) -> bool:
    """As those of a MaxPool whose windows do not overlap."""
    maker = indices.tensor.producer
    if indices.constant is not None:
        return len(np.unique(indices.constant)) == indices.constant.size
    if maker is None or maker.origin.op != "MaxPool" or maker.origin.proto is None:
        return False
    lists = {attribute.name: list(attribute.ints) for attribute in maker.origin.proto.attribute}
    ones = [1] * len(lists["kernel_shape"])
    axes = zip(lists["kernel_shape"], lists.get("strides", ones), lists.get("dilations", ones), strict=True)
    return all((taps - 1) * dilation < stride for taps, stride, dilation in axes)
