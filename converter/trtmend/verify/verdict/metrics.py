"""The verdict on one output for one feed, and the figures that go with it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trtmend.results import FAILED, PASSED, OutputComparison

_MAP_SIDE = 96
_SAMPLE = 1 << 16
_DECADES = np.arange(-8, 2)


@dataclass(frozen=True)
class Tolerance:
    atol: float  # the most that any element gets
    rtol: float
    allowed: np.ndarray | float  # the error of each element, with the noise
    noise: float = 0.0  # the most that measured noise added
    scale: np.ndarray | float = 1.0  # the size of each element, or of its like


def is_float(array: np.ndarray) -> bool:
    return array.dtype.kind in "fV"  # bfloat16 is of kind V


def is_number(array: np.ndarray) -> bool:
    return array.dtype.kind in "biufV"


def as_floats(array: np.ndarray) -> np.ndarray:
    """In float32 where that holds every value, since outputs can be large."""
    is_narrow = array.dtype.itemsize <= (4 if is_float(array) else 2)
    return array.astype(np.float32 if is_narrow else np.float64, copy=False)


def finite(array: np.ndarray) -> np.ndarray:
    """As floats, with 0 for what is not a finite number."""
    if not is_number(array):
        return np.zeros(array.shape)
    values = as_floats(array)
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, 0)


def sample_of(array: np.ndarray) -> np.ndarray:
    return np.asarray(array).flat[:: np.size(array) // _SAMPLE | 1]


def magnitude(array: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(finite(array)))


def absolute_error(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """0 where both hold the same NaN or infinity, and infinite where only one does."""
    if expected.dtype.kind in "iu":
        # Subtracting the smaller from the larger is exact modulo 2^64, where a float would lose the last digits.
        larger, smaller = (np.asarray(pick(expected, actual)).astype(np.uint64) for pick in (np.maximum, np.minimum))
        return np.asarray(larger - smaller, np.float64)
    if not is_float(expected):
        return np.asarray(expected != actual, np.float32)
    a, b = as_floats(expected), as_floats(actual)
    error = np.asarray(np.abs(a - b))
    if np.isfinite(error).all():
        return error
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(error, nan=np.inf, posinf=np.inf))


def form_difference(expected: np.ndarray, actual: np.ndarray) -> str | None:
    if expected.dtype != actual.dtype:
        return f"its type is {actual.dtype}, not {expected.dtype}"
    if expected.shape != actual.shape:
        return f"its shape is {list(actual.shape)}, not {list(expected.shape)}"
    return None


def failure(name: str, message: str) -> OutputComparison:
    return OutputComparison(name=name, status=FAILED, message=message, excess=np.inf)


def compare_arrays(name: str, expected: np.ndarray, actual: np.ndarray, tolerance: Tolerance) -> OutputComparison:
    if difference := form_difference(expected, actual):
        return failure(name, difference)
    result = OutputComparison(name=name, status=PASSED, atol=tolerance.atol, rtol=tolerance.rtol, noise=tolerance.noise)
    if expected.size == 0:
        return result
    result.smallest_fault = _smallest_fault(tolerance)
    if np.array_equal(expected, actual):  # the usual case, and worth the short cut
        result.position = result.rel_position = (0,) * expected.ndim
        result.cosine_similarity = cosine(expected, actual)
        result.histogram = _histogram(np.zeros(0)) | {"0": expected.size}
        result.error_map = _error_map(np.zeros(expected.shape, np.float32))
        return result
    error, size = absolute_error(expected, actual), magnitude(expected)
    wrong = error > tolerance.allowed
    result.max_abs_error, result.position = _largest(error)
    result.max_rel_error, result.rel_position = _largest(np.divide(error, size, np.zeros_like(error), where=size > 0))
    result.mismatch_share = float(wrong.mean())
    result.cosine_similarity = cosine(expected, actual)
    result.histogram, result.error_map = _histogram(error), _error_map(error)
    if is_float(expected) and tolerance.rtol + tolerance.atol:
        result.excess = float(np.divide(error, tolerance.allowed, np.zeros_like(error), where=error > 0).max())
    elif wrong.any():
        result.excess = 1 + 100 * result.mismatch_share
    if wrong.any():
        _, where = _largest(np.where(wrong, error, 0))
        result.status = FAILED
        example = f"at {list(where)} it is {actual[where]!s}, not {expected[where]!s}"
        result.message = f"{int(wrong.sum())} of {wrong.size} elements differ; {example}"
    return result


def _smallest_fault(tolerance: Tolerance) -> float:
    """The share of its size by which the median element may be off."""
    allowed, scale = map(sample_of, np.broadcast_arrays(tolerance.allowed, tolerance.scale))
    shares = allowed[scale > 0] / scale[scale > 0]
    return float(np.median(shares)) if shares.size else 0.0


def _largest(values: np.ndarray) -> tuple[float, tuple[int, ...]]:
    position = tuple(map(int, np.unravel_index(values.argmax(), values.shape)))
    return float(values[position]), position


def cosine(expected: np.ndarray, actual: np.ndarray) -> float | None:
    a, b = finite(expected).ravel(), finite(actual).ravel()
    ab, aa, bb = (float(np.einsum("i,i", x, y, dtype=np.float64)) for x, y in ((a, b), (a, a), (b, b)))
    norms = aa**0.5 * bb**0.5
    return float(np.clip(ab / norms, -1, 1)) if 0 < norms < np.inf else None


def _histogram(error: np.ndarray) -> dict[str, int]:
    labels = ["0", *(f"≤1e{decade}" for decade in _DECADES), f">1e{_DECADES[-1]}"]
    within = [0, *(np.count_nonzero(error <= bound) for bound in (0, *(10.0**_DECADES).tolist())), error.size]
    return dict(zip(labels, np.diff(np.array(within)).tolist(), strict=True))


def _error_map(error: np.ndarray) -> list[list[float]] | None:
    """The worst error in each block of an image, over batch and channels."""
    if error.ndim not in (3, 4):
        return None
    if error.shape[-1] <= 4 < error.shape[-3]:
        error = np.moveaxis(error, -1, 0)
    if min(error.shape[-2:]) < 4:
        return None
    plane = error.reshape(-1, *error.shape[-2:]).max(axis=0)
    for axis, length in enumerate(plane.shape):
        plane = np.maximum.reduceat(plane, np.arange(0, length, -(-length // _MAP_SIDE)), axis)
    return plane.tolist()
