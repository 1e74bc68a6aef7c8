"""Holds a candidate's results for one feed against the original's."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from trtmend.model.graph import Tensor
from trtmend.model.types import Feed
from trtmend.results import OutputComparison
from trtmend.verify import spectra
from trtmend.verify.lineage import Passed
from trtmend.verify.metrics import compare_arrays, failure, form_difference
from trtmend.verify.noise import Envelope, Explanation, by_spectrum, explain
from trtmend.verify.original import Original
from trtmend.verify.shaking import MAX_PAIRS, Shaker
from trtmend.verify.tolerance import Standard
from trtmend.verify.totals import Verdict
from trtmend.verify.trials import Trial, Trials

FEW_ELEMENTS = 16  # so few may be ties that the next runs cross
CHAOTIC_FEEDS = 2
MAX_REMEMBERED_ELEMENTS = 16 << 20


class Judge:
    """Measures the noise only where a comparison would otherwise fail, and on the original alone."""

    def __init__(self, original: Original, trials: Trials, seconds: float) -> None:
        self._original, self._trials, self._seconds = original, trials, seconds
        self._measured: dict[Trial, tuple[int, dict[str, Envelope]]] = {}  # pairs of runs, and what they showed
        self._spectral_distances: dict[str, dict[Trial, float]] = defaultdict(dict)

    @functools.cached_property
    def _shaker(self) -> Shaker:
        return Shaker(self._original.steady, self._original.float_type, self._original.scratch)

    def standard(self, label: str, expected: np.ndarray) -> Standard:
        original = self._original
        name = original.output_of(label)
        lineage = original.lineage(original.outputs.get(name, Tensor("")))
        low, high = self._trials.output_ranges.get(label, (0, 0))
        return Standard(lineage, bool(original.record.precision), high - low).with_flags(
            name, expected, original.options
        )

    def verdicts(self, trial: Trial, expected: Feed, actual: Feed) -> dict[str, Verdict]:
        figures = {name: self._figures(name, expected, actual) for name in {**expected, **actual}}
        verdicts = {name: Verdict(result) for name, result in figures.items()}
        failed = [name for name, result in figures.items() if not result]
        strict = [name for name in failed if not self._is_lossy(name, expected)]
        explained = {name: found for name in strict if (found := self._as_chaotic(name, expected, actual))}
        doubted = [name for name in strict if name not in explained]
        if all(figures[name].max_abs_error < np.inf and self._may_be_noise(name, expected, actual) for name in doubted):
            explained |= self._explanations(trial, expected, {name: actual[name] for name in doubted})
        for name, found in explained.items():
            result = compare_arrays(name, expected[name], actual[name], found.tolerance)
            result.message = "; ".join(filter(None, [result.message, found.remark]))
            verdicts[name] = Verdict(result, found.cause)
        return verdicts

    def _figures(self, name: str, expected: Feed, actual: Feed) -> OutputComparison:
        if name not in actual or name not in expected:
            return failure(name, "the output is missing" if name in expected else "the original has no such output")
        return self.standard(name, expected[name]).compare(name, expected[name], actual[name])

    def _as_chaotic(self, name: str, expected: Feed, actual: Feed) -> Explanation | None:
        """A waveform that was chaotic on enough feeds is not measured again, since such models are slow."""
        known = self._spectral_distances[name]
        if len(known) < CHAOTIC_FEEDS or name not in actual or form_difference(expected[name], actual[name]):
            return None
        if not spectra.is_waveform(expected[name]):
            return None
        tolerance = self.standard(name, expected[name]).tolerance(expected[name])
        return by_spectrum(expected[name], actual[name], tolerance, max(known.values()))

    def _is_lossy(self, name: str, expected: Feed) -> bool:
        return name in expected and self.standard(name, expected[name]).is_lossy

    def _may_be_noise(self, name: str, expected: Feed, actual: Feed) -> bool:
        if name not in expected or name not in actual or expected[name].dtype != actual[name].dtype:
            return False
        standard = self.standard(name, expected[name])
        jumps = Passed.JUMP in standard.lineage
        if expected[name].shape != actual[name].shape:
            return standard.allows_noise and jumps
        return standard.allows_noise and (jumps or standard.lineage.depth > 0)

    def _explanations(self, trial: Trial, expected: Feed, doubted: Mapping[str, np.ndarray]) -> dict[str, Explanation]:
        """Runs the shaken original again while that explains more."""
        if not doubted:
            return {}
        pairs, envelopes = self._measured.pop(trial, (0, {}))
        if not doubted.keys() <= envelopes.keys():
            pairs, envelopes = (
                0,
                {
                    name: Envelope(expected[name], self.standard(name, expected[name]))
                    for name in {**envelopes, **doubted}
                },
            )
        before, feed = np.inf, trial.feed()
        while True:
            if pairs:
                found = {name: explain(envelopes[name], array) for name, array in doubted.items()}
                left = sum(each.unexplained for each in found.values())
                if not left or pairs == MAX_PAIRS or left > max(FEW_ELEMENTS, 0.8 * before):
                    break
                before = left
            self._original.options.progress(f"Measuring the original's rounding noise: {trial.label}")
            for sample in self._shaker.pair(feed, pairs, self._seconds):
                for name, envelope in envelopes.items():
                    envelope.add(sample.get(name))
            pairs += 1
        for name, envelope in envelopes.items():
            if trial.is_plain and envelope.is_chaotic_waveform:
                self._spectral_distances[name][trial] = envelope.spectral_distance
        held = [envelope for _, each in self._measured.values() for envelope in each.values()]
        if sum(each.expected.size for each in (*held, *envelopes.values())) <= MAX_REMEMBERED_ELEMENTS:
            self._measured[trial] = pairs, envelopes
        return found
