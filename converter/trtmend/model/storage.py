"""Weights: read only when asked for, and written inside the model file or beside it."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import numpy_helper

from trtmend.errors import UsageError
from trtmend.model import types

PROTOBUF_LIMIT = (1 << 31) - (1 << 26)
INLINE_BYTES = 1024  # shape inference in ONNX Runtime needs small tensors inside the model
ALIGNMENT = 4096  # lets a runtime map the weights
CHUNK_BYTES = 1 << 24
# Keys of external data that are never written: it belongs inside the model; the file has it in float32.
_LEFT_IN_FILE, _NARROWED = "trtmend.left_in_file", "trtmend.narrowed"


class Stored:
    """A constant: a tensor of the model, perhaps external, or an array that a rule made."""

    def __init__(self, content: onnx.TensorProto | np.ndarray, folder: Path | None = None) -> None:
        self._content, self._folder = content, folder
        self.dtype: int = types.from_numpy(content.dtype) if isinstance(content, np.ndarray) else content.data_type
        self.shape: tuple[int, ...] = tuple(content.shape if isinstance(content, np.ndarray) else content.dims)
        self.is_external = not isinstance(content, np.ndarray) and is_external(content)
        self.is_in_int32_field = not isinstance(content, np.ndarray) and bool(content.int32_data)
        self.derived: dict[Hashable, Any] = {}  # what rules have made of it, so that its readers share one copy

    def copy(self) -> Stored:
        """Of the same data, for another graph, to which what was derived from this one does not belong."""
        return Stored(self._content, self._folder)

    @functools.cached_property
    def array(self) -> np.ndarray:
        return self.read()

    def read(self) -> np.ndarray:
        """The values, which are not kept: for large weights that are needed once."""
        if isinstance(self._content, np.ndarray):
            return self._content
        tensor = self._content
        if is_external(tensor):
            tensor = onnx.TensorProto()
            tensor.CopyFrom(self._content)
            internalise(tensor, self._folder)
        try:
            return numpy_helper.to_array(tensor)
        except ValueError as error:
            raise UsageError(f"the data of tensor '{tensor.name}' does not fit its shape: {error}") from error

    def narrowed(self, dtype: int) -> Stored:
        """float32 in a 16-bit type. External weights are converted only as they are read."""
        if isinstance(self._content, np.ndarray) or not self.is_external or self.dtype != types.FLOAT:
            return Stored(self.read().astype(types.to_numpy(dtype)))
        tensor = onnx.TensorProto(data_type=dtype, dims=self.shape, data_location=onnx.TensorProto.EXTERNAL)
        tensor.external_data.extend(self._content.external_data)
        tensor.external_data.add(key="length", value=str(locate(self._content, self._folder)[2]))
        tensor.external_data.add(key=_NARROWED)
        return Stored(tensor, self._folder)

    def write_to(self, target: onnx.TensorProto, name: str) -> None:
        content = self._content
        target.CopyFrom(numpy_helper.from_array(content) if isinstance(content, np.ndarray) else content)
        target.name = name


def is_external(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL


def leave_in_file(tensor: onnx.TensorProto, name: str, offset: int, length: int) -> None:
    _refer(tensor, name, offset, length)
    tensor.external_data.add(key=_LEFT_IN_FILE)


def is_left_in_file(tensor: onnx.TensorProto) -> bool:
    return _has_key(tensor, _LEFT_IN_FILE)


def _has_key(tensor: onnx.TensorProto, key: str) -> bool:
    return is_external(tensor) and any(entry.key == key for entry in tensor.external_data)


def _refer(tensor: onnx.TensorProto, name: str, offset: int, length: int) -> None:
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", name), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH]


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from graphs_in(body)


def nodes_in(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    function_nodes = [node for function in model.functions for node in function.node]
    yield from function_nodes
    for root in (model.graph, *(body for node in function_nodes for body in subgraphs(node))):
        for graph in graphs_in(root):
            yield from graph.node


def tensors_in(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for sparse in model.graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in nodes_in(model):
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.TENSOR:
                yield attribute.t
            elif attribute.type == onnx.AttributeProto.GRAPH:
                yield from attribute.g.initializer
            elif attribute.type == onnx.AttributeProto.TENSORS:
                yield from attribute.tensors


def locate(tensor: onnx.TensorProto, folder: Path | None) -> tuple[Path, int, int]:
    """The file, offset and length of an external tensor."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if folder is None:
        raise UsageError(f"the external data '{location}' is not loaded: pass the model's path instead")
    # Judged by its text, not by where links lead: the files of a Hugging Face cache are links out of their folder.
    written = PureWindowsPath(location)
    if written.anchor or ".." in written.parts:
        raise UsageError(f"the external data location '{location}' lies outside the model's folder")
    path = folder / location
    if not path.is_file():
        raise UsageError(f"the external data file '{path}' is missing")
    if not all(entries.get(key, "0").isdecimal() for key in ("offset", "length")):
        raise UsageError(f"the external data of tensor '{tensor.name}' has a bad offset or length")
    size, offset = path.stat().st_size, int(entries.get("offset", 0))
    length = int(entries.get("length", 0)) or _byte_size(tensor, size - offset)
    if offset + length > size:
        raise UsageError(f"the external data file '{path}' is cut off: tensor '{tensor.name}' lies past its end")
    return path, offset, length


def _byte_size(tensor: onnx.TensorProto, if_packed: int) -> int:
    plain = tensor.data_type in types.PLAIN
    return math.prod(tensor.dims) * types.to_numpy(tensor.data_type).itemsize if plain else if_packed


def _chunks(tensor: onnx.TensorProto, folder: Path | None) -> Iterator[bytes]:
    path, offset, length = locate(tensor, folder)
    with path.open("rb") as file:
        file.seek(offset)
        for start in range(0, length, CHUNK_BYTES):
            chunk = file.read(min(CHUNK_BYTES, length - start))
            if _has_key(tensor, _NARROWED):
                with np.errstate(over="ignore"):
                    chunk = np.frombuffer(chunk, "<f4").astype(types.to_numpy(tensor.data_type)).tobytes()
            yield chunk


def internalise(tensor: onnx.TensorProto, folder: Path | None) -> None:
    tensor.raw_data = b"".join(_chunks(tensor, folder))
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def bytes_in(model: onnx.ModelProto) -> int:
    return sum(_byte_size(tensor, math.prod(tensor.dims)) for tensor in tensors_in(model))


def needs_data_file(model: onnx.ModelProto) -> bool:
    return any(map(is_external, tensors_in(model))) or bytes_in(model) > PROTOBUF_LIMIT


def write_data_file(
    model: onnx.ModelProto,
    folder: Path | None,
    file: BinaryIO,
    name: str,
    places: dict[Hashable, tuple[int, int]] | None = None,
) -> onnx.ModelProto:
    """Stream the weights into `file`, and return a copy of the model that finds them there under `name`.

    `places` remembers the external ones that the file holds already.
    """
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for tensor in tensors_in(copy):
        if is_external(tensor) and locate(tensor, folder)[2] < INLINE_BYTES:
            internalise(tensor, folder)
        if not is_external(tensor) and len(tensor.raw_data) < INLINE_BYTES:
            continue
        key = (*locate(tensor, folder), tensor.data_type) if is_external(tensor) else None
        known = places if key and places is not None else {}
        if key not in known:
            file.write(bytes(-file.tell() % ALIGNMENT))
            offset = file.tell()
            file.writelines(_chunks(tensor, folder) if key else [tensor.raw_data])
            known[key] = offset, file.tell() - offset
        _refer(tensor, name, *known[key])
    return copy
