"""A model, read from its file and written to one."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx.parser
import onnx.printer
from google.protobuf.message import DecodeError

from trtmend.errors import UsageError
from trtmend.model import storage
from trtmend.model.publishing import data_path
from trtmend.model.skimming import skimmed
from trtmend.model.storage import Stored

TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")
SKIMMED_BYTES = 16 << 20  # the weights of a larger file are read only when they are needed
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model: run `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint: export it with torch.onnx.export first",
    b"\x80": "a pickle, such as a PyTorch checkpoint: export it with torch.onnx.export first",
}


@dataclass(frozen=True)
class Model:
    """A model whose external weights, if any, still lie in `folder`. `proto` is never changed."""

    proto: onnx.ModelProto
    folder: Path | None = None
    path: Path | None = None  # the file that holds exactly `proto`

    @property
    def label(self) -> str:
        return str(self.path or self.proto.graph.name)

    def files(self) -> set[Path]:
        external = filter(storage.is_external, storage.tensors_in(self.proto))
        return {storage.locate(tensor, self.folder)[0] for tensor in external} | ({self.path} if self.path else set())

    @property
    def is_skimmed(self) -> bool:
        return any(map(storage.is_left_in_file, self.proto.graph.initializer))

    @functools.cached_property
    def whole(self) -> Model:
        """With the weights that were left in the model's own file, which may change or go once we return."""
        return Model(self._holding(storage.is_left_in_file), self.folder) if self.is_skimmed else self

    def with_weights(self) -> onnx.ModelProto:
        return self._holding(storage.is_external)

    def _holding(self, is_wanted: Callable[[onnx.TensorProto], bool]) -> onnx.ModelProto:
        copy = onnx.ModelProto()
        copy.CopyFrom(self.proto)
        for tensor in filter(is_wanted, storage.tensors_in(copy)):
            storage.internalise(tensor, self.folder)
        return copy

    def write(self, path: Path) -> None:
        proto = self.whole.proto
        if storage.needs_data_file(proto):
            with data_path(path).open("wb") as file:
                proto = storage.write_data_file(proto, self.folder, file, data_path(path).name)
        is_text = path.suffix.lower() in TEXT_SUFFIXES
        path.write_bytes(_as_text(proto).encode() if is_text else proto.SerializeToString(deterministic=True))


def _as_text(proto: onnx.ModelProto) -> str:
    text = onnx.printer.to_text(proto)
    with contextlib.suppress(onnx.parser.ParseError):
        if list(_numbers_in(onnx.parser.parse_model(text))) == list(_numbers_in(proto)):
            return text
    raise UsageError("ONNX's text syntax cannot hold this model exactly: write it to an .onnx file")


def _numbers_in(proto: onnx.ModelProto) -> Iterator[object]:
    for tensor in itertools.filterfalse(storage.is_external, storage.tensors_in(proto)):
        yield list(tensor.string_data) or Stored(tensor).array.tobytes()
    for node in storage.nodes_in(proto):
        yield from (repr((attribute.f, *attribute.floats)) for attribute in node.attribute)


def load(source: Any) -> Model:
    """A model from a path, a ModelProto, or the ONNXProgram that `torch.onnx.export` returns."""
    if isinstance(source, (str, os.PathLike)):
        path = Path(source)
        model = Model(_parse(path), path.parent, None if path.suffix.lower() in TEXT_SUFFIXES else path)
    else:
        proto = source if isinstance(source, onnx.ModelProto) else getattr(source, "model_proto", None)
        if not isinstance(proto, onnx.ModelProto):
            raise UsageError(f"expected a path, a ModelProto or an ONNXProgram, not {type(source).__name__}")
        model = Model(proto)
    if not model.proto.graph.output or not model.proto.opset_import:
        raise UsageError(f"'{model.label}' is cut off or is not an ONNX model: it has no outputs or no opset")
    _check_names(model)
    model.files()  # fails now, rather than halfway, on bad external data
    return model


def _check_names(model: Model) -> None:
    """Protobuf hands back as bytes what is not UTF-8, and no runtime's Python API takes such a name."""
    for graph in storage.graphs_in(model.proto.graph):
        infos = (*graph.input, *graph.output)
        for name in itertools.chain(
            (named.name for named in (graph, *infos, *graph.initializer)),
            (dim.dim_param for info in infos for dim in info.type.tensor_type.shape.dim),
            (text for node in graph.node for text in (node.name, node.op_type, *node.output)),
        ):
            if isinstance(name, bytes):
                raise UsageError(f"the name {name!r} in the model is not UTF-8, as ONNX demands: rename it")


def _can_be_skimmed(path: Path) -> bool:
    """Its name must serve as a location of external data."""
    is_plain = path.name.isprintable() and not {":", "\\"} & {*path.name}
    return is_plain and path.is_file() and path.suffix.lower() not in TEXT_SUFFIXES


def _parse(path: Path) -> onnx.ModelProto:
    try:
        with path.open("rb") as file:
            content = file.read(SKIMMED_BYTES)
            is_skimmed = len(content) == SKIMMED_BYTES and _can_be_skimmed(path)
            content += b"" if is_skimmed else file.read()
    except OSError as error:
        raise UsageError(f"cannot read '{path}': {error.strerror}") from error
    if not content:
        raise UsageError(f"'{path}' is empty")
    for start, description in _OTHER_FORMATS.items():
        if content.startswith(start):
            raise UsageError(f"'{path}' is {description}")
    try:
        if path.suffix.lower() in TEXT_SUFFIXES:
            return onnx.parser.parse_model(content.decode("utf-8-sig"))
        return skimmed(path) if is_skimmed else onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError, onnx.parser.ParseError) as error:
        detail = " ".join(str(error).split())[:200]
        raise UsageError(f"'{path}' is cut off, nested too deeply or not an ONNX model ({detail})") from error
