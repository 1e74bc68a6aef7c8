"""Layers that make, retype, reshape and cut tensors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trtmend.engine.network.formulas.registry import Array, Dims, OutOfContract, along, formula, given


@formula("CONSTANT", moves_data=True)
def constant(*, weights: Array | None, shape: Dims) -> Array:
    return np.empty(shape) if 0 in shape or weights is None else weights.reshape(shape)


@formula("IDENTITY", moves_data=True)
@formula("CAST")
def identity(x: Array) -> Array:
    """Every result is converted to its tensor's type."""
    return x


@formula("SHAPE", moves_data=True)
def shape_of(x: Array) -> Array:
    return np.array(x.shape, np.int64)


@formula("ASSERTION")
def assertion(condition: Array, *, message: str) -> tuple[()]:
    if not condition.all():
        raise OutOfContract(message)
    return ()


@formula("FILL")
def fill(
    sizes: Array | None = None,
    first: Array | None = None,
    second: Array | None = None,
    *,
    operation: str,
    shape: Dims,
    alpha: float,
    beta: float,
) -> Array:
    """alpha + beta · index; or noise, uniform from alpha to beta, or normal with that mean and deviation."""
    shape, alpha, beta = given(sizes, shape), given(first, alpha), given(second, beta)
    if operation == "RANDOM_UNIFORM":
        return np.random.default_rng(0).uniform(alpha, beta, shape)
    if operation == "RANDOM_NORMAL":
        return np.random.default_rng(0).normal(alpha, beta, shape)
    result = np.full(shape, alpha)
    for axis, step in enumerate(np.broadcast_to(beta, len(shape))):
        result = result + along(np.arange(shape[axis]) * step, axis, len(shape))
    return result


@formula("SHUFFLE", moves_data=True)
def shuffle(
    x: Array,
    sizes: Array | None = None,
    *,
    first_transpose: Dims,
    reshape_dims: Dims | None,
    second_transpose: Dims,
    zero_is_placeholder: bool,
) -> Array:
    x = x.transpose(first_transpose[: x.ndim])
    shape = given(sizes, reshape_dims)
    if shape is not None:
        if zero_is_placeholder:
            shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
        if min(shape, default=0) < -1:
            raise OutOfContract(f"it reshapes to {list(shape)}")
        x = x.reshape(shape)
    return x.transpose(second_transpose[: x.ndim])


@formula("SQUEEZE", moves_data=True)
def squeeze(x: Array, axes: Array | None = None) -> Array:
    return x.squeeze(None if axes is None else tuple(axes.ravel()))


@formula("UNSQUEEZE", moves_data=True)
def unsqueeze(x: Array, axes: Array) -> Array:
    return np.expand_dims(x, tuple(axes.ravel()))


@formula("CONCATENATION", moves_data=True)
def concatenation(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


@formula("SELECT", moves_data=True)
def select(condition: Array, if_true: Array, if_false: Array) -> Array:
    return np.where(condition, if_true, if_false)


@formula("PADDING", moves_data=True)
def padding(x: Array, *, pre_padding_nd: Dims, post_padding_nd: Dims) -> Array:
    return padded(x, pre_padding_nd, post_padding_nd)


def padded(x: Array, before: Sequence[int], after: Sequence[int], value: float = 0) -> Array:
    """Pads the last axes; a negative amount cuts."""
    pairs = [(0, 0)] * (x.ndim - len(before)) + list(zip(before, after, strict=True))
    if max((*before, *after)) > 0:
        x = np.pad(x, np.maximum(pairs, 0), constant_values=value)
    return x[tuple(slice(max(-low, 0), size + min(high, 0)) for (low, high), size in zip(pairs, x.shape, strict=True))]


@formula("SLICE", moves_data=True)
def sliced(
    x: Array,
    starts: Array | None = None,
    sizes: Array | None = None,
    strides: Array | None = None,
    filler: Array | None = None,
    chosen_axes: Array | None = None,
    *,
    start: Dims,
    shape: Dims,
    stride: Dims,
    mode: str,
    axes: Dims | None = None,
) -> Array:
    """y[i] = x[start + i * stride] along each axis; `mode` says what lies outside x."""
    over = given(chosen_axes, axes) or range(x.ndim)
    cuts = list(zip(over, given(starts, start), given(sizes, shape), given(strides, stride), strict=False))
    result_shape = list(x.shape)
    for axis, _, size, _ in cuts:
        result_shape[axis] = size
    if min(result_shape, default=1) <= 0:
        return np.empty(result_shape, x.dtype)
    for axis, first, size, step in cuts:
        last = first + (size - 1) * step
        if 0 <= first < x.shape[axis] and 0 <= last < x.shape[axis]:
            # With a stride of 0 this keeps one element, which is broadcast below.
            stop = last + 1 if step >= 0 else last - 1
            x = x[(slice(None),) * (axis % x.ndim) + (slice(first, stop if stop >= 0 else None, step or 1),)]
        elif mode == "STRICT_BOUNDS":
            raise OutOfContract(f"it reads from {first} to {last} on axis {axis}, whose length is {x.shape[axis]}")
        else:
            x = _beyond_bounds(x, axis, first + np.arange(size) * step, mode, filler)
    return x if list(x.shape) == result_shape else np.broadcast_to(x, result_shape)


def _beyond_bounds(x: Array, axis: int, positions: Array, mode: str, filler: Array | None) -> Array:
    length = x.shape[axis]
    if mode == "FILL":
        border = np.zeros((), x.dtype) if filler is None else filler.reshape(()).astype(x.dtype)
        shape = list(x.shape)
        shape[axis] = 1
        bordered = np.concatenate([x, np.broadcast_to(border, shape)], axis)
        return bordered.take(np.where((positions >= 0) & (positions < length), positions, length), axis)
    if mode == "REFLECT":
        period = max(2 * length - 2, 1)
        positions = np.minimum(positions % period, -positions % period)
    return x.take(positions % length if mode == "WRAP" else positions.clip(0, length - 1), axis)


@formula("REVERSE_SEQUENCE", moves_data=True)
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int, sequence_axis: int) -> Array:
    steps, ends = along(np.arange(x.shape[sequence_axis]), sequence_axis, x.ndim), along(lengths, batch_axis, x.ndim)
    return np.take_along_axis(x, np.where(steps < ends, ends - 1 - steps, steps), sequence_axis)
