"""Proofs about sizes that may draw on the user's shape ranges."""

from __future__ import annotations

import collections
import functools
import math
from dataclasses import dataclass, field

import numpy as np

from trtmend.model import dims
from trtmend.model.dims import Atom, Dim, Interval

MAX_ENUMERATED = 1 << 16
MAX_VOLUME = (1 << 31) - 1  # the most elements that TensorRT allows in a tensor


@dataclass
class Reliance:
    """True if a proof since it was made holds only within the ranges."""

    ranges: Ranges
    proofs_before: int

    def __bool__(self) -> bool:
        return self.ranges.proofs > self.proofs_before


@dataclass
class Ranges:
    sizes: dict[Atom, tuple[int, int, int]] = field(default_factory=dict)  # min, opt, max
    profiles: list[Ranges] = field(default_factory=list)  # if there are several, `sizes` spans them all
    proofs: int = 0  # how many have been made that do not hold for every size
    underlie_shapes: bool = False  # a size that analysis found holds only within the ranges
    nonempty: set[Atom] = field(default_factory=set)  # the input dimensions that analysis took as not 0
    _cache: dict[Dim, Interval] = field(default_factory=dict)

    def watch(self) -> Reliance:
        return Reliance(self, self.proofs)

    def constant(self, dim: Dim) -> int | None:
        """The one value that `dim` takes, if that can be proved."""
        if isinstance(dim, int):
            return dim
        low, high = self.bounds(dim)
        if low != high:
            return None
        self.proofs += 1
        return int(low)

    def equal(self, a: Dim, b: Dim) -> bool:
        return a == b or self.constant(a - b) == 0

    def at_least(self, a: Dim, b: Dim) -> bool:
        if dims.bounds(a - b)[0] >= 0:
            return True
        proved = self.bounds(a - b)[0] >= 0
        if proved:
            self.proofs += 1
        return proved

    def most(self, dim: Dim) -> int | None:
        """The proved upper bound of `dim`, if it has one."""
        high = self.bounds(dim)[1]
        return int(high) if math.isfinite(high) and self.at_least(int(high), dim) else None

    def span(self, symbol: Atom) -> range | None:
        """Every size that an input dimension may have, for a proof that tries them all."""
        if symbol not in self.sizes:
            return None
        self.proofs += 1
        return range(self.sizes[symbol][0], self.sizes[symbol][2] + 1)

    def shows_at_least(self, dim: Dim, least: int) -> bool:
        """For analysis, on whose findings any later rewrite may rest. An input size with no range counts as not 0."""
        if dims.bounds(dim)[0] >= least:
            return True
        inputs = {s for s in dims.symbols(dim) if s.kind == "input" and self.sizes.get(s, (1,))[0] > 0}
        if dims.bounds(dim, dict.fromkeys(inputs, (1, math.inf)))[0] >= least:
            self.nonempty |= inputs
            return True
        is_shown = self.bounds(dim)[0] >= least
        self.underlie_shapes |= is_shown
        return is_shown

    def shows_within(self, dim: Dim, limit: int) -> bool:
        """For analysis: whether the magnitude of `dim` stays within `limit`, so that it does not wrap around."""
        is_ordinary = _largest_magnitude(dim) <= limit
        if not dims.symbols(dim) <= self.sizes.keys():
            return is_ordinary
        low, high = dims.bounds(
            dim, {symbol: (self.sizes[symbol][0], self.sizes[symbol][2]) for symbol in dims.symbols(dim)}
        )
        is_within = max(-low, high) <= limit
        self.underlie_shapes |= is_within and not is_ordinary
        return is_within

    def bounds(self, dim: Dim) -> Interval:
        """Not a proof: a rewrite that rests on these must ask one of the methods above."""
        if dim not in self._cache:
            self._cache[dim] = self._enumerate(dim) or dims.bounds(
                dim, {symbol: (low, high) for symbol, (low, _, high) in self.sizes.items()}
            )
        return self._cache[dim]

    def _enumerate(self, dim: Dim) -> Interval | None:
        """Exact bounds from trying every size, which sees through the rounding that intervals blur."""
        symbols = list(dims.symbols(dim))
        if not symbols or not all(symbol in self.sizes for symbol in symbols):
            return None
        spans = [range(self.sizes[symbol][0], self.sizes[symbol][2] + 1) for symbol in symbols]
        if math.prod(map(len, spans)) > MAX_ENUMERATED or _has_huge_factor(dim):
            return None
        grids = np.meshgrid(*(np.arange(span.start, span.stop, dtype=np.int64) for span in spans), sparse=True)
        values = dims.evaluate(dim, dict(zip(symbols, grids, strict=True)))
        return int(np.min(values)), int(np.max(values))

    def points(self) -> dict[str, dict[Atom, int]]:
        """The size of each input dimension at the min, opt and max shapes."""
        if self.profiles:
            numbered = enumerate(profile.points() for profile in self.profiles)
            return {f"profile {n} {point}": sizes for n, points in numbered for point, sizes in points.items()}
        return {
            point: {symbol: sizes[position] for symbol, sizes in self.sizes.items()}
            for position, point in enumerate(("min", "opt", "max"))
        }


@functools.lru_cache(maxsize=1024)
def _has_huge_factor(dim: Dim) -> bool:
    """As from a trip count of INT64_MAX, with which NumPy's integers would wrap around."""
    return any(abs(factor) >= 1 << 46 for factor in dims.terms(dim).values()) or any(
        _has_huge_factor(arg) for atom in dims.atoms(dim) for arg in atom.args
    )


def _largest_magnitude(dim: Dim) -> float:
    """Given that no size, and no product of different sizes, is above MAX_VOLUME."""
    totals = {True: 0.0, False: 0.0}
    for monomial, factor in dims.terms(dim).items():
        capped = dims.bounds(dims.Expr({monomial: 1}), dict.fromkeys(dims.symbols(dim), (0, MAX_VOLUME)))
        power = max(collections.Counter(symbol for atom in monomial for symbol in atom.symbols).values(), default=0)
        size = max(-capped[0], capped[1])
        totals[factor > 0] += abs(factor) * (min(size, MAX_VOLUME**power) if len(monomial) > 1 else size)
    return max(totals.values())


def value_at(dim: Dim, sizes: dict[Atom, int]) -> int | None:
    """The value of `dim` for these input sizes, if they settle it."""
    return int(dims.evaluate(dim, dict(sizes))) if dims.symbols(dim) <= sizes.keys() else None
