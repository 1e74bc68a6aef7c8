"""Matches the rows of two outputs that were sorted by scores, some of them tied."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from trtmend.verify.metrics import absolute_error, as_floats

MAX_MOVED_ROWS = 8192  # matching takes quadratic time


@dataclass(frozen=True)
class Reordering:
    moved: np.ndarray  # for each row, whether another stands in its place
    farthest: int = 0  # how many places a row went
    unmatched: int = 0  # as at the end of a list, where a tie decides which row is in

    def __or__(self, other: Reordering) -> Reordering:
        return Reordering(
            self.moved | other.moved, max(self.farthest, other.farthest), max(self.unmatched, other.unmatched)
        )


def reordering(
    expected: np.ndarray, actual: np.ndarray, allowed: np.ndarray | float, axis: int, reach: float = math.inf
) -> Reordering:
    """Each row along `axis` that differs is paired with an equal one, at most `reach` places away."""
    count = math.prod(expected.shape[: axis + 1])
    old, new, slack, differs = (
        np.broadcast_to(array, expected.shape).reshape(count, -1)
        for array in (as_floats(expected), as_floats(actual), allowed, absolute_error(expected, actual) > allowed)
    )
    moved = np.asarray(differs.any(axis=1))
    places = np.flatnonzero(moved)
    if len(places) > MAX_MOVED_ROWS:
        return Reordering(moved, unmatched=len(places))
    free, farthest = places, 0
    for place in places:
        near = free[(free // expected.shape[axis] == place // expected.shape[axis]) & (np.abs(free - place) <= reach)]
        likely = sorted(near[np.abs(old[near, 0] - new[place, 0]) <= slack[near, 0]], key=lambda at: abs(at - place))
        match = next((at for at in likely if (np.abs(old[at] - new[place]) <= slack[at]).all()), None)
        if match is not None:
            free, farthest = free[free != match], max(farthest, int(abs(match - place)))
    return Reordering(moved, farthest, len(free))
