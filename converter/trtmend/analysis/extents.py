"""How large the elements of a tensor can be, and so how long a result whose size they set."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from trtmend.analysis import resize
from trtmend.analysis.values import integers
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.graph import Node, Tensor

MAX_DEPTH = 48
MAX_BOUND = 1 << 24  # whole numbers up to here are exact in float32, so that rounding cannot cross a bound

_KEEP_POSITIONS = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_PICK_ELEMENTS = (
    "Transpose", "Expand", "Tile", "Slice", "Split", "Gather", "GatherElements", "GatherND", "Compress", "ReduceMax",
    "ReduceMin", "ReduceMean",
)  # fmt: skip
_WIDE_TYPES = (types.INT32, types.INT64, types.FLOAT, types.DOUBLE)


class Extent(NamedTuple):
    """Whole numbers between which the values lie; None where there is no bound."""

    low: Dim | None = None
    high: Dim | None = None

    @property
    def negated(self) -> Extent:
        return Extent(*(None if end is None else -end for end in (self.high, self.low)))

    @property
    def is_positive(self) -> bool:
        return self.low is not None and dims.bounds(self.low)[0] >= 0

    def plus(self, other: Extent) -> Extent:
        return Extent(*(None if a is None or b is None else a + b for a, b in zip(self, other, strict=True)))


def element_source(tensor: Tensor, position: int) -> tuple[Tensor, int]:
    """The earliest tensor, with the position in it, of which this element of a vector is a plain copy."""
    while (node := tensor.producer) and node.inputs and (count := _count(node.inputs[0])) is not None:
        if node.kind in _KEEP_POSITIONS and node.inputs[0].dtype == tensor.dtype:
            tensor = node.inputs[0]
        elif node.kind == "Concat" and tensor.rank == 1 and tensor.static_shape:
            for tensor in node.inputs:
                if position < (count := _count(tensor) or 0):
                    break
                position -= count
        else:
            break
    return tensor, position


def _count(tensor: Tensor) -> int | None:
    return None if tensor.static_shape is None else math.prod(tensor.static_shape)


class Extents:
    """Interval arithmetic. Of a tensor that `is_hidden`, nothing is assumed; of one that `is_size`, its formula."""

    def __init__(
        self,
        is_hidden: Callable[[Tensor], bool] = lambda tensor: False,
        is_size: Callable[[Tensor], bool] = lambda tensor: True,
    ) -> None:
        self._is_hidden, self._is_size = is_hidden, is_size
        self._known: dict[tuple[Tensor, int | None], Extent] = {}
        self._depth = 0

    def of(self, tensor: Tensor, position: int | None = None) -> Extent:
        """Of one element, or of all."""
        if position is not None:
            tensor, position = element_source(tensor, position)
        if (tensor, position) not in self._known:
            self._depth += 1
            self._known[tensor, position] = self._find(tensor, position) if self._depth < MAX_DEPTH else Extent()
            self._depth -= 1
        return self._known[tensor, position]

    def longest(self, node: Node, axis: int) -> Dim | None:
        """A bound of this axis of the node's result."""
        shape, rank = node.inputs[0].shape or (), node.outputs[0].rank or 0
        if node.op == "Range":
            return self._longest_range(*node.inputs)
        if node.op == "ConstantOfShape":
            return self.of(node.inputs[0], axis).high
        if node.op == "Reshape":
            stated = self.of(node.inputs[1], axis)
            return stated.high if stated.plus(Extent(-1, -1)).is_positive else None  # 0 and -1 are codes
        if node.op == "Expand" and (count := _count(node.inputs[1])) is not None:
            position = axis - rank + count
            given = shape[axis - rank] if rank - axis <= len(shape) else 1
            return _hull([Extent(0, given), self.of(node.inputs[1], position)]).high if position >= 0 else given
        if len(shape) != rank:
            return None
        if node.op == "Tile":
            return _scaled(self.of(node.inputs[1], axis), shape[axis]).high
        if node.op == "Pad" and (node.input(3) is None or integers(node, 3)):
            axes = [listed % rank for listed in integers(node, 3) or range(rank)]
            pads = [self.of(node.inputs[1], position) for position, listed in enumerate(axes * 2) if listed == axis]
            return functools.reduce(Extent.plus, pads, Extent(0, shape[axis])).high
        if node.op in resize.OPS:
            return self._longest_resized(node, axis)
        return shape[axis] if node.op in ("Slice", "Split", "TopK") else None

    def _longest_range(self, start: Tensor, limit: Tensor, step: Tensor) -> Dim | None:
        if step.constant is None or not step.constant.item():
            return None
        span = _times(self.of(limit, 0).plus(self.of(start, 0).negated), 1 / float(step.constant.item())).high
        return None if span is None else dims.maximum(span, 0)

    def _longest_resized(self, node: Node, axis: int) -> Dim | None:
        form = resize.describe(node)
        if form is None or (position := form.axes[axis].position) is None or form.policy == "not_smaller":
            return None
        if form.sizes:
            return self.of(form.sizes, position).high
        if isinstance(form.scales, Tensor):
            return _scaled(self.of(form.scales, position), form.axes[axis].length).high
        return None

    def _find(self, tensor: Tensor, position: int | None) -> Extent:
        chosen = slice(None) if position is None else slice(position, position + 1)
        if (_count(tensor) or 0) <= MAX_BOUND and tensor.constant is not None:
            return _of_array(tensor.constant.ravel()[chosen])
        if tensor.dtype == types.BOOL:
            return Extent(0, 1)
        if self._is_hidden(tensor):
            return Extent()
        if tensor.stated_values:
            return _of_array(np.array(tensor.stated_values)[:, chosen])
        if tensor.elements is not None and self._is_size(tensor):
            sizes = list(tensor.elements.ravel()[chosen])
            if not any(dims.depends_on(size, "value") for size in sizes):
                return _hull([Extent(size, size) for size in sizes])
        if tensor.dtype in (types.UINT8, types.INT8):
            limits = np.iinfo(types.to_numpy(tensor.dtype))
            return Extent(int(limits.min), int(limits.max))
        node = tensor.producer
        if node is None or node.domain:
            return Extent()
        found = self._of_selection(node, tensor, position) or self._of_arithmetic(node, tensor, position)
        return Extent(*(None if isinstance(end, int) and abs(end) > MAX_BOUND else end for end in found))

    def _operands(self, node: Node, position: int | None) -> list[Extent]:
        """For an elementwise node. An operand that broadcasts counts with all its elements."""
        shape = node.outputs[0].shape
        return [self.of(x, position if x.shape == shape else None) if x.name else Extent() for x in node.inputs]

    def _of_selection(self, node: Node, tensor: Tensor, position: int | None) -> Extent | None:
        """Results that no rounding can push out of their bounds."""
        if node.op in ("Sigmoid", "HardSigmoid", "Softmax", "Hardmax", "RandomUniform", "Bernoulli"):
            return Extent(0, 1) if "high" not in node.attrs and "low" not in node.attrs else Extent()
        if node.op in ("Tanh", "Sin", "Cos", "Sign", "Softsign", "Erf"):
            return Extent(-1, 1)
        if node.op in ("ArgMax", "ArgMin", "TopK") and tensor is node.outputs[-1] and node.inputs[0].shape:
            return Extent(0, node.inputs[0].shape[node.attrs.get("axis", -1 if node.op == "TopK" else 0)])
        if node.op in _PICK_ELEMENTS or (node.op == "TopK" and tensor is node.outputs[0]):
            return self.of(node.inputs[0])
        if node.op in ("Concat", "Range"):
            return _hull([self.of(part) for part in node.inputs[: 2 if node.op == "Range" else None]])
        if node.op == "Where":
            return _hull(self._operands(node, position)[1:])
        if node.op in ("Min", "Max"):
            return functools.reduce(_smaller if node.op == "Min" else _larger, self._operands(node, position))
        if node.op == "Relu":
            return _larger(self.of(node.inputs[0], position), Extent(0, 0))
        if node.op == "Clip":
            x = self.of(node.inputs[0], position)
            for operand, name, keep in ((1, "min", _larger), (2, "max", _smaller)):
                if limit := node.input(operand):
                    x = keep(x, self.of(limit))
                elif name in node.attrs:
                    x = keep(x, _of_array(np.array([node.attrs[name]])))
            return x
        return None

    def _of_arithmetic(self, node: Node, tensor: Tensor, position: int | None) -> Extent:
        if node.op in ("Floor", "Ceil", "Round") or (node.op in _KEEP_POSITIONS and node.op != "Cast"):
            return self.of(node.inputs[0], position)
        if tensor.dtype not in _WIDE_TYPES:
            return Extent()
        if node.op in ("ReduceSum", "CumSum"):
            return self._of_sum(node)
        if node.op not in ("Cast", "Neg", "Abs", "Add", "Sub", "Mul", "Div", "Mod"):
            return Extent()
        x, *others = self._operands(node, position)
        if not others:
            return {"Cast": x, "Neg": x.negated, "Abs": Extent(0, _hull([x, x.negated]).high)}[node.op]
        [y] = others
        if node.op in ("Add", "Sub"):
            return x.plus(y if node.op == "Add" else y.negated)
        if node.op == "Mod":
            return Extent(None if node.attrs.get("fmod") else 0, y.high) if y.is_positive else Extent()
        return _of_product(node, x, y)

    def _of_sum(self, node: Node) -> Extent:
        before, after = node.inputs[0].shape, node.outputs[0].shape
        if before is None or after is None or 0 in after:
            return Extent()
        if node.op == "ReduceSum":
            terms = dims.floordiv(dims.product(before), dims.product(after))
        else:
            axes = integers(node, 1)
            terms = before[axes[0]] if axes else dims.product(before)
        return _scaled(self.of(node.inputs[0]), terms)


