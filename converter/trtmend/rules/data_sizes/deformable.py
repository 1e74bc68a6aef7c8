"""DeformConv."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trtmend.legality.misread.plugins import SWAPPED_AXES
from trtmend.legality.operators import UNSUPPORTED_FORM
from trtmend.legality.problem import MISSING_OPERATOR
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering


@lowering(
    "DeformConv",
    fixes=[MISSING_OPERATOR, UNSUPPORTED_FORM, SWAPPED_AXES],
    action="computed as a GridSample and a 1x1 Conv",
)
def deform_conv(
    b: Builder,
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    dilations: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0, 0, 0),
    strides: Sequence[int] = (1, 1),
    kernel_shape: Sequence[int] = (),
) -> Value:
    """DeformConv(x, w, Δ, b, m) = Conv1x1(m · GridSample(x, the taps of each window + Δ), w) + b"""
    kernel = kernel_shape or (weights.tensor.static_shape or ())[2:]
    if x.rank != 4 or len(kernel) != 2:
        raise Declined("only two spatial axes with a fixed kernel are known")
    (count, channels, *lengths), (rows, columns) = b.dims(x), b.dims(offsets)[2:]
    taps, images = kernel[0] * kernel[1], count * offset_group
    shifts = b.reshape(offsets.cast(types.FLOAT), [images, taps, 2, rows, columns])
    grid = []
    for axis, (length, outputs) in enumerate(zip(lengths, (rows, columns), strict=True)):
        in_window = (np.indices(kernel)[axis] * dilations[axis] - pads[axis]).astype(np.float32).reshape(taps, 1, 1)
        windows = b.unsqueeze((b.arange(outputs) * strides[axis]).cast(types.FLOAT), 1 - axis)
        position = b.gather(shifts, axis, 2) + (windows + in_window)
        grid.append((position * 2 + 1) / length.cast(types.FLOAT) - 1)
    points = b.reshape(b.stack(grid[::-1], 4), [images, taps, rows * columns, 2])
    planes = b.reshape(x.cast(types.FLOAT), [images, channels / offset_group, *lengths])
    sampled = b.op("GridSample", planes, points).cast(x.dtype)
    if mask is not None:
        sampled = sampled * b.reshape(mask, [images, 1, taps, rows * columns])
    filters, inputs = b.dims(weights)[:2]
    unfolded = b.reshape(sampled, [count, channels * taps, rows, columns])
    flat = b.reshape(weights, [filters, inputs * taps, 1, 1])
    return b.op("Conv", unfolded, flat, *([] if bias is None else [bias]), group=group, kernel_shape=[1, 1])
