"""What an output is held to before any rounding is measured, and how much rounding it can bear."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtmend.errors import UsageError
from trtmend.options import EVERY, Options, by_name
from trtmend.results import OutputComparison
from trtmend.verify.verdict.lineage import FLOAT_EPSILON, Lineage, Passed
from trtmend.verify.verdict.metrics import Tolerance, compare_arrays, finite, is_float, magnitude, sample_of

ATOL, RTOL = 1e-4, 1e-3
BLUR = 0.1  # a difference above this share of the values' spread could hide a fault
OWN_BLUR = 0.25  # or above this one, where the rounding is the original's own and no candidate could do better
MIN_PLANE = 8  # fewer elements say little of their kind
_FLAGS: dict[str, tuple[Callable[[float], bool], str]] = {
    "atol": (lambda value: 0 <= value < np.inf, "a finite number that is not negative"),
    "rtol": (lambda value: 0 <= value < np.inf, "a finite number that is not negative"),
    "min_cosine": (lambda value: -1 <= value <= 1, "between -1 and 1"),
    "max_mismatch": (lambda value: 0 <= value <= 1, "a share between 0 and 1"),
    "top_k": (lambda value: isinstance(value, int) and value > 0, "a positive whole number"),
}


def check_flags(options: Options, outputs: Sequence[str]) -> None:
    for keyword, (is_valid, wanted) in _FLAGS.items():
        flag = "--" + keyword.replace("_", "-")
        for name, value in by_name(getattr(options, keyword)).items():
            if name not in (EVERY, *outputs):
                raise UsageError(
                    f"{flag} names '{name}', which is not an output; the outputs are: {', '.join(outputs)}"
                )
            if not is_valid(value):
                raise UsageError(f"{flag} must be {wanted}")


@dataclass(frozen=True)
class Standard:
    """The last five are the user's."""

    lineage: Lineage
    epsilon: float = FLOAT_EPSILON  # with which the candidate computes what the original computes in float32
    width: float = 0.0  # of its values over all feeds
    share: float = RTOL  # of its size, by which it may differ unmeasured
    is_anchor: bool = False  # its elements are held against one threshold or each other, so they are of one kind
    least: float = 0.0  # a difference that is allowed whatever the size
    atol: float | None = None
    rtol: float | None = None
    min_cosine: float | None = None
    max_mismatch: float | None = None
    top_k: int | None = None

    def with_flags(self, name: str, expected: np.ndarray, options: Options) -> Standard:
        """What is given for all outputs loosens no integers, apart from the share that may differ."""
        given = {}
        for keyword in _FLAGS:
            values = by_name(getattr(options, keyword))
            general = values.get(EVERY) if is_float(expected) or keyword == "max_mismatch" else None
            given[keyword] = values.get(name, general)
        return replace(self, **given)

    @property
    def is_lowered(self) -> bool:
        return self.epsilon > FLOAT_EPSILON

    @property
    def is_lossy(self) -> bool:
        return (self.min_cosine, self.max_mismatch, self.top_k) != (None, None, None)

    @property
    def allows_noise(self) -> bool:
        can_move = self.is_lowered or Passed.ROUNDING | Passed.JUMP in self.lineage
        return can_move and self.atol is None and self.rtol is None and not self.is_lossy

    def tolerance(self, expected: np.ndarray) -> Tolerance:
        size, is_given = magnitude(expected), self.atol is not None or self.rtol is not None
        if not is_float(expected) or not size.size:
            atol, rtol = self.atol or 0.0, self.rtol or 0.0
            return Tolerance(atol, rtol, atol + rtol * size if rtol else atol)
        # Rounding errors follow the terms of a sum, not its result.
        typical = size.mean(dtype=np.float64) if self.is_anchor else typical_size(size)
        epsilon = max(self.epsilon, self.lineage.epsilon)
        is_exact = not (self.is_lowered or Passed.ROUNDING in self.lineage or is_given)
        rtol = 0.0 if is_exact else max(self.share, epsilon)
        floor = rtol * typical + (0 if is_exact else _underflow(epsilon, size))
        floor = np.minimum(floor, ATOL) if epsilon == FLOAT_EPSILON else floor
        floor = floor if self.atol is None else np.float64(self.atol)
        rtol = rtol if self.rtol is None else self.rtol
        allowed = floor + rtol * size
        allowed = allowed if is_given else np.maximum(self._within_width(allowed, size), self.least)
        return Tolerance(float(floor.max()), rtol, allowed, scale=np.maximum(size, typical))

    def compare(self, name: str, expected: np.ndarray, actual: np.ndarray) -> OutputComparison:
        is_same = expected.dtype == actual.dtype and np.array_equal(expected, actual)
        return compare_arrays(name, expected, actual, self.tolerance(sample_of(expected) if is_same else expected))

    def bearable(self, expected: np.ndarray) -> np.ndarray:
        """For each element, the most noise under which a fault still shows."""
        values = finite(expected)
        size = np.abs(values)
        if self.is_anchor and is_float(expected) and size.size:
            return self._within_width(BLUR * np.maximum(values.std(dtype=np.float64), BLUR * size), size)
        if values.size < MIN_PLANE or values.std(dtype=np.float64) < BLUR**2 * self.width:
            spread = np.asarray(self.width)  # this feed alone gives nothing to go by
        else:
            spread = by_planes(values, lambda x, axes: x.std(axes, np.float64, keepdims=True), slack=2)
        if is_float(expected):  # a few outliers do not speak for the rest, and a hundredth of a value is no blur
            spread = np.clip(spread, BLUR * size, 4 * np.maximum(size, typical_size(size)))
        return self._within_width((BLUR if self.is_lowered else OWN_BLUR) * spread, size)

    def _within_width(self, allowed: np.ndarray, size: np.ndarray) -> np.ndarray:
        """A large offset must not hide what rides on it, unless the original's own type does."""
        if not self.width:
            return allowed
        return np.minimum(allowed, np.maximum(BLUR * self.width, 4 * self.lineage.epsilon * size))


def _underflow(epsilon: float, size: np.ndarray) -> float:
    """float16 loses what is far smaller than the rest, and all that is below its least number."""
    half = np.finfo(np.float16)
    if epsilon != half.eps:
        return float(np.finfo(np.float32).tiny)
    return float(np.clip(epsilon * size.mean(dtype=np.float64), half.smallest_subnormal, half.tiny))


def typical_size(size: np.ndarray) -> np.ndarray:
    """For each element, the size of its like. Small ones count most, so that large ones do not speak for them."""
    sample = sample_of(size)
    nonzero = sample[sample > 0]
    quartile = np.quantile(nonzero, 0.25, method="lower") if nonzero.size else np.inf
    mean = by_planes(size, lambda x, axes: x.mean(axes, np.float64, keepdims=True), slack=4)
    return np.minimum(mean, 4 * float(quartile))


def by_planes(
    values: np.ndarray, statistic: Callable[[np.ndarray, tuple[int, ...]], np.ndarray], slack: float
) -> np.ndarray:
    """The statistic of all values, but at most `slack` times that of any channel, row or column through an element."""
    axes = tuple(range(values.ndim))
    result = whole = np.asarray(statistic(values, axes), values.dtype)
    for axis, length in enumerate(values.shape):
        if length > 1 and values.size >= length * MIN_PLANE:
            planes = slack * statistic(values, axes[:axis] + axes[axis + 1 :]).astype(values.dtype)
            planes = np.where(planes > 0, planes, whole)
            if (planes < whole).any():
                result = np.minimum(result, planes)
    return result
