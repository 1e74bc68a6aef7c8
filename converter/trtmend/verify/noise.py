"""Whether rounding explains a difference, going by how far the shaken original moves."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace

import numpy as np

from trtmend.verify import rows, spectra
from trtmend.verify.lineage import Passed
from trtmend.verify.metrics import Tolerance, absolute_error, as_floats, finite, is_float, is_number, magnitude
from trtmend.verify.tolerance import MAX_SPREAD_SHARE, Standard, typical_size

MARGIN = 2  # a few runs underestimate the worst case
MAX_TIE_SHARE, MAX_LOWERED_TIE_SHARE, FEW_TIES = 0.05, 0.01, 2
_ROW_AXES = 2  # rows lie along the first axis, or after the batch
_COMMON = 0.95  # a move that this quantile of the elements makes, any element may make


class Cause(enum.Enum):
    FAULT = enum.auto()
    ROUNDING = enum.auto()
    UNCLEAR = enum.auto()  # the original moves as much, but then so little is left that the feed shows nothing
    CHAOS = enum.auto()  # the original is little but noise here, so that no candidate could do better


@dataclass(frozen=True)
class Explanation:
    cause: Cause
    tolerance: Tolerance
    unexplained: int = 0  # how many elements
    remark: str = ""


class Envelope:
    """Where the shaken runs put each element of one output, for one feed."""

    def __init__(self, expected: np.ndarray, standard: Standard) -> None:
        self.expected, self.standard, self.tolerance = expected, standard, standard.tolerance(expected)
        self.reorderings: dict[int, rows.Reordering] = {}  # by the axis along which the rows may lie
        self.runs = self.resized = 0
        self.low = self.high = self._centre = finite(expected)
        self.changed = np.zeros(expected.shape, bool)
        self.energies: list[float] = []  # the root mean square of each run's moves
        self.spectral_distance = 0.0

    def add(self, sample: np.ndarray | None) -> None:
        self.runs += 1
        if sample is None or sample.shape != self.expected.shape:
            self.resized += 1
        elif not is_number(sample):
            self.changed |= sample != self.expected
        else:
            values = as_floats(sample).astype(self._centre.dtype, copy=False)
            values = np.where(np.isfinite(values) & np.isfinite(as_floats(self.expected)), values, self._centre)
            self.low, self.high = np.minimum(self.low, values), np.maximum(self.high, values)
            self.energies.append(_root_mean_square(values - self._centre))
            if Passed.ORDER in self.standard.lineage:
                self._add_order(sample)
            if spectra.is_waveform(sample):
                self.spectral_distance = max(self.spectral_distance, spectra.distance(self._centre, values))

    def _add_order(self, sample: np.ndarray) -> None:
        for axis in [axis for axis, length in enumerate(sample.shape) if length > 1][:_ROW_AXES]:
            found = rows.reordering(self.expected, sample, self.tolerance.allowed, axis)
            self.reorderings[axis] = self.reorderings.get(axis, found) | found

    def moves_as_much(self, error: np.ndarray) -> bool:
        """In the root mean square. That of few elements varies more from run to run."""
        surplus = _root_mean_square(np.maximum(error - self.tolerance.allowed, 0))
        return surplus <= min(MARGIN, 1.2 + 4 / error.size**0.5) * max(self.energies, default=0)

    @property
    def is_chaotic_waveform(self) -> bool:
        """A lower precision can keep in float32 what it would make chaotic, so there it is no excuse."""
        if not spectra.is_waveform(self.expected) or self.standard.lowered or Passed.QUANTISER in self.standard.lineage:
            return False
        return max(self.energies, default=0) > spectra.CHAOTIC * _root_mean_square(self._centre) > 0

    @property
    def deviation(self) -> np.ndarray:
        return np.maximum(self.high - self._centre, self._centre - self.low)


def explain(envelope: Envelope, actual: np.ndarray) -> Explanation:
    expected, standard, tolerance = envelope.expected, envelope.standard, envelope.tolerance
    if actual.shape != expected.shape or 2 * envelope.resized >= envelope.runs > 0:
        if envelope.resized:
            return Explanation(Cause.UNCLEAR, tolerance, remark="rounding changes its shape in the original too")
        return Explanation(Cause.FAULT, tolerance, 1)
    if envelope.is_chaotic_waveform:
        return by_spectrum(expected, actual, tolerance, envelope.spectral_distance)
    error = absolute_error(expected, actual)
    if not is_number(expected):
        return _with_ties(error > 0, envelope.changed, tolerance, standard)
    deviation = envelope.deviation
    common = _common_move(expected, deviation, standard)
    noise = np.minimum(MARGIN * np.maximum(deviation, common), standard.noise_ceiling(expected))
    if not is_float(expected):
        noise = np.zeros(()) if Passed.RANKING in standard.lineage else np.floor(noise / MARGIN + 0.5)
    widened = replace(tolerance, allowed=np.maximum(tolerance.allowed, noise), noise=float(noise.max()))
    wrong = error > widened.allowed
    # Small moves may each be in bounds, and yet be too many, as under a wrong zero point.
    if not envelope.moves_as_much(np.where(wrong, 0, error)):
        return Explanation(Cause.FAULT, tolerance, int(np.sum(error > tolerance.allowed)))
    if not wrong.any():
        return Explanation(Cause.ROUNDING, widened)
    values, slack = as_floats(actual), tolerance.allowed + MARGIN * common
    reached = (values >= envelope.low - slack) & (values <= envelope.high + slack) & np.isfinite(error)
    reached &= deviation + common > 0
    if Passed.JUMP not in standard.lineage:
        is_flat = not np.ptp(finite(expected))  # nothing to measure the noise against
        if is_flat and reached[wrong].all():
            return Explanation(Cause.UNCLEAR, widened, remark="it is lost in the original's rounding noise")
        reached = np.zeros((), bool)
    found = _with_ties(wrong, reached, widened, standard)
    if found.cause is Cause.ROUNDING:
        return found
    return _reordered(envelope, actual, widened) or _by_steps(envelope, actual, widened) or found


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64)))) if values.size else 0.0


def _common_move(expected: np.ndarray, deviation: np.ndarray, standard: Standard) -> np.ndarray:
    """Stands in for the moves that a few runs miss. Moves that are large beside the spread are jumps, and no noise."""
    if not is_float(expected) and Passed.RANKING in standard.lineage:
        return np.zeros(())
    move = float(np.quantile(deviation, _COMMON, method="lower"))
    if move > 2 * MAX_SPREAD_SHARE * float(finite(expected).std(dtype=np.float64)):
        return np.zeros(())
    if Passed.QUANTISER in standard.lineage or not is_float(expected):  # one step is the same for all
        return np.asarray(move)
    size = magnitude(expected)
    scale = np.maximum(size, typical_size(size))
    shares = np.divide(deviation, scale, np.zeros(deviation.shape), where=scale > 0)
    return np.minimum(move, np.quantile(shares, _COMMON, method="lower") * scale)


def _most_ties(standard: Standard, count: int) -> float:
    return count * (MAX_LOWERED_TIE_SHARE if standard.lowered else MAX_TIE_SHARE)


def _with_ties(wrong: np.ndarray, reached: np.ndarray, tolerance: Tolerance, standard: Standard) -> Explanation:
    """`reached` says where the original's own rounding leads as far."""
    ties, unexplained = int(np.sum(wrong & reached)), int(np.sum(wrong & ~reached))
    excusing = replace(tolerance, allowed=np.where(wrong & reached, np.inf, tolerance.allowed))
    if unexplained:
        return Explanation(Cause.FAULT, excusing, unexplained)
    if Passed.DOUBLE in standard.lineage and ties > _most_ties(standard, wrong.size):
        return Explanation(Cause.FAULT, tolerance)  # so many are a loss that double was there to prevent
    if ties > max(FEW_TIES, _most_ties(standard, wrong.size)):
        return Explanation(Cause.UNCLEAR, tolerance, remark="rounding moves as many elements in the original")
    remark = f"{ties} of {wrong.size} elements differ at ties, which rounding breaks both ways in the original"
    return Explanation(Cause.ROUNDING, excusing, remark=remark)


