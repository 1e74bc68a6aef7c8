"""AffineGrid, and GridSample over any number of axes and of any type."""

from __future__ import annotations

import itertools

import numpy as np

from trtmend.legality.misread.attributes import CUBIC_SAMPLING
from trtmend.legality.operators import UNSUPPORTED_FORM
from trtmend.legality.operators.operands import OPERAND_TYPE
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rules.operators.common import at_least_float, column, in_computing_type

Tap = tuple[Value, Value]  # a position along one axis, and its weight
_KEYS = -0.75


# ONNX's body takes Ranges of floats, whose lengths rounding may change, and gives NaN on an axis of length 1.
@lowering("AffineGrid", action="computed as a sum of one term for each axis")
def grid_by_axes(b: Builder, theta: Value, size: Value, *, align_corners: int) -> Value:
    """AffineGrid(θ)[n, …, y, x] = θ[n, :, 0] · x + θ[n, :, 1] · y + … + θ[n, :, -1], for coordinates from -1 to 1"""
    rank = size.shape[0] - 2
    if not isinstance(rank, int):
        raise Declined("the rank of its grid is not fixed")
    *factors, grid = (
        b.unsqueeze(b.gather(at_least_float(theta), place, 2), *range(1, rank + 1)) for place in range(rank + 1)
    )
    for place, factor in reversed(list(enumerate(factors))):
        length = b.gather(size, rank + 1 - place)
        # From the far end, since ONNX Runtime aligns a single point with that corner.
        steps, count = (length - 1 - b.arange(length)).cast(grid.dtype) * 2.0, length.cast(grid.dtype)
        coordinates = 1.0 - (steps / b.maximum(count - 1.0, 1.0) if align_corners else (steps + 1.0) / count)
        grid = grid + factor * column(b, coordinates, place + 1)
    return grid.cast(theta.dtype)


@lowering("GridSample", fixes=[UNSUPPORTED_FORM, OPERAND_TYPE, CUBIC_SAMPLING], action="computed from gathered corners")
def sample_by_gathers(b: Builder, x: Value, grid: Value, *, align_corners: int, mode: str, padding_mode: str) -> Value:
    """GridSample(x, grid) = Σ weight · x[corner] over the corners of each point's cell; nearest has one corner"""
    mode = mode.removeprefix("bi")
    if mode != "nearest" and (mode not in ("linear", "cubic") or x.dtype not in types.FLOATS):
        raise Declined(f"no form is known for {mode} sampling of {types.name(x.dtype)}")
    (batch, channels, *lengths), (_, *counts, _) = b.dims(x), b.dims(grid)
    points = b.reshape(grid.cast(types.FLOAT), [batch, b.product(counts), len(lengths)])
    # With the channels last, each gather copies whole rows.
    volume = b.product(lengths)
    rows = b.transpose(b.reshape(in_computing_type(x), [batch, channels, volume]), [0, 2, 1])
    rows = b.pad(b.reshape(rows, [batch * volume, channels]), 0, 0, 1)
    taps = [
        _taps(
            b, b.gather(points, len(lengths) - 1 - axis, 2), length.cast(types.FLOAT), mode, align_corners, padding_mode
        )
        for axis, length in enumerate(lengths)
    ]
    terms = [_corner(b, rows, corner, batch, lengths) for corner in itertools.product(*taps)]
    y = b.transpose(sum(terms[1:], terms[0]), [0, 2, 1])
    return b.reshape(y, [batch, channels, *counts]).cast(x.dtype)


def _taps(b: Builder, coordinate: Value, size: Value, mode: str, align_corners: int, padding_mode: str) -> list[Tap]:
    position = (coordinate + 1.0) / 2.0 * (size - 1.0) if align_corners else ((coordinate + 1.0) * size - 1.0) / 2.0
    if mode == "cubic":  # it pads each tap, and the others the point
        below = b.floor(position)
        return [
            (_padded(b, below + float(step), size, align_corners, padding_mode), _cubic(position - below, step))
            for step in range(-1, 3)
        ]
    position = _padded(b, position, size, align_corners, padding_mode)
    if mode == "nearest":
        return [(b.op("Round", position), b.constant(1.0))]
    below = b.floor(position)
    return [(below, below + 1.0 - position), (below + 1.0, position - below)]


def _cubic(fraction: Value, step: int) -> Value:
    """Keys' kernel, for the tap that lies `step` past the pixel below the point."""
    distance = abs(fraction - float(step))
    if step in (0, 1):
        return ((_KEYS + 2) * distance - (_KEYS + 3)) * distance * distance + 1.0
    return (((distance - 5.0) * distance + 8.0) * distance - 4.0) * _KEYS


def _padded(b: Builder, position: Value, size: Value, align_corners: int, padding_mode: str) -> Value:
    if padding_mode == "zeros":
        return b.clip(position, -2.0, size + 1.0)
    if padding_mode == "reflection":
        low, span = (0.0, b.maximum(size - 1.0, 1.0)) if align_corners else (-0.5, size)
        folded = position - b.floor((position - low) / (span * 2.0)) * (span * 2.0)
        position = b.minimum(folded, (span + low) * 2.0 - folded)
    return b.clip(position, 0.0, size - 1.0)


def _corner(b: Builder, rows: Value, corner: tuple[Tap, ...], batch: Value, lengths: list[Value]) -> Value:
    """A corner outside the data reads the last row, which is zeros."""
    row, inside, weight = b.unsqueeze(b.arange(batch), 1), b.constant(True), b.constant(1.0)
    for (position, share), length in zip(corner, lengths, strict=True):
        index = position.cast(types.INT64)
        row, inside, weight = row * length + index, inside & (index > -1) & (index < length), weight * share
    values = b.gather(rows, b.where(inside, row, b.dim(rows, 0) - 1))
    return values if weight.constant is not None and np.all(weight.constant == 1) else values * b.unsqueeze(weight, 2)
