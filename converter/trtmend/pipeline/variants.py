"""One result for each value of a flag input."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trtmend.analysis.analysed import Analysed
from trtmend.analysis.interface import as_input_value, find_input
from trtmend.errors import UsageError
from trtmend.model import types
from trtmend.model.source import Source
from trtmend.verify.feeds import roles

MANIFEST_VERSION = 1


@dataclass(frozen=True)
class Variant:
    fixed: dict[str, Any] = field(default_factory=dict)  # the flag and its value; empty if there is no split

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.fixed.items())

    def path(self, output: Path) -> Path:
        return output.with_stem(".".join([output.stem, *map(json.dumps, self.fixed.values())]))


@dataclass(frozen=True)
class Split:
    flag: str
    variants: list[Variant]

    @classmethod
    def of(cls, source: Source, split_on: str) -> Split:
        flag, values = _flag_values(source, split_on)
        return cls(flag, [Variant({flag: value}) for value in values])

    @staticmethod
    def manifest_path(output: Path) -> Path:
        return output.with_suffix(".manifest.json")

    def write_manifest(self, output: Path) -> None:
        listed = [{"value": variant.fixed[self.flag], "file": variant.path(output).name} for variant in self.variants]
        manifest = {"format": "trtmend-split", "version": MANIFEST_VERSION, "input": self.flag, "variants": listed}
        self.manifest_path(output).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def _flag_values(source: Source, split_on: str) -> tuple[str, list[Any]]:
    """`split_on` is NAME, or NAME=V1,V2 to list the values."""
    subject = Analysed.of(source).analyse()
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
