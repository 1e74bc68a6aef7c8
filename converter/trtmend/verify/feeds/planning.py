"""Chooses the feeds, going by what the original does with those before."""

from __future__ import annotations

import functools
import itertools
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from trtmend.analysis.profiles import Profile, Span, resolve_profile
from trtmend.analysis.traits import Trait, has, shape_operands
from trtmend.analysis.work import does_multiply_adds
from trtmend.model import types
from trtmend.model.graph import Node
from trtmend.model.types import Feed
from trtmend.verify.feeds import coverage
from trtmend.verify.feeds.recipes import ONES, SIGNED, TIED, UNIT, WIDE, FeedMaker, Fill, Recipe
from trtmend.verify.feeds.saved import load_feeds
from trtmend.verify.feeds.searching import searched
from trtmend.verify.feeds.sizing import MAX_TENSOR_BYTES
from trtmend.verify.feeds.trials import Recorder, Replacements, Trial, Trials, is_finite
from trtmend.verify.original import Original
from trtmend.verify.running.failures import Endless, RunFailed
from trtmend.verify.verdict.lineage import Passed, shape_follows_values


@dataclass(frozen=True)
class Budget:
    """Counted in runs, never in seconds, so that every machine tries the same feeds."""

    branch_search: int
    output_search: int
    extra_feeds: int
    selection_feeds: int


SMALL_MODEL, LARGE_MODEL = Budget(600, 24, 64, 5), Budget(24, 6, 4, 1)
MAX_UNAVOIDABLE_BYTES = 8 << 30  # of a tensor that no sizes in the ranges make fit the usual limit
_ALL_OR_NONE: list[Fill] = [(0, 0), (-10, -5), (5, 10), (1, 1), (-100, 100)]
_SOUGHT: list[Fill] = [
    *((-size, size) for size in (3, 100)),
    *(fill for size in (1, 10, 100, 0.01, 1000) for fill in ((size / 2, size), (-size, -size / 2))),
    *((-size, size) for size in (0.01, 1000, 10_000)),
    (0, 1),
    (0, 255),
    (0, 0),
]
_MOST_IN_LOW_PRECISION = 100
_FEW_ELEMENTS, _TINY_DRAWS = 64, 12


def run_trials(original: Original) -> Trials:
    """Where sizes have no range, and the model is choosy about them, ranges that it runs on are looked for."""
    trials = _trials_in(original, original.profile)
    is_network = any(map(does_multiply_adds, original.subject.graph.walk()))
    is_choosy = bool(trials.failures) and (is_network or not trials.runs)
    if not is_choosy or not original.profile.missing or original.options.inputs or original.profile.parts:
        return trials
    found = searched(original)
    if not found.is_tried:
        return trials
    sizes: dict[str, Span | str] = {symbol.name: span for symbol, span in found.spans.items()}
    sizes |= {symbol.name: str(formula) for symbol, formula in (found.derived | found.relations).items()}
    options = replace(original.options, dims={**sizes, **original.options.dims})
    trials = _trials_in(original, resolve_profile(original.subject.graph, options, original.record))
    trials.notes.append(f"The original fails on some sizes, so the feeds keep to {shlex.join(found.flags)}.")
    return trials


def _trials_in(original: Original, profile: Profile) -> Trials:
    options, recorder = original.options, Recorder(original, original.runner)
    tracker = coverage.Tracker(original.steady, original.profile.ranges, original.fixed, original.scratch)
    if options.inputs:
        for label, feed in load_feeds(options.inputs, original.subject.graph, profile, original.fixed):
            if isinstance(recorder.attempt(label, recorder.shelf.put(feed)), Trial):
                tracker.visit(feed)
    else:
        for number, part in enumerate(profile.parts or [profile]):
            _Plan(original, part, f"profile {number} " if profile.parts else "", recorder, tracker).run()
    recorder.trials.coverage = tracker.summary()
    return recorder.trials


