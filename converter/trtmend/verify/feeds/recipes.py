"""Seeded test inputs, described as recipes so that they can be varied one aspect at a time."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from trtmend.analysis.interface import fed_inputs, find_input
from trtmend.analysis.profiles import Profile
from trtmend.analysis.ranges import value_at
from trtmend.analysis.relations import cache_lengths
from trtmend.analysis.traits import Trait, has
from trtmend.errors import UsageError
from trtmend.model import types
from trtmend.model.dims import Dim
from trtmend.model.graph import Tensor
from trtmend.model.types import Feed
from trtmend.options import EVERY, Options, by_name
from trtmend.verify.feeds import roles
from trtmend.verify.feeds.sizing import Sizer, Sizes
from trtmend.verify.subject import Subject

Fill = tuple[float, float]  # an input's values are drawn between these, both included
SIGNED, UNIT, WIDE, ONES, TIED, ALIKE, HUGE = "signed", "unit", "wide", "ones", "tied", "alike", "huge"
LEFT_PADDED, MISSING = "left-padded", "missing"

LARGE_TENSOR_BYTES = 32 << 20
_FLOATS: dict[str, Fill] = {SIGNED: (-1, 1), UNIT: (0, 1), WIDE: (-10, 10), ONES: (0.5, 1)}
_SMALL_INTEGERS: dict[str, Fill] = {SIGNED: (-9, 9), UNIT: (0, 1), WIDE: (-300, 300)}
_TIMESTAMPS: Fill = (1_700_000_000, 1_700_000_200)
_PIXELS: Fill = (0, 255)
_MOST_TRIPS, _MOST_TRIPS_OF_A_LARGE_MODEL = 100, 32
_MAX_DEFAULTS = 8  # more are weights that an exporter has listed as inputs
_FEW_ELEMENTS, _MISSING_PERIOD = 128, 7
_MAX_ENUMERATED_INDEX = _MAX_FACTORS = 16


@dataclass(frozen=True)
class Recipe:
    point: str  # "min", "opt", "max", or "odd" for sizes in between
    sizes: Sizes
    style: str
    fills: Mapping[str, Fill] = field(default_factory=dict)
    draw: int = 0  # a later one has other values, and no zeros mixed in
    overridden: tuple[str, ...] = ()  # inputs that get another value than their default


class FeedMaker:
    """For one shape profile."""

    def __init__(
        self, subject: Subject, other: Subject | None, profile: Profile, options: Options, fixed: Feed
    ) -> None:
        graph = subject.graph
        graphs = [graph, other.graph] if other else [graph]
        self._profile, self._options, self._fixed = profile, options, fixed
        self.inputs = [tensor for tensor in fed_inputs(graph) if tensor.name not in fixed]
        self.sizer = Sizer(graph, profile, options.seed)
        typical = self.sizer.largest_tensor(self.sizer.points().get("opt", {}))
        self.is_large = subject.has_many_weights or typical > LARGE_TENSOR_BYTES
        self._limits, self._size_inputs = roles.index_limits(graph), roles.size_inputs(graph)
        self._divisors, self._read_as_floats = roles.divisors(graph), roles.inputs_read_as_floats(graph)
        self._masks, self._lengths = roles.masks(graph), roles.length_limits(graph)
        self._trip_counts, self._tested_for = roles.trip_counts(graph), roles.tested_for(graph)
        self._images, self._wrapping = roles.images(graph), roles.wrapping_indices(graph)
        defaults = [tensor for tensor in graph.inputs if tensor.default and tensor.name not in fixed]
        can_override = len(defaults) <= _MAX_DEFAULTS and subject.cover.template.proto.ir_version > 3
        self._defaults = {t.name: t for t in defaults if can_override and t.dtype in types.PLAIN}
        self._timestamps = roles.timestamp_inputs(graph)
        self._suppresses = any(has(node, Trait.SUPPRESSES) for node in graph.walk())
        self._exact: dict[str, Dim] = {}
        for operand, fitting in cache_lengths(graph):
            for source in operand.sources:  # the length itself, or a mask whose sum it is
                is_mask = source.rank == 2 and (source.shape or ())[1] != 1
                self._exact[source.name] = 1 if is_mask else fitting
        self._size_tests = [test for each in graphs for test in roles.size_tests(each)]
        self._thresholds = [roles.thresholds(each) for each in graphs]
        for name, (low, high) in options.value_ranges.items():
            if name != EVERY:
                find_input(graph, name, "--val-range")
            if not -math.inf < low <= high < math.inf:
                raise UsageError(f"the value range [{low}, {high}] is empty or endless")

    @property
    def sizes_depend_on_values(self) -> bool:
        return any(tensor.name in self._size_inputs for tensor in self.inputs)

    def basic_recipes(self) -> list[Recipe]:
        """The second is at the opt shapes, and the last has sizes that cost little."""
        sized = list(self.sizer.points().items())
        if self.sizer.varies:
            # Where the max shapes are dear, more feeds near them would show nothing that modest odd sizes do not.
            is_dear = self.is_large or any(self.sizer.largest_tensor(s) > LARGE_TENSOR_BYTES / 4 for _, s in sized)
            count = 2 if sized and is_dear else 4
            modest = [is_dear and (bool(sized) or n == count - 1) for n in range(count)]
            sized += [("odd", self.sizer.odd(n, modest[n])) for n in range(count)]
        return [Recipe(*pair, style) for pair, style in zip(sized, [SIGNED, UNIT] * 4, strict=False)]

    def special_recipes(self, base: Recipe, stays_near_one: bool) -> Iterator[Recipe]:
        """For what the inputs stand for: masks, pixels, missing values, defaults, boxes that overlap, timestamps."""
        odd = replace(base, point="odd")
        if any(tensor.name in self._masks and self._usual(tensor, base) == (0, 1) for tensor in self.inputs):
            yield replace(odd, style=LEFT_PADDED)
        if any(tensor.name in self._tested_for and not self._user_range(tensor) for tensor in self.inputs):
            yield replace(odd, style=MISSING)
        is_cheap = not (stays_near_one or self.is_large)
        images = [t for t in self.inputs if t.name in self._images and (is_cheap or self._images[t.name])]
        if pixels := {t.name: _PIXELS for t in images if self.admits(t, _PIXELS, base.sizes)}:
            yield replace(odd, fills=pixels)
        wrapping = [t for t in self.inputs if t.name in self._wrapping and not self._user_range(t)]
        if wrapped := {t.name: (-self._allowed(t, base.sizes)[1] - 1, 0.0) for t in wrapping if t.name in self._limits}:
            yield replace(odd, fills=wrapped)
        yield from (replace(odd, overridden=(name,)) for name in self._defaults)
        emptied = {t.name: (0, 0) for t in self.inputs if t.name in self._masks and self.admits(t, (0, 0), base.sizes)}
        if emptied:
            yield replace(base, point="odd", fills=emptied)
        if self._suppresses and any(
            tensor.dtype in types.FLOATS and 4 in (tensor.shape or ())[1:][-1:] for tensor in self.inputs
        ):
            yield replace(base, point="odd", style=ALIKE)
        if any(self._usual(tensor, replace(base, style=HUGE)) == _TIMESTAMPS for tensor in self.inputs):
            yield replace(base, point="odd", style=HUGE)

    def with_wide_integers(self, base: Recipe) -> Recipe | None:
        """Wide values for the inputs from which no float follows, if there are any."""
        usual = {
            t.name: self._usual(t, base)
            for t in self.inputs
            if t.dtype in types.FLOATS or t.name in self._read_as_floats
        }
        return replace(base, point="odd", style=WIDE, fills=usual) if len(usual) < len(self.inputs) else None

    def filled(self, base: Recipe, fill: Fill) -> Recipe | None:
        """With this fill for every input that may hold it."""
        fills = {
            tensor.name: fill
            for tensor in self.inputs
            if (tensor.dtype in types.FLOATS or fill[1] >= 1) and self.admits(tensor, fill, base.sizes)
        }
        return replace(base, point="odd", fills={**base.fills, **fills}) if fills else None

    def admits(self, tensor: Tensor, fill: Fill, sizes: Sizes) -> bool:
        low, high = self._allowed(tensor, sizes)
        return low <= fill[0] and fill[1] <= high

    def size_variations(self, base: Recipe) -> Iterator[Recipe]:
        """Sizes on the other side of each comparison of sizes."""
        for test in self._size_tests:
            current = value_at(test, base.sizes)
            if current is not None and (sizes := self.sizer.making(test, 1 - current, base.sizes)):
                yield Recipe("odd", self.sizer.shrunk(self.sizer.related(sizes)), base.style, base.fills)

    def telling_fills(self, tensor: Tensor, sizes: Sizes) -> list[Fill]:
        """Values on both sides of each threshold, every value of a flag or a small index, and nothing invalid."""
        low, high = self._allowed(tensor, sizes)
        is_single = all(dim == 1 for dim in tensor.shape or ())
        values = list(dict.fromkeys(value for found in self._thresholds for value in found.get(tensor.name, [])))
        fills: list[Fill] = []
        if tensor.name in self._masks:
            fills = [(1, 1)]
        elif tensor.dtype == types.BOOL:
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
            wholes += [int(high)] if tensor.name in self._trip_counts else []
            if is_single and tensor.name in self._limits and high < _MAX_ENUMERATED_INDEX:
                wholes += range(-1, int(high) + 1)
                low = max(-1, np.iinfo(types.to_numpy(tensor.dtype)).min) if self._user_range(tensor) is None else low
            fills = [(whole, whole) for whole in dict.fromkeys(wholes)]
        return [fill for fill in fills if low <= fill[0] and fill[1] <= high]

    def desperate_fills(self, tensor: Tensor, sizes: Sizes) -> list[Fill]:
        """For conditions that cannot be traced back: one sign at a time, at several magnitudes."""
        magnitudes = (1, 4, 100, 10_000) if tensor.dtype in types.INTEGERS else (1, 0.01, 10, 1000)
        fills: list[Fill] = [(0.0, 0.0), *(f for m in magnitudes for f in ((m / 2, m), (-m, -m / 2), (-m, m)))]
        if tensor.dtype in types.INTEGERS:
            fills += [(whole, whole) for whole in range(2, 17)]
        return [fill for fill in fills if self.admits(tensor, fill, sizes)]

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
        if tensor.name in self._exact:
            return (value_at(self._exact[tensor.name], sizes) or 0,) * 2
        if tensor.name in self._lengths and (longest := value_at(self._lengths[tensor.name], sizes)) is not None:
            return min(1, longest), longest
        if tensor.dtype == types.BOOL or tensor.name in self._masks:
            return 0, 1
        if tensor.name in self._trip_counts and tensor.dtype in types.INTEGERS and tensor.static_shape is not None:
            bounds = by_name(self._options.max_length).values()
            return 1, max(bounds, default=_MOST_TRIPS_OF_A_LARGE_MODEL if self.is_large else _MOST_TRIPS)
        if tensor.name in self._size_inputs and tensor.static_shape is not None:
            if tensor.dtype in types.INTEGERS:
                return 1, 8
            if math.prod(tensor.static_shape) <= _MAX_FACTORS:
                return (0.8, 1.25) if self.is_large else (0.25, 2)
        if tensor.dtype in types.FLOATS:
            return (-60_000, 60_000) if tensor.dtype == types.FLOAT16 else (-1e30, 1e30)
        limits = np.iinfo(types.to_numpy(tensor.dtype))
        return limits.min, limits.max

    def make(self, recipe: Recipe) -> Feed:
        feed = dict(self._fixed)
        for tensor in self.inputs:
            shape = _shape(tensor, recipe)
            # Seeded by the recipe alone, so that the same recipe always gives the same data.
            key = f"{tensor.name}{recipe.point}{recipe.style}{recipe.draw or ''}"
            rng = np.random.default_rng([self._options.seed, zlib.crc32(key.encode()), *shape])
            values = np.asarray(self._values(tensor, recipe, shape, rng))
            feed[tensor.name] = values.astype(types.to_numpy(tensor.dtype), copy=False)
        return feed | {name: _other_than_default(self._defaults[name]) for name in recipe.overridden}

    def _values(self, tensor: Tensor, recipe: Recipe, shape: list[int], rng: np.random.Generator) -> np.ndarray:
        triple = self._profile.values.get(tensor.name)
        if triple and tensor.name not in recipe.fills:
            return np.reshape(
                triple.get(recipe.point)
                or rng.integers(np.ceil(triple["min"]), np.floor(triple["max"]), endpoint=True),
                shape,
            )
        low, high = recipe.fills.get(tensor.name) or self._usual(tensor, recipe)
        if tensor.dtype in types.FLOATS:
            values = _floats(rng, low, high, shape, tensor.dtype, recipe)
            missing = self._tested_for.get(tensor.name, []) if recipe.style == MISSING else []
            for start, value in enumerate(missing[:3]):
                values.flat[start::_MISSING_PERIOD] = value
            return values
        if tensor.name in self._masks and (low, high) == (0, 1) and shape and recipe.style == LEFT_PADDED:
            return np.arange(shape[-1]) >= _integers(rng, min(1, shape[-1] - 1), shape[-1] - 1, [*shape[:-1], 1], None)
        if tensor.name in self._masks and (low, high) == (0, 1) and shape and recipe.style != WIDE:
            longest = max(shape[-1], 1)  # rows are padded at their ends, and the first is full
            return np.arange(shape[-1]) < _integers(rng, 1, longest, [*shape[:-1], 1], first=longest)
        whole = _integers(rng, low, high, shape, first=high if tensor.name in self._lengths else None)
        return np.where(whole == 0, 1, whole) if tensor.name in self._divisors and high >= 1 else whole

    def _usual(self, tensor: Tensor, recipe: Recipe) -> Fill:
        low, high = self._allowed(tensor, recipe.sizes)
        style = recipe.style if recipe.style in _FLOATS else UNIT
        if self._user_range(tensor) or tensor.dtype == types.BOOL:
            return low, high
        if recipe.style == HUGE and tensor.name in self._timestamps and self.admits(tensor, _TIMESTAMPS, recipe.sizes):
            return _TIMESTAMPS
        has_few_values = any(tensor.name in names for names in (self._limits, self._masks, self._lengths))
        if tensor.dtype in types.FLOATS:
            wanted = _FLOATS[style]
        elif style == ONES:
            wanted = (1, 1)
        elif has_few_values or tensor.dtype in (types.UINT8, types.INT8):
            return low, high
        elif tensor.name in self._read_as_floats or tensor.name in self._size_inputs:
            wanted = _SMALL_INTEGERS[style]
        else:
            wanted = {SIGNED: (-300, 300), UNIT: (0, 9), WIDE: (low + 1, high)}[style]
        return min(max(wanted[0], low), high), max(min(wanted[1], high), low)

    def shapes(self, recipe: Recipe) -> list[str]:
        dynamic = [tensor for tensor in self.inputs if tensor.static_shape is None]
        return [f"{tensor.name}:{'x'.join(map(str, _shape(tensor, recipe)))}" for tensor in dynamic[:3]]

    def label(self, recipe: Recipe) -> str:
        shapes = self.shapes(recipe)
        fills = [f"{name}={a:g}" if a == b else f"{name} in [{a:g}, {b:g}]" for name, (a, b) in recipe.fills.items()]
        fills += [f"{name} given" for name in recipe.overridden] + [f"draw {recipe.draw + 1}"] * bool(recipe.draw)
        return ", ".join([*([f"{recipe.point} shapes", *shapes] if shapes else []), f"{recipe.style} values", *fills])


def _shape(tensor: Tensor, recipe: Recipe) -> list[int]:
    return [value_at(dim, recipe.sizes) or 0 for dim in tensor.shape or ()]


def _other_than_default(tensor: Tensor) -> np.ndarray:
    assert tensor.default
    value = tensor.default.array
    other = ~value if value.dtype == bool else value * 0.6 + 0.1 if tensor.dtype in types.FLOATS else value + 1
    return np.asarray(other, value.dtype)


def _floats(
    rng: np.random.Generator, low: float, high: float, shape: list[int], dtype: int, recipe: Recipe
) -> np.ndarray:
    style = recipe.style
    shares: np.ndarray = rng.random(shape, np.float64 if dtype == types.DOUBLE else np.float32)
    if style == TIED:
        levels = 8 if math.prod(shape) > _FEW_ELEMENTS else 2
        shares = np.round(shares * levels) / levels
    if style == ALIKE and len(shape) > 1 and shape[-1] == 4:  # boxes that overlap, in either format
        shares = 0.3 * shares + np.array([0, 0, 0.6, 0.6], shares.dtype)
    values = np.asarray(np.clip(shares * float(high - low) + float(low), low, high))
    if low < 0 < high and not recipe.draw:
        values[rng.integers(0, 20, shape, np.uint8) == 0] = 0
    return values


def _integers(rng: np.random.Generator, low: float, high: float, shape: list[int], first: float | None) -> np.ndarray:
    dtype = np.uint64 if high >= 1 << 63 else np.uint8 if (low, high) == (0, 255) else np.int64
    whole = rng.integers(math.ceil(low), max(math.ceil(low), math.floor(high)), shape, dtype, endpoint=True)  # type: ignore[call-overload]
    if first is not None and whole.size:
        whole.flat[0] = first
    return whole
