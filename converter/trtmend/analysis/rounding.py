"""How far a double can be off if it is computed in float32: a bound for every input, to first order."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtmend.analysis.ranges import Ranges
from trtmend.analysis.spans import Span
from trtmend.analysis.traits import Trait, has
from trtmend.analysis.values import integers
from trtmend.model import dims, types
from trtmend.model.graph import Node, Origin

UNIT = 2.0**-24  # the relative error of one rounding
FUNCTION = 4 * UNIT  # that of a function such as Exp
TINY = 2.0**-126  # a GPU may flush what is smaller to 0
LARGEST = float(np.finfo(np.float32).max)
_CORNERS = 8  # that a linear Resize weighs
RELATIVE_LIMIT, ABSOLUTE_LIMIT = 1e-4, 1e-5  # a tenth of the default tolerances


@dataclass(frozen=True)
class Rounding:
    """The double y lies from `low` to `high`, and float32 is off by at most absolute + relative · |y|.

    Where y is beyond float32, that is infinite.
    """

    low: float = -math.inf
    high: float = math.inf
    relative: float = 0.0
    absolute: float = 0.0
    culprit: Origin | None = None  # the first node after which float32 was not enough

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    @property
    def least(self) -> float:
        """Of the magnitudes."""
        return max(self.low, -self.high, 0)

    @property
    def error(self) -> float:
        return self.absolute + _times(self.relative, self.size)

    @property
    def overflows(self) -> bool:
        return self.size > LARGEST

    @property
    def is_exact(self) -> bool:
        return self.relative == self.absolute == 0

    @property
    def is_enough(self) -> bool:
        return self.relative <= RELATIVE_LIMIT and self.absolute <= ABSOLUTE_LIMIT * min(self.size, 1) + TINY

    @property
    def negated(self) -> Rounding:
        return replace(self, low=-self.high, high=-self.low)


LOST = Rounding(relative=math.inf, absolute=math.inf)
_DECIDED = Rounding(0, 0)  # an integer or a bool that is the same as in double


def of_array(array: np.ndarray) -> Rounding:
    exact = array[np.isfinite(array)].astype(np.float64)
    within = exact[(np.abs(exact) >= TINY) & (np.abs(exact) <= LARGEST)]
    relative = np.abs(within.astype(np.float32) / within - 1).max(initial=UNIT * np.any(np.abs(exact) > LARGEST))
    absolute = TINY if np.any((exact != 0) & (np.abs(exact) < TINY)) else 0.0
    low, high = (float(exact.min()), float(exact.max())) if exact.size else (0.0, 0.0)
    return Rounding(low, high, float(relative), absolute)


def of_other_type(dtype: int, span: Span) -> Rounding:
    """Of a tensor that is no double, once it is cast to one."""
    is_rounded = dtype in types.INTEGERS and max(map(abs, span)) > 1 / UNIT
    return Rounding(*span, relative=UNIT if is_rounded else 0.0)


def of_results(node: Node, operands: Sequence[Rounding | None], ranges: Ranges) -> Rounding:
    """An operand that is None holds no values of the result's, as indices and shapes do."""
    given = [x for x in operands if x is not None]
    result = _of_results(node, given, ranges) if all(math.isfinite(x.relative) for x in given) else LOST
    if any(map(math.isnan, (result.low, result.high, result.relative, result.absolute))):
        result = LOST
    earlier = next((x.culprit for x in given if x.culprit), None)
    return replace(result, culprit=None if result.is_enough else earlier or node.origin)


def _of_results(node: Node, given: list[Rounding], ranges: Ranges) -> Rounding:
    op, x = node.op, given[0] if given else _DECIDED
    are_exact = all(each.is_exact for each in given)
    if all(0 in (y.shape or ()) for y in node.outputs):
        return _DECIDED
    if op in ("Shape", "Size", "IsNaN") or (op in ("IsInf", "NonZero") and not x.overflows and not x.absolute):
        return _DECIDED
    if has(node, Trait.JUMPS, Trait.RANKS, Trait.COMPARES) or node.outputs[0].dtype not in types.FLOATS:
        return _of_a_step(node, x) if are_exact or (op == "Sign" and not x.absolute) else LOST
    if op in ("Cast", "CastLike"):
        return x
    if op in ("ConstantOfShape", "EyeLike"):
        return of_array(node.attrs["value"].array) if "value" in node.attrs else Rounding(0, 1)
    if op in _SELECTING or (has(node, Trait.MOVES) and node.attrs.get("reduction", "none") == "none"):
        return _selected(op, given)
    if op in ("Resize", "Upsample") and node.attrs.get("mode", "nearest") in ("nearest", "linear"):
        whole = hull([x, of_array(np.array([node.attrs.get("extrapolation_value", 0.0)]))])
        return whole if node.attrs.get("mode", "nearest") == "nearest" else _mean(whole, _CORNERS)
    if op in _OF_ONE:
        return _OF_ONE[op](x)
    if op in _OF_TWO and node.inputs[0] is node.inputs[-1] and op == "Mul":
        return _square(x)
    if op in _OF_TWO:
        return functools.reduce(_OF_TWO[op], given)
    if op == "Pow" and (exponent := node.inputs[1].constant) is not None and exponent.size == 1:
        return _POWERS.get(exponent.item(), lambda _: LOST)(x)
    if op in ("ReduceSum", "ReduceMean", "CumSum", "MatMul") and (count := _terms(node, ranges)) is not None:
        return (
            _mean(x, count) if op == "ReduceMean" else _repeated_sum(_product(*given) if op == "MatMul" else x, count)
        )
    return LOST