class _Plan:
    """The generated feeds of one shape profile."""

    def __init__(
        self, original: Original, profile: Profile, prefix: str, recorder: Recorder, tracker: coverage.Tracker
    ) -> None:
        self._original, self._profile, self._prefix = original, profile, prefix
        self._recorder, self._tracker = recorder, tracker
        self._maker = FeedMaker(original.subject, original.other, profile, original.options, original.fixed)
        self._budget = LARGE_MODEL if self._maker.is_large else SMALL_MODEL
        self._tried: list[Recipe] = []
        self._worked: list[Recipe] = []
        self._outcomes: dict[str, list[Trial | RunFailed]] = {}
        self._has_guessed = False
        options = original.options
        # Values far from those that a model was trained on would measure overflow, not the loss of precision.
        lossy = (options.min_cosine, options.max_mismatch, options.top_k)
        self._stays_near_one = original.is_lowered or any(option not in (None, {}) for option in lossy)

    def run(self) -> None:
        basic = [self._try(fitting) for recipe in self._maker.basic_recipes() for fitting in self._fitting(recipe)]
        wide = replace(basic[-1], point="odd", style=WIDE)
        if recipe := self._maker.with_wide_integers(basic[-1]) if self._stays_near_one else wide:
            self._try(recipe)
        self._vary(basic)
        if self._worked:
            self._aim_at_outputs(self._worked_cheaply(basic))
        self._recorder.trials.impossible = self._recorder.trials.impossible or next(self._impossible_points(), None)

    def _worked_cheaply(self, basic: list[Recipe]) -> Recipe:
        return next((recipe for recipe in (basic[-1], basic[1]) if recipe in self._worked), self._worked[0])

    def _fitting(self, recipe: Recipe) -> list[Recipe]:
        """If it is too large: once with its last axes whole, and once with its first."""
        sizer = self._maker.sizer
        smaller = [sizer.shrunk(recipe.sizes, last_first=last_first) for last_first in (False, True)]
        if smaller[0] == recipe.sizes:
            return [recipe]
        recipes = [replace(recipe, point="scaled", sizes=sizes) for sizes in smaller]
        shapes = " and to ".join(dict.fromkeys(", ".join(self._maker.shapes(each)) for each in recipes))
        self._recorder.trials.notes.append(
            f"The {self._prefix}{recipe.point} shapes were scaled down to {shapes},"
            f" to keep each tensor within {MAX_TENSOR_BYTES >> 20} MiB."
        )
        return recipes

    def _label(self, recipe: Recipe) -> str:
        return self._prefix + self._maker.label(recipe)

    def _try(self, recipe: Recipe) -> Recipe:
        """Runs it, or failing that something like it. Gives the recipe that was run last."""
        if recipe.point == "odd":
            recipe = replace(recipe, sizes=self._maker.sizer.related(recipe.sizes))
        if recipe in self._tried:
            return recipe
        self._tried.append(recipe)
        if (size := self._maker.sizer.largest_tensor(recipe.sizes)) > MAX_UNAVOIDABLE_BYTES:
            self._recorder.trials.failures.append(RunFailed(f"it would make a tensor of {size >> 30} GiB"))
            return recipe
        # Plainer values often get past what random ones cannot, such as a length that must fit.
        # Other values may also take another branch, which accepts these sizes.
        retries = [] if recipe.fills else [ONES, SIGNED, UNIT] if self._tracker.arms else [ONES]
        for style in dict.fromkeys([recipe.style, *retries]):
            varied = replace(recipe, style=style)
            outcome = self._attempt(varied)
            if isinstance(outcome, Trial) and outcome.is_informative:
                return varied
        if recipe.point == "odd" and not recipe.fills and isinstance(outcome, RunFailed) and self._guess(recipe):
            return self._try(recipe)
        if isinstance(outcome, RunFailed) and outcome.op == "GroupQueryAttention" and recipe.point != "scaled":
            # ONNX Runtime takes a cache with several rows or with several tokens, but not with both.
            for sizes in self._maker.sizer.each_at_its_least(recipe.sizes)[:3]:
                self._try(replace(recipe, point="scaled", sizes=sizes))
        return recipe

    def _attempt(self, recipe: Recipe) -> Trial | RunFailed:
        make = functools.partial(self._maker.make, recipe)
        try:
            outcome = self._recorder.attempt(
                self._label(recipe), make, not recipe.fills and recipe.style != WIDE, self._replacements(recipe)
            )
        except MemoryError:
            self._recorder.trials.failures.append(outcome := RunFailed("Failed to allocate the inputs"))
        self._outcomes.setdefault(recipe.point, []).append(outcome)
        if isinstance(outcome, Trial):
            self._worked.append(recipe)
            if self._tracker.wanted():
                self._tracker.visit(make())
        return outcome

    def _replacements(self, recipe: Recipe) -> Replacements:
        """Another draw, and then other kinds of values. Each is run once, when a candidate first needs it."""
        styles = (
            [] if recipe.fills or recipe.style not in (SIGNED, UNIT) else [UNIT if recipe.style == SIGNED else SIGNED]
        )
        others = [
            replace(recipe, style=style, draw=recipe.draw + 1)
            for style in (recipe.style, *styles)
            if not recipe.overridden
        ]

        @functools.cache
        def spare(position: int) -> Trial | None:
            other = others[position]
            return self._recorder.spare(self._label(other), functools.partial(self._maker.make, other))

        return lambda: filter(None, map(spare, range(len(others))))

    def _guess(self, failed: Recipe) -> bool:
        """Looks for a relation among the sizes with which the original runs, once."""
        sizer, failures = self._maker.sizer, self._recorder.trials.failures
        if self._has_guessed or isinstance(failures[-1], Endless):
            return False
        self._has_guessed = True
        for relations in sizer.guesses():
            # The second try is with sizes that all differ, where no wrong sum is right by chance.
            tries = [
                replace(failed, sizes=sizer.related(sizes, relations)) for sizes in (failed.sizes, sizer.distinct())
            ]
            if tries[0] != failed and not any(isinstance(self._look(recipe), RunFailed) for recipe in tries):
                sizer.relations |= relations
                found = ", ".join(f"{symbol}={formula}" for symbol, formula in itertools.islice(relations.items(), 4))
                self._recorder.trials.notes.append(f"The original needs related sizes, so the feeds keep to {found}.")
                return True
        return False

    def _look(self, recipe: Recipe) -> Feed | RunFailed:
        return self._recorder.run(self._label(recipe), self._maker.make(recipe))

    def _keep_if(self, recipe: Recipe, is_wanted: Callable[[Feed], bool]) -> None:
        """For feeds that the original need not survive, and that are not counted if it does not."""
        self._tried.append(recipe)
        label, feed = self._label(recipe), self._maker.make(recipe)
        expected = self._recorder.run(label, feed)
        if not isinstance(expected, RunFailed) and is_wanted(expected):
            self._recorder.keep(
                label, functools.partial(self._maker.make, recipe), feed, expected, False, self._replacements(recipe)
            )

    def _vary(self, basic: list[Recipe]) -> None:
        """Feeds for each branch, and on both sides of each threshold."""
        maker, tracker, budget = self._maker, self._tracker, self._budget
        self._original.options.progress("Looking for inputs that take every branch")
        starts = [recipe for recipe in basic if maker.sizer.largest_tensor(recipe.sizes) <= MAX_UNAVOIDABLE_BYTES]
        found = coverage.search(tracker, maker, starts, budget.branch_search, self._original.options.seed)
        base = basic[1]  # the opt shapes are the likeliest to be valid
        # A branch can be wrong at one size only, and a size can be valid in one branch only.
        choices = [fills for fills in {tuple(each.fills.items()): each.fills for each in found}.values() if fills]
        flags = [
            {tensor.name: fill}
            for tensor in maker.inputs
            if tensor.static_shape in ((), (1,))
            for fill in maker.telling_fills(tensor, base.sizes)[:2]
        ]
        choices += [flag for flag in flags if tracker.arms and flag not in choices]
        sized = [recipe for recipe in basic[:3] if recipe.sizes]
        in_each_size = [replace(each, fills=fills) for fills in choices[: budget.extra_feeds // 2] for each in sized]
        # Where, Clip and Gather choose without a branch, so nothing tells whether these were needed.
        extra = [
            replace(base, point="odd", fills={tensor.name: fill})
            for tensor in maker.inputs
            for fill in maker.telling_fills(tensor, base.sizes)
        ]
        for recipe in [*found, *in_each_size, *[*maker.size_variations(base), *extra][: budget.extra_feeds]]:
            self._try(recipe)

    def _aim_at_outputs(self, base: Recipe) -> None:
        """Feeds with ties, with many detections and none, and any that move an output which has not moved."""
        maker, recorder, original = self._maker, self._recorder, self._original
        for recipe in maker.special_recipes(base, self._stays_near_one):
            self._keep_if(recipe, lambda expected: is_finite(expected) or recorder.would_inform(expected))
        lineages = [original.lineage(tensor) for tensor in original.outputs.values()]
        can_tie = any(Passed.RANKING in lineage or Passed.SELECTION in lineage for lineage in lineages)
        if can_tie and any(tensor.dtype in types.FLOATS for tensor in maker.inputs):
            self._keep_if(replace(base, point="odd", style=TIED), is_finite)
        if any(Passed.SELECTION in lineage for lineage in lineages):
            for recipe in self._filled(base, _ALL_OR_NONE, 1)[: self._budget.selection_feeds]:
                self._keep_if(recipe, is_finite)
        is_tiny = sum(x.size for x in maker.make(base).values()) < _FEW_ELEMENTS and not maker.is_large
        if is_tiny and any(Passed.JUMP in lineage for lineage in lineages):  # so few values try few of its decisions
            for draw, style in zip(
                range(2, 2 + _TINY_DRAWS),
                itertools.cycle([SIGNED, UNIT if self._stays_near_one else WIDE]),
                strict=False,
            ):
                self._keep_if(replace(base, point="odd", style=style, draw=draw), is_finite)
        for recipe in self._filled(base, _SOUGHT, _MOST_IN_LOW_PRECISION)[: self._budget.output_search]:
            if recorder.unchecked():
                self._keep_if(recipe, recorder.would_inform)

    def _filled(self, base: Recipe, fills: list[Fill], most_if_lossy: float) -> list[Recipe]:
        near = [fill for fill in fills if not self._stays_near_one or max(map(abs, fill)) <= most_if_lossy]
        return [recipe for fill in near if (recipe := self._maker.filled(base, fill)) and recipe not in self._tried]

    def _impossible_points(self) -> Iterator[tuple[str, RunFailed]]:
        for point in ("min", "opt", "max") if self._profile.shapes else ():
            outcomes = self._outcomes.get(point, [])
            failures = [each for each in outcomes if isinstance(each, RunFailed) and self._is_due_to_sizes(each)]
            if failures and len(failures) == len(outcomes):
                yield self._prefix + point, failures[0]

    def _is_due_to_sizes(self, failure: RunFailed) -> bool:
        nodes = [node for node in self._original.subject.graph.walk() if node.op == failure.op]
        nodes = [node for node in nodes if node.name == failure.node] or nodes
        if not nodes or failure.is_out_of_memory or any(map(_may_fail_on_values, nodes)):
            return False
        if not self._recorder.trials.runs and any(arm.inputs for arm in self._tracker.arms):
            return False  # values that were not found may take a branch that works
        is_sized_by_values = any(
            shape_follows_values(tensor) for node in nodes for tensor in node.inputs if tensor.name
        )
        return not (is_sized_by_values and (self._maker.sizes_depend_on_values or _selects(self._original)))


def _selects(original: Original) -> bool:
    return any(has(node, Trait.DATA_SIZED) for node in original.subject.graph.walk())


def _may_fail_on_values(node: Node) -> bool:
    """Whether the values of an input reach an index, a length, a divisor or a size of this node."""
    only_computes = has(node, Trait.BROADCASTS) and not has(node, Trait.SIGNED)
    operands = node.inputs if node.domain else [] if only_computes or node.kind == "Concat" else node.inputs[1:]
    integers = [tensor for tensor in operands if tensor.dtype not in types.FLOATS]
    return any(tensor.sources for tensor in (*integers, *shape_operands(node)))
