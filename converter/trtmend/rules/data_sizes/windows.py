"""A Loop over a window whose extent is computed from data. No shape depends on it, so it needs no bound."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value


def over_window(
    b: Builder, rows: Value, columns: Value, state: Sequence[Value], update: Callable[..., Sequence[Value]]
) -> list[Value]:
    """`state = update(i, j, *state)` for each i below `rows` and j below `columns`, and at least for (0, 0).

    The host learns the count once, so no trip waits for it.
    """
    down, across = (b.maximum(count.cast(types.INT64), 1) for count in (rows, columns))
    goes_on = b.constant(True)

    def step(trip: Value, *state: Value) -> list[Value]:
        i, j = (place.cast(rows.dtype) for place in (trip / across, trip % across))
        return [b.op("Identity", goes_on), *update(i, j, *state)]

    return b.loop(down * across, goes_on, state, step)
