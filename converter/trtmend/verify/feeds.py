"""Seeded test inputs, described as recipes so that they can be varied one aspect at a time."""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from trtmend.analysis.interface import fed_inputs, find_input
from trtmend.analysis.profiles import Profile
from trtmend.analysis.ranges import value_at
from trtmend.analysis.requirements import failure_at
from trtmend.errors import UsageError
from trtmend.model import dims, types
from trtmend.model.dims import Atom, Dim
from trtmend.model.graph import Tensor
from trtmend.model.types import Feed
from trtmend.options import EVERY, Options
from trtmend.verify import roles
from trtmend.verify.subject import Subject

Sizes = dict[Atom, int]
Fill = tuple[float, float]  # an input's values are drawn between these, both included
SIGNED, UNIT, WIDE, ONES = "signed", "unit", "wide", "ones"

_UNRANGED_SIZES = ((1, 2, 3), (7, 12, 32, 45, 64, 224))  # for the first axis, and for the others
_MAX_UNRANGED_SIZE = 4096
_SIZE_ATTEMPTS = 60
_MAX_ENUMERATED_INDEX = 16


@dataclass(frozen=True)
class Recipe:
    point: str  # "min", "opt", "max", or "odd" for sizes in between
    sizes: Sizes
    style: str
    fills: Mapping[str, Fill] = field(default_factory=dict)


