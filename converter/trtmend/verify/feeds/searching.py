"""Finds ranges for the sizes that have none, by running the original."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from trtmend.analysis.interface import fed_inputs
from trtmend.analysis.profiles import Span
from trtmend.analysis.ranges import value_at
from trtmend.analysis.relations import Relations, derived_sizes, input_symbols
from trtmend.analysis.requirements import failure_at
from trtmend.model import dims, types
from trtmend.model.dims import Atom
from trtmend.model.graph import Tensor
from trtmend.options import Options
from trtmend.verify.feeds.recipes import ONES, UNIT, FeedMaker, Recipe
from trtmend.verify.feeds.sizing import MAX_TENSOR_BYTES, Sizes
from trtmend.verify.original import Original
from trtmend.verify.running.failures import CannotLoad, OutOfTime, RunFailed


@dataclass(frozen=True)
class Kind:
    """What an axis seems to stand for, with the sizes to try for it, the likeliest first."""

    usual: Sequence[int]
    least: Sequence[int]
    most: Sequence[int]


_LENGTHS = (32, 128, 16_000, 1024, 16, 8, 3000, 77, 4, 2, 1)
BATCH = Kind((1, 2, 4, 8, 16), (1,), (4, 2))
IMAGE = Kind((224, 256, 384, 512, 320, 640, 518, 1024, 64, 32, 8), (64, 112, 128, 160, 256), (512, 448, 640, 1024))
TOKENS = Kind(_LENGTHS, (1, 2, 4, 8, 16), (128, 64))
SIGNAL = Kind((16_000, *_LENGTHS[:2], *_LENGTHS[3:]), TOKENS.least, TOKENS.most)
CACHE = Kind(_LENGTHS, (0, 1), (128, 64))
_BATCH_NAME = re.compile(r"batch|^bs?$|\[0]$", re.IGNORECASE)
_LONG = 1024  # above this, a range goes from a quarter to twice the size
_VALUES = ((16, 32, 64), (1, 4, 8), (1, 1, 1))
_SIDES = (64, 512, 1024)  # for floats that set sizes


@dataclass(frozen=True)
class Found:
    spans: dict[Atom, Span]
    relations: Relations  # those that were guessed; what can be derived needs no flag
    derived: Relations
    values: dict[str, tuple[list[int], ...]]
    is_tried: bool

    def added_to(self, options: Options) -> Options:
        sizes = {s.name: span for s, span in self.spans.items()} | {s.name: str(f) for s, f in self.relations.items()}
        return replace(options, dims={**options.dims, **sizes}, shape_values={**options.shape_values, **self.values})

    @property
    def flags(self) -> list[str]:
        spelt = {name: span[0] if span[0] == span[2] else ":".join(map(str, span)) for name, span in self.spans.items()}
        sizes = [f"{symbol.name}={size}" for symbol, size in (*spelt.items(), *self.relations.items())]
        values = [f"{name}={':'.join('x'.join(map(str, v)) for v in triple)}" for name, triple in self.values.items()]
        return [
            word for flag, given in (("--dim", sizes), ("--shape-values", values)) for x in given for word in (flag, x)
        ]


def searched(original: Original, size_inputs: Collection[str] = ()) -> Found:
    """`size_inputs` are those whose values TensorRT takes as sizes."""
    return _Search(original, size_inputs).find()


class _Search:
    def __init__(self, original: Original, size_inputs: Collection[str]) -> None:
        self._original = original
        self._can_run = not original.subject.why_no_reference() and all(
            x.shape is not None for x in fed_inputs(original.subject.graph)
        )
        self._graph = graph = original.subject.graph
        profile = (original.profile.parts or [original.profile])[0]
        self._profile = profile = replace(profile, values=dict(profile.values))
        self._maker = FeedMaker(original.subject, None, profile, original.options, original.fixed)
        self._given = profile.ranges.points()
        named = {symbol.name for symbol in (*profile.ranges.sizes, *profile.relations)}
        self._known = derived_sizes(graph, named) | profile.relations
        self._guessed: Relations = {}
        self._ranks: dict[str, int] = {}
        free = [s for s in input_symbols(graph) if s.name not in named and s not in self._known]
        self._kinds = {symbol: self._kind_of(symbol) for symbol in free}
        self._size_inputs = [x for x in fed_inputs(graph) if x.name in size_inputs and x.static_shape is not None]

    def _kind_of(self, symbol: Atom) -> Kind:
        tensor, axis = next(_places(fed_inputs(self._graph), symbol))
        rank, is_float = tensor.rank or 0, tensor.dtype in types.FLOATS
        if axis == 0 and (rank > 2 or (rank == 2 and _BATCH_NAME.search(symbol.name))):
            return BATCH
        sums = (formula for formula in self._known.values() if len(dims.symbols(formula)) > 1)
        if "past" in symbol.name or (is_float and rank > 3 and any(symbol in dims.symbols(each) for each in sums)):
            return CACHE
        if all(_is_waveform(*place) for place in _places(fed_inputs(self._graph), symbol)):
            return SIGNAL
        varying = sum(not isinstance(size, int) for size in (tensor.shape or ())[1:])
        return IMAGE if rank in (3, 4) and varying > 1 and (is_float or tensor.dtype == types.UINT8) else TOKENS

    def find(self) -> Found:
        for values in _VALUES if self._size_inputs else _VALUES[:1]:
            triples = {x.name: _triple(x, values) for x in self._size_inputs}
            self._profile.values |= {n: dict(zip(("min", "opt", "max"), t, strict=True)) for n, t in triples.items()}
            if (usual := self._usual()) is not None:
                low, high = self._extreme(usual, "min"), self._extreme(usual, "max")
                spans = {s: (low[s], usual[s], high[s]) for s in self._kinds if s not in self._guessed}
                return Found(spans, self._guessed, self._known, triples, is_tried=True)
        spans = {symbol: (kind.least[0], kind.usual[0], kind.most[0]) for symbol, kind in self._kinds.items()}
        return Found(spans, {}, self._known, triples, is_tried=False)

    def _usual(self) -> Sizes | None:
        sizer, tries = self._maker.sizer, []
        for batch, place in itertools.product(BATCH.usual, range(len(_LENGTHS))):
            if batch > 1 and (place > 1 or BATCH not in self._kinds.values()):
                continue
            sizes = {symbol: batch if kind is BATCH else kind.usual[place] for symbol, kind in self._kinds.items()}
            mended = sizer.mended(self._completed(sizes, "opt"))[0]
            tries.append({s: size if s in sizer.relations else mended[s] for s, size in sizes.items()})
            if self._runs(tries[-1], "opt"):
                return tries[-1]
        for relations in sizer.guesses():
            if relations.keys() <= self._kinds.keys():
                self._guessed = relations
                if self._runs(tries[0], "opt"):
                    return tries[0]
        self._guessed = {}
        return None

    def _extreme(self, usual: Sizes, point: str) -> Sizes:
        """Like sizes move together, as far as the original still runs; the batch last."""
        sizes = dict(usual)
        groups: dict[tuple[Kind, int], list[Atom]] = {}
        for symbol, kind in sorted(self._kinds.items(), key=lambda entry: entry[1] is BATCH):
            groups.setdefault((kind, usual[symbol]), []).append(symbol)
        for (kind, size), symbols in groups.items():
            if point == "min":
                choices = [
                    n
                    for n in ((size // 4, size // 2) if size >= _LONG else (*kind.least, max(size // 2, 1)))
                    if n < size
                ]
            else:
                choices = [n for n in (*kind.most, size * 2) if n > size]
            tries = (sizes | dict.fromkeys(symbols, choice) for choice in dict.fromkeys(choices))
            moved = next((each for each in tries if self._runs(each, point)), None)
            if moved is None and kind is CACHE and point == "min":  # a sliding cache is never empty, but the others are
                for symbol in symbols:
                    sizes |= {symbol: 0} if len(symbols) > 1 and self._runs(sizes | {symbol: 0}, point) else {}
            sizes = moved or sizes
        return sizes

    def _completed(self, sizes: Sizes, point: str) -> Sizes:
        sizes = self._given[point] | sizes
        for symbol, formula in itertools.chain(self._guessed.items(), self._known.items()):
            sizes[symbol] = value_at(formula, sizes) or 0
        return sizes

    def _runs(self, free: Sizes, point: str) -> bool:
        sizes = self._completed(free, point)
        if (
            not self._can_run
            or failure_at(self._graph.nodes, sizes)
            or self._maker.sizer.short_window(sizes) is not None
            or self._maker.sizer.largest_tensor(sizes) > 4 * MAX_TENSOR_BYTES
        ):
            return False
        self._original.options.progress("Looking for sizes that the model runs on")
        for style in (UNIT, ONES):
            try:
                outputs = self._original.runner.run(self._maker.make(Recipe(point, sizes, style)))
            except RunFailed:
                continue
            except (CannotLoad, OutOfTime):
                self._can_run = False
                break
            ranks = {name: array.ndim for name, array in outputs.items()}  # an engine has one rank for each
            self._ranks = ranks if point == "opt" else self._ranks
            return bool(ranks) and ranks == self._ranks
        return False


def _triple(tensor: Tensor, values: Sequence[int]) -> tuple[list[int], ...]:
    is_picture = tensor.dtype in types.FLOATS and values == _VALUES[0]
    return tuple([value] * math.prod(tensor.static_shape or ()) for value in (_SIDES if is_picture else values))


def _is_waveform(tensor: Tensor, axis: int) -> bool:
    shape = tensor.shape or ()
    return tensor.dtype in types.FLOATS and axis == len(shape) - 1 > 0 and shape[1:-1] in ((), (1,))


def _places(inputs: Sequence[Tensor], symbol: Atom) -> Iterator[tuple[Tensor, int]]:
    return ((x, axis) for x in inputs for axis, size in enumerate(x.shape or ()) if symbol in dims.symbols(size))
