"""How far each element may be off. Every allowance follows the values around that element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtmend.errors import UsageError
from trtmend.options import EVERY, Options, by_name
from trtmend.results import PASSED, OutputComparison
from trtmend.verify.lineage import FLOAT_EPSILON, Lineage, Passed
from trtmend.verify.metrics import Tolerance, compare_arrays, finite, is_float, magnitude

ATOL, RTOL = 1e-4, 1e-3
LOW_PRECISION_STEPS = 4  # epsilons for one rounding; errors add up as the root of the depth
MAX_LOW_PRECISION_RTOL = 0.06
OUTLIER_SHARE, OUTLIER_FACTOR = 0.01, 4
MAX_SPREAD_SHARE = 0.25  # no allowance comes nearer than this to the standard deviation
MAX_WIDTH_SHARE = 0.1  # or than this to the range of the values
MIN_PLANE = 8  # fewer elements say little of their kind
_SAMPLE = 1 << 16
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
    """What one output is held to. The last five are the user's."""

    lineage: Lineage
    lowered: bool = False  # the candidate computes in a lower precision than the original
    width: float = 0.0  # of its values over all feeds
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
    def is_lossy(self) -> bool:
        return (self.min_cosine, self.max_mismatch, self.top_k) != (None, None, None)

    @property
    def allows_noise(self) -> bool:
        return self.atol is None and self.rtol is None and not self.is_lossy

    @property
    def default_rtol(self) -> float:
        if self.lineage.epsilon == FLOAT_EPSILON:
            return RTOL
        gathered = LOW_PRECISION_STEPS * self.lineage.epsilon * max(self.lineage.depth, 1) ** 0.5
        return min(gathered, MAX_LOW_PRECISION_RTOL)

    def tolerance(self, expected: np.ndarray) -> Tolerance:
        if not is_float(expected):
            atol, rtol = self.atol or 0.0, self.rtol or 0.0
            return Tolerance(atol, rtol, atol + rtol * magnitude(expected) if rtol else atol)
        size, rtol = magnitude(expected), self.default_rtol
        if not size.size:
            return Tolerance(0.0, rtol, 0.0)
        # Rounding errors follow the terms of a sum, not its result.
        underflow = self._underflow(size)
        floor = rtol * typical_size(size) + underflow
        if self.lineage.epsilon == FLOAT_EPSILON:
            floor = np.minimum(floor, ATOL)
        if self.atol is not None or self.rtol is not None:
            floor = floor if self.atol is None else np.float64(self.atol)
            rtol = rtol if self.rtol is None else self.rtol
            return Tolerance(float(floor.max()), rtol, floor + rtol * size)
        allowed = floor + rtol * size if self.lineage.epsilon == FLOAT_EPSILON else np.maximum(floor, rtol * size)
        if self.width:  # a large offset must not hide what rides on it
            unavoidable = LOW_PRECISION_STEPS * (FLOAT_EPSILON if self.lowered else self.lineage.epsilon) * size
            allowed = np.minimum(allowed, np.maximum(MAX_WIDTH_SHARE * self.width, unavoidable))
        return Tolerance(float(floor.max()), rtol, allowed)

    def _underflow(self, size: np.ndarray) -> float:
        """float16 loses what is far smaller than the rest, and all that is below its least number."""
        half = np.finfo(np.float16)
        if self.lineage.epsilon != half.eps:
            return float(np.finfo(np.float32).tiny)
        return float(np.clip(self.lineage.epsilon * size.mean(dtype=np.float64), half.smallest_subnormal, half.tiny))

    def compare(self, name: str, expected: np.ndarray, actual: np.ndarray) -> OutputComparison:
        """The errors of a 16-bit type have a long tail, so there a few elements get more."""
        if expected.dtype == actual.dtype and np.array_equal(expected, actual):
            return compare_arrays(name, expected, actual, self.tolerance(expected.ravel()[:_SAMPLE]))
        tolerance = self.tolerance(expected)
        result = compare_arrays(name, expected, actual, tolerance)
        has_tail = is_float(expected) and self.lineage.epsilon > FLOAT_EPSILON and self.allows_noise
        if has_tail and 1 < result.excess <= OUTLIER_FACTOR and result.mismatch_share <= OUTLIER_SHARE:
            return replace(result, status=PASSED, message="", excess=1.0)
        return result

    def noise_ceiling(self, expected: np.ndarray) -> np.ndarray:
        """The most that measured noise may add to each element."""
        values = finite(expected)
        spread = by_planes(values, lambda x, axes: x.std(axes, np.float64, keepdims=True), slack=2)
        ceiling = MAX_SPREAD_SHARE * spread
        if not is_float(expected):
            return ceiling
        size = np.abs(values)
        has_steps = Passed.QUANTISER in self.lineage or Passed.PIXELS in self.lineage
        if self.lowered and not has_steps:  # more loss than this is the candidate's to avoid
            largest = by_planes(size, lambda x, axes: x.max(axes, keepdims=True), slack=2)
            ceiling = np.minimum(ceiling, self.default_rtol * largest)
        if spread.any():
            return ceiling
        return np.minimum(max(0.01, self.default_rtol) * size, MAX_WIDTH_SHARE * self.width or np.inf)


def typical_size(size: np.ndarray) -> np.ndarray:
    """For each element, the size of its like. Small ones count most, so that large ones do not speak for them."""
    sample = size.ravel()[:: size.size // _SAMPLE | 1]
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
