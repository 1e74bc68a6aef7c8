"""Doubles that float would get wrong by a whole step: sizes, and whole numbers that are large.

Every double travels as a float. The bridge back to double carries a mark of what else is known about it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtmend.analysis.traits import Trait, has
from trtmend.analysis.values import MAX_SYMBOLIC_ELEMENTS, MOVES, NUMPY_FUNCTIONS
from trtmend.legality.shape_operands import decides_a_shape
from trtmend.legality.tensors import DOUBLE
from trtmend.model import dims, types
from trtmend.model.dims import Atom
from trtmend.model.graph import Node, Tensor
from trtmend.model.marks import Mark
from trtmend.rewriting.bridges import bridge
from trtmend.rewriting.builder import Value
from trtmend.rewriting.carriers import widened
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rewriting.sizes import size_value

MAX_TRIED_SIZES = 1 << 20
MAX_CORRECTIONS = 1024

_ROUNDED = "computed in float, which is not exact; a size that follows from it is corrected"
_NARROW = "narrower shape ranges help"
_WHOLE = Mark("its carrier is the Cast of an int64 that holds the exact value")
_KEEP_WHOLE = ("Add", "Sub", "Neg", "Abs", "Min", "Max", "Floor", "Ceil", "Round")
_FUNCTIONS: dict[str, Callable[..., Any]] = NUMPY_FUNCTIONS | {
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
class _Formula:
    """A double that is computed from sizes and constants alone."""

    compute: Callable[[Sizes, type], Any]  # in double as the model does, or in float as its carrier does
    symbols: frozenset[Atom] = frozenset()


@dataclass(frozen=True)
class _OfSizes(Mark):
    formulas: tuple[_Formula, ...]  # one for each element


def _formulas(tensor: Tensor) -> np.ndarray | None:
    def of_number(number: Any) -> _Formula:
        if isinstance(number, dims.Expr):
            return _Formula(lambda sizes, real: real(dims.evaluate(number, sizes)), dims.symbols(number))
        return _Formula(lambda sizes, real: real(number))

    shape = tensor.static_shape
    if shape is None or math.prod(shape) > MAX_SYMBOLIC_ELEMENTS:
        return None
    for mark in tensor.producer.marks if tensor.producer else ():
        if isinstance(mark, _OfSizes):
            return np.array(mark.formulas, object).reshape(shape)
    numbers = tensor.constant if tensor.is_constant else tensor.elements
    if numbers is None or any(dims.depends_on(number, "value") for number in numbers.flat):
        return None
    return np.array([of_number(number) for number in numbers.flat], object).reshape(shape)


def _applied(function: Callable[..., Any], *operands: _Formula) -> _Formula:
    symbols = frozenset().union(*(operand.symbols for operand in operands))
    return _Formula(lambda sizes, real: function(*(operand.compute(sizes, real) for operand in operands)), symbols)


def _result_formulas(node: Node) -> np.ndarray:
    count = 1 if node.op in MOVES and node.op != "Concat" else len(node.inputs)
    operands: list[Any] = [_formulas(tensor) for tensor in node.inputs[:count]]
    others = node.inputs[count:]
    if any(operand is None for operand in operands) or not all(x.is_constant for x in others if x.name):
        raise Declined("it does not compute with sizes alone")
    if node.op in MOVES:
        return np.asarray(MOVES[node.op](node, *operands, *(tensor.constant for tensor in others)), object)
    dtype = node.outputs[0].dtype
    function = _FUNCTIONS.get(node.op) or (np.trunc if dtype in types.INTEGERS else np.positive)
    return np.asarray(np.frompyfunc(functools.partial(_applied, function), count, 1)(*operands), object)


@rule("Cast", *_FUNCTIONS, *(MOVES.keys() - {"Split"}), fixes=[DOUBLE], action=_ROUNDED)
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
    action = ""
    is_step = has(node, Trait.JUMPS) or dtype not in types.FLOATS
    if is_step or (dtype == types.FLOAT and decides_a_shape(node.outputs[0])):
        y, action = _corrected(site, y, formulas)
        formulas = [_Formula(functools.partial(_exactly, formula), formula.symbols) for formula in formulas]
    if dtype == types.DOUBLE:
        y = _as_double(y, _OfSizes("it follows from sizes by these formulas", tuple(formulas)))
    return Replacement({node.outputs[0]: y}, action=action)


def follows_from_sizes(node: Node) -> bool:
    """Such a node is for `exact_sizes` alone, if it makes a size."""
    is_step = has(node, Trait.JUMPS) or node.outputs[0].dtype in (types.BOOL, types.INT32, types.INT64, types.FLOAT)
    is_covered = node.op == "Cast" or node.op in _FUNCTIONS
    return is_step and is_covered and all(x.dtype == types.DOUBLE and _formulas(x) is not None for x in node.inputs)


def _exactly(formula: _Formula, sizes: Sizes, real: type) -> Any:
    return real(formula.compute(sizes, np.float64))


def _as_double(carrier: Value, mark: Mark) -> Value:
    double = bridge("Cast", carrier, to=types.DOUBLE)
    double.tensor.inputs[0].mark(mark)
    return double


def _corrected(site: Site, y: Value, formulas: Sequence[_Formula]) -> tuple[Value, str]:
    b, dtype = site.b, types.FLOAT if y.dtype == types.FLOAT else types.INT64
    corrections, least, assumed = [], [], []
    for formula in formulas:
        spans = _spans(site, formula.symbols)
        assumed += [span[-1] for symbol, span in spans.items() if symbol not in site.ranges.sizes]
        exact, rounded = _tabulated(formula, spans, dtype)
        corrections.append(_correction(site, exact - rounded, spans, dtype))
        least.append(exact.min())
    scope = f"up to {min(assumed):,}" if assumed else "in the ranges"
    action = f"computed in float, and equal to the double for every size {scope}"
    if all(correction.constant == 0 for correction in corrections):
        return y, action
    # TensorRT bounds a size by intervals, by which a sum of corrections could make it negative.
    corrected = b.maximum(b.reshape(y.cast(dtype), [-1]) + b.stack(corrections), b.constant(least, dtype))
    return b.reshape(corrected, b.dims(y)).cast(y.dtype), action


def _spans(site: Site, symbols: frozenset[Atom]) -> dict[Atom, range]:
    """The sizes to try. Those that have no range share what is left of the budget."""
    ordered = sorted(symbols, key=lambda symbol: symbol.serial)
    spans = {symbol: span for symbol in ordered if (span := site.ranges.span(symbol))}
    left = MAX_TRIED_SIZES // math.prod(map(len, spans.values()))
    if left < 64 ** (len(ordered) - len(spans)):
        raise Declined(f"it makes a size that would be checked at over {MAX_TRIED_SIZES:,} shapes; {_NARROW}")
    return {
        symbol: spans.get(symbol) or range(1, 1 + int(left ** (1 / (len(ordered) - len(spans))))) for symbol in ordered
    }


def _tabulated(formula: _Formula, spans: dict[Atom, range], dtype: int) -> tuple[np.ndarray, np.ndarray]:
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


def _whole(x: Value) -> Value | None:
    """The operand in integers, if it is a double that is known to be a whole number; any other as it is."""
    producer = x.tensor.producer
    if x.dtype != types.DOUBLE:
        return x
    if producer and _WHOLE in producer.marks and (cast := producer.inputs[0].producer) and cast.op == "Cast":
        return x.b.value(cast.inputs[0])
    if x.constant is not None and np.all((np.abs(x.constant) <= 2**53) & (np.trunc(x.constant) == x.constant)):
        return x.b.constant(x.constant, types.INT64)
    return None


@rule(fixes=[DOUBLE], action="computed in int64, which equals the double for whole numbers up to 2^53")
def exact_whole_numbers(site: Site) -> Outcome:
    """Cast(a, double) - Cast(b, double) = Cast(a - b, double), for integers a and b"""
    b, node = site.b, site.node
    operands = [x for x in map(_whole, site.inputs) if x is not None]
    if node.op == "Cast" and operands and node.inputs[0].dtype in (types.INT32, types.INT64, types.DOUBLE):
        if node.outputs[0].dtype not in (types.DOUBLE, types.INT32, types.INT64):
            raise Declined("its result is no whole number")
        results = [operands[0].cast(types.INT32 if node.outputs[0].dtype == types.INT32 else types.INT64)]
    elif len(operands) < len(node.inputs) or "reduction" in node.attrs:
        raise Declined("an operand is not known to be whole")
    elif node.op in _KEEP_WHOLE or has(node, Trait.MOVES, Trait.COMPARES):
        results = operands if has(node, Trait.JUMPS) else b.like(node, operands)
    else:
        raise Declined("its result is not known to be whole")
    pairs = zip(results, node.outputs, strict=True)
    return [_as_double(new.cast(types.FLOAT), _WHOLE) if old.dtype == types.DOUBLE else new for new, old in pairs]
