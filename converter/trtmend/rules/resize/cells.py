"""Antialiased shrinking that reads each pixel once.

The windows of neighbouring outputs overlap, and their starts cut the axis into cells. A window is 2·radius cells in a
row, so one small matrix product for each cell gives its share of every output that it belongs to. No output reads a
pixel outside its own window, so a NaN spreads no further than in the operator.
"""

from __future__ import annotations

from trtmend.analysis.coordinates import FILTER_RADIUS, filter_weight
from trtmend.analysis.resize import Axis, Form
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rules.resize.geometry import Sampling

_STEPS_BY_SCALE = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric")


def suits_cells(form: Form, axis: Axis) -> bool:
    """The outputs must lie one filter step apart, and a cell must be worth a product."""
    if not form.antialias or form.mapping not in _STEPS_BY_SCALE or axis.enlarges:
        return False
    if isinstance(axis.length, int) and isinstance(axis.resized, int):
        return 0 < 2 * axis.resized <= axis.length
    return axis.scale <= 0.5 if axis.scale else form.follows_onnxruntime or form.policy == "stretch"


def filter_by_cells(b: Builder, data: Value, form: Form, sampling: Sampling, has_long_rows: bool) -> Value:
    """Without long rows after the axis, it is first moved to the front, which makes them long."""
    axis = sampling.index if has_long_rows else 0
    data = b.move_axis(data, sampling.index, axis)
    sizes, outputs = b.dims(data), b.dim(sampling.x, 0)
    outer, inner = b.product(sizes[:axis]), b.product(sizes[axis + 1 :])
    taps, weights, shares = _tables(b, form, sampling)
    cells = b.gather(b.reshape(data, [outer, sampling.length, inner]), taps, 1)
    partial = b.reshape(weights @ cells, [outer, b.dim(weights, 0) * b.dim(weights, 1), inner])
    y = b.along("ReduceSum", b.gather(partial, shares, 1), [2], keepdims=0)
    sums = b.reshape(b.along("ReduceSum", weights, [2]), [b.dim(partial, 1)])
    total = b.along("ReduceSum", b.gather(sums, shares), [1])
    y = y / b.where(b.equal(total, 0), 1, total)
    return b.move_axis(b.reshape(y, [*sizes[:axis], outputs, *sizes[axis + 1 :]]), axis, sampling.index)


def _tables(b: Builder, form: Form, sampling: Sampling) -> tuple[Value, Value, Value]:
    """The pixels of each cell, its weights as each part of a window, and the parts that make up each output.

    Where a dynamic axis turns out not to shrink, windows share no cells, and each has one for every pixel.
    """
    radius, x, outputs = FILTER_RADIUS[form.mode], sampling.x, b.dim(sampling.x, 0)
    parts, last = 2 * radius, sampling.length.cast(types.FLOAT) - 1
    shrinks = outputs < sampling.length
    advance = parts - b.clip(sampling.length - outputs, 0, 1) * (parts - 1)  # cells from one window to the next
    shrink = b.where(shrinks, sampling.scale, 1)
    cell = b.arange((outputs - 1) * advance + parts)

    def start_of(index: Value) -> Value:
        shared = b.floor(b.gather(x, 0) + (index - radius).cast(types.FLOAT) / shrink)
        own = b.floor(b.gather(x, b.minimum(index / parts, outputs - 1))) + (index % parts - radius).cast(types.FLOAT)
        return b.unsqueeze(b.where(shrinks, shared, own) + 1, 1)

    start = start_of(cell)
    end = b.where(shrinks, start_of(cell + 1), start + 1)
    width = b.floor(1.001 / b.minimum(sampling.scale, 1)).cast(types.INT64) + 1  # rounding may widen a cell
    taps = start + b.arange(width).cast(types.FLOAT)
    counts = (taps < end) & ~((taps < 0) | (taps > last)) if form.exclude_outside else taps < end
    owners = b.clip((b.unsqueeze(cell, 1) - b.arange(parts)) / advance, 0, outputs - 1)
    distance = abs((b.unsqueeze(taps, 1) - b.unsqueeze(b.gather(x, owners), 2)) * shrink)
    weights = b.where(b.unsqueeze(counts, 1), filter_weight(b, form.mode, form.cubic_a, distance), 0)
    shares = (b.unsqueeze(b.arange(outputs) * advance, 1) + b.arange(parts)) * parts + b.arange(parts)
    return b.clip(b.minimum(taps, end - 1), 0, last).cast(types.INT32), weights, shares
