"""Matches the rows of two outputs that were sorted by scores, some of them tied."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from trtmend.verify.metrics import as_floats

MAX_MOVED_ROWS = 8192  # matching takes quadratic time


@dataclass(frozen=True)
class Reordering:
    rows: int
    moved: int
    unmatched: int  # as at the end of a list, where a tie decides which row is in


def reordering(
    expected: np.ndarray, actual: np.ndarray, wrong: np.ndarray, unstable: np.ndarray, allowed: np.ndarray | float
) -> Reordering | None:
    """None unless every row that differs is one whose place rounding changes in the original.

    The rows lie along whichever axis matches best.
    """
    found = []
    for axis in (axis for axis, length in enumerate(expected.shape) if length > 1):
        count = math.prod(expected.shape[: axis + 1])
        old, new, differs, moves, slack = (
            np.broadcast_to(array, expected.shape).reshape(count, -1)
            for array in (as_floats(expected), as_floats(actual), wrong, unstable, allowed)
        )
        moved = np.flatnonzero(differs.any(axis=1))
        if len(moved) <= MAX_MOVED_ROWS and moves[moved].any(axis=1).all() and np.isfinite(new[moved]).all():
            lists = moved // expected.shape[axis]  # a row stays in its batch
            found.append(Reordering(count, len(moved), _unmatched(old[moved], new[moved], slack[moved], lists)))
    return min(found, key=lambda each: each.unmatched / each.rows, default=None)


def _unmatched(old: np.ndarray, new: np.ndarray, slack: np.ndarray, lists: np.ndarray) -> int:
    free = np.ones(len(old), bool)
    for row, own_list in zip(new, lists, strict=True):
        likely = np.flatnonzero(free & (lists == own_list) & (np.abs(old[:, 0] - row[0]) <= slack[:, 0]))
        match = next((other for other in likely if (np.abs(old[other] - row) <= slack[other]).all()), None)
        if match is not None:
            free[match] = False
    return int(free.sum())
