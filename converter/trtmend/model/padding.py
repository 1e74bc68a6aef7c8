"""Outputs that --pad-outputs has padded, cut back to the rows that count."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

PaddedOutputs = dict[str, list[int]]  # output: the axes whose true lengths its count gives


def count_name(output: str) -> str:
    return f"{output}_count"


def rows_that_count(outputs: Mapping[str, Any], padded: Mapping[str, Sequence[int]]) -> dict[str, Any]:
    """A count below 0 says that a size went past its bound, and the mark of that stays whole."""
    counts = {count_name(name) for name in padded}
    cut = {name: array for name, array in outputs.items() if name not in counts}
    for name in (name for name in padded if name in outputs and count_name(name) in outputs):
        lengths = dict(zip(padded[name], outputs[count_name(name)].tolist(), strict=True))
        ends = (lengths[axis] if lengths.get(axis, -1) >= 0 else None for axis in range(max(lengths) + 1))
        cut[name] = outputs[name][tuple(slice(end) for end in ends)]
    return cut
