"""A Loop over a window whose extent is computed from data. No shape depends on it, so it needs no bound."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trtmend.rewriting.builder import Builder, Value


def over_window(
    b: Builder, rows: Value, columns: Value, state: Sequence[Value], update: Callable[..., Sequence[Value]]
) -> list[Value]:
    """`state = update(i, j, *state)` for each i below `rows` and j below `columns`, and at least for (0, 0)."""
    zero = b.constant(0, rows.dtype)

    def step(_: Value, i: Value, j: Value, *state: Value) -> list[Value]:
        goes_right = j + 1 < columns
        next_i = b.where(goes_right, i, i + 1)
        return [next_i < rows, next_i, b.where(goes_right, j + 1, zero), *update(i, j, *state)]

    return b.loop(None, b.constant(True), [zero, zero, *state], step)[2:]
