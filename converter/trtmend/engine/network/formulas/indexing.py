"""Layers that read or write at given indices. A negative index counts from the end; NumPy rejects one out of range."""

from __future__ import annotations

import numpy as np

from trtmend.engine.network.formulas.registry import Array, OutOfContract, along, arbitrary, formula


def _element_index(indices: Array, axis: int) -> tuple[Array, ...]:
    """Each element's own subscripts, with the one for `axis` replaced by its value."""
    subscripts: list[Array] = list(np.indices(indices.shape, sparse=True))
    subscripts[axis] = indices
    return tuple(subscripts)


def _tuple_index(indices: Array, batch_rank: int = 0) -> tuple[Array, ...]:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_rank]
    return (*batches, *np.moveaxis(indices, -1, 0))


@formula("GATHER", moves_data=True)
def gather(x: Array, indices: Array, *, mode: str, axis: int, num_elementwise_dims: int) -> Array:
    if mode == "ELEMENT":
        return x[_element_index(indices, axis)]
    if mode == "ND":
        return x[_tuple_index(indices, num_elementwise_dims)]
    if num_elementwise_dims:
        [count] = np.broadcast_shapes(x.shape[:1], indices.shape[:1])
        return np.stack([x[row % len(x)].take(indices[row % len(indices)], axis - 1) for row in range(count)])
    # Unlike `take`, indexing does not copy the whole of a strided or broadcast x first.
    return x[(slice(None),) * (axis % x.ndim) + (indices,)]


@formula("SCATTER", moves_data=True)
def scatter(x: Array, indices: Array, updates: Array, *, mode: str, axis: int, last_wins: bool = False) -> Array:
    """An element to which different values are written is undefined."""
    index = _element_index(indices, axis) if mode == "ELEMENT" else _tuple_index(indices)
    result = x.copy()
    result[index] = updates
    if not last_wins and (lost := result[index] != updates).any():
        result.flat[np.arange(x.size).reshape(x.shape)[index][lost]] = arbitrary(x.dtype)
    return result


@formula("ONE_HOT", moves_data=True)
def one_hot(indices: Array, values: Array, depth: Array, *, axis: int) -> Array:
    """`values` is (off, on)."""
    count = depth.item()
    classes = np.expand_dims(np.where(indices < 0, indices + count, indices), axis)
    return np.where(classes == along(np.arange(count), axis, classes.ndim), values[1], values[0])


@formula("NON_ZERO")
def non_zero(x: Array) -> Array:
    return np.argwhere(x).T


@formula("KV_CACHE_UPDATE", moves_data=True)
def cache_update(
    cache: Array, update: Array, starts: Array, lengths: Array | None = None, *, update_form: str = "PADDED_BHND"
) -> Array:
    """cache[i, :, starts[i] + s] = update[i, :, s]"""
    if update_form != "PADDED_BHND" or lengths is not None:
        raise NotImplementedError("its update is packed")
    if (starts < 0).any():
        raise OutOfContract("it writes before the start of the cache")
    positions = along(starts, 0, 4) + along(np.arange(update.shape[2]), 2, 4)
    return scatter(cache, np.broadcast_to(positions, update.shape), update, mode="ELEMENT", axis=2)
