"""Doubles that follow from sizes alone, which float32 would get wrong by a whole step."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtmend.analysis import rounding
from trtmend.analysis.traits import Trait, has
from trtmend.analysis.values import MAX_SYMBOLIC_ELEMENTS, MOVES, NUMPY_FUNCTIONS
from trtmend.legality.shape_operands import decides_a_shape
from trtmend.legality.tensors import DOUBLE
from trtmend.model import dims, types
from trtmend.model.dims import Atom
from trtmend.model.graph import Node, Tensor
from trtmend.model.marks import Mark
from trtmend.rewriting.builder import Value
from trtmend.rewriting.carriers import widened
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rewriting.sizes import size_value
from trtmend.rules.doubles.carrier import WHOLE, as_double, mark_on, rounding_of_results

MAX_TRIED_SIZES = 1 << 20
MAX_CORRECTIONS = 1024

_ROUNDED = "computed in float32; a size that follows from it is corrected"
_NARROW = "narrower shape ranges help"
FUNCTIONS: dict[str, Callable[..., Any]] = NUMPY_FUNCTIONS | {
    "Div": np.divide,
    "Pow": np.power,
    "Log": np.log,
    "Exp": np.exp,
    "Reciprocal": np.reciprocal,
    "Min": lambda *numbers: functools.reduce(np.minimum, numbers),
    "Max": lambda *numbers: functools.reduce(np.maximum, numbers),
}

Sizes = dict[Atom, Any]


@dataclass(frozen=True)
class Formula:
    """A double that is computed from sizes and constants alone."""

    compute: Callable[[Sizes, type], Any]  # in double as the model does, or in float as its carrier does
    symbols: frozenset[Atom] = frozenset()


@dataclass(frozen=True)
class _OfSizes(Mark):
    formulas: tuple[Formula, ...]  # one for each element


def formulas_of(tensor: Tensor) -> np.ndarray | None:
    def of_number(number: Any) -> Formula:
        if isinstance(number, dims.Expr):
            return Formula(lambda sizes, real: real(dims.evaluate(number, sizes)), dims.symbols(number))
        return Formula(lambda sizes, real: real(number))

    shape = tensor.static_shape
    if shape is None or math.prod(shape) > MAX_SYMBOLIC_ELEMENTS:
        return None
    if mark := mark_on(tensor, _OfSizes):
        return np.array(mark.formulas, object).reshape(shape)
    numbers = tensor.constant if tensor.is_constant else tensor.elements
    if numbers is None or any(dims.depends_on(number, "value") for number in numbers.flat):
        return None
    return np.array([of_number(number) for number in numbers.flat], object).reshape(shape)


def _applied(function: Callable[..., Any], *operands: Formula) -> Formula:
    symbols = frozenset().union(*(operand.symbols for operand in operands))
    return Formula(lambda sizes, real: function(*(operand.compute(sizes, real) for operand in operands)), symbols)


def _result_formulas(node: Node) -> np.ndarray:
    count = 1 if node.op in MOVES and node.op != "Concat" else len(node.inputs)
    operands: list[Any] = [formulas_of(tensor) for tensor in node.inputs[:count]]
    others = node.inputs[count:]
    if any(operand is None for operand in operands) or not all(x.is_constant for x in others if x.name):
        raise Declined("it does not compute with sizes alone")
    if node.op in MOVES:
        return np.asarray(MOVES[node.op](node, *operands, *(tensor.constant for tensor in others)), object)
    dtype = node.outputs[0].dtype
    function = FUNCTIONS.get(node.op) or (np.trunc if dtype in types.INTEGERS else np.positive)
    return np.asarray(np.frompyfunc(functools.partial(_applied, function), count, 1)(*operands), object)


@rule("Cast", *FUNCTIONS, *(MOVES.keys() - {"Split"}), fixes=[DOUBLE], action=_ROUNDED)
def exact_sizes(site: Site) -> Outcome:
    """floor(n · k) in double = the same in float, corrected at the sizes n where the two differ"""
    b, node = site.b, site.node
    dtype = node.outputs[0].dtype
    is_cast_to_other = node.op == "Cast" and dtype not in (types.DOUBLE, types.FLOAT, types.INT32, types.INT64)
    if (
        is_cast_to_other
        or node.outputs[0].static_shape is None
        or any(x.dtype in types.CARRIERS.keys() - {types.DOUBLE} for x in node.inputs)
    ):
        raise Declined("it is no arithmetic on sizes in double")
    formulas = list(_result_formulas(node).flat)
    inputs = [widened(x) for x in site.inputs]
    y = inputs[0].cast(types.CARRIERS.get(dtype, dtype)) if node.op == "Cast" else b.like(node, inputs)[0]
    action, error = "", rounding_of_results(site)
    is_step = has(node, Trait.JUMPS) or dtype not in types.FLOATS
    if is_step or (dtype == types.FLOAT and (decides_a_shape(node.outputs[0]) or not error.is_enough)):
        y, action, error = _corrected(site, y, formulas)
        formulas = [Formula(functools.partial(_exactly, formula), formula.symbols) for formula in formulas]
    if dtype == types.DOUBLE:
        is_whole = node.op == "Cast" and node.inputs[0].dtype in types.INTEGERS
        marks = [_OfSizes("it follows from sizes by these formulas", tuple(formulas)), *([WHOLE] if is_whole else [])]
        y = as_double(y, error, *marks)
    return Replacement({node.outputs[0]: y}, action=action)


def follows_from_sizes(node: Node) -> bool:
    """Such a node is for `exact_sizes` alone, if it makes a size."""
    is_step = has(node, Trait.JUMPS) or node.outputs[0].dtype in (types.BOOL, types.INT32, types.INT64, types.FLOAT)
    is_covered = node.op == "Cast" or node.op in FUNCTIONS
    return is_step and is_covered and all(x.dtype == types.DOUBLE and formulas_of(x) is not None for x in node.inputs)


def _exactly(formula: Formula, sizes: Sizes, real: type) -> Any:
    return real(formula.compute(sizes, np.float64))


def _corrected(site: Site, y: Value, formulas: Sequence[Formula]) -> tuple[Value, str, rounding.Rounding]:
    b, dtype = site.b, types.FLOAT if y.dtype == types.FLOAT else types.INT64
    corrections, least, assumed, errors = [], [], [], []
    for formula in formulas:
        spans = _spans(site, formula.symbols)
        assumed += [span[-1] for symbol, span in spans.items() if symbol not in site.ranges.sizes]
        exact, rounded = _tabulated(formula, spans, dtype)
        corrections.append(_correction(site, exact - rounded, spans, dtype))
        least.append(exact.min())
        errors.append(rounding.of_array(exact))
    scope = f"up to {min(assumed):,}" if assumed else "in the ranges"
    action = f"computed in float, and equal to the double for every size {scope}"
    if all(correction.constant == 0 for correction in corrections):
        return y, action, rounding.hull(errors)
    # TensorRT bounds a size by intervals, by which a sum of corrections could make it negative.
    corrected = b.maximum(b.reshape(y.cast(dtype), [-1]) + b.stack(corrections), b.constant(least, dtype))
    return b.reshape(corrected, b.dims(y)).cast(y.dtype), action, rounding.hull(errors)


def _spans(site: Site, symbols: frozenset[Atom]) -> dict[Atom, range]:
    """The sizes to try. One that has no range gets the whole budget, which no real length reaches."""
    ordered = sorted(symbols, key=lambda symbol: symbol.serial)
    spans = {symbol: span for symbol in ordered if (span := site.ranges.span(symbol))}
    if len(ordered) == 1 and not spans:
        return {ordered[0]: range(1, MAX_TRIED_SIZES + 1)}
    if len(spans) < len(ordered) or math.prod(map(len, spans.values())) > MAX_TRIED_SIZES:
        raise Declined(f"it makes a size that would be checked at over {MAX_TRIED_SIZES:,} shapes; {_NARROW}")
    return spans


def _tabulated(formula: Formula, spans: dict[Atom, range], dtype: int) -> tuple[np.ndarray, np.ndarray]:
    """At every combination of sizes: what the model gives, and what float does. Both are 0 where they are no number."""
    grids = np.meshgrid(*(np.arange(span.start, span.stop) for span in spans.values()), indexing="ij")
    with np.errstate(all="ignore"):
        exact, rounded = (
            np.ravel(formula.compute(dict(zip(spans, grids, strict=True)), real)) for real in (np.float64, np.float32)
        )
        exact = exact.astype(np.float32 if dtype == types.FLOAT else np.float64)
    are_numbers = np.isfinite(exact) & np.isfinite(rounded)
    return np.where(are_numbers, exact, 0), np.where(are_numbers, rounded, 0)


def _correction(site: Site, errors: np.ndarray, spans: dict[Atom, range], dtype: int) -> Value:
    b = site.b
    wrong = np.flatnonzero(errors)
    if len(wrong) > MAX_CORRECTIONS:
        raise Declined(f"it makes a size that float gets wrong at over {MAX_CORRECTIONS:,} shapes; {_NARROW}")
    total, key = b.constant(0, dtype), b.constant(0, types.INT64)
    for symbol, span in spans.items() if len(wrong) else ():
        key = key * len(span) + (size_value(b, dims.Expr({(symbol,): 1})) - span.start)
    for first in range(0, len(wrong), MAX_SYMBOLIC_ELEMENTS):  # TensorRT computes sizes from no longer vectors
        keys = wrong[first : first + MAX_SYMBOLIC_ELEMENTS]
        found = b.where(b.equal(key, b.constant(keys, types.INT64)), b.constant(errors[keys], dtype), 0)
        total = total + b.op("ReduceSum", found, keepdims=0)
    return total
