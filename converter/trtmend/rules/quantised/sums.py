"""Integer sums of products, exactly.

TensorRT gives such sums as float32, which is exact up to 2^24. A longer sum is cut into parts that stay below that,
and the parts are added as integers. Factors of one byte are exact in TF32 too.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from trtmend.analysis.quantised import is_fixed
from trtmend.analysis.ranges import Ranges
from trtmend.model import types
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rules.quantised.grid import centred_zero
from trtmend.rules.quantised.integers import array_of, signed, to_float, to_int8
from trtmend.rules.quantised.windows import Windows

EXACT = 1 << 24
_BYTE = 128  # the largest magnitude of an int8
_MOST_SLICES = 16


def _as_float(x: Value) -> Value:
    return to_float(x) if x.dtype == types.INT8 else x


def _is_short_enough(weights: Value, axes: tuple[int, ...]) -> bool:
    """Whether constant int8 weights, times any int8 values, keep their sums over these axes exact."""
    if weights.dtype != types.INT8 or not is_fixed(weights.tensor):
        return False
    return _BYTE * int(np.abs(array_of(weights).astype(np.int16)).sum(axes, np.int64).max(initial=0)) <= EXACT


def exact_matmul(x: Value, y: Value, ranges: Ranges, dtype: int = types.INT32, largest: int = _BYTE**2) -> Value:
    """MatMul as int32 or int64. Operands are int8 or whole floats, and no product of two is above `largest`."""
    b, step, axis = x.b, EXACT // largest, max(y.rank - 2, 0)
    depth = y.shape[axis] if isinstance(y.shape[axis], int) else x.shape[-1]
    if (x.dtype == types.INT8 and _is_short_enough(y, (axis,))) or ranges.at_least(step, depth):
        return (_as_float(x) @ _as_float(y)).cast(dtype)
    if not isinstance(depth, int) or depth > _MOST_SLICES * step:
        return _in_batched_parts(_as_float(x), _as_float(y), step, dtype)
    parts = [
        _as_float(b.slice(x, start, start + step, -1)) @ _as_float(b.slice(y, start, start + step, axis))
        for start in range(0, depth, step)
    ]
    return functools.reduce(operator.add, (part.cast(dtype) for part in parts))


def _in_batched_parts(x: Value, y: Value, step: int, dtype: int) -> Value:
    b, squeezed = x.b, _vector_axes(x, y)
    x, y = _as_matrices(x, y)
    count = (b.dim(x, -1) + (step - 1)) / step
    missing = count * step - b.dim(x, -1)
    x = b.reshape(b.pad(x, -1, 0, missing), [*b.dims(x)[:-1], count, step])
    y = b.reshape(b.pad(y, -2, 0, missing), [*b.dims(y)[:-2], count, step, b.dim(y, -1)])
    parts = (b.move_axis(x, x.rank - 2, x.rank - 3) @ y).cast(dtype)
    return b.along("Squeeze", b.along("ReduceSum", parts, [parts.rank - 3], keepdims=0), squeezed)


def _vector_axes(x: Value, y: Value) -> list[int]:
    """The axes of a product that it has only because `_as_matrices` added them."""
    return [axis for axis, operand in ((-2, x), (-1, y)) if operand.rank == 1]


def _as_matrices(x: Value, y: Value) -> tuple[Value, Value]:
    return x.b.unsqueeze(x, 0) if x.rank == 1 else x, y.b.unsqueeze(y, 1) if y.rank == 1 else y


def _sums(x: Value, axes: tuple[int, ...]) -> Value:
    """Of int8 values, as int32 of the same rank."""
    if is_fixed(x.tensor):
        return x.b.constant(array_of(x).sum(axes, np.int32, keepdims=True))
    return x.b.along("ReduceSum", to_float(x).cast(types.INT32), axes)


def _zero(zero: Value | None, x: Value) -> Value | None:
    point = centred_zero(x.b, zero, x.dtype)
    return None if point is None else point.cast(types.INT32)


def by_rows(factors: Value) -> Value:
    """A vector of factors belongs to the rows of a left operand."""
    return factors.b.unsqueeze(factors, 1) if factors.rank == 1 else factors


def integer_matmul(x: Value, x_zero: Value | None, w: Value, w_zero: Value | None, ranges: Ranges) -> Value:
    """(x - x_zero) @ (w - w_zero) in int32, for operands of one byte."""
    b, a, c, squeezed = x.b, _zero(x_zero, x), _zero(w_zero, w), _vector_axes(x, w)
    x, w = _as_matrices(signed(x), signed(w))
    y = exact_matmul(x, w, ranges)
    if a is not None:
        columns = _sums(w, (w.rank - 2,))
        y = y - by_rows(a) * (columns if c is None else columns - c * b.dim(w, -2).cast(types.INT32))
    return b.along("Squeeze", y if c is None else y - c * _sums(x, (x.rank - 1,)), squeezed)


def integer_conv(x: Value, x_zero: Value | None, w: Value, w_zero: Value | None, attrs: dict[str, Any]) -> Value:
    """Conv(x - x_zero, w - w_zero) in int32, for operands of one byte."""
    b, a, c = x.b, _zero(x_zero, x), _zero(w_zero, w)
    x, w, windows = signed(x), signed(w), Windows.of(attrs, w)
    if a is not None and windows.has_padding:
        x = to_int8(windows.padded(to_float(x), a.cast(types.FLOAT)))
        windows = Windows.of(windows.unpadded, w)
    y = _exact_conv(x, w, windows)
    c = None if c is None else windows.along_channels(c)
    if a is not None:
        kernels = windows.along_channels(_sums(w, tuple(range(1, w.rank))))
        y = y - a * (kernels if c is None else kernels - c * math.prod(windows.kernels[1:]))
    return y if c is None else y - c * windows.for_each_kernel(_exact_conv(x, b.constant(windows.ones()), windows))


def _exact_conv(x: Value, w: Value, windows: Windows) -> Value:
    b, channels, taps = x.b, windows.kernels[1], math.prod(windows.kernels[2:])

    def conv(x: Value, w: Value) -> Value:
        # Rounded, because a float kernel may work in another basis, such as Winograd's.
        return b.op("Round", b.op("Conv", to_float(x), to_float(w), **windows.attrs)).cast(types.INT32)

    step = EXACT // (_BYTE**2 * taps)
    if channels <= step or _is_short_enough(w, tuple(range(1, w.rank))):
        return conv(x, w)
    if step == 0:
        raise Declined(f"its sums over a window of more than {EXACT // _BYTE**2:,} positions would not be exact")
    grouped = np.arange(windows.groups * channels).reshape(windows.groups, channels)
    parts = [
        conv(b.gather(x, grouped[:, start : start + step].ravel(), 1), b.slice(w, start, start + step, 1))
        for start in range(0, channels, step)
    ]
    return functools.reduce(operator.add, parts)
