"""Puts together the comparison of one candidate from its results, feed by feed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from trtmend.model import types
from trtmend.model.types import Feed
from trtmend.results import FAILED, NOT_RUN, PASSED, Comparison, OutputComparison
from trtmend.verify.bounds import exceeded_bound
from trtmend.verify.contender import Contender
from trtmend.verify.divergence import failing_node, first_divergence
from trtmend.verify.interface import in_one_type
from trtmend.verify.judge import Judge
from trtmend.verify.lineage import Passed
from trtmend.verify.makings import through_makings
from trtmend.verify.original import Original
from trtmend.verify.runners import RunFailed, quiet
from trtmend.verify.totals import LossyTotal, Total
from trtmend.verify.trials import Trial, Trials


class Hearing:
    """Without a contender the results are an engine's, whose inner tensors and random numbers are out of reach."""

    def __init__(self, original: Original, trials: Trials, judge: Judge, contender: Contender | None) -> None:
        self._original, self._trials, self._judge, self._contender = original, trials, judge, contender
        self._totals: dict[str, Total] = {}
        self._error: RunFailed | None = None
        self._random = original.still_random if contender else original.random_outputs
        self.failing: Trial | None = None
        self.comparison = Comparison(
            reference=trials.reference,
            dropped_feeds=len(trials.failures),
            coverage=trials.coverage,
            notes=list(trials.notes),
            input_ranges=trials.input_ranges,
        )

    def hold(self, results: Iterable[tuple[Trial, Feed | RunFailed]]) -> None:
        for trial, actual in results:
            with quiet():
                self._add(trial, actual)
            runs_all = any(isinstance(total, LossyTotal) for total in self._totals.values())
            if self._error or (not runs_all and any(total.has_failed for total in self._totals.values())):
                break
        with quiet():
            self._conclude()

    def _add(self, trial: Trial, actual: Feed | RunFailed) -> None:
        if not isinstance(actual, RunFailed) and (name := exceeded_bound(self._original, trial, actual)):
            self.comparison.dropped_feeds += 1
            self.comparison.notes.append(
                f"A feed was dropped, as '{name}' goes past its --max-length, which the outputs show ({trial.label})."
            )
            return
        self.comparison.feeds += 1
        if isinstance(actual, RunFailed):
            self._error, self.failing = actual, trial
            return
        expected, actual = (self._without_random(arrays) for arrays in (trial.expected(), actual))
        for name in expected.keys() & actual.keys():
            expected[name], actual[name] = in_one_type(expected[name], actual[name], self._original.record.precision)
        for name, verdict in self._judge.verdicts(trial, expected, actual).items():
            if name not in self._totals:
                standard = self._judge.standard(name, expected.get(name, np.zeros(0)))
                self._totals[name] = LossyTotal(standard) if standard.is_lossy else Total(standard)
            self._totals[name].add(verdict, trial, expected.get(name), actual.get(name))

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
        unclear = list(dict.fromkeys(label for total in self._totals.values() for label in total.unclear_feeds))
        if unclear and not self.failing:
            comparison.notes.append(
                f"On {len(unclear)} of the feeds the outputs differ, but rounding alone moves the original's as much,"
                f" so those show nothing ({unclear[0]})."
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
