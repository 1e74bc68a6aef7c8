"""What trtmend writes in a model's metadata: how its interface changed, and which ranges it relies on."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import onnx

from trtmend.errors import UsageError
from trtmend.version import VERSION as TRTMEND_VERSION

KEY = "trtmend"
WRITER_KEY, TARGET_KEY = "trtmend.version", "trtmend.target"
VERSION = 2
_SINCE_VERSION_2 = ("max_lengths", "nonempty")  # a record without these is written as version 1


@dataclass
class Record:
    types: dict[str, dict[str, str]] = field(default_factory=dict)  # input or output: {"from": type, "to": type}
    fixed: dict[str, Any] = field(default_factory=dict)  # removed input: its value
    ranges: dict[str, dict[str, list[int]]] = field(default_factory=dict)  # input: {"min", "opt", "max": shape}
    precision: str | None = None  # "float16" or "bfloat16", if the graph was converted to it
    max_lengths: dict[str, int] = field(default_factory=dict)  # a size computed from data: the bound that is assumed
    nonempty: list[str] = field(default_factory=list)  # the input dimensions that are assumed not to be 0

    @classmethod
    def read(cls, model: onnx.ModelProto) -> Record:
        text = next((entry.value for entry in model.metadata_props if entry.key == KEY), None)
        if text is None:
            return cls()
        try:
            fields = json.loads(text)
            if fields.pop("version") > VERSION:
                raise UsageError("the model was written by a newer trtmend: upgrade to read it")
            return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"the model's '{KEY}' metadata is damaged: {error}") from error

    def changed_to(self, type_name: str) -> list[str]:
        """The inputs and outputs that were given this type."""
        return [name for name, change in self.types.items() if change["to"] == type_name]

    def write(self, model: onnx.ModelProto) -> None:
        if self != Record():
            content = {"version": VERSION, **asdict(self)}
            if not any(content[key] for key in _SINCE_VERSION_2):
                content = {key: value for key, value in content.items() if key not in _SINCE_VERSION_2} | {"version": 1}
            _put(model, KEY, json.dumps(content))


def stamp(model: onnx.ModelProto, target: str) -> None:
    """Says who rewrote it, and for which TensorRT. Nothing reads that back, so it is no part of the record's format."""
    _put(model, WRITER_KEY, TRTMEND_VERSION)
    _put(model, TARGET_KEY, target)


def _put(model: onnx.ModelProto, key: str, value: str) -> None:
    entry = next((entry for entry in model.metadata_props if entry.key == key), None)
    (entry or model.metadata_props.add(key=key)).value = value
