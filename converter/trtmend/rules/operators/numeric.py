"""Functions and scans that have no function body in the standard."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from trtmend.legality.operators import UNSUPPORTED_FORM
from trtmend.legality.operators.operands import COMPUTED_AXES
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Site
from trtmend.rules.operators.common import at_least_float, column, stored

MAX_DETERMINANT = 32  # each row takes a step of about twenty nodes


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        result = result * x + coefficient
    return result


# A series, because a compiler may simplify the usual (1 + x) - 1 away.
@lowering("Expm1", action="computed with a series near 0, and with Exp elsewhere")
def expm1_by_series(b: Builder, x: Value) -> Value:
    """Expm1(x) = x · (1 + x/2! + … + x⁷/8!) for |x| < 1/2, else exp(x) - 1"""
    wide = x.cast(types.FLOAT)
    near = wide * _polynomial(wide, [1 / math.factorial(n) for n in range(1, 9)])
    return b.where(abs(wide) < 0.5, near, b.op("Exp", wide) - 1.0).cast(x.dtype)


@lowering("Log1p", action="computed with a series near 0, and with Log elsewhere")
def log1p_by_series(b: Builder, x: Value) -> Value:
    """Log1p(x) = 2s · (1 + s²/3 + … + s¹⁴/15) with s = x / (2 + x) for |x| < 1/2, else log(1 + x)"""
    wide = x.cast(types.FLOAT)
    doubled = wide / (wide * 0.5 + 1.0)
    near = doubled * _polynomial(doubled * doubled * 0.25, [1 / n for n in range(1, 16, 2)])
    return b.where(abs(wide) < 0.5, near, b.op("Log", wide + 1.0)).cast(x.dtype)


def along_chosen_axis(b: Builder, x: Value, axis: Value, along: Callable[[int], Value]) -> Value:
    """For an operator that keeps the shape: if the axis comes at run time, every one is computed."""
    if x.rank == 0:
        raise Declined("its input has no axis")
    if axis.constant is not None:
        return along(axis.constant.item() % x.rank)
    chosen, result = b.scalar(axis) % x.rank, along(0)
    for other in range(1, x.rank):
        result = b.where(b.equal(chosen, other), along(other), result)
    return result


@lowering("CumSum", fixes=[COMPUTED_AXES], action="computed along every axis, of which the input picks one")
def cumsum_along_any_axis(b: Builder, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    """CumSum(x, axis) = Where(axis = 0, CumSum(x, 0), Where(axis = 1, CumSum(x, 1), …))"""
    return along_chosen_axis(b, x, axis, lambda own: b.op("CumSum", x, own, exclusive=exclusive, reverse=reverse))


@lowering("Det", action="computed by Gaussian elimination")
def determinant_by_elimination(b: Builder, x: Value, *, site: Site) -> Value:
    """Det(a) = ±pivot · Det(the rest of a, less multiples of the pivot's row), with the largest pivot in the column"""
    if x.rank < 2:
        raise Declined("its input is no matrix")
    order = site.ranges.constant(x.shape[-1])
    if order is None or order > MAX_DETERMINANT:
        raise Declined(f"its matrices are not of one size of at most {MAX_DETERMINANT} rows")
    batch = b.dims(x)[:-2]
    count = b.product(batch)
    rest, result = b.reshape(x.cast(types.FLOAT), [count, order, order]), b.full([count, 1, 1], 1, types.FLOAT)
    for size in range(order, 1, -1):
        place = b.op("ArgMax", abs(b.slice(rest, 0, 1, 2)), axis=1)
        row = b.op("GatherElements", rest, b.expand(place, [size]), axis=1)
        others = b.where(
            b.equal(column(b, b.arange(size - 1) + 1), place), b.slice(rest, 0, 1, 1), b.slice(rest, 1, size, 1)
        )
        pivot = b.slice(row, 0, 1, 2)
        result = result * b.where(place > 0, -pivot, pivot)
        multiples = b.slice(others, 0, 1, 2) / b.where(b.equal(pivot, 0.0), 1.0, pivot)
        rest = stored(b, b.slice(others - multiples * row, 1, size, 2))
    return b.reshape(result * rest if order else result, batch).cast(x.dtype)


@lowering("LRN", fixes=[UNSUPPORTED_FORM], action="computed with a pool over the channels")
def response_by_pooling(b: Builder, x: Value, *, alpha: float, beta: float, bias: float, size: int) -> Value:
    """LRN(x) = x / (bias + alpha · AveragePool(x², over `size` channels))^beta"""
    wide, sizes = at_least_float(x), b.dims(x)
    squares = b.reshape(wide * wide, [sizes[0], 1, sizes[1], b.product(sizes[2:])])
    means = b.op("AveragePool", b.pad(squares, 2, (size - 1) // 2, size // 2), kernel_shape=[size, 1])
    return (wide / b.op("Pow", b.reshape(means, sizes) * alpha + bias, beta)).cast(x.dtype)


@lowering("BatchNormalization", fixes=[UNSUPPORTED_FORM], action="computed from the statistics of the batch")
def normalise_by_batch(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    running_mean: Value,
    running_variance: Value,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
) -> list[Value]:
    """y = (x - mean) / sqrt(variance + epsilon) · scale + bias; running ← running · momentum + new · (1 - momentum)"""
    wide, axes = at_least_float(x), [0, *range(2, x.rank)]

    def spread(per_channel: Value) -> Value:
        return column(b, per_channel.cast(wide.dtype), x.rank - 2)

    def updated(running: Value, new: Value) -> Value:
        return (running.cast(wide.dtype) * momentum + new * (1 - momentum)).cast(running.dtype)

    mean = b.along("ReduceMean", wide, axes, keepdims=0)
    centred = wide - spread(mean)
    variance = b.along("ReduceMean", centred * centred, axes, keepdims=0)
    y = centred / spread(b.op("Sqrt", variance + epsilon)) * spread(scale) + spread(bias)
    return [y.cast(x.dtype), updated(running_mean, mean), updated(running_variance, variance)]
