"""One result for each value of a flag input."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from trtmend.analysis.interface import as_input_value, find_input
from trtmend.errors import UsageError
from trtmend.model import types
from trtmend.model.files import Model
from trtmend.verify import roles
from trtmend.verify.subject import Subject

MANIFEST_VERSION = 1


def flag_values(model: Model, split_on: str) -> tuple[str, list[Any]]:
    """`split_on` is NAME, or NAME=V1,V2 to list the values."""
    subject = Subject(model).analyse()
    is_name = any(tensor.name == split_on for tensor in subject.graph.inputs)
    name, _, listed = (split_on, "", "") if is_name or "=" not in split_on else split_on.rpartition("=")
    tensor = find_input(subject.graph, name, "--split-on")
    if tensor.static_shape is None or any(size != 1 for size in tensor.static_shape):
        raise UsageError(
            f"--split-on needs an input that holds one value, and '{name}' is {list(tensor.shape or ['...'])}"
        )
    if listed:
        try:
            values = json.loads(f"[{listed.lower()}]")
        except ValueError:
            raise UsageError(f"--split-on cannot read the values '{listed}'") from None
    elif tensor.dtype == types.BOOL:
        values = [False, True]
    else:
        # Any other value of an integer may take yet another branch, so the list is the user's to give.
        hint = ",".join(f"{value:g}" for value in roles.thresholds(subject.graph).get(name, [0, 1]))
        raise UsageError(
            f"--split-on needs the values of the {types.name(tensor.dtype)} input '{name}', as in {name}={hint}"
        )
    return name, list(dict.fromkeys(as_input_value(tensor, value).item() for value in values))


def variant_path(path: Path, value: Any) -> Path:
    return path.with_name(f"{path.stem}.{json.dumps(value)}{path.suffix}")


def manifest_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}.manifest.json")


def manifest(name: str, values: list[Any], path: Path) -> str:
    variants = [{"value": value, "file": variant_path(path, value).name} for value in values]
    return (
        json.dumps(
            {"format": "trtmend-split", "version": MANIFEST_VERSION, "input": name, "variants": variants}, indent=2
        )
        + "\n"
    )
