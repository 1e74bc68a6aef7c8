"""Holds a candidate's results for one feed against the original's."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from trtmend.model.graph import Tensor
from trtmend.model.types import Feed
from trtmend.results import FAILED, OutputComparison
from trtmend.rewriting.exits import NeedsOpset
from trtmend.verify.divergence import in_batches
from trtmend.verify.feeds.trials import Trial, Trials
from trtmend.verify.original import Original
from trtmend.verify.running.contender import Contender
from trtmend.verify.running.failures import CannotLoad, RunFailed
from trtmend.verify.verdict.anchors import Anchor, find_anchors, names_in
from trtmend.verify.verdict.lineage import FLOAT_EPSILON, Passed
from trtmend.verify.verdict.metrics import compare_arrays, failure, finite, is_float
from trtmend.verify.verdict.noise import LOST_SHARE, Cause, Explanation, Level, Moves
from trtmend.verify.verdict.shaking import Shaker
from trtmend.verify.verdict.tolerance import BLUR, MIN_PLANE, RTOL, Standard

MOST_RUNS = 16
SHARE_OF_A_STEP = 1 / 64  # a zero point that moves into a bias leaves the rounding of far larger terms
SEARCH_ROOM = 0.7
MOST_ELEMENTS = 32 << 20  # that are traced for one feed, or remembered of all


@dataclass(frozen=True)
class Verdict:
    """On one output and one feed."""

    figures: OutputComparison
    cause: Cause
    output1_name = None  # spares Polygraphy statistics that nobody reads, and that fail on strings

    def __bool__(self) -> bool:
        return self.cause is Cause.ROUNDING


@dataclass
class _Measurement:
    """Of the original's rounding on one feed, given some anchors."""

    trial: Trial
    epsilon: float
    given: Feed
    moves: dict[str, Moves]
    runs: int = 0


