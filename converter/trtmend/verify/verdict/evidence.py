"""Whether the values that a tensor took would have shown a fault."""

from __future__ import annotations

import copy

import numpy as np

from trtmend.verify.verdict.metrics import as_floats, is_float

_LEAST_CHANGE = 1e-5  # less may be rounding alone


class Evidence:
    """Of one tensor, over the feeds. One that is always empty, never finite or always the same shows nothing."""

    def __init__(self) -> None:
        self._first: np.ndarray | None = None  # the first with a finite element
        self._count = 0
        self._was_void = self._had_elements = self._changes = False

    def add(self, array: np.ndarray) -> None:
        if self._changes:
            return
        self._count += 1
        self._had_elements |= array.size > 0
        if not array.size or (is_float(array) and not np.isfinite(as_floats(array)).any()):
            self._was_void = True
        elif self._first is None:
            self._first = array
        else:
            self._changes = _differ(self._first, array)
        if self._was_void and self._first is not None and not _is_flat(self._first):
            self._changes = True
        if self._changes:
            self._first = None

    def gains_from(self, array: np.ndarray) -> bool:
        after = copy.copy(self)
        after.add(array)
        return after._changes or (self._first is None and after._first is not None)

    def lack(self, must_change: bool = True) -> str | None:
        """Why it shows nothing, if so."""
        if self._changes:
            return None
        if self._first is None:
            return "it is NaN or infinite on every feed" if self._had_elements else "it is empty on every feed"
        if not must_change or (self._count == 1 and not _is_flat(self._first)):
            return None
        return "it is the same on every feed"


def _is_flat(array: np.ndarray) -> bool:
    return bool((array == array.flat[0]).all())


def _differ(old: np.ndarray, new: np.ndarray) -> bool:
    if old.shape != new.shape:
        if not (_is_flat(old) and _is_flat(new)):
            return True
        old, new = old.ravel()[:1], new.ravel()[:1]
    if not is_float(old):
        return not np.array_equal(old, new)
    return not np.allclose(as_floats(old), as_floats(new), rtol=_LEAST_CHANGE, atol=0, equal_nan=True)
