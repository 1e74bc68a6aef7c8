"""Weights of few bits, with a scale for each block."""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np

from trtmend.analysis.quantised import BITS, is_fixed
from trtmend.legality.quantised import takes_block, takes_scale
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.quantised.grid import Grid, centred_zero, quantised_behind
from trtmend.rules.quantised.integers import array_of, centred, centred_array, packed, shared, to_float
from trtmend.targets import Target
from trtmend.targets.quantised import INT4_BLOCKS

_ACTION = "made a MatMul of weights in symmetric blocks, with the zero points in a second, small MatMul"

# The values of bitsandbytes' sixteen codes: FP4, and NF4.
_FP4 = np.array([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
_CODEBOOKS = (
    np.concatenate([_FP4, -_FP4]),
    np.array([
        -1, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0,
        0.079580300, 0.16093020, 0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1,
    ]),
)  # fmt: skip


def unpacked(data: np.ndarray, bits: int) -> np.ndarray:
    """The fields of each byte, the lowest first, along the last axis; centred."""
    fields = data[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return (fields - np.uint8(1 << (bits - 1))).view(np.int8).reshape(*data.shape[:-1], -1)


def block_matmul(x: Value, w: Value, grid: Grid, backend: Target) -> Value:
    """x @ ((w - zero) * scale), for a constant signed matrix with blocks along its first axis."""
    b, block, (depth, _) = x.b, grid.block, w.tensor.static_shape or ()
    if missing := -depth % block:
        x, short = b.pad(x, -1, 0, missing), w
        w = shared(w, ("padded", block), lambda: _like(short, np.pad(centred_array(short), [(0, missing), (0, 0)])))
    if not takes_scale(array_of(grid.scale, "scales"), w.dtype, backend):
        w, grid = _with_positive_scales(w, grid)
    y = x @ to_float(w, grid.scale, **grid.attrs) if takes_block(block, w.dtype, backend) else _reblocked(x, w, grid)
    if grid.zero is None:
        return y
    blocks = b.reshape(x, [*b.dims(x)[:-1], (depth + missing) // block, block])
    shifts = b.make("Mul", [grid.zero.cast(x.dtype).tensor, grid.scale.tensor], 1, {})  # folded, it would be stored
    return y - b.along("ReduceSum", blocks, [-1], keepdims=0) @ b.value(shifts.outputs[0])


def _reblocked(x: Value, w: Value, grid: Grid) -> Value:
    """x @ (w * scale), in blocks that every target fuses with the product: padded with zeros, and cut."""
    b, block, (depth, width) = x.b, grid.block, w.tensor.static_shape or ()
    padded = block + -block % min(INT4_BLOCKS)
    if padded > 2 * block:  # the weights would be as large as floats, so they stay as they are, and are not fused
        return x @ to_float(w, grid.scale, **grid.attrs)
    count, size, scale = depth // block, next(size for size in INT4_BLOCKS if padded % size == 0), grid.scale
    if padded > block:
        *rows, _ = b.dims(x)
        x = b.reshape(b.pad(b.reshape(x, [*rows, count, block]), -1, 0, padded - block), [*rows, count * padded])
        blocks, gaps = w, [(0, 0), (0, padded - block), (0, 0)]
        w = shared(
            w,
            ("spread", block),
            lambda: _like(blocks, np.pad(centred_array(blocks).reshape(count, block, width), gaps).reshape(-1, width)),
        )
    if padded > size:
        scale = shared(
            scale, ("cut", size), lambda: b.constant(array_of(grid.scale, "scales").repeat(padded // size, 0))
        )
    return x @ to_float(w, scale, axis=0, block_size=size)


def _like(w: Value, values: np.ndarray) -> Value:
    return packed(w.b, values, BITS[w.dtype])


def _with_positive_scales(w: Value, grid: Grid) -> tuple[Value, Grid]:
    """(w - z) * s = (~w - ~z) * -s, where ~w = -1 - w keeps the range. A block of scale 0 becomes zeros."""
    b, scale = w.b, array_of(grid.scale, "scales")
    sign = np.sign(scale.astype(np.float32)).astype(np.int8)
    spread = sign.repeat(grid.block, 0)
    form = ("positive", grid.scale.tensor)
    flipped = shared(w, form, lambda: _like(w, centred_array(w) * spread - (spread < 0)))
    positive = shared(grid.scale, "positive", lambda: b.constant(np.where(sign == 0, 1, abs(scale)), grid.scale.dtype))
    if grid.zero is None and sign.min() == 0:
        return flipped, Grid(positive, None, 0, grid.block)
    signs = to_float(packed(b, sign, 4))
    zero = b.minimum(signs, 0.0) if grid.zero is None else grid.zero * signs + b.minimum(signs, 0.0)
    return flipped, Grid(positive, zero, 0, grid.block)


@rule(
    "MatMul", action=_ACTION, reason="TensorRT keeps weights in blocks only if a symmetric DequantizeLinear gives them"
)
def matmul_of_blocks(site: Site) -> Outcome:
    """x @ ((w - z) * s) = x @ (w * s) - (the sum of each block of x) @ (z * s)"""
    x, w = site.inputs[0], quantised_behind(site.inputs[1])
    if w is None or w.is_native or not is_fixed(w.integers.tensor) or x.tensor.rank is None:
        raise Declined("its weights are not fixed, quantised and in need of repair")
    if w.integers.rank != 2 or w.grid.block < 2 or w.grid.axis % 2 != 0 or site.node.made_by == matmul_n_bits.name:
        raise Declined("its weights are not in blocks along their rows")
    return block_matmul(x, w.integers, w.grid, site.context.backend)


@lowering("com.microsoft::MatMulNBits", action=_ACTION)
def matmul_n_bits(
    b: Builder,
    x: Value,
    data: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    site: Site,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """MatMulNBits(x, w, s, z) = x @ DequantizeLinear(w as int4 or int8, s in blocks), as `matmul_of_blocks`"""
    if bits not in (2, 4, 8) or weight_prepacked:
        raise Declined("its weights are not packed in the portable layout of 2, 4 or 8 bits")
    if groups is not None and zeros is not None and zeros.dtype == types.UINT8:
        raise Declined("ONNX Runtime does not apply packed zero points by g_idx, so its meaning is in doubt")
    count = _block_count(K, block_size)
    _check_size(data, N * count * block_size * bits // 8, "weights")
    _check_size(scales, N * count, "scales")
    if zeros is not None:
        _check_size(zeros, N * (-(-count * bits // 8) if zeros.dtype == types.UINT8 else count), "zero points")
    order = _order_by_group(groups, K, block_size)
    if order is not None:
        x = b.gather(x, order, -1)

    def transposed(source: Value, length: int, rows: np.ndarray | None = None) -> Value:
        values = unpacked(array_of(source).reshape(N, -1), bits)[:, :length].T
        return packed(b, values if rows is None else values[rows], bits)

    form: Hashable = ("matrix", K, N, bits, None if groups is None else groups.tensor)
    w = shared(data, form, lambda: transposed(data, K, order))
    scale = shared(scales, form, lambda: b.constant(array_of(scales, "scales").reshape(N, count).T))
    if zeros is None:
        zero = None
    elif zeros.dtype == types.UINT8:
        points = shared(zeros, form, lambda: transposed(zeros, count))
        zero = centred_zero(b, points, points.dtype)
    else:
        zero = b.constant(array_of(zeros, "zero points").reshape(N, count).T - (1 << (bits - 1)), zeros.dtype)
        zero = zero.cast(types.FLOAT)
    y = block_matmul(x, w, Grid(scale, zero, 0, block_size), site.context.backend)
    return y if bias is None else y + bias


def _block_count(length: int, block: int) -> int:
    if min(length, block) < 1:
        raise Declined("its sizes are not all positive")
    return -(-length // block)


def _check_size(x: Value, size: int, what: str) -> None:
    if not is_fixed(x.tensor):
        raise Declined(f"its {what} are not constant")
    if (found := math.prod(x.tensor.static_shape or ())) != size:
        raise Declined(f"it has {found:,} elements of {what}, where its attributes call for {size:,}")


def _order_by_group(groups: Value | None, depth: int, block: int) -> np.ndarray | None:
    """The order of the inputs that makes each group a block."""
    if groups is None:
        return None
    members = array_of(groups, "group indices")[:depth]
    order = np.argsort(members, kind="stable")
    if not np.array_equal(members[order], np.arange(depth) // block):
        raise Declined("its groups are not all of block_size inputs")
    return order


@lowering("com.microsoft::MatMulBnb4", action="made a MatMul of weights that are looked up from their codes")
def matmul_bnb4(
    b: Builder,
    x: Value,
    data: Value,
    peaks: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Value:
    """MatMulBnb4(x, codes, absmax) = x @ (codebook[codes] * absmax of each block)"""
    if quant_type not in range(len(_CODEBOOKS)):
        raise Declined(f"no codebook is known for quant_type {quant_type}")
    _check_size(peaks, _block_count(K * N, block_size), "scales")
    _check_size(data, (K * N + 1) // 2, "weights")

    def in_blocks() -> Value:
        codes = unpacked(array_of(data).reshape(-1, 1), 4)[:, ::-1].ravel()[: K * N]
        return packed(b, np.pad(codes, (0, -codes.size % block_size)).reshape(-1, block_size), 4)

    codes = (to_float(shared(data, ("codes", block_size), in_blocks)) + 8).cast(types.INT32)
    weights = b.gather(b.constant(_CODEBOOKS[quant_type], x.dtype), codes) * b.reshape(peaks, [-1, 1])
    if K * N % block_size:
        weights = b.slice(b.reshape(weights, [-1]), 0, K * N)
    weights = b.reshape(weights, [N, K])
    return x @ (b.transpose(weights, [1, 0]) if transB else weights)


@lowering("com.microsoft::GatherBlockQuantized")
def gather_block_quantized(
    b: Builder,
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    quantize_axis: int = 1,
    gather_axis: int = 0,
) -> Value:
    """GatherBlockQuantized(w, i, s, z) = (Gather(w, i) - Gather(z, i)) * Gather(s, i); 0 for an index out of range"""
    axis, gathered = quantize_axis % data.rank, gather_axis % data.rank
    if data.dtype == types.UINT8:
        data = _as_fields(data, bits, None)
        zeros = None if zeros is None else _as_fields(zeros, bits, (scales.tensor.static_shape or ())[-1])
    indices, count = indices.cast(types.INT64), b.dim(data, gathered)
    is_inside = (indices < count) & ~(indices < -count)
    grid = Grid(scales, centred_zero(b, zeros, data.dtype), axis, block_size)
    y = _gathered(centred(data), grid, b.where(is_inside, indices, 0), gathered).cast(scales.dtype)
    trailing = range(indices.rank, indices.rank + data.rank - 1 - gathered)
    return b.where(b.unsqueeze(is_inside, *trailing), y, 0.0)


def _gathered(steps: Value, grid: Grid, indices: Value, axis: int) -> Value:
    """Scales only the rows that are taken, unless the blocks run across them."""
    b, zero = steps.b, grid.zero
    if grid.axis == axis:
        return b.gather(grid.floats(steps), indices, axis)
    if zero is not None and zero.rank:
        zero = b.gather(zero, indices, axis)
    blocked = grid.axis if grid.axis < axis else grid.axis - steps.rank
    return Grid(b.gather(grid.scale, indices, axis), zero, blocked, grid.block).floats(b.gather(steps, indices, axis))


def _as_fields(data: Value, bits: int, length: int | None) -> Value:
    return shared(data, ("fields", bits), lambda: packed(data.b, unpacked(array_of(data), bits)[..., :length], bits))