class Judge:
    """Measures rounding only where a comparison would otherwise fail, and on the original alone."""

    def __init__(self, original: Original, trials: Trials) -> None:
        self._original, self._trials = original, trials
        self._remembered: dict[tuple[Trial, float], _Measurement] = {}
        self._room = 1.0
        self._least_levels: dict[tuple[str, float], Level] = {}

    @functools.cached_property
    def _anchors(self) -> list[Anchor]:
        return find_anchors(self._original.steady.graph, self._original.steady_lineages)

    @functools.cached_property
    def _shaker(self) -> Shaker | None:
        with contextlib.suppress(CannotLoad, NeedsOpset):
            return Shaker(self._original.steady, self._anchors, self._original.is_lowered, self._original.scratch)
        return None

    @contextlib.contextmanager
    def strictly(self) -> Iterator[None]:
        """For a search, whose choice must not lie so near the limit that another runtime's rounding tips it over."""
        self._room = SEARCH_ROOM
        try:
            yield
        finally:
            self._room = 1.0

    def standard(self, label: str, expected: np.ndarray) -> Standard:
        original = self._original
        name = original.output_of(label)
        low, high = self._trials.output_ranges.get(label, (0, 0))
        plain = Standard(
            original.lineage(original.outputs.get(name, Tensor(""))), original.epsilon_of(name), high - low
        )
        return plain.with_flags(name, expected, original.options)

    def verdicts(self, trial: Trial, expected: Feed, actual: Feed, contender: Contender | None) -> dict[str, Verdict]:
        verdicts = {name: self.unmeasured(name, expected, actual) for name in {**expected, **actual}}
        doubted = {
            name: self.standard(name, expected[name])
            for name, verdict in verdicts.items()
            if not verdict and name in expected and name in actual and expected[name].dtype == actual[name].dtype
        }
        doubted = {name: standard for name, standard in doubted.items() if standard.allows_noise}
        for epsilon in sorted({standard.epsilon for standard in doubted.values()}):
            alike = {name: standard for name, standard in doubted.items() if standard.epsilon == epsilon}
            verdicts |= self._measured(trial, alike, expected, actual, contender) if self._shaker else {}
        return verdicts

    def unmeasured(self, name: str, expected: Feed, actual: Feed) -> Verdict:
        if name in actual and name in expected:
            figures = self.standard(name, expected[name]).compare(name, expected[name], actual[name])
        else:
            figures = failure(name, "the output is missing" if name in expected else "the original has no such output")
        return Verdict(figures, Cause.ROUNDING if figures else Cause.FAULT)

    def by_analogy(self, trial: Trial, name: str, expected: np.ndarray, actual: np.ndarray) -> Verdict:
        """For results whose feed is not known: by the rounding on another."""
        standard, seen = self.standard(name, expected), trial.expected()[name]
        measurement = _Measurement(trial, standard.epsilon, {}, {name: Moves(seen, standard)})
        self._shake(measurement, MOST_RUNS // 4)
        return _verdict(
            name, expected, actual, Moves(expected, standard).at(measurement.moves[name].level).explain(actual)
        )

    def _measured(
        self, trial: Trial, standards: dict[str, Standard], expected: Feed, actual: Feed, contender: Contender | None
    ) -> dict[str, Verdict]:
        """Given the candidate's picks, if it shows them. A tensor of the same name that differs may be another one."""
        jumps = any(Passed.JUMP in standard.lineage for standard in standards.values())
        anchored = self._given_the_picks(trial, standards, actual, contender) if contender and jumps else None
        if anchored and not (differing := anchored[1]):
            return anchored[0]
        epsilon = next(iter(standards.values())).epsilon
        measurement = self._remembered.pop((trial, epsilon), None)
        if measurement is None or not standards.keys() <= measurement.moves.keys():
            measurement = _Measurement(trial, epsilon, {}, {n: Moves(expected[n], s) for n, s in standards.items()})
        found = self._explained(measurement, {name: actual[name] for name in standards})
        held = (*self._remembered.values(), measurement)
        if sum(moves.expected.size for each in held for moves in each.moves.values()) <= MOST_ELEMENTS:
            self._remembered[trial, epsilon] = measurement
        if not anchored or (all(found.values()) and not any(map(_is_surely_wrong, differing.values()))):
            return found
        cause = max(verdict.cause for verdict in differing.values())
        name = next(name for name, verdict in differing.items() if verdict.cause is cause)
        message = f"it is decided on '{name}', where {differing[name].figures.message}"
        blamed = [name for name, verdict in found.items() if not verdict] or list(found)
        return found | {n: Verdict(replace(found[n].figures, status=FAILED, message=message), cause) for n in blamed}

    def _given_the_picks(
        self, trial: Trial, standards: dict[str, Standard], actual: Feed, contender: Contender
    ) -> tuple[dict[str, Verdict], dict[str, Verdict]] | None:
        """The verdicts on the outputs, and those on the anchors that do not agree."""
        assert self._shaker
        feed, epsilon = trial.feed(), next(iter(standards.values())).epsilon
        few = set(
            next(in_batches(self._original.steady.graph, [a.tensor for a in self._anchors], feed, MOST_ELEMENTS), ())
        )
        names = names_in(contender.graph, [anchor for anchor in self._anchors if anchor.tensor in few])
        try:
            traced = contender.trace(feed, set(names.values())) if names else {}
            given = {anchor.tensor.name: traced[name] for anchor, name in names.items() if name in traced}
            if any(node.kind == "BitCast" for node in self._original.steady.graph.walk()):
                # Any NaN equals any other, so the original would take over bits that were never compared.
                given = {name: values for name, values in given.items() if not np.isnan(values).any()}
            expected = self._shaker.run(feed, epsilon, 0, given) if given else {}
        except RunFailed:
            return None
        anchors = [anchor for anchor in names if anchor.tensor.name in given.keys() & expected.keys()]
        if not anchors or not standards.keys() <= expected.keys():
            return None
        inner = {a.tensor.name: self._standard_of(a, expected[a.tensor.name], epsilon) for a in anchors}
        results = {name: actual[name] for name in standards} | {name: given[name] for name in inner}
        expected = {
            name: expected[name].astype(results[name].dtype if name in standards else expected[name].dtype)
            for name in results
        }
        results = {name: array.astype(expected[name].dtype, copy=False) for name, array in results.items()}
        every = standards | inner
        verdicts = {name: every[name].compare(name, expected[name], array) for name, array in results.items()}
        doubted = {name: results[name] for name, figures in verdicts.items() if not figures}
        measurement = _Measurement(
            trial, epsilon, given, {name: Moves(expected[name], every[name]) for name in doubted}
        )
        found = {name: Verdict(figures, Cause.ROUNDING) for name, figures in verdicts.items()}
        found |= self._explained(measurement, doubted)
        for name, standard in inner.items():  # a tie between two anchors, which the candidate does not show
            is_sparse = 0 < found[name].figures.mismatch_share <= LOST_SHARE and Passed.JUMP in standard.lineage
            if found[name].cause is Cause.FAULT and is_sparse:
                found[name] = replace(found[name], cause=Cause.BLIND)
        for name in standards:
            remarks = filter(None, [found[name].figures.message, "compared given the same picks"])
            found[name].figures.message = "; ".join(remarks)
        return {name: found[name] for name in standards}, {name: found[name] for name in inner if not found[name]}

    def _standard_of(self, anchor: Anchor, values: np.ndarray, epsilon: float) -> Standard:
        """The plain tolerance would let a decision go otherwise where rounding could not."""
        lineage = self._original.steady_lineages[anchor.tensor]
        width = 0.5 if anchor.becomes_whole else 0.0 if is_float(values) else float(np.ptp(finite(values)))
        return Standard(lineage, epsilon, width, share=BLUR * RTOL, is_anchor=True, least=anchor.step * SHARE_OF_A_STEP)

    def _explained(self, measurement: _Measurement, results: Feed) -> dict[str, Verdict]:
        found = self._as_on_other_feeds(measurement, results)
        measured = self._explanations(measurement, {name: x for name, x in results.items() if name not in found})
        for name in (name for name, each in measured.items() if each.cause is Cause.ROUNDING):
            if is_float(results[name]) and results[name].size >= MIN_PLANE**2:
                key, level = (name, measurement.epsilon), measurement.moves[name].level
                self._least_levels[key] = min(level, self._least_levels.get(key, level))
        found |= measured
        blind = {name: results[name] for name, each in found.items() if each.cause is Cause.BLIND}
        moves = measurement.moves
        if blind and measurement.epsilon > FLOAT_EPSILON:
            again = {name: Moves(moves[name].expected, moves[name].standard) for name in blind}
            own = self._explanations(_Measurement(measurement.trial, FLOAT_EPSILON, measurement.given, again), blind, 2)
            found |= {n: replace(found[n], cause=Cause.LOSS) for n in blind if own[n].cause is Cause.FAULT}
        # What float32 loses of a double is what double was there to prevent.
        found |= {n: replace(found[n], cause=Cause.FAULT) for n in blind if Passed.DOUBLE in moves[n].standard.lineage}
        return {name: _verdict(name, moves[name].expected, results[name], each) for name, each in found.items()}

    def _as_on_other_feeds(self, measurement: _Measurement, results: Feed) -> dict[str, Explanation]:
        """What the least noise of any feed so far explains, with nothing lost, needs no run."""
        found = {}
        for name, moves in measurement.moves.items():
            if name in results and not moves.runs and (level := self._least_levels.get((name, measurement.epsilon))):
                found[name] = copy.copy(moves).at(level).explain(results[name], self._room)
        return {name: each for name, each in found.items() if each.cause is Cause.ROUNDING and not each.remark}

    def _explanations(self, measurement: _Measurement, results: Feed, most: int = MOST_RUNS) -> dict[str, Explanation]:
        """Doubles the runs while that explains more. A few elements may be ties that only a later run crosses."""
        found: dict[str, Explanation] = {}
        before = np.inf
        for runs in itertools.count():
            self._shake(measurement, 2**runs if results else 0)
            open_names = [name for name in results if name not in found or found[name].cause is Cause.FAULT]
            found |= {name: measurement.moves[name].explain(results[name], self._room) for name in open_names}
            left = sum(each.unexplained for each in found.values())
            if not left or 2**runs >= most or (runs > 1 and left > max(MOST_RUNS, 0.8 * before)):
                break
            before = left
        return found

    def _shake(self, measurement: _Measurement, runs: int) -> None:
        """An original that is itself 16-bit is also held against its unshaken run, which is the wider one."""
        if measurement.runs >= runs or self._shaker is None:
            return
        self._original.options.progress(f"Measuring the original's rounding: {measurement.trial.label}")
        is_narrow = any(moves.standard.lineage.epsilon > FLOAT_EPSILON for moves in measurement.moves.values())
        first = 0 if is_narrow and not measurement.runs and not measurement.given else measurement.runs + 1
        feed, measurement.runs = measurement.trial.feed(), runs
        for number in range(first, runs + 1):
            with contextlib.suppress(RunFailed):
                sample = self._shaker.run(feed, measurement.epsilon, number, measurement.given)
                for name, moves in measurement.moves.items():
                    moves.add(sample.get(name))


def _is_surely_wrong(anchor: Verdict) -> bool:
    """It is the tensor that its name says, and is off nearly everywhere."""
    figures = anchor.figures
    return anchor.cause is Cause.FAULT and figures.mismatch_share > 0.5 and (figures.cosine_similarity or 0) > 1 - BLUR


def _verdict(name: str, expected: np.ndarray, actual: np.ndarray, found: Explanation) -> Verdict:
    figures = compare_arrays(name, expected, actual, found.tolerance)
    figures.message = "; ".join(filter(None, [figures.message, found.remark]))
    return Verdict(figures, found.cause if not figures or found.cause is Cause.ROUNDING else Cause.ROUNDING)
