"""The verdict on one output over all the feeds."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from trtmend.results import FAILED, NOT_RUN, PASSED, OutputComparison
from trtmend.verify.feeds.trials import Trial
from trtmend.verify.verdict.evidence import Evidence
from trtmend.verify.verdict.judge import Verdict
from trtmend.verify.verdict.metrics import as_floats, finite
from trtmend.verify.verdict.noise import Cause
from trtmend.verify.verdict.tolerance import Standard


class Total:
    """The worst feed decides."""

    def __init__(self, standard: Standard) -> None:
        self.standard, self.evidence = standard, Evidence()
        self._worst: tuple[OutputComparison, Trial] | None = None
        self._missed: tuple[OutputComparison, Trial] | None = None
        self._feeds = self._blind_feeds = 0
        self._excess = 0.0
        self._smallest_faults: list[float] = []

    def add(self, verdict: Verdict, trial: Trial, expected: np.ndarray | None, actual: np.ndarray | None) -> None:
        figures = verdict.figures
        figures.feed = trial.label
        if verdict.cause in (Cause.BLIND, Cause.LOSS):
            self._blind_feeds += 1
            self._last_blind = verdict, trial
            return
        if expected is not None:
            self.evidence.add(expected)
            self._feeds += bool(expected.size)
        self._excess = max(self._excess, figures.excess)
        self._smallest_faults += [] if figures.smallest_fault is None else [figures.smallest_fault]
        if self._worst is None or self._badness(figures) > self._badness(self._worst[0]):
            self._worst = figures, trial

    def miss(self, verdict: Verdict, trial: Trial, fails: bool) -> None:
        """No feed like this one has shown it."""
        message = f"rounding alone moves it too far ({trial.label})"
        figures = verdict.figures if fails else replace(verdict.figures, status=NOT_RUN, message=message)
        self._missed = (figures, trial) if fails or self._missed is None else self._missed

    @property
    def is_missed(self) -> bool:
        return self._missed is not None

    def _badness(self, figures: OutputComparison) -> tuple[float, ...]:
        return not figures, figures.max_abs_error, figures.cosine_similarity is not None

    @property
    def has_failed(self) -> bool:
        """Whatever the feeds to come may show."""
        return any(not each[0] for each in (self._worst, self._missed) if each)

    def result(self) -> tuple[OutputComparison, Trial]:
        """With the feed that did worst."""
        if self._worst is None and self._missed is None:
            self.miss(*self._last_blind, fails=False)
        found = self._worst if self._worst and not self._worst[0] else self._missed or self._worst
        assert found
        return replace(
            found[0],
            excess=max(self._excess, 0 if found[0] else found[0].excess),
            feeds=self._feeds,
            blind_feeds=self._blind_feeds,
            smallest_fault=min(self._smallest_faults, default=None),
        ), found[1]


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