def _times(a: float, b: float) -> float:
    return a * b if a and b else 0.0


def _of_a_step(node: Node, x: Rounding) -> Rounding:
    if node.op in ("Floor", "Ceil", "Round"):
        return Rounding(x.low - 1, x.high + 1)
    return Rounding(-1, 1) if node.op == "Sign" else Rounding(-x.size, x.size)


def hull(given: Sequence[Rounding]) -> Rounding:
    return Rounding(
        min(x.low for x in given),
        max(x.high for x in given),
        max(x.relative for x in given),
        max(x.absolute for x in given),
        next((x.culprit for x in given if x.culprit), None),
    )


def _selected(op: str, given: list[Rounding]) -> Rounding:
    """Rounding keeps the order, so the result is as good as the worst operand."""
    whole = hull([*given, _DECIDED] if op in ("Pad", "Trilu", "Relu") else given)
    if op in ("Max", "Relu"):
        return replace(whole, low=max(*(x.low for x in given), 0 if op == "Relu" else -math.inf))
    if op == "Min":
        return replace(whole, high=min(x.high for x in given))
    if op == "Clip" and len(given) == 3:
        return replace(whole, low=min(given[1].low, given[2].low), high=given[2].high)
    return whole


def _sum(x: Rounding, y: Rounding) -> Rounding:
    low, high = x.low + y.low, x.high + y.high
    if (x.low >= 0 and y.low >= 0) or (x.high <= 0 and y.high <= 0):
        return Rounding(low, high, max(x.relative, y.relative) + UNIT, x.absolute + y.absolute)
    small, large = sorted((x, y), key=lambda each: each.size)
    if large.overflows and small.size > LARGEST * UNIT:
        return LOST
    # Where they cancel, the larger is no larger than the smaller. Elsewhere its error is one of the sum's.
    return Rounding(low, high, large.relative + UNIT, small.error + large.absolute + _times(large.relative, small.size))


def _repeated_sum(x: Rounding, count: int) -> Rounding:
    low, high = min(x.low, 0) * count, max(x.high, 0) * count
    if x.low >= 0 or x.high <= 0:
        result = Rounding(low, high, x.relative + count * UNIT, x.absolute * count)
    else:
        result = Rounding(low, high, UNIT, count * (x.error + count * UNIT * x.size))
    return LOST if result.overflows else result


def _mean(x: Rounding, count: int) -> Rounding:
    total = _repeated_sum(x, count)
    return replace(total, low=x.low, high=x.high, absolute=total.absolute / count)


def _product(x: Rounding, y: Rounding) -> Rounding:
    if (x.overflows and y.least < 1) or (y.overflows and x.least < 1):
        return LOST
    ends = [_times(a, b) for a in (x.low, x.high) for b in (y.low, y.high)]
    absolute = _times(x.absolute, y.size) + _times(y.absolute, x.size) + x.absolute * y.absolute
    underflow = TINY if min(x.least, y.least) < 1 and max(x.least, y.least) < 1 else 0
    return Rounding(min(ends), max(ends), x.relative + y.relative + UNIT, absolute + underflow)


def _square(x: Rounding) -> Rounding:
    return replace(_product(x, x), low=x.least**2)


def _reciprocal(x: Rounding) -> Rounding:
    if x.absolute and x.least <= 2 * x.absolute:
        return LOST
    most = 1 / x.least if x.least else math.inf
    relative = x.relative + UNIT + (2 * x.absolute * most if x.absolute else 0)
    low = 1 / x.high if x.low >= 0 and x.high else -most
    high = 1 / x.low if x.high <= 0 and x.low else most
    return Rounding(low, high, relative, TINY * 4 if x.size > 1 / TINY else 0)


