"""The model's own output types, kept in the engine's name so that they travel with the file."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

_PREFIX = "trtmend-types-1 "
_LONGEST_NAME = 4095


def write(outputs: Sequence[str], own_types: Mapping[str, str]) -> str | None:
    """None if there is nothing to keep, or more than a name can hold."""
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(outputs):
        if name in own_types:
            positions.setdefault(own_types[name], []).append(position)
    label = _PREFIX + json.dumps(positions, separators=(",", ":"))
    return label if positions and len(label) <= _LONGEST_NAME else None


def read(outputs: Sequence[str], label: str) -> dict[str, str]:
    positions = json.loads(label.removeprefix(_PREFIX)) if label.startswith(_PREFIX) else {}
    return {outputs[position]: dtype for dtype, listed in positions.items() for position in listed}
