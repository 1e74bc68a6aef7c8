"""How integers stand for floats, and how a later rule finds the integers behind a float."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from trtmend.analysis.quantised import centre, is_fixed
from trtmend.model import types
from trtmend.model.graph import Tensor
from trtmend.model.marks import Mark
from trtmend.rewriting.builder import Builder, Value
from trtmend.rules.quantised.integers import array_of, centred, centred_array, signed, to_float


def is_single(x: Value) -> bool:
    return math.prod(x.tensor.static_shape or (0,) * x.rank) == 1


def centred_zero(b: Builder, zero: Value | None, dtype: int) -> Value | None:
    """The zero point of a tensor of `dtype` as float32, and as a scalar if it is one number. None for 0."""
    if zero is None:
        return b.constant(centre(dtype) * -1.0) if centre(dtype) else None
    if not is_fixed(zero.tensor):
        return b.scalar(centred(zero)) if is_single(zero) else centred(zero)
    values = centred_array(zero)
    if not values.any():
        return None
    if np.all(values == values.flat[0]):
        return b.constant(values.flat[0], types.FLOAT)
    return b.constant(values, types.FLOAT) if zero.rank == 1 else centred(zero)


@dataclass(frozen=True)
class Grid:
    """float = (centred integer - zero) * scale, with one scale in all, or along `axis`, or for each block there."""

    scale: Value
    zero: Value | None
    axis: int = 0
    block: int = 0

    @property
    def attrs(self) -> dict[str, int]:
        if self.block:
            return {"axis": self.axis, "block_size": self.block}
        return {} if is_single(self.scale) else {"axis": self.axis}

    @property
    def is_uniform(self) -> bool:
        return is_single(self.scale) and not self.block

    def spread(self, factors: Value, x: Value) -> Value:
        """Scales or zero points as float32, shaped to broadcast against `x`."""
        b = x.b
        if is_single(factors):
            return b.scalar(factors).cast(types.FLOAT)
        axis = self.axis % x.rank
        if not self.block:
            return b.unsqueeze(factors, *range(1, x.rank - axis)).cast(types.FLOAT)
        blocks = b.arange(b.dim(x, axis)) / self.block
        # Made, because folding would store a float for every weight.
        gather = b.make("Gather", [factors.cast(types.FLOAT).tensor, blocks.tensor], 1, {"axis": axis})
        return b.value(gather.outputs[0])

    def steps(self, x: Value) -> Value:
        """The centred integers that stand for `x`, as float32 and not yet saturated."""
        steps = x.b.op("Round", x.cast(types.FLOAT) / self.spread(self.scale, x))
        return steps if self.zero is None else steps + self.spread(self.zero, x)

    def floats(self, steps: Value) -> Value:
        """What centred integers, given as float32, stand for."""
        if self.zero is not None:
            steps = steps - self.spread(self.zero, steps)
        return steps * self.spread(self.scale, steps)


@dataclass(frozen=True, eq=False)
class Dequantises(Mark):
    """On the last node of a DequantizeLinear that is spelt out in floats. It names only constants, which never move."""

    weights: Tensor | None  # None for integers that are computed
    dtype: int
    scale: Tensor
    zero: Tensor | None
    axis: int
    block: int


@dataclass(frozen=True)
class Quantised:
    """A float tensor as int8 or int4 on a constant grid."""

    integers: Value
    grid: Grid
    is_native: bool  # TensorRT's own DequantizeLinear gives it

    def symmetric(self) -> Value:
        """The float tensor, plus zero * scale."""
        return to_float(self.integers, self.grid.scale, **self.grid.attrs)

    @property
    def scales(self) -> np.ndarray:
        return array_of(self.grid.scale, "scales").astype(np.float64).ravel()

    @property
    def shift(self) -> np.ndarray:
        """zero * scale, for a grid without blocks."""
        return self.scales * (0 if self.grid.zero is None else array_of(self.grid.zero, "zero points").ravel())


def state_grid(y: Value, x: Value, scale: Value, zero: Value | None, axis: int, block: int) -> None:
    """Lets `quantised_behind` see through `y`, which stands for DequantizeLinear(x, scale, zero)."""
    is_constant = scale.tensor.stored and (zero is None or zero.tensor.stored)
    if y.tensor.producer and is_constant:
        weights, point = x.tensor if is_fixed(x.tensor) else None, None if zero is None else zero.tensor
        y.tensor.producer.mark(Dequantises("dequantises", weights, x.dtype, scale.tensor, point, axis, block))


def quantised_behind(y: Value) -> Quantised | None:
    b, node = y.b, y.tensor.producer
    if node is None:
        return None
    if node.kind == "DequantizeLinear":
        x, scale = map(b.value, node.inputs[:2])
        is_plain = x.dtype in (types.INT8, types.INT4) and scale.constant is not None and scale.dtype == y.dtype
        zero = b.value(node.inputs[2]) if node.input(2) else None
        if not is_plain or centred_zero(b, zero, x.dtype) is not None:
            return None
        return Quantised(x, Grid(scale, None, node.attrs.get("axis", 1), node.attrs.get("block_size", 0)), True)
    stated = next((mark for mark in node.marks if isinstance(mark, Dequantises)), None)
    if stated is None:
        return None
    zero = None if stated.zero is None else b.value(stated.zero)
    grid = Grid(b.value(stated.scale), centred_zero(b, zero, stated.dtype), stated.axis, stated.block)
    if stated.weights is not None:
        return Quantised(signed(b.value(stated.weights)), grid, False)
    while node and node.kind in ("Cast", "Mul", "Sub"):
        node = node.inputs[0].producer
    return Quantised(b.value(node.inputs[0]), grid, False) if node and node.kind == "DequantizeLinear" else None