def _reordered(envelope: Envelope, actual: np.ndarray, tolerance: Tolerance) -> Explanation | None:
    """Rows may move only where the original's move, and no further."""
    unclear = None
    for axis, own in envelope.reorderings.items():
        found = rows.reordering(envelope.expected, actual, tolerance.allowed, axis, MARGIN * own.farthest)
        if (found.moved & ~own.moved).any() or found.unmatched > MARGIN * own.unmatched:
            continue
        if found.unmatched <= _most_ties(envelope.standard, found.moved.size):
            remark = f"{found.moved.sum()} of {found.moved.size} rows change places at tied scores, as in the original"
            return Explanation(Cause.ROUNDING, replace(tolerance, allowed=np.inf), remark=remark)
        unclear = Explanation(Cause.UNCLEAR, tolerance, remark="rounding picks other rows in the original too")
    return unclear


def _by_steps(envelope: Envelope, actual: np.ndarray, tolerance: Tolerance) -> Explanation | None:
    """A quantiser's ties spread to other elements in each run, so only their size and number can be compared."""
    expected, standard = envelope.expected, envelope.standard
    if Passed.QUANTISER not in standard.lineage:
        return None
    error, most = absolute_error(expected, actual), MARGIN * float(envelope.deviation.max())
    widened = replace(tolerance, allowed=np.maximum(tolerance.allowed, most), noise=most)
    if (error > widened.allowed).any() or not envelope.moves_as_much(error):
        return None
    ceiling = np.maximum(standard.noise_ceiling(expected), envelope.tolerance.allowed)
    if _root_mean_square(np.divide(error, ceiling, np.zeros(error.shape), where=error > 0)) > 1:
        cause = Cause.UNCLEAR if standard.lowered else Cause.CHAOS
        return Explanation(cause, tolerance, remark="the original's own quantisers move it as much")
    return Explanation(Cause.ROUNDING, widened)


def by_spectrum(expected: np.ndarray, actual: np.ndarray, tolerance: Tolerance, own: float) -> Explanation:
    """For a waveform that rounding moves much. `own` is how far that moves the original's spectrum."""
    is_finite = np.isfinite(absolute_error(expected, actual)).all()
    distance = spectra.distance(finite(expected), finite(actual)) if is_finite else np.inf
    figures = f"its spectrum is {distance:.0%} off, and rounding moves the original's by {own:.0%}"
    if distance <= min(MARGIN * own, spectra.MAX_DISTANCE):
        return Explanation(Cause.ROUNDING, replace(tolerance, allowed=np.inf), remark=f"its phases shift: {figures}")
    return Explanation(Cause.CHAOS if MARGIN * own > spectra.MAX_DISTANCE else Cause.FAULT, tolerance, remark=figures)
