"""TopK beyond TensorRT's limit: the K best are found in linear time, and only they are sorted."""

from __future__ import annotations

import math

import numpy as np

from trtmend.legality.operators.forms import TOP_K_LIMIT, count_taken, most_taken
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Site
from trtmend.rules.operators.common import ceil_div, column, in_computing_type, padded_to, picked, zeros
from trtmend.rules.operators.float_bits import magnitude_bits
from trtmend.rules.operators.sorting import descending_order

SORTED_WHOLE = 1.5  # up to this many times K, sorting all is cheaper than selecting first
MIN_GROUP = 3  # smaller groups save less than the second selection costs


@lowering("TopK", fixes=[TOP_K_LIMIT], action="selected by a threshold, and put in order by a merge sort")
def top_k_by_merging(
    b: Builder, x: Value, k: Value, *, axis: int, largest: int = 1, sorted: int = 1, site: Site
) -> list[Value]:
    """TopK(x, k) = sort(the elements at or above the k-th, which bisection finds); ties go to the lower index"""
    if x.dtype == types.UINT64:
        raise Declined("it ranks uint64")
    most, length = int(most_taken(site.node, site.context)), x.shape[axis]
    moved = b.move_axis(x, axis, -1)
    *outer, size = b.dims(moved)
    rows = b.reshape(in_computing_type(moved), [b.product(outer), size])
    count = b.scalar(k)
    longest = most if count_taken(site.node) == length else site.ranges.most(length)
    if longest is not None and longest <= SORTED_WHOLE * most:
        indices = b.slice(descending_order(b, _keys(b, rows, largest), longest), 0, count, 1)
    else:
        indices = _best(b, rows, count, largest, group=math.isqrt((longest or most) // most))
        indices = picked(b, indices, descending_order(b, _keys(b, picked(b, rows, indices), largest), most))
    indices = b.move_axis(b.reshape(indices, [*outer, count]), -1, axis)
    return [b.op("GatherElements", x, indices, axis=axis % x.rank), indices]


def _keys(b: Builder, x: Value, largest: int) -> Value:
    """Integers that are greater for better elements. NaN ranks above infinity, as in ONNX Runtime."""
    if x.dtype == types.FLOAT:
        x = magnitude_bits(b, x) * (1 - (x < 0.0).cast(types.INT32) * 2)
    return x if largest else -1 - x


def _best(b: Builder, x: Value, count: Value, largest: int, group: int) -> Value:
    """The positions of the best of each row, in rising order. They lie in the `count` groups whose best are best."""
    if group < MIN_GROUP:
        return _greatest(b, _keys(b, x, largest), count)
    rows, length = b.dims(x)
    groups = b.maximum(ceil_div(length, group), count)
    x = padded_to(b, x, 1, groups * group, _worst(x.dtype, largest))
    leaders = _leaders(b, b.reshape(x, [rows, groups, group]), largest)
    chosen = _greatest(b, _keys(b, leaders, largest), count)
    members = b.reshape(column(b, chosen * group) + b.arange(group), [rows, count * group])
    return picked(b, members, _greatest(b, _keys(b, picked(b, x, members), largest), count))


def _worst(dtype: int, largest: int) -> float:
    if dtype == types.FLOAT:
        return -math.inf if largest else math.nan
    limits = np.iinfo(types.to_numpy(dtype))
    return limits.min if largest else limits.max


def _leaders(b: Builder, groups: Value, largest: int) -> Value:
    def best(x: Value) -> Value:
        return b.along("ReduceMax" if largest else "ReduceMin", x, [2], keepdims=0)

    if groups.dtype != types.FLOAT:
        return best(groups)
    is_nan = b.op("IsNaN", groups)
    return b.where(best(is_nan.cast(types.FLOAT)) > 0.0, math.nan, best(b.where(is_nan, math.inf, groups)))


def _greatest(b: Builder, keys: Value, count: Value) -> Value:
    """The positions of the `count` greatest keys of each row, in rising order."""
    rows, length = b.dims(keys)
    threshold = _threshold(b, keys, (length - count).cast(types.INT32))
    above, tied = (keys > threshold).cast(types.INT32), b.equal(keys, threshold).cast(types.INT32)
    room = count.cast(types.INT32) - b.along("ReduceSum", above, [1])
    taken = above + tied * (b.op("CumSum", tied, 1, exclusive=1) < room).cast(types.INT32)
    slots = b.op("CumSum", taken, 1) * taken  # slot 0 takes all the rest, and is cut off
    positions = b.arange(length).cast(types.INT32) + zeros(b, [rows, 1], types.INT32)
    placed = b.op("ScatterElements", zeros(b, [rows, length + 1], types.INT32), slots, positions, axis=1)
    return b.slice(placed, 1, count + 1, 1).cast(types.INT64)


def _threshold(b: Builder, keys: Value, left_out: Value) -> Value:
    """For each row, the greatest number that no more than `left_out` keys lie below, found bit by bit."""
    limits = np.iinfo(types.to_numpy(keys.dtype))

    def is_too_high(tried: Value | int) -> Value:
        return (b.along("ReduceSum", (keys < tried).cast(types.INT32), [1]) > left_out).cast(keys.dtype)

    # Not by Where: on a length that follows data, TensorRT-RTX builds that chain in exponential time.
    found = is_too_high(0) * limits.min
    for bit in reversed(range(limits.bits - 1)):
        tried = found + (1 << bit)
        found = tried - is_too_high(tried) * (1 << bit)
    return found
