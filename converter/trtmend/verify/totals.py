"""The verdict on one output over all the feeds."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from trtmend.results import FAILED, NOT_RUN, PASSED, OutputComparison
from trtmend.verify.evidence import Evidence
from trtmend.verify.metrics import as_floats, finite
from trtmend.verify.noise import Cause
from trtmend.verify.tolerance import Standard
from trtmend.verify.trials import Trial


@dataclass(frozen=True)
class Verdict:
    """On one output and one feed."""

    figures: OutputComparison
    cause: Cause | None = None  # of a difference, if the noise was measured


class Total:
    """The worst feed decides."""

    def __init__(self, standard: Standard) -> None:
        self.standard, self.evidence = standard, Evidence()
        self._worst: tuple[OutputComparison, Trial] | None = None
        self._unclear: list[tuple[OutputComparison, Trial]] = []
        self._chaotic: list[tuple[OutputComparison, Trial]] = []
        self._plain_feeds = 0
        self._excess = 0.0

    def add(self, verdict: Verdict, trial: Trial, expected: np.ndarray | None, actual: np.ndarray | None) -> None:
        figures = verdict.figures
        figures.feed = trial.label
        if verdict.cause is Cause.CHAOS:
            self._chaotic.append((figures, trial))
            return
        if trial.is_plain:
            self._plain_feeds += 1
        if verdict.cause is Cause.UNCLEAR and not figures:
            self._unclear.append((figures, trial))
            return
        if expected is not None:
            self.evidence.add(expected)
        self._excess = max(self._excess, figures.excess)
        if self._worst is None or self._badness(figures) > self._badness(self._worst[0]):
            self._worst = figures, trial

    def _badness(self, figures: OutputComparison) -> tuple[float, ...]:
        return not figures, figures.max_abs_error, figures.cosine_similarity is not None

    @property
    def has_failed(self) -> bool:
        """Whatever the feeds to come may show."""
        return self._worst is not None and not self._worst[0]

    @property
    def unclear_feeds(self) -> list[str]:
        return [trial.label for _, trial in (*self._unclear, *self._chaotic)]

    def result(self) -> tuple[OutputComparison, Trial]:
        """With the feed that did worst. A few unclear feeds are left out; if most are, nothing speaks for it."""
        if self._worst is None and not self._unclear:
            figures, trial = self._chaotic[0]
            return replace(figures, status=NOT_RUN, message="it is little but rounding noise in the original"), trial
        plain = [pair for pair in self._unclear if pair[1].is_plain]
        if self._worst is None or (2 * len(plain) > self._plain_feeds and not self.has_failed):
            return (plain or self._unclear)[0]
        figures, trial = self._worst
        return replace(figures, excess=self._excess), trial


class LossyTotal(Total):
    """Held to --min-cosine on its worst feed, and to --max-mismatch and --top-k over all."""

    def __init__(self, standard: Standard) -> None:
        super().__init__(standard)
        self._elements = self._wrong_elements = self._rows = self._right_rows = 0

    def add(self, verdict: Verdict, trial: Trial, expected: np.ndarray | None, actual: np.ndarray | None) -> None:
        super().add(verdict, trial, expected, actual)
        if expected is None or actual is None or not verdict.figures.histogram:
            return
        self._elements += expected.size
        self._wrong_elements += round(verdict.figures.mismatch_share * expected.size)
        if self.standard.top_k:
            agrees = _same_top(expected, actual, self.standard.top_k)
            self._rows, self._right_rows = self._rows + agrees.size, self._right_rows + int(agrees.sum())

    def _badness(self, figures: OutputComparison) -> tuple[float, ...]:
        return _is_broken(figures), bool(figures.histogram), -_cosine(figures), figures.mismatch_share

    @property
    def has_failed(self) -> bool:
        return False

    def result(self) -> tuple[OutputComparison, Trial]:
        figures, trial = super().result()
        if _is_broken(figures) or not self._elements:
            return figures, trial
        standard, problems = self.standard, []
        share = self._wrong_elements / self._elements
        top_share = self._right_rows / self._rows if self._rows else None
        if standard.min_cosine is not None and _cosine(figures) < standard.min_cosine:
            problems.append(f"its cosine falls to {_cosine(figures):.6f}, below {standard.min_cosine:g}")
        if standard.top_k:
            missed = self._rows - self._right_rows
            if missed > (standard.max_mismatch or 0) * self._rows:
                problems.append(f"the top {standard.top_k} differ in {missed} of {self._rows} rows")
        elif standard.max_mismatch is not None and share > standard.max_mismatch:
            problems.append(
                f"{self._wrong_elements} of {self._elements} elements differ, over {standard.max_mismatch:g}"
            )
        total = replace(figures, mismatch_share=share, top_k_share=top_share, message="; ".join(problems))
        if problems:
            return replace(total, status=FAILED, excess=max(total.excess, 2.0)), trial
        return replace(total, status=PASSED, excess=0.0), trial


def _is_broken(figures: OutputComparison) -> bool:
    """No share excuses another shape or type, or a NaN or infinity that only one side has."""
    return not figures and (not figures.histogram or figures.max_abs_error == np.inf)


def _cosine(figures: OutputComparison) -> float:
    if figures.cosine_similarity is not None:
        return figures.cosine_similarity
    return 0.0 if figures.mismatch_share else 1.0  # one of the two is all zero


def _same_top(expected: np.ndarray, actual: np.ndarray, count: int) -> np.ndarray:
    """For each row, whether the candidate's largest are among the original's largest, ties included."""
    old, new = (
        np.atleast_1d(np.where(np.isinf(values), values, finite(values)))
        for values in map(as_floats, (expected, actual))
    )
    count = min(count, old.shape[-1])
    least = np.partition(old, -count, axis=-1)[..., -count, None]
    picked = np.argsort(-new, axis=-1, kind="stable")[..., :count]
    return np.asarray((np.take_along_axis(old, picked, axis=-1) >= least).all(axis=-1))
