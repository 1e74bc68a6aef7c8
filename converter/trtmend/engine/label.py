"""What `load` must know of the model's outputs, kept in the engine's name so that it travels with the file."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

_PREFIX = "trtmend-types-1 "
_PADDED = " trtmend-padded-1 "
_LONGEST_NAME = 4095


def write(outputs: Sequence[str], own_types: Mapping[str, str], padded: Mapping[str, list[int]]) -> str | None:
    """None if there is nothing to keep, or more than a name can hold."""
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(outputs):
        if name in own_types:
            positions.setdefault(own_types[name], []).append(position)
    axes = {position: padded[name] for position, name in enumerate(outputs) if name in padded}
    label = _PREFIX + _tersely(positions) + (_PADDED + _tersely(axes) if axes else "")
    return label if (positions or axes) and len(label) <= _LONGEST_NAME else None


def _tersely(content: object) -> str:
    return json.dumps(content, separators=(",", ":"))


def read(outputs: Sequence[str], label: str) -> tuple[dict[str, str], dict[str, list[int]]]:
    """The outputs' own types, and their padded axes."""
    types, _, padded = label.removeprefix(_PREFIX).partition(_PADDED) if label.startswith(_PREFIX) else ("{}", "", "")
    own_types = {outputs[position]: dtype for dtype, listed in json.loads(types).items() for position in listed}
    return own_types, {outputs[int(position)]: axes for position, axes in json.loads(padded or "{}").items()}
