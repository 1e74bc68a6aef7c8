"""Between which numbers the values of a tensor lie, and whether they are whole."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import ml_dtypes
import numpy as np

from trtmend.analysis.extents import MAX_BOUND, Extents
from trtmend.analysis.ranges import MAX_VOLUME, Ranges
from trtmend.analysis.traits import Trait, has
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.graph import Node, Tensor
from trtmend.options import EVERY

Span = tuple[float, float]
Stated = Mapping[str, Sequence[float]]  # by input, as --val-range gives them

_KEEP_WHOLE = ("Add", "Sub", "Mul", "Neg", "Abs", "Min", "Max", "Concat")
_MAX_DEPTH = 16


def span_of(tensor: Tensor, ranges: Ranges, stated: Stated | None = None) -> Span:
    """Of its finite values."""
    source = tensor if tensor.is_constant else _moved_from(tensor)
    if source.constant is not None:
        finite = source.constant[np.isfinite(source.constant)].astype(np.float64)
        return (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    low, high = _of_type(tensor.dtype)
    if source.is_input and stated and (given := stated.get(source.name, stated.get(EVERY))):
        return max(low, given[0]), min(high, given[1])
    extent = Extents().of(tensor)
    least = None if extent.low is None else _most(-extent.low, ranges)
    most = None if extent.high is None else _most(extent.high, ranges)
    return low if least is None else max(low, -least), high if most is None else min(high, most)


def magnitude_of(tensor: Tensor, ranges: Ranges) -> float:
    return max(map(abs, span_of(tensor, ranges)))


def _most(end: Dim, ranges: Ranges) -> float | None:
    if math.isfinite(high := dims.bounds(end)[1]):
        return min(high, ranges.most(end) or high) if high > MAX_BOUND else high
    if (ranged := ranges.most(end)) is not None:
        return ranged
    return MAX_VOLUME if ranges.shows_within(end, MAX_VOLUME) else None


def _of_type(dtype: int) -> Span:
    if dtype in types.INTEGERS:
        limits = np.iinfo(types.to_numpy(dtype))
        return float(limits.min), float(limits.max)
    largest = float(ml_dtypes.finfo(types.to_numpy(dtype)).max) if dtype in types.FLOATS else math.inf
    return (0, 1) if dtype == types.BOOL else (-largest, largest)


def _only_picks(node: Node) -> bool:
    """From its first operand."""
    if node.kind == "CastLike":
        return node.inputs[0].dtype == node.outputs[0].dtype
    return has(node, Trait.MOVES) and has(node, Trait.KEEPS_VALUES) and node.op != "Concat"


def _moved_from(tensor: Tensor) -> Tensor:
    while (node := tensor.producer) and _only_picks(node):
        tensor = node.inputs[0]
    return tensor


def is_whole(tensor: Tensor, depth: int = _MAX_DEPTH) -> bool:
    if tensor.dtype not in types.FLOATS:
        return True
    if tensor.constant is not None:
        return bool(np.all(np.isfinite(tensor.constant) & (np.trunc(tensor.constant) == tensor.constant)))
    node = _moved_from(tensor).producer
    if node is None or depth <= 0:
        return False
    if node.kind in ("Floor", "Ceil", "Round"):
        return not tensor.sources  # of data, it may be NaN
    if node.kind == "Range":
        return is_whole(node.inputs[0], depth - 1) and is_whole(node.inputs[2], depth - 1)
    return node.kind in (*_KEEP_WHOLE, "Cast") and all(is_whole(x, depth // len(node.inputs) - 1) for x in node.inputs)


def is_exact_integer(tensor: Tensor, ranges: Ranges) -> bool:
    """Whole, and so small that float32 also adds and subtracts such numbers exactly."""
    return is_whole(tensor) and magnitude_of(tensor, ranges) <= MAX_BOUND // 2


def is_power_of_two(tensor: Tensor) -> bool:
    return tensor.constant is not None and bool(np.all(np.abs(np.frexp(tensor.constant.astype(np.float64))[0]) == 0.5))
