"""Puts together the comparison of one candidate from its results, feed by feed."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from polygraphy.comparator import Comparator, IterationResult, RunResults

from trtmend.model import types
from trtmend.model.types import Feed
from trtmend.results import FAILED, NOT_RUN, PASSED, Comparison, OutputComparison
from trtmend.verify.bounds import exceeded_bound
from trtmend.verify.divergence import failing_node, first_divergence
from trtmend.verify.feeds.trials import Trial, Trials
from trtmend.verify.interface import in_one_type
from trtmend.verify.original import Original
from trtmend.verify.running.contender import Contender
from trtmend.verify.running.failures import RunFailed, RuntimeCrashed
from trtmend.verify.running.quiet import quiet
from trtmend.verify.verdict.judge import Judge, Verdict
from trtmend.verify.verdict.lineage import Passed
from trtmend.verify.verdict.makings import through_makings
from trtmend.verify.verdict.noise import Cause
from trtmend.verify.verdict.totals import LossyTotal, Total

Results = Callable[[Trial], Feed]  # raises RunFailed


class Hearing:
    """Without a contender the results are an engine's, whose inner tensors and random numbers are out of reach."""

    def __init__(self, original: Original, trials: Trials, judge: Judge, contender: Contender | None) -> None:
        self._original, self._trials, self._judge, self._contender = original, trials, judge, contender
        self._totals: dict[str, Total] = {}
        self._error: RunFailed | None = None
        self._random = original.still_random if contender else original.random_outputs
        self._blind: list[str] = []
        self.failing: Trial | None = None
        self.comparison = Comparison(
            reference=trials.reference,
            dropped_feeds=len(trials.failures),
            coverage=trials.coverage,
            notes=list(trials.notes),
            input_ranges=trials.input_ranges,
        )

    def hold(self, runs: Iterable[Trial], results: Results) -> None:
        with quiet():
            for trial in runs:
                self._hear(trial, results)
                if self._has_failed:
                    break
            self._conclude()

    def _hear(self, first: Trial, results: Results) -> None:
        """A feed on which an output shows nothing is followed by others of its sizes, until one does."""
        unseen = self._unseen(first, results)
        for trial in first.replacements() if any(not self._totals[name].is_missed for name in unseen) else ():
            again = {name: verdict for name, verdict in self._unseen(trial, results).items() if name in unseen}
            is_lost_twice = any(verdict.cause is unseen[name].cause is Cause.LOSS for name, verdict in again.items())
            unseen = again
            if not unseen or is_lost_twice or self._has_failed:
                break
        for name, verdict in unseen.items() if first.is_plain else ():
            total = self._totals[name]
            # An engine's picks cannot be followed, so what comes after them may be blind through no fault of its own.
            is_to_blame = self._contender is not None or Passed.JUMP not in total.standard.lineage
            total.miss(verdict, first, fails=verdict.cause is Cause.LOSS and is_to_blame)

    def _unseen(self, trial: Trial, results: Results) -> dict[str, Verdict]:
        verdicts = self._verdicts(trial, results) or {}
        unseen = {name: verdict for name, verdict in verdicts.items() if verdict.cause in (Cause.BLIND, Cause.LOSS)}
        self._blind += [trial.label] * bool(unseen)
        return unseen

    @property
    def _has_failed(self) -> bool:
        """A lossy output is judged over all feeds."""
        runs_all = any(isinstance(total, LossyTotal) for total in self._totals.values())
        return bool(self._error) or (not runs_all and any(total.has_failed for total in self._totals.values()))

    def _verdicts(self, trial: Trial, results: Results) -> dict[str, Verdict] | None:
        try:
            actual = results(trial)
        except RuntimeCrashed as crash:
            return self._drop(f"A feed was dropped, as {crash} ({trial.label}).")
        except RunFailed as error:
            self.comparison.feeds += 1
            self._error, self.failing = error, trial
            return None
        if name := exceeded_bound(self._original, trial, actual):
            why = f"'{name}' goes past its --max-length, which the outputs show"
            return self._drop(f"A feed was dropped, as {why} ({trial.label}).")
        self.comparison.feeds += 1
        expected, actual = (self._without_random(arrays) for arrays in (trial.expected(), actual))
        for name in expected.keys() & actual.keys():
            expected[name], actual[name] = in_one_type(expected[name], actual[name], self._original.record.precision)
        verdicts = self._compared(trial, expected, actual)
        for name, verdict in verdicts.items():
            if name not in self._totals:
                standard = self._judge.standard(name, expected.get(name, np.zeros(0)))
                self._totals[name] = LossyTotal(standard) if standard.is_lossy else Total(standard)
            self._totals[name].add(verdict, trial, expected.get(name), actual.get(name))
        return verdicts

    def _compared(self, trial: Trial, expected: Feed, actual: Feed) -> dict[str, Verdict]:
        def verdicts(old: IterationResult, new: IterationResult) -> dict[str, Verdict]:
            return self._judge.verdicts(trial, dict(old.items()), dict(new.items()), self._contender)

        if not expected and not actual:
            return {}
        both = RunResults()
        both.add([expected], runner_name="original")
        both.add([actual], runner_name="candidate")
        [accuracy] = Comparator.compare_accuracy(both, compare_func=verdicts)
        return dict(accuracy["original", "candidate"][0])

    def _drop(self, note: str) -> dict[str, Verdict] | None:
        self.comparison.dropped_feeds += 1
        self.comparison.notes.append(note)
        return None

    def _without_random(self, arrays: Feed) -> Feed:
        return {name: x for name, x in arrays.items() if self._original.output_of(name) not in self._random}

    def _conclude(self) -> None:
        comparison = self.comparison
        results = [total.result() for total in self._totals.values()]
        comparison.outputs = [figures for figures, _ in results]
        self.failing = self.failing or next((trial for figures, trial in results if not figures), None)
        if self.failing is None:
            comparison.outputs = [self._checked(figures) for figures in comparison.outputs]
            label = next((output.feed for output in comparison.outputs if not output), None)
            self.failing = next((trial for trial in self._trials.runs if trial.label == label), None)
        comparison.outputs += [
            OutputComparison(name=name, status=NOT_RUN, message=f"it is random, through {cause}")
            for name, cause in self._random.items()
        ]
        if self._blind and not self.failing:
            comparison.notes.append(
                f"On {len(self._blind)} of the feeds rounding alone moves an output too far for a fault to show"
                f" ({self._blind[0]})."
            )
        comparison.status, comparison.message = self._verdict()

    def _verdict(self) -> tuple[str, str]:
        if self.failing and (error := self._error):
            where = f"{error.op} '{error.node}': " if error.op else ""
            return FAILED, f"it fails where the original runs ({self.failing.label}): {where}{error}"
        if self.failing:
            return FAILED, f"the outputs differ ({self.failing.label})"
        unchecked = [output for output in self.comparison.outputs if output.status == NOT_RUN]
        if not self.comparison.outputs:
            return NOT_RUN, "no feed gave anything to compare: give some that do with --inputs"
        if not unchecked:
            return PASSED, ""
        names = ", ".join(f"'{output.name}'" for output in unchecked[:3])
        advice = "" if self._random else ": give feeds that show more with --inputs"
        return NOT_RUN, f"no fault could have shown in {names}, as {unchecked[0].message}{advice}"

    def _checked(self, output: OutputComparison) -> OutputComparison:
        """An output that agrees has passed only if it could have failed."""
        original, total = self._original, self._totals[output.name]
        tensor = original.outputs[original.output_of(output.name)]
        if output.status != PASSED or Passed.VALUES not in total.standard.lineage or 0 in (tensor.shape or ()):
            return output
        # A detector of one class has one label, and the user's own feeds may all give one answer.
        selected = [each for each in self._totals.values() if Passed.SELECTION in each.standard.lineage]
        is_label = tensor.dtype in types.INTEGERS and total in selected and any(not t.evidence.lack() for t in selected)
        lack = total.evidence.lack(must_change=not (is_label or original.options.inputs))
        if lack is None:
            return output
        unchecked = replace(output, status=NOT_RUN, message=lack)
        if self._contender is None:
            return unchecked
        runs = sorted(self._trials.runs, key=lambda trial: not trial.is_plain)
        return through_makings(original, self._contender, runs[:2], unchecked)

    def locate(self, contender: Contender) -> None:
        """Adds where a failure begins."""
        if self._error and self._error.node:
            self.comparison.divergence = failing_node(self._original.subject.graph, self._error.node)
        elif self.failing:
            with quiet():
                self.comparison.divergence = first_divergence(self._original, contender, self.failing.feed())
