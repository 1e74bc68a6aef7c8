"""Chooses the sizes of the inputs: within the ranges, related as the model needs, and small enough to run."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from trtmend.analysis.demands import BROADCASTS, whole_windows
from trtmend.analysis.profiles import Profile
from trtmend.analysis.ranges import value_at
from trtmend.analysis.relations import Relations, cache_relations
from trtmend.analysis.requirements import failure_at
from trtmend.model import dims, types
from trtmend.model.dims import Atom, Dim, Expr
from trtmend.model.graph import Graph, Tensor

Sizes = dict[Atom, int]
Form = tuple[int, tuple[Dim, ...]]  # the bytes of an element, and a shape

MAX_TENSOR_BYTES = 256 << 20
OUTPUT_WEIGHT = 2  # an output is held in several copies while it is compared
_UNRANGED_SIZES = ((1, 2, 3), (7, 12, 32, 45, 64, 224))  # for the first axis, and for the others
_MAX_UNRANGED_SIZE = 4096
_ATTEMPTS, _MAX_GUESSES = 60, 40


class Sizer:
    def __init__(self, graph: Graph, profile: Profile, seed: int) -> None:
        self._graph, self._spans = graph, profile.ranges.sizes
        self._rng = np.random.default_rng(seed)
        self.relations = cache_relations(graph) | profile.relations
        self._symbols = list(dict.fromkeys(s for tensor in graph.inputs for _, s in _symbols_of(tensor)))
        self._unranged: dict[Atom, Sequence[int]] = {}
        for tensor in graph.inputs:
            for axis, symbol in _symbols_of(tensor):
                if symbol not in self._spans:
                    is_batch = axis == 0 and tensor.rank != 1
                    self._unranged.setdefault(symbol, _UNRANGED_SIZES[0 if is_batch else 1])
        self._windows = [fits for node in graph.nodes for fits in whole_windows(node)]
        self._points = {} if self._unranged else profile.ranges.points()
        tensors = [*graph.inputs, *(tensor for node in graph.walk() for tensor in node.outputs)]
        self._forms = set(map(_form, tensors))
        self._output_forms = set(map(_form, graph.outputs))

    @property
    def varies(self) -> bool:
        return bool(self._unranged) or any(low < high for low, _, high in self._spans.values())

    def points(self) -> dict[str, Sizes]:
        """Min, opt and max, if every size has a range."""
        return {point: self.related(sizes) for point, sizes in self._points.items()}

    def odd(self, variation: int, modest: bool = False) -> Sizes:
        """Odd sizes if the model's constraints allow; else equal ones, or round ones. `modest` stays near opt."""
        for attempt in range(_ATTEMPTS):
            sizes = {
                symbol: self._between(low, min(high, max(best, low + 8)) if modest else high, attempt)
                for symbol, (low, best, high) in self._spans.items()
            }
            shared = self._rng.random()
            for symbol, choices in self._unranged.items():
                share = shared if attempt % 2 else self._rng.random()
                sizes[symbol] = choices[int(share * len(choices)) if attempt or variation else 0]
            sizes, is_valid = self.mended(sizes)
            if is_valid:
                break
        return self.shrunk(sizes, share=0.25)

    def _between(self, low: int, high: int, attempt: int) -> int:
        size = int(self._rng.integers(low, high + 1))
        return int(np.clip(size | 1 if attempt < _ATTEMPTS // 3 else size // 32 * 32, low, high))

    def mended(self, sizes: Sizes) -> tuple[Sizes, bool]:
        """Near sizes that meet what the nodes are known to demand, and whether they do."""
        for _ in range(len(sizes) + 1):
            sizes = self.related(sizes)
            failure = failure_at(self._graph.nodes, sizes)
            if failure is None:
                short = self.short_window(sizes)
                if short is None or not dims.symbols(short) & self._unranged.keys():
                    return sizes, True
                sizes = self.making(short, 1, sizes) or sizes
                continue
            needed = failure[1]  # a length of 1 would broadcast too, but tests little
            equal = (
                self.making(dims.equal(needed.length, needed.wanted), 1, sizes)
                if needed.relation == BROADCASTS
                else None
            )
            sizes = equal or self.making(needed.holds, 1, sizes) or sizes
        return sizes, False

    def short_window(self, sizes: Sizes) -> Dim | None:
        return next((fits for fits in self._windows if value_at(fits, sizes) == 0), None)

    def _span(self, symbol: Atom) -> tuple[int, int]:
        low, _, high = self._spans.get(symbol, (1, 1, _MAX_UNRANGED_SIZE))
        return low, high

    def making(self, test: Dim, wanted: int, sizes: Sizes) -> Sizes | None:
        """The nearest sizes, differing in one dimension, for which `test` has the wanted value."""
        symbols = dims.symbols(test)
        for symbol in sorted(symbols, key=lambda atom: -atom.serial) if symbols <= sizes.keys() else ():
            low, high = self._span(symbol)
            tried = np.arange(low, min(high, low + (1 << 20)) + 1)
            hits = tried[dims.evaluate(test, {**sizes, symbol: tried}) == wanted]
            if hits.size:
                return {**sizes, symbol: int(hits[np.abs(hits - sizes[symbol]).argmin()])}
        return None

    def related(self, sizes: Sizes, relations: Relations | None = None) -> Sizes:
        """Where a sum would leave its own range, one of its terms gives way."""
        relations = self.relations | (relations or {})
        for symbol, formula in relations.items():
            low, high = self._span(symbol)
            if (size := value_at(formula, sizes)) is not None and not low <= size <= high:
                sizes = self.making(dims.equal(formula, min(max(size, low), high)), 1, sizes) or sizes
        for symbol, formula in relations.items():
            low, high = self._span(symbol)
            if (size := value_at(formula, sizes)) is not None and low <= size <= high:
                sizes = {**sizes, symbol: size}
        return sizes

    def distinct(self) -> Sizes:
        """Small sizes that differ from one another, as far as the ranges allow."""
        spans = enumerate(map(self._span, self._symbols))
        sizes = (min(max(low, 2 + 3 * place), high) for place, (low, high) in spans)
        return self.shrunk(dict(zip(self._symbols, sizes, strict=True)))

    def each_at_its_least(self, sizes: Sizes) -> list[Sizes]:
        free = (symbol for symbol in self._symbols if symbol not in self.relations)
        return [self.related({**sizes, s: self._span(s)[0]}) for s in free if sizes[s] > self._span(s)[0]]

    def guesses(self) -> Iterator[Relations]:
        """Relations that a decoder's sizes may need: like sizes are equal, and one is the sum of two others."""
        kinds: dict[object, list[Atom]] = {}
        for symbol in self._symbols:
            if symbol not in self.relations and len(set(self._span(symbol))) > 1:
                kinds.setdefault(self._kind(symbol), []).append(symbol)
        free = [symbol for symbols in kinds.values() for symbol in symbols]
        equal = {other: _dim(first) for first, *others in kinds.values() for other in others}
        found = [equal]
        for alike in ({}, equal):
            leaders = [symbol for symbol in free if symbol not in alike][:6]
            for whole in sorted(leaders, key=lambda symbol: "total" not in symbol.name):
                parts = [_dim(symbol) for symbol in leaders if symbol is not whole]
                formulas = [*(a + b for a, b in itertools.combinations(parts, 2)), *(part + 1 for part in parts)]
                followers = [symbol for symbol, leader in alike.items() if leader == _dim(whole)]
                found += [alike | dict.fromkeys([whole, *followers], f) for f in formulas if self._fits(whole, f)]
        distinct = {tuple(relations.items()): relations for relations in found if relations}
        return itertools.islice(distinct.values(), _MAX_GUESSES)

    def _kind(self, symbol: Atom) -> object:
        if symbol in self._spans:
            return self._spans[symbol]
        tensor, axis = next((t, axis) for t in self._graph.inputs for axis, s in _symbols_of(t) if s is symbol)
        return "batch" if axis == 0 else (axis, tensor.rank, "mask" in tensor.name)

    def _fits(self, symbol: Atom, formula: Dim) -> bool:
        """The user's opt shapes are valid, so a true relation holds there."""
        return not self._points or value_at(formula, self._points["opt"]) == self._points["opt"][symbol]

    def largest_tensor(self, sizes: Sizes) -> int:
        """In bytes, among those whose sizes are known."""
        return _largest(self._forms, sizes)

    def _demand(self, sizes: Sizes) -> int:
        return max(self.largest_tensor(sizes), OUTPUT_WEIGHT * _largest(self._output_forms, sizes))

    def shrunk(self, sizes: Sizes, share: float = 1, last_first: bool = False) -> Sizes:
        """Halves sizes until every tensor fits: those of the first axes, or of the last, before the others."""
        smaller = sizes
        free = [symbol for symbol in self._symbols if symbol not in self.relations]
        for symbol in reversed(free) if last_first else free:
            while (largest := self._demand(smaller)) > share * MAX_TENSOR_BYTES:
                halved = self.related({**smaller, symbol: max(self._span(symbol)[0], 1, smaller[symbol] // 2)})
                if self._demand(halved) >= largest:
                    break
                smaller = halved
        return sizes if smaller == sizes else self.mended(smaller)[0]


def _dim(symbol: Atom) -> Dim:
    return Expr({(symbol,): 1})


def _symbols_of(tensor: Tensor) -> Iterator[tuple[int, Atom]]:
    return ((axis, symbol) for axis, dim in enumerate(tensor.shape or ()) for symbol in dims.symbols(dim))


def _form(tensor: Tensor) -> Form:
    item = types.to_numpy(tensor.dtype).itemsize if tensor.dtype in types.PLAIN else 0
    return item, tensor.shape or ()


def _largest(forms: set[Form], sizes: Sizes) -> int:
    return max((item * math.prod(value_at(dim, sizes) or 1 for dim in shape) for item, shape in forms), default=0)
