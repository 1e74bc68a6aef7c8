"""Chooses the feeds, and runs the original on them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from trtmend.analysis.profiles import Profile
from trtmend.analysis.ranges import value_at
from trtmend.model import storage, types
from trtmend.model.files import Scratch
from trtmend.model.types import Feed
from trtmend.options import Options
from trtmend.results import Coverage
from trtmend.verify import coverage
from trtmend.verify.feeds import ONES, SIGNED, UNIT, FeedMaker, Recipe
from trtmend.verify.metrics import is_float
from trtmend.verify.runners import RunFailed, Runner
from trtmend.verify.saved_inputs import load_feeds
from trtmend.verify.subject import Subject

# Counted in runs, never in seconds, so that every machine tries the same feeds.
LARGE_MODEL_WEIGHTS = 2_000_000
SEARCH_RUNS = {False: 600, True: 24}
EXTRA_FEEDS = {False: 64, True: 4}
MAX_TENSOR_BYTES = 8 << 30
_FAILS_ON_VALUES = (
    "",
    "Gather",
    "GatherElements",
    "GatherND",
    "ScatterElements",
    "ScatterND",
    "SequenceAt",
    "Div",
    "Mod",
)


@dataclass(frozen=True)
class Trial:
    label: str
    feed: Feed
    expected: Feed

    @property
    def is_informative(self) -> bool:
        """False if every result is NaN, which any model that is as badly fed would match."""
        return not all(is_float(array) and array.size and np.isnan(array).all() for array in self.expected.values())


@dataclass
class Trials:
    runs: list[Trial] = field(default_factory=list)
    failures: list[RunFailed] = field(default_factory=list)  # of the feeds that were dropped
    impossible: tuple[str, RunFailed] | None = None  # a point of the ranges at which no feed ran
    coverage: Coverage | None = None


def run_trials(
    subject: Subject,
    other: Subject | None,
    runner: Runner,
    profile: Profile,
    options: Options,
    fixed: Feed,
    scratch: Scratch,
    wide: bool,
) -> Trials:
    trials = Trials()
    tracker = coverage.Tracker(subject, profile.ranges, fixed, scratch)

    def attempt(label: str, feed: Feed) -> RunFailed | None:
        options.progress(f"Running the original: {label}")
        try:
            trials.runs.append(Trial(label, feed, runner.run(feed)))
        except RunFailed as failure:
            trials.failures.append(failure)
            return failure
        tracker.visit(feed)
        return None

    if options.inputs:
        for label, feed in load_feeds(options.inputs, subject.graph, profile, fixed):
            attempt(label, feed)
    else:
        maker = FeedMaker(subject, other, profile, options, fixed)
        outcomes: dict[str, list[RunFailed | None]] = {}
        for recipe in _recipes(subject, maker, tracker, options, wide):
            if size := _oversized(subject, recipe):
                trials.failures.append(RunFailed(f"it would make a tensor of {size >> 30} GiB"))
                continue
            # Plainer values often get past what random ones cannot, such as a length that must fit.
            # Other values may also take another branch, which accepts these sizes.
            retries = [] if recipe.fills else [ONES, SIGNED, UNIT] if tracker.arms else [ONES]
            for style in dict.fromkeys([recipe.style, *retries]):
                feed = maker.make(replace(recipe, style=style))
                failure = attempt(maker.label(replace(recipe, style=style), feed), feed)
                outcomes.setdefault(recipe.point, []).append(failure)
                if failure is None and trials.runs[-1].is_informative:
                    break
        if trials.runs and profile.shapes and not maker.sizes_depend_on_values:
            trials.impossible = next(_impossible_points(outcomes), None)
    trials.coverage = tracker.summary()
    return trials


def _oversized(subject: Subject, recipe: Recipe) -> int | None:
    """The bytes in a tensor that is too large to try, if the sizes lead to one."""
    tensors = [*subject.graph.inputs, *(tensor for node in subject.graph.walk() for tensor in node.outputs)]
    for shape, dtype in {(tensor.shape, tensor.dtype) for tensor in tensors if tensor.dtype in types.PLAIN}:
        size = math.prod(value_at(dim, recipe.sizes) or 1 for dim in shape or ()) * types.to_numpy(dtype).itemsize
        if size > MAX_TENSOR_BYTES:
            return size
    return None


def _impossible_points(outcomes: dict[str, list[RunFailed | None]]) -> Iterator[tuple[str, RunFailed]]:
    for point, results in outcomes.items():
        failures = [f for f in results if f and f.op not in _FAILS_ON_VALUES and not f.is_out_of_memory]
        if point != "odd" and len(failures) == len(results):
            yield point, failures[0]


def _recipes(
    subject: Subject, maker: FeedMaker, tracker: coverage.Tracker, options: Options, wide: bool
) -> Iterable[Recipe]:
    is_large = sum(math.prod(tensor.dims) for tensor in storage.tensors_in(subject.model.proto)) > LARGE_MODEL_WEIGHTS
    basic = maker.basic_recipes(wide)
    yield from basic
    options.progress("Looking for inputs that take every branch")
    starts = [recipe for recipe in basic if not _oversized(subject, recipe)]
    found = coverage.search(tracker, maker, starts, SEARCH_RUNS[is_large], options.seed)
    yield from found
    # A branch can be wrong at one size only, and a size can be valid in one branch only.
    choices = [fills for fills in {tuple(recipe.fills.items()): recipe.fills for recipe in found}.values() if fills]
    base = basic[1]  # the opt shapes are the likeliest to be valid
    flags = [
        {tensor.name: fill}
        for tensor in maker.inputs
        if tensor.static_shape in ((), (1,))
        for fill in maker.telling_fills(tensor, base.sizes)[:2]
    ]
    choices += [flag for flag in flags if tracker.arms and flag not in choices]
    for fills in choices[: EXTRA_FEEDS[is_large] // 2]:
        yield from (replace(recipe, fills=fills) for recipe in basic[:3] if recipe.sizes)
    # Where, Clip and Gather choose without a branch, so nothing tells whether these were needed.
    extra = [
        replace(base, point="odd", fills={t.name: fill})
        for t in maker.inputs
        for fill in maker.telling_fills(t, base.sizes)
    ]
    yield from [*maker.size_variations(base), *extra][: EXTRA_FEEDS[is_large]]
