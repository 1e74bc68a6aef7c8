"""Small steps that several of these lowerings take."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from trtmend.analysis.shapes import TO_THE_END
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Site


def bound_of(site: Site, size: Dim, what: str) -> int:
    """For a lowering whose number of steps grows with a size."""
    bound = site.ranges.most(size)
    if bound is None:
        named = sorted(str(dims.Expr({(symbol,): 1})) for symbol in dims.symbols(size) if symbol.kind == "input")
        flags = " ".join(f"--dim {shlex.quote(f'{name}=MIN:OPT:MAX')}" for name in named)
        raise Declined(f"{what} has no bound, which {flags} would give" if flags else f"{what} has no known bound")
    return bound


def ceil_div(size: Value, divisor: Value | int) -> Value:
    return (size + divisor - 1) / divisor


def floor_div(x: Value, divisor: Value | int) -> Value:
    """For a positive divisor. ONNX's Div rounds towards zero."""
    quotient = x / divisor
    return quotient - (x < quotient * divisor).cast(x.dtype)


def padded_to(b: Builder, x: Value, axis: int, length: Value, fill: float = 0) -> Value:
    missing = length - b.dim(x, axis)
    return x if missing.constant == 0 else b.pad(x, axis, 0, missing, fill)


def every(b: Builder, x: Value, start: int, end: Value, step: int, axis: int) -> Value:
    if (start, step) == (0, 1) and end.constant is not None and int(end.constant) == x.shape[axis]:
        return x
    return b.op("Slice", x, [start], b.vector([end]), [axis], [step])


def delayed(b: Builder, x: Value, axis: int, distance: int, fill: float) -> Value:
    """Moved along the axis, towards its start if the distance is negative, with `fill` in the gap."""
    length = b.dim(x, axis)
    gap = b.minimum(length, abs(distance)) if abs(distance) > 1 else 1
    if distance < 0:
        return b.slice(b.pad(x, axis, 0, gap, fill), gap, length + gap, axis)
    return b.slice(b.pad(x, axis, gap, 0, fill), 0, length, axis)


def stored(b: Builder, x: Value) -> Value:
    """The same values, which TensorRT cannot fuse with their readers.

    It builds a chain in which each step reads two places of the step before in exponential time.
    """
    return b.along("Squeeze", b.op("CumSum", b.unsqueeze(x, 0), 0), [0])


def integer_sum(b: Builder, x: Value, axis: int) -> Value:
    """Exact, with wrap-around. ONNX Runtime's ReduceSum adds integers as doubles."""
    padded = x if isinstance(x.shape[axis], int) and x.shape[axis] else b.pad(x, axis, 0, 1)
    return b.along("Squeeze", b.slice(b.op("CumSum", padded, axis), -1, TO_THE_END, axis), [axis])


def picked(b: Builder, rows: Value, positions: Value) -> Value:
    """From each row, the elements at that row's positions."""
    return b.op("GatherElements", rows, positions, axis=rows.rank - 1)


def zeros(b: Builder, sizes: Sequence[Value | int], dtype: int) -> Value:
    """As a node, since a folded `b.full` would be stored in the file."""
    return b.unfolded("Expand", b.constant(0, dtype), b.vector(sizes))


def column(b: Builder, x: Value, trailing: int = 1) -> Value:
    """With axes of length 1 appended."""
    return b.unsqueeze(x, *range(x.rank, x.rank + trailing))


def at_least_float(x: Value) -> Value:
    return x.cast(types.FLOAT) if x.dtype in (types.FLOAT16, types.BFLOAT16) else x


def in_computing_type(x: Value) -> Value:
    """In float32, int32 or int64, whichever holds its values."""
    if x.dtype in types.FLOATS:
        return x.cast(types.FLOAT)
    return x.cast(types.INT64 if x.dtype in (types.INT64, types.UINT32, types.UINT64) else types.INT32)