def _quotient(x: Rounding, y: Rounding) -> Rounding:
    """The division is one operation, so the reciprocal itself neither overflows nor underflows."""
    inverse = replace(_reciprocal(y), absolute=0)
    if y.overflows or math.isinf(inverse.relative) or (x.overflows and y.size > 1):
        return LOST
    ends = [_times(a, b) for a in (x.low, x.high) for b in (inverse.low, inverse.high)]
    return Rounding(min(ends), max(ends), x.relative + inverse.relative, _times(x.absolute, inverse.size) + TINY)


def _root(x: Rounding) -> Rounding:
    if x.overflows or (x.absolute and x.low < 0):
        return LOST
    low = math.sqrt(max(x.low, 0))
    absolute = min(math.sqrt(x.absolute), x.absolute / low if low else math.inf)
    return Rounding(low, math.sqrt(max(x.high, 0)), x.relative / 2 + UNIT, absolute)


def _exponential(x: Rounding) -> Rounding:
    """Below 0, |x| · exp(x) stays below 1. Far above it, the result is infinite in any case."""
    relative = x.absolute + _times(x.relative, min(max(x.high, 0), math.log(LARGEST))) + FUNCTION
    low, high = (math.exp(min(end, 700)) for end in (x.low, x.high))
    return Rounding(low, high, relative, (x.relative if x.low < 0 else 0) + TINY)


def _expm1(x: Rounding) -> Rounding:
    """x · exp(x) / expm1(x) is at most 1 below 0, and x + 1 above."""
    growth = 1 + min(max(x.high, 0), math.log(LARGEST))
    low, high = (math.expm1(min(end, 700)) for end in (x.low, x.high))
    return Rounding(low, high, x.absolute + x.relative * growth + 4 * FUNCTION, x.absolute)


def _logarithm(x: Rounding) -> Rounding:
    if x.overflows or (x.absolute and x.low <= 2 * x.absolute):
        return LOST
    low, high = (math.log(max(end, 1e-300)) for end in (x.low, x.high))
    return Rounding(low, high, FUNCTION, x.relative + FUNCTION + (2 * x.absolute / x.low if x.absolute else 0))


def _log1p(x: Rounding) -> Rounding:
    if x.overflows or (x.low < 0 and not x.is_exact):
        return LOST
    return Rounding(0 if x.low >= 0 else -40, math.log1p(max(x.high, 0)), x.relative + FUNCTION, x.absolute)


def _saturating(low: float, x: Rounding) -> Rounding:
    """Neither the slope of these functions nor x times the slope is above 2."""
    return Rounding(low, 1, FUNCTION, 2 * (x.absolute + x.relative) + FUNCTION)


def _periodic(x: Rounding) -> Rounding:
    return Rounding(-1, 1, FUNCTION, x.error + FUNCTION)


def _terms(node: Node, ranges: Ranges) -> int | None:
    shape = node.inputs[0].shape
    if shape is None:
        return None
    axes = [-1] if node.op == "MatMul" else integers(node, 1, "axes") or range(len(shape))
    most = ranges.most(dims.product(shape[axis] for axis in axes))
    return None if most is None else max(most, 1)


_SELECTING = ("Min", "Max", "Relu", "Clip", "ReduceMin", "ReduceMax", "MaxPool", "GlobalMaxPool", "Compress")
_OF_ONE: dict[str, Callable[[Rounding], Rounding]] = {
    "Neg": lambda x: x.negated,
    "Abs": lambda x: replace(x, low=x.least, high=x.size),
    "Reciprocal": _reciprocal,
    "Sqrt": _root,
    "Exp": _exponential,
    "Expm1": _expm1,
    "Log": _logarithm,
    "Log1p": _log1p,
    "Sigmoid": functools.partial(_saturating, 0),
    **dict.fromkeys(("Tanh", "Erf"), functools.partial(_saturating, -1)),
    **dict.fromkeys(("Sin", "Cos"), _periodic),
    "Softmax": lambda x: Rounding(0, 1, 2 * x.error + 64 * UNIT, FUNCTION),
}
_OF_TWO: dict[str, Callable[[Rounding, Rounding], Rounding]] = {
    "Add": _sum,
    "Sum": _sum,
    "Sub": lambda x, y: _sum(x, y.negated),
    "Mul": _product,
    "Div": _quotient,
}
_POWERS: dict[float, Callable[[Rounding], Rounding]] = {1: lambda x: x, 2: _square, 0.5: _root, -1: _reciprocal}
