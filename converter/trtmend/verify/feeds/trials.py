"""Runs the original on the feeds, and keeps what candidates are held against."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from trtmend.model.types import Feed
from trtmend.results import Coverage
from trtmend.verify.feeds.shelf import Shelf
from trtmend.verify.original import Original
from trtmend.verify.running.failures import Endless, RunFailed, RuntimeCrashed
from trtmend.verify.running.quiet import quiet
from trtmend.verify.running.runner import Runner
from trtmend.verify.verdict.evidence import Evidence
from trtmend.verify.verdict.lineage import Passed
from trtmend.verify.verdict.metrics import as_floats, finite, is_float

Replacements = Callable[[], Iterable["Trial"]]


@dataclass(frozen=True, eq=False)
class Trial:
    """Its arrays are made or read when they are asked for."""

    label: str
    feed: Callable[[], Feed]
    expected: Callable[[], Feed]
    is_plain: bool  # not aimed at a threshold or a tie
    is_informative: bool  # false if every result is NaN, which any model that is as badly fed would match
    replacements: Replacements = tuple  # others of its sizes, for where it shows nothing
    overrides_defaults: bool = False  # which TensorRT takes as constants


@dataclass
class Trials:
    reference: str | None = None
    runs: list[Trial] = field(default_factory=list)
    failures: list[RunFailed] = field(default_factory=list)  # of the feeds that were dropped
    impossible: tuple[str, RunFailed] | None = None  # a point of the ranges at which no feed ran
    coverage: Coverage | None = None
    input_ranges: dict[str, list[float]] = field(default_factory=dict)
    output_ranges: dict[str, list[float]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Recorder:
    def __init__(self, original: Original, runner: Runner) -> None:
        self._original, self._runner = original, runner
        self.shelf = Shelf(original.scratch.folder)
        self.trials = Trials(notes=list(original.notes))
        self._evidence: dict[str, Evidence] = defaultdict(Evidence)

    def run(self, label: str, feed: Feed) -> Feed | RunFailed:
        self._original.options.progress(f"Running the original: {label}")
        try:
            return self._runner.run(feed)
        except (Endless, RuntimeCrashed) as failure:
            self.note(f"A feed was dropped, as {failure} in the original ({label}).", once=str(failure)[:20])
            return failure
        except RunFailed as failure:
            return failure
        finally:
            self.trials.reference = self._runner.name

    def attempt(
        self, label: str, make: Callable[[], Feed], is_plain: bool = True, replacements: Replacements = tuple
    ) -> Trial | RunFailed:
        """Runs a feed, and records it as a trial or as dropped."""
        result = self.run(label, feed := make())
        if isinstance(result, RunFailed):
            self.trials.failures.append(result)
            return result
        return self.keep(label, make, feed, result, is_plain, replacements)

    def keep(
        self,
        label: str,
        make: Callable[[], Feed],
        feed: Feed,
        expected: Feed,
        is_plain: bool,
        replacements: Replacements = tuple,
    ) -> Trial:
        with quiet():
            for name, array in expected.items():
                self._evidence[self._original.output_of(name)].add(array)
        _widen(self.trials.input_ranges, feed)
        _widen(self.trials.output_ranges, expected)
        overrides = any(
            t.default is not None and t.name in feed and t.name not in self._original.fixed
            for t in self._original.subject.graph.inputs
        )
        self.trials.runs.append(
            Trial(label, make, self.shelf.put(expected), is_plain, not _is_void(expected), replacements, overrides)
        )
        return self.trials.runs[-1]

    def spare(self, label: str, make: Callable[[], Feed]) -> Trial | None:
        """A replacement, which only those candidates get that need it."""
        expected = self.run(label, make())
        if isinstance(expected, RunFailed) or _is_void(expected):
            return None
        return Trial(label, make, self.shelf.put(expected), is_plain=False, is_informative=True)

    def note(self, sentence: str, once: str) -> None:
        if not any(once in note for note in self.trials.notes):
            self.trials.notes.append(sentence)

    def unchecked(self) -> list[str]:
        """The outputs that could change, and have shown nothing so far."""
        changing = (name for name, t in self._original.outputs.items() if Passed.VALUES in self._original.lineage(t))
        return [name for name in changing if self._evidence[name].lack()]

    def would_inform(self, expected: Feed) -> bool:
        """Whether these results would add to what the unchecked outputs have shown."""
        unchecked = self.unchecked()
        with quiet():
            return any(
                self._evidence[output].gains_from(array)
                for name, array in expected.items()
                if (output := self._original.output_of(name)) in unchecked
            )


def _is_void(results: Feed) -> bool:
    return all(is_float(array) and array.size and np.isnan(array).all() for array in results.values())


def _widen(ranges: dict[str, list[float]], arrays: Feed) -> None:
    for name, array in arrays.items():
        if array.size:
            values, (low, high) = finite(array), ranges.get(name, (np.inf, -np.inf))
            ranges[name] = [min(low, float(values.min())), max(high, float(values.max()))]


def is_finite(results: Feed) -> bool:
    return all(np.isfinite(as_floats(array)).all() for array in results.values() if is_float(array))