def _of_array(array: np.ndarray) -> Extent:
    low, high = (float(array.min()), float(array.max())) if array.size else (0, 0)
    return Extent(
        math.floor(low) if abs(low) <= MAX_BOUND else None, math.ceil(high) if abs(high) <= MAX_BOUND else None
    )


def _of_product(node: Node, x: Extent, y: Extent) -> Extent:
    left, right = (float(t.constant.item()) if _count(t) == 1 and t.constant is not None else None for t in node.inputs)
    if right and math.isfinite(right):
        return _times(x, right if node.op == "Mul" else 1 / right)
    if left and math.isfinite(left) and node.op == "Mul":
        return _times(y, left)
    if not y.is_positive or y.low is None:
        return Extent()
    if node.op == "Div":
        return _hull([x, Extent(0, 0)]) if dims.bounds(y.low)[0] >= 1 else Extent()
    return Extent(0 if x.is_positive else None) if y.high is None else _scaled(x, y.high)


def _times(x: Extent, factor: float) -> Extent:
    if factor < 0:
        return _times(x.negated, -factor)
    numerator, denominator = factor.as_integer_ratio()
    if denominator > 1 << 10:  # keeps formulas small; a larger factor serves where zero lies between the ends
        x, numerator, denominator = _hull([x, Extent(0, 0)]), math.ceil(factor * (1 << 10)), 1 << 10
    return Extent(
        None if x.low is None else dims.floordiv(x.low * numerator, denominator),
        None if x.high is None else dims.ceildiv(x.high * numerator, denominator),
    )


def _scaled(x: Extent, most: Dim) -> Extent:
    """Times any factor from 0 to `most`."""
    return Extent(*(None if end is None else end * most for end in _hull([x, Extent(0, 0)])))


def _smaller(a: Extent, b: Extent) -> Extent:
    highs = [end for end in (a.high, b.high) if end is not None]
    return Extent(_hull([a, b]).low, dims.minimum(highs[0], highs[-1]) if highs else None)


def _larger(a: Extent, b: Extent) -> Extent:
    return _smaller(a.negated, b.negated).negated


def _hull(extents: Sequence[Extent]) -> Extent:
    def outermost(pick: Callable[[Dim, Dim], Dim], ends: list[Dim | None]) -> Dim | None:
        known = [end for end in ends if end is not None]
        return functools.reduce(pick, known) if known and len(known) == len(ends) else None

    return Extent(outermost(dims.minimum, [x.low for x in extents]), outermost(dims.maximum, [x.high for x in extents]))
