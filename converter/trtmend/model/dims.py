"""Sizes as integer polynomials over named unknowns.

Every simplification here holds for all sizes. The user's ranges enter only through `analysis/ranges.py`, so that it is
known which rewrites rely on them.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

Interval: TypeAlias = tuple[float, float]
Monomial: TypeAlias = "tuple[Atom, ...]"
Dim: TypeAlias = "int | Expr"
# input: an input's dimension. derived: follows from the input sizes, by a formula that is not tracked.
# data: a size that depends on tensor values. value: an element of a tensor, of either sign.
SymbolKind: TypeAlias = Literal["input", "derived", "data", "value"]

MAX_TERMS = 64
MAX_DEPTH = 48
MAX_EXACT_FACTOR = 64  # times a length of up to 2^18, this fits the 24 bits of a float32

_serials = itertools.count()
_interned: weakref.WeakValueDictionary[Any, Atom] = weakref.WeakValueDictionary()


class Atom:
    """A symbol, or an operation that polynomials cannot express."""

    __slots__ = (
        "__weakref__", "args", "bounds", "defined_by", "depth", "follows_data", "kind", "most", "name", "serial",
        "symbols",
    )  # fmt: skip

    def __init__(self, kind: str, args: tuple[Dim, ...] = (), name: str = "") -> None:
        self.kind, self.args, self.name = kind, args, name
        self.follows_data = kind == "data"
        self.most: Dim | None = None  # of a size from data: a size that it never exceeds
        self.defined_by: Any = None  # and the tensor whose values set it
        self.serial = next(_serials)
        self.depth: int = 1 + max((atom.depth for arg in args for atom in atoms(arg)), default=0)
        self.symbols: frozenset[Atom] = frozenset().union(*map(symbols, args)) if args else frozenset([self])
        self.bounds: Interval = (-math.inf if kind == "value" else 0, math.inf)
        if args:
            self.bounds = _INTERVALS[kind](*map(bounds, args))

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(map(str, self.args))})" if self.args else self.name or "?"


class Expr:
    """A sum of products of atoms that is not a plain integer. Equality is structural."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        return _collect([*self.terms.items(), *terms(other).items()])

    def __mul__(self, other: Dim) -> Dim:
        return _collect(
            (tuple(sorted(left + right, key=lambda atom: atom.serial)), a * b)
            for left, a in self.terms.items()
            for right, b in terms(other).items()
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __repr__(self) -> str:
        products = (
            "*".join(map(str, monomial if monomial and factor == 1 else (factor, *monomial)))
            for monomial, factor in self.terms.items()
        )
        return "+".join(products).replace("+-", "-")


def unknown(kind: SymbolKind = "derived", name: str = "") -> Expr:
    return Expr({(Atom(kind, name=name),): 1})


def from_data(defined_by: Any, most: Dim | None, name: str = "") -> Expr:
    """A new symbol for a size that the values of a tensor set."""
    atom = Atom("data", name=name)
    atom.defined_by, atom.most = defined_by, most
    if most is not None:
        atom.bounds = (0, max(0, bounds(most)[1]))
    return Expr({(atom,): 1})


def stand_in(kind: SymbolKind, *parts: Dim) -> Expr:
    """An unknown for a size that follows from `parts` in a way that is not tracked."""
    atom = Atom(kind)
    atom.follows_data |= any(map(follows_data, parts))
    return Expr({(atom,): 1})


def follows_data(dim: Dim) -> bool:
    """True if the size is known only once part of the model has run."""
    return isinstance(dim, Expr) and any(symbol.follows_data for symbol in symbols(dim))


def terms(dim: Dim) -> dict[Monomial, int]:
    return dim.terms if isinstance(dim, Expr) else {(): int(dim)} if dim else {}


def atoms(dim: Dim) -> Iterable[Atom]:
    return itertools.chain.from_iterable(terms(dim))


def symbol_of(dim: Dim) -> Atom:
    """Of a size that is one symbol, as an input's dimension is."""
    return next(iter(atoms(dim)))


def symbols(dim: Dim) -> frozenset[Atom]:
    return frozenset().union(*(atom.symbols for atom in atoms(dim)))


def depends_on(dim: Dim, *kinds: SymbolKind) -> bool:
    return isinstance(dim, Expr) and any(symbol.kind in kinds for symbol in symbols(dim))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def _collect(pairs: Iterable[tuple[Monomial, int]]) -> Dim:
    merged: dict[Monomial, int] = {}
    for monomial, factor in pairs:
        merged[monomial] = merged.get(monomial, 0) + factor
    merged = {monomial: factor for monomial, factor in merged.items() if factor}
    if not any(merged):
        return merged.get((), 0)
    if len(merged) > MAX_TERMS or max(map(len, merged)) > MAX_DEPTH:
        return stand_in("value", Expr(merged))
    return Expr(merged)


def _apply(kind: str, *args: Dim, commutes: bool = False) -> Dim:
    key = (kind, frozenset(args) if commutes else args)
    atom = _interned.get(key)
    if atom is None:
        atom = _interned[key] = Atom(kind, args)
    low, high = atom.bounds
    if low == high:
        return int(low)
    return Expr({(atom,): 1}) if atom.depth <= MAX_DEPTH else stand_in("derived" if low >= 0 else "value", *args)


def _lone_atom(dim: Dim, kind: str) -> Atom | None:
    found = list(atoms(dim))
    return found[0] if len(found) == 1 and found[0].kind == kind and terms(dim) == {(found[0],): 1} else None


def _exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    def leading(dim: Dim) -> tuple[Monomial, int]:
        return max(terms(dim).items(), key=lambda term: (len(term[0]), [atom.serial for atom in term[0]]))

    quotient: Dim = 0
    divisor_monomial, divisor_factor = leading(divisor)
    for _ in range(MAX_TERMS):
        if dividend == 0:
            return quotient
        monomial, factor = leading(dividend)
        rest = list(monomial)
        for atom in divisor_monomial:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % divisor_factor:
            return None
        step = _collect([(tuple(rest), factor // divisor_factor)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return None


def floordiv(a: Dim, b: Dim) -> Dim:
    if b == 0:
        return unknown("value")
    if isinstance(b, Expr):
        exact = _exact_quotient(a, b)
        return _apply("floordiv", a, b) if exact is None else exact
    if b < 0:
        return floordiv(-a, -b)
    # One canonical form, whole + floor(rest / b), lets two routes to one size compare equal.
    whole = _collect((monomial, factor // b) for monomial, factor in terms(a).items() if not monomial or not factor % b)
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    offset = rest.terms.get((), 0)
    common = math.gcd(b, *(factor for monomial, factor in rest.terms.items() if monomial))
    if common > 1:
        return whole + floordiv(_collect((m, factor // common) for m, factor in rest.terms.items()), b // common)
    inner = _lone_atom(rest - offset, "floordiv")
    if inner and isinstance(inner.args[1], int):
        return whole + floordiv(inner.args[0] + offset * inner.args[1], inner.args[1] * b)
    return whole + _apply("floordiv", rest, b)


def ceildiv(a: Dim, b: int) -> Dim:
    return floordiv(a + (b - 1), b)


def truncdiv(a: Dim, b: Dim) -> Dim:
    """Division towards zero, as ONNX's Div does on integers."""
    if bounds(b)[0] >= 0:
        return floordiv(maximum(a, 0), b) - floordiv(maximum(-a, 0), b)
    return -truncdiv(a, -b) if bounds(b)[1] <= 0 else unknown("value")


def mod(a: Dim, b: Dim) -> Dim:
    if isinstance(b, int) and b > 0:
        rest = _collect((monomial, factor % b) for monomial, factor in terms(a).items())
        return rest if isinstance(rest, int) else _apply("mod", rest, b)
    return a - floordiv(a, b) * b


def maximum(a: Dim, b: Dim) -> Dim:
    return a if _at_least(a, b) else b if _at_least(b, a) else _apply("max", a, b, commutes=True)


def minimum(a: Dim, b: Dim) -> Dim:
    return b if _at_least(a, b) else a if _at_least(b, a) else _apply("min", a, b, commutes=True)


def _at_least(a: Dim, b: Dim) -> bool:
    return bounds(a - b)[0] >= 0 or (follows_data(b) and _exceeds_a_bound_of(a, b))


def _exceeds_a_bound_of(a: Dim, b: Dim) -> bool:
    """Intervals forget that a count is at most the length of its mask, and min(k, count) at most the count."""
    for _ in range(MAX_DEPTH):
        if (smaller := _lone_atom(b, "min")) and a in smaller.args:
            return True
        counted = _lone_atom(b, "data")
        if counted is None or counted.most is None:
            return False
        b = counted.most
        if bounds(a - b)[0] >= 0:
            return True
    return False


def broadcast(a: Dim, b: Dim) -> Dim:
    """The length that two axes broadcast to, given that they do."""
    if a == b or b == 1:
        return a
    if a == 1 or isinstance(b, int):
        return b
    if isinstance(a, int):
        return a
    return a if is_broadcast_of(a, b) else b if is_broadcast_of(b, a) else _apply("broadcast", a, b, commutes=True)


def is_broadcast_of(merged: Dim, part: Dim) -> bool:
    atom, cut = _lone_atom(merged, "broadcast"), _lone_atom(part, "min")
    # A table that is cut to a length has one row only where that length is 1.
    if cut is not None and merged in cut.args and any(isinstance(most, int) and most > 1 for most in cut.args):
        return True
    return atom is not None and part in atom.args


def scaled(length: Dim, factor: float) -> Dim:
    """floor(length * factor) with the product rounded to float32, as Resize computes it."""
    numerator, denominator = factor.as_integer_ratio()
    if isinstance(length, int):
        return int(_scale(length, numerator, denominator))
    if numerator <= MAX_EXACT_FACTOR:
        return floordiv(length * numerator, denominator)
    return _apply("scaled", length, numerator, denominator)


def _scale(length: Any, numerator: float, denominator: float) -> Any:
    return np.floor(np.asarray(length, np.float32) * np.float32(numerator / denominator)).astype(np.int64)


def equal(a: Dim, b: Dim) -> Dim:
    """1 where a = b, else 0."""
    difference = a - b
    return int(difference == 0) if isinstance(difference, int) else _apply("is_zero", difference)


def less(a: Dim, b: Dim) -> Dim:
    """1 where a < b, else 0."""
    difference = a - b
    return int(difference < 0) if isinstance(difference, int) else _apply("is_negative", difference)


def bounds(dim: Dim, known: dict[Atom, Interval] | None = None) -> Interval:
    """The least and greatest value by interval arithmetic. `known` narrows symbols, and caches the rest."""
    low: float = 0
    high: float = 0
    for monomial, factor in terms(dim).items():
        term: Interval = (factor, factor)
        for atom in monomial:
            if known is not None and atom.args and atom not in known:
                known[atom] = _INTERVALS[atom.kind](*(bounds(arg, known) for arg in atom.args))
            elif known is not None and atom.most is not None and atom not in known:
                known[atom] = (0, max(0, bounds(atom.most, known)[1]))
            corners = [x * y if x and y else 0 for x in term for y in (known or {}).get(atom, atom.bounds)]
            term = (min(corners), max(corners))
        low, high = low + term[0], high + term[1]
    return low, high


def ceiling(dim: Dim) -> Dim | None:
    """A bound of `dim` that depends on no data, if there is one."""
    if not follows_data(dim):
        return dim
    total: Dim = 0
    for monomial, factor in terms(dim).items():
        term = _collect([(monomial, factor)])
        if not follows_data(term):
            total = total + term
            continue
        highs = [_atom_ceiling(atom) for atom in monomial if factor > 0 and atom.bounds[0] >= 0]
        if len(found := [high for high in highs if high is not None]) == len(monomial):
            total = total + product(found) * factor
        elif math.isfinite(high := bounds(term)[1]):
            total = total + int(high)
        else:
            return None
    return total


def _atom_ceiling(atom: Atom) -> Dim | None:
    if not atom.args:
        if atom.follows_data:
            return None if atom.most is None else ceiling(atom.most)
        return Expr({(atom,): 1})
    highs = [high for high in map(ceiling, atom.args) if high is not None]
    if atom.kind == "min" and highs:
        return minimum(highs[0], highs[-1])
    if len(highs) < len(atom.args):
        return None
    if atom.kind in ("max", "broadcast"):
        return maximum(*highs)
    grows_with_first = atom.kind in ("floordiv", "scaled") and isinstance(atom.args[1], int)
    return _REBUILT[atom.kind](*highs) if grows_with_first else None


def substitute(dim: Dim, old: Atom, new: Dim) -> Dim:
    def of_atom(atom: Atom) -> Dim:
        if atom is old:
            return new
        if not atom.args or not old.symbols <= atom.symbols:
            return Expr({(atom,): 1})
        return _REBUILT[atom.kind](*(substitute(arg, old, new) for arg in atom.args))

    return sum((product(map(of_atom, monomial)) * factor for monomial, factor in terms(dim).items()), start=0)


def evaluate(dim: Dim, values: dict[Atom, Any]) -> Any:
    """The value for given integers, or arrays of them, for every symbol. `values` also caches the other atoms."""
    total = 0
    for monomial, factor in terms(dim).items():
        term = factor
        for atom in monomial:
            if atom not in values:
                values[atom] = _FUNCTIONS[atom.kind](*(evaluate(arg, values) for arg in atom.args))
            term = term * values[atom]
        total = total + term
    return total


def _quotient_interval(a: Interval, b: Interval) -> Interval:
    if b[0] < 0:
        return -math.inf, math.inf
    divisors = (max(b[0], 1), max(b[1], 1))
    corners = [x if math.isinf(x) else (-(x < 0) if math.isinf(y) else x // y) for x in a for y in divisors]
    return min(corners), max(corners)


def _scaled_interval(length: Interval, numerator: Interval, denominator: Interval) -> Interval:
    low, high = (end if math.isinf(end) else int(_scale(end, numerator[0], denominator[0])) for end in length)
    return low, high


def _broadcast_interval(a: Interval, b: Interval) -> Interval:
    return (max(a[0], b[0]) if min(a[0], b[0]) >= 1 else 0), max(a[1], b[1])


_INTERVALS: Mapping[str, Callable[..., Interval]] = {
    "floordiv": _quotient_interval,
    "mod": lambda a, b: (0, b[1] - 1),
    "min": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "max": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "broadcast": _broadcast_interval,
    "scaled": _scaled_interval,
    "is_zero": lambda a: (int(a == (0, 0)), int(a[0] <= 0 <= a[1])),
    "is_negative": lambda a: (int(a[1] < 0), int(a[0] < 0)),
}

_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    # A zero divisor makes the model fail, so any result will do for it.
    "floordiv": lambda a, b: a // np.where(b == 0, 1, b),
    "mod": lambda a, b: a % b,
    "scaled": _scale,
    "min": np.minimum,
    "max": np.maximum,
    "broadcast": lambda a, b: np.where(a == 1, b, a),
    "is_zero": lambda a: np.where(a == 0, 1, 0),
    "is_negative": lambda a: np.where(a < 0, 1, 0),
}

_REBUILT: Mapping[str, Callable[..., Dim]] = {
    "floordiv": floordiv,
    "mod": mod,
    "scaled": lambda length, numerator, denominator: scaled(length, numerator / denominator),
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
    "is_zero": lambda a: equal(a, 0),
    "is_negative": lambda a: less(a, 0),
}