class FeedMaker:
    def __init__(
        self, subject: Subject, other: Subject | None, profile: Profile, options: Options, fixed: Feed
    ) -> None:
        graph = subject.graph
        graphs = [graph, other.graph] if other else [graph]
        self._graph, self._profile, self._options, self._fixed = graph, profile, options, fixed
        self.inputs = [tensor for tensor in fed_inputs(graph) if tensor.name not in fixed]
        self._rng = np.random.default_rng(options.seed)
        self._limits, self._size_inputs = roles.index_limits(graph), roles.size_inputs(graph)
        self._divisors, self._read_as_floats = roles.divisors(graph), roles.inputs_read_as_floats(graph)
        self._size_tests = [test for each in graphs for test in roles.size_tests(each)]
        self._thresholds = [roles.thresholds(each) for each in graphs]
        self._unranged: dict[Atom, Sequence[int]] = {}
        for tensor in graph.inputs:
            for axis, dim in enumerate(tensor.shape or ()):
                for symbol in dims.symbols(dim) - profile.ranges.sizes.keys():
                    self._unranged.setdefault(symbol, _UNRANGED_SIZES[axis > 0 or tensor.rank == 1])
        for name, (low, high) in options.value_ranges.items():
            if name != EVERY:
                find_input(graph, name, "--val-range")
            if not low <= high:
                raise UsageError(f"the value range [{low}, {high}] is empty")

    @property
    def sizes_depend_on_values(self) -> bool:
        return any(tensor.name in self._size_inputs for tensor in self.inputs)

    def basic_recipes(self, wide: bool) -> list[Recipe]:
        sized = [] if self._unranged else list(self._profile.ranges.points().items())
        if self._unranged or any(low < high for low, _, high in self._profile.ranges.sizes.values()):
            sized += [("odd", self._valid_sizes(attempt)) for attempt in range(2 if sized else 4)]
        styles = itertools.cycle([SIGNED, UNIT, SIGNED, UNIT, SIGNED])
        recipes = [Recipe(point, sizes, style) for (point, sizes), style in zip(sized, styles, strict=False)]
        return recipes + [Recipe("odd", recipes[-1].sizes, WIDE)] * wide

    def _valid_sizes(self, variation: int) -> Sizes:
        """Odd sizes if the model's own constraints allow them; else equal ones, or round ones."""
        for attempt in range(_SIZE_ATTEMPTS):
            sizes = {
                symbol: self._size_between(low, high, attempt)
                for symbol, (low, _, high) in self._profile.ranges.sizes.items()
            }
            shared = self._rng.random()
            for symbol, choices in self._unranged.items():
                share = shared if attempt % 2 else self._rng.random()
                sizes[symbol] = choices[int(share * len(choices)) if attempt or variation else 0]
            for _ in range(len(sizes) + 1):
                failure = failure_at(self._graph.nodes, sizes)
                if failure is None:
                    return sizes
                sizes = self.sizes_making(failure[1].holds, 1, sizes) or sizes
        return sizes

    def _size_between(self, low: int, high: int, attempt: int) -> int:
        size = int(self._rng.integers(low, high + 1))
        return int(np.clip(size | 1 if attempt < _SIZE_ATTEMPTS // 3 else size // 32 * 32, low, high))

    def sizes_making(self, test: Dim, wanted: int, sizes: Sizes) -> Sizes | None:
        """The nearest sizes, differing in one dimension, for which `test` has the wanted value."""
        symbols = dims.symbols(test)
        for symbol in sorted(symbols, key=lambda atom: -atom.serial) if symbols <= sizes.keys() else ():
            low, _, high = self._profile.ranges.sizes.get(symbol, (1, 1, _MAX_UNRANGED_SIZE))
            tried = np.arange(low, min(high, low + (1 << 20)) + 1)
            hits = tried[dims.evaluate(test, {**sizes, symbol: tried}) == wanted]
            if hits.size:
                return {**sizes, symbol: int(hits[np.abs(hits - sizes[symbol]).argmin()])}
        return None

    def size_variations(self, base: Recipe) -> Iterator[Recipe]:
        """Sizes on the other side of each comparison of sizes."""
        for test in self._size_tests:
            current = value_at(test, base.sizes)
            if current is not None and (sizes := self.sizes_making(test, 1 - current, base.sizes)):
                yield Recipe("odd", sizes, base.style, base.fills)

    def telling_fills(self, tensor: Tensor, sizes: Sizes) -> list[Fill]:
        """Values on both sides of each threshold, every value of a flag or a small index, and nothing invalid."""
        low, high = self._allowed(tensor, sizes)
        is_single = all(dim == 1 for dim in tensor.shape or ())
        values = list(dict.fromkeys(value for found in self._thresholds for value in found.get(tensor.name, [])))
        fills: list[Fill] = []
        if tensor.dtype == types.BOOL:
            fills = [(0, 0), (1, 1)]
        elif tensor.dtype in types.FLOATS:
            steps = [max(1, abs(value)) for value in values]
            fills = [
                f
                for v, s in zip(values, steps, strict=True)
                for f in ((v + s / 64, v + s), (v - s, v - s / 64), (v, v))
            ]
        else:
            wholes = [round(value) + step for step in (0, 1, -1) for value in values]
            if is_single and tensor.name in self._limits and high < _MAX_ENUMERATED_INDEX:
                wholes += range(-1, int(high) + 1)
                low = max(-1, np.iinfo(types.to_numpy(tensor.dtype)).min) if self._user_range(tensor) is None else low
            fills = [(whole, whole) for whole in dict.fromkeys(wholes)]
        return [fill for fill in fills if low <= fill[0] and fill[1] <= high]

    def desperate_fills(self, tensor: Tensor, sizes: Sizes) -> list[Fill]:
        """For conditions that cannot be traced back: one sign at a time, at several magnitudes."""
        low, high = self._allowed(tensor, sizes)
        magnitudes = (1, 4, 100, 10_000) if tensor.dtype in types.INTEGERS else (1, 0.01, 10, 1000)
        fills: list[Fill] = [(0.0, 0.0), *(f for m in magnitudes for f in ((m / 2, m), (-m, -m / 2), (-m, m)))]
        if tensor.dtype in types.INTEGERS:
            fills += [(whole, whole) for whole in range(2, 17)]
        return [fill for fill in fills if low <= fill[0] and fill[1] <= high]

    def _user_range(self, tensor: Tensor) -> Fill | None:
        given = self._options.value_ranges.get(tensor.name, self._options.value_ranges.get(EVERY))
        return None if given is None else (given[0], given[1])

    def _allowed(self, tensor: Tensor, sizes: Sizes) -> Fill:
        if given := self._user_range(tensor):
            return given
        if tensor.name in self._profile.values:
            triple = self._profile.values[tensor.name]
            return max(triple["min"]), min(triple["max"])
        if tensor.name in self._limits:
            return 0, max(0, min(value_at(limit, sizes) or 2 for limit in self._limits[tensor.name]) - 1)
        if tensor.dtype == types.BOOL:
            return 0, 1
        if tensor.name in self._size_inputs and tensor.static_shape is not None:
            return (1, 8) if tensor.dtype in types.INTEGERS else (0.25, 2)
        if tensor.dtype in types.FLOATS:
            return (-60_000, 60_000) if tensor.dtype == types.FLOAT16 else (-1e30, 1e30)
        limits = np.iinfo(types.to_numpy(tensor.dtype))
        return limits.min, limits.max

    def make(self, recipe: Recipe) -> Feed:
        feed = dict(self._fixed)
        for tensor in self.inputs:
            shape = [value_at(dim, recipe.sizes) or 0 for dim in tensor.shape or ()]
            # Seeded by the recipe alone, so that the same recipe always gives the same data.
            rng = np.random.default_rng(
                [self._options.seed, zlib.crc32(f"{tensor.name}{recipe.point}{recipe.style}".encode()), *shape]
            )
            feed[tensor.name] = np.asarray(self._values(tensor, recipe, shape, rng)).astype(
                types.to_numpy(tensor.dtype)
            )
        return feed

    def _values(self, tensor: Tensor, recipe: Recipe, shape: list[int], rng: np.random.Generator) -> np.ndarray:
        triple = self._profile.values.get(tensor.name)
        if triple and tensor.name not in recipe.fills:
            return np.reshape(
                triple.get(recipe.point) or rng.integers(triple["min"], triple["max"], endpoint=True), shape
            )
        low, high = recipe.fills.get(tensor.name) or self._usual(tensor, recipe)
        if tensor.dtype in types.FLOATS:
            values = rng.uniform(low, high, shape).astype(np.float32)  # which a double input survives
            return np.where(rng.random(shape) < 0.05, 0, values) if low < 0 < high else values
        dtype = np.uint64 if high >= 1 << 63 else np.int64
        whole = rng.integers(math.ceil(low), max(math.ceil(low), math.floor(high)), shape, dtype, endpoint=True)  # type: ignore[call-overload]
        return np.where(whole == 0, 1, whole) if tensor.name in self._divisors and high >= 1 else whole

    def _usual(self, tensor: Tensor, recipe: Recipe) -> Fill:
        low, high = self._allowed(tensor, recipe.sizes)
        if self._user_range(tensor) or tensor.dtype == types.BOOL:
            return low, high
        wanted: Fill
        if tensor.dtype in types.FLOATS:
            wanted = {SIGNED: (-1, 1), UNIT: (0, 1), WIDE: (-10, 10), ONES: (0.5, 1)}[recipe.style]
        elif recipe.style == ONES:
            wanted = (1, 1)
        elif tensor.name in self._limits or tensor.dtype in (types.UINT8, types.INT8):
            return low, high
        elif tensor.name in self._read_as_floats or tensor.name in self._size_inputs:
            wanted = {SIGNED: (-9, 9), UNIT: (0, 1), WIDE: (-300, 300)}[recipe.style]
        else:
            wanted = {SIGNED: (-300, 300), UNIT: (0, 9), WIDE: (low + 1, high)}[recipe.style]
        return min(max(wanted[0], low), high), max(min(wanted[1], high), low)

    def label(self, recipe: Recipe, feed: Feed) -> str:
        dynamic = [f"{t.name}:{'x'.join(map(str, feed[t.name].shape))}" for t in self.inputs if t.static_shape is None]
        fills = [f"{name}={a:g}" if a == b else f"{name} in [{a:g}, {b:g}]" for name, (a, b) in recipe.fills.items()]
        return ", ".join([f"{recipe.point} shapes"] * bool(dynamic) + dynamic[:3] + [f"{recipe.style} values", *fills])
