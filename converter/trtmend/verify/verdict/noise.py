"""Whether rounding explains a difference, going by how far the shaken original moves."""

from __future__ import annotations

import enum
import functools
from dataclasses import dataclass, replace

import numpy as np

from trtmend.verify.verdict.metrics import Tolerance, absolute_error, is_float, sample_of
from trtmend.verify.verdict.tolerance import Standard

MARGIN = 2  # a few runs underestimate the worst case
COMMON = 0.95  # a move that this quantile of the elements makes, any element may make
# So many elements may be lost in the noise, as at ties, before a feed shows nothing. A lower precision has the choice.
LOST_SHARE, LOWERED_LOST_SHARE, FEW = 0.05, 0.01, 2


class Cause(enum.IntEnum):
    """From the best to the worst."""

    ROUNDING = 0
    BLIND = 1  # the original moves as much, but then a fault would not show
    LOSS = 2  # so it is only in the lower precision, which is the candidate's doing
    FAULT = 3


@dataclass(frozen=True)
class Explanation:
    cause: Cause
    tolerance: Tolerance
    unexplained: int = 0  # how many elements
    remark: str = ""


@dataclass(frozen=True, order=True)
class Level:
    """Of the noise on a feed, beside the size of the values."""

    share: float
    energy: float


class Moves:
    """How far the shaken runs put each element of one tensor from the original's, on one feed."""

    def __init__(self, expected: np.ndarray, standard: Standard) -> None:
        self.expected, self.standard, self.tolerance = expected, standard, standard.tolerance(expected)
        self.runs = self.resized = 0
        self.largest = self._second = np.zeros(expected.shape, np.float32)
        self._energy = 0.0

    @functools.cached_property
    def _bearable(self) -> np.ndarray:
        return np.maximum(self.standard.bearable(self.expected), self.tolerance.allowed)

    def add(self, sample: np.ndarray | None) -> None:
        if sample is None or sample.shape != self.expected.shape:
            self.resized += 1
            return
        move = absolute_error(self.expected, sample)
        move = np.where(np.isfinite(move), move, 0)
        self._second = np.maximum(self._second, np.minimum(self.largest, move))
        self.largest, self.runs = np.maximum(self.largest, move), self.runs + 1
        self._energy = max(self._energy, self._energy_of(move))

    @property
    def level(self) -> Level:
        return Level(self.common_share, self._energy)

    def at(self, level: Level) -> Moves:
        """In place of runs of its own: what another feed has shown, in proportion."""
        self.largest, self._energy, self.runs = self.largest + level.share * self.tolerance.scale, level.energy, 1
        return self

    @property
    def common_share(self) -> float:
        shares = _divided(sample_of(self.largest), sample_of(np.broadcast_to(self.tolerance.scale, self.largest.shape)))
        return float(np.quantile(shares, COMMON, method="lower")) if shares.size else 0.0

    def _energy_of(self, move: np.ndarray) -> float:
        """The root mean square of the moves that are no jumps, each beside its element's size."""
        shares = _divided(np.minimum(move, self._bearable), self.tolerance.scale)
        return float(np.sqrt(np.mean(np.square(shares), dtype=np.float64))) if move.size else 0.0

    def explain(self, actual: np.ndarray, room: float = 1.0) -> Explanation:
        """`room` is the share of the bearable noise that it may use."""
        plain = self.tolerance
        if actual.shape != self.expected.shape or (self.resized and not self.runs):
            if self.resized:
                return Explanation(Cause.BLIND, plain, remark="rounding changes its shape in the original too")
            return Explanation(Cause.FAULT, plain, 1)
        error, margin = absolute_error(self.expected, actual), MARGIN if is_float(actual) else 1
        common = np.minimum(self.common_share * plain.scale, self._bearable)
        allowed = np.maximum(plain.allowed, margin * np.maximum(self.largest, common))
        widened = replace(plain, allowed=allowed, noise=float(np.minimum(allowed, self._bearable).max(initial=0)))
        bearable = np.maximum(room * self._bearable, plain.allowed)
        wrong, lost = error > allowed, int(np.sum(error > bearable))
        share = LOWERED_LOST_SHARE if self.standard.is_lowered else LOST_SHARE
        is_blind = lost > max(share * error.size, min(FEW, error.size // 4))
        blind = Explanation(Cause.BLIND, replace(plain, allowed=bearable), 0, "rounding moves the original as much")
        if is_blind and np.median(_divided(self.largest, self._bearable)) > 1 and np.isfinite(error).all():
            return blind  # it is little but noise, of which a few runs do not show the extremes
        if wrong.any() and not self._are_strays(error[wrong], margin, common):
            return Explanation(Cause.FAULT, widened, int(wrong.sum()))
        # Small moves may each be in bounds, and yet be too many, as under a bias. Few vary more from run to run.
        surplus = self._energy_of(np.maximum(error - plain.allowed, 0))
        if surplus > min(MARGIN, 1.2 + 4 / max(error.size, 1) ** 0.5) * self._energy:
            return Explanation(Cause.FAULT, plain, 1, "it is further off on average than rounding moves the original")
        if is_blind:
            return blind
        remark = f"{lost} of {error.size} elements are lost in the original's rounding, as at ties"
        return Explanation(
            Cause.ROUNDING, replace(widened, allowed=np.where(wrong, np.inf, allowed)), 0, remark * bool(lost)
        )

    def _are_strays(self, errors: np.ndarray, margin: int, common: np.ndarray) -> bool:
        """Some moves hit other elements in each run, as after a quantiser. A candidate may make as many."""
        others = np.maximum(self.tolerance.allowed, margin * np.maximum(self._second, common))
        strays = self.largest[self.largest > others]
        if self.runs < 2 * FEW or not strays.size:
            return False
        return bool(errors.size <= MARGIN * strays.size / self.runs + FEW and errors.max() <= margin * strays.max())


def _divided(values: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    return np.divide(values, scale, np.zeros(values.shape, np.float32), where=np.asarray(scale) > 0, casting="unsafe")
