"""What trtmend writes in a model's metadata: how its interface changed, and which ranges it relies on."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any, get_args, get_origin, get_type_hints

import onnx

from trtmend.errors import UsageError
from trtmend.model import types
from trtmend.options import PRECISIONS
from trtmend.version import VERSION as TRTMEND_VERSION

KEY = "trtmend"
WRITER_KEY, TARGET_KEY = "trtmend.version", "trtmend.target"
VERSION = 3
# A record is written in the first version that has all that it uses.
_SINCE = {"max_lengths": 2, "nonempty": 2, "renamed": 3, "padded": 3, "batch_axes": 3}


@dataclass
class Record:
    types: dict[str, dict[str, str]] = field(default_factory=dict)  # input or output: {"from": type, "to": type}
    fixed: dict[str, Any] = field(default_factory=dict)  # removed input: its value
    ranges: dict[str, dict[str, list[int]]] = field(default_factory=dict)  # input: {"min", "opt", "max": shape}
    precision: str | None = None  # "float16" or "bfloat16", if the graph was converted to it
    max_lengths: dict[str, int] = field(default_factory=dict)  # a size computed from data: the bound that is assumed
    nonempty: list[str] = field(default_factory=list)  # the input dimensions that are assumed not to be 0
    renamed: dict[str, list[str | None]] = field(default_factory=dict)  # input: the former name of each renamed axis
    padded: dict[str, list[int]] = field(default_factory=dict)  # output: the axes whose true lengths its count gives
    batch_axes: dict[str, int] = field(default_factory=dict)  # input: the axis that was made a batch of any size

    @classmethod
    def read(cls, model: onnx.ModelProto) -> Record:
        text = next((entry.value for entry in model.metadata_props if entry.key == KEY), None)
        if text is None:
            return cls()
        try:
            fields = json.loads(text)
            if fields.pop("version") > VERSION:
                raise UsageError("the model was written by a newer trtmend: upgrade to read it")
            record = cls(**fields)
            record._check()
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(f"the model's '{KEY}' metadata is damaged: {error}") from error
        return record

    def _check(self) -> None:
        for name, kind in get_type_hints(Record).items():
            if not _is_of(getattr(self, name), kind):
                raise ValueError(f"'{name}' has the wrong form")
        for change in self.types.values():
            types.from_name(change["from"])
            types.from_name(change["to"])
        if any(len({len(triple[point]) for point in ("min", "opt", "max")}) > 1 for triple in self.ranges.values()):
            raise ValueError("the shapes of a range differ in rank")
        if not all(axes and min(axes) >= 0 for axes in self.padded.values()):
            raise ValueError("a padded output has no such axes")
        if self.precision not in (None, *PRECISIONS):
            raise ValueError(f"there is no precision '{self.precision}'")

    def changed_to(self, type_name: str) -> list[str]:
        """The inputs and outputs that were given this type."""
        return [name for name, change in self.types.items() if change["to"] == type_name]

    def write(self, model: onnx.ModelProto) -> None:
        if self != Record():
            fields = asdict(self)
            version = max((since for key, since in _SINCE.items() if fields[key]), default=1)
            content = {key: value for key, value in fields.items() if _SINCE.get(key, 1) <= version}
            _put(model, KEY, json.dumps({"version": version, **content}))


def _is_of(value: Any, kind: Any) -> bool:
    if get_origin(kind) is dict:
        return isinstance(value, dict) and all(_is_of(item, get_args(kind)[1]) for item in value.values())
    if get_origin(kind) is list:
        return isinstance(value, list) and all(_is_of(item, get_args(kind)[0]) for item in value)
    return kind is Any or isinstance(value, kind)


def stamp(model: onnx.ModelProto, target: str) -> None:
    """Says who rewrote it, and for which TensorRT. Nothing reads that back, so it is no part of the record's format."""
    _put(model, WRITER_KEY, TRTMEND_VERSION)
    _put(model, TARGET_KEY, target)


def _put(model: onnx.ModelProto, key: str, value: str) -> None:
    entry = next((entry for entry in model.metadata_props if entry.key == key), None)
    (entry or model.metadata_props.add(key=key)).value = value
