"""The verdict on one output, and the figures that go with it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trtmend.model import types
from trtmend.results import FAILED, PASSED, OutputComparison

_MAP_SIDE = 96
_DECADES = np.arange(-8, 2)


@dataclass(frozen=True)
class Tolerance:
    atol: float
    rtol: float
    noise: np.ndarray | float = 0.0  # measured on the model, for each element


def is_float(array: np.ndarray) -> bool:
    return array.dtype.kind in "fV"  # bfloat16 is of kind V


def absolute_error(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """0 where both hold the same NaN or infinity, and infinite where only one does."""
    if expected.dtype.kind in "iu":
        # Subtracting the smaller from the larger is exact modulo 2^64, where a float would lose the last digits.
        larger, smaller = (np.asarray(pick(expected, actual)).astype(np.uint64) for pick in (np.maximum, np.minimum))
        return np.asarray(larger - smaller, np.float64)
    if not is_float(expected):
        return np.asarray(expected != actual, np.float64)
    a, b = expected.astype(np.float64), actual.astype(np.float64)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def magnitude(array: np.ndarray) -> np.ndarray:
    """Absolute values, with 0 for what is not a finite number."""
    values = array.astype(np.float64) if array.dtype.kind in "biufV" else np.zeros(array.shape)
    return np.abs(np.nan_to_num(values, nan=0, posinf=0, neginf=0))


def compare_arrays(name: str, expected: np.ndarray, actual: np.ndarray, tolerance: Tolerance) -> OutputComparison:
    if expected.dtype != actual.dtype:
        return OutputComparison(name=name, status=FAILED, message=f"its type is {actual.dtype}, not {expected.dtype}")
    if expected.shape != actual.shape:
        return OutputComparison(
            name=name, status=FAILED, message=f"its shape is {list(actual.shape)}, not {list(expected.shape)}"
        )
    result = OutputComparison(
        name=name,
        status=PASSED,
        atol=tolerance.atol,
        rtol=tolerance.rtol,
        noise=float(np.max(tolerance.noise, initial=0)),
    )
    if expected.size == 0:
        return result
    error, size = absolute_error(expected, actual), magnitude(expected)
    wrong = error > tolerance.atol + tolerance.rtol * size + tolerance.noise
    relative = np.divide(error, size, out=np.zeros_like(error), where=size > 0)
    result.max_abs_error, result.position = _largest(error)
    result.max_rel_error, result.rel_position = _largest(relative)
    result.mismatch_share = float(wrong.mean())
    result.cosine_similarity = _cosine(expected, actual)
    result.histogram, result.error_map = _histogram(error), _error_map(error)
    if wrong.any():
        _, where = _largest(np.where(wrong, error, 0))
        result.status = FAILED
        example = f"at {list(where)} it is {actual[where]!s}, not {expected[where]!s}"
        result.message = f"{int(wrong.sum())} of {wrong.size} elements differ; {example}"
    return result


def _largest(values: np.ndarray) -> tuple[float, tuple[int, ...]]:
    position = tuple(map(int, np.unravel_index(values.argmax(), values.shape)))
    return float(values[position]), position


def _cosine(expected: np.ndarray, actual: np.ndarray) -> float | None:
    if expected.dtype.kind not in "biufV":
        return None
    a, b = (np.nan_to_num(array.astype(np.float64).ravel(), nan=0, posinf=0, neginf=0) for array in (expected, actual))
    norms = float(np.linalg.norm(a) * np.linalg.norm(b))
    return float(np.clip(a @ b / norms, -1, 1)) if 0 < norms < np.inf else None


def _histogram(error: np.ndarray) -> dict[str, int]:
    labels = ["0", *(f"≤1e{decade}" for decade in _DECADES), f">1e{_DECADES[-1]}"]
    counts = np.bincount(np.searchsorted([0, *10.0**_DECADES], error.ravel()), minlength=len(labels))
    return dict(zip(labels, counts.tolist(), strict=True))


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


def as_recorded(expected: np.ndarray, recorded: bool) -> np.ndarray:
    """The reference's output in the type that TensorRT binds in its place."""
    dtype = types.from_numpy(expected.dtype) if expected.dtype.kind in "iuf" else types.UNKNOWN
    return (
        expected.astype(types.to_numpy(types.CARRIERS[dtype])) if recorded and dtype in types.UNBINDABLE else expected
    )
