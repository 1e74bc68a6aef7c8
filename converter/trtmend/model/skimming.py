"""Reads a large model file without its weights, which stay where they are, as if they were external."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from trtmend.model import storage

LEAST_TENSOR_BYTES = 64 << 10
_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
_VARINT, _SIZED = 0, 2  # Protobuf's wire types
_FIXED_BYTES = {1: 8, 5: 4}


def skimmed(path: Path) -> onnx.ModelProto:
    """Raises DecodeError."""
    model = onnx.ModelProto()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:

        def read_graph(start: int, end: int) -> None:
            _merge(model.graph, content, start, end, _INITIALIZER, read_tensor)

        def read_tensor(start: int, end: int) -> None:
            tensor, places = model.graph.initializer.add(), []
            _merge(tensor, content, start, end, _RAW_DATA, lambda *place: places.append(place))
            for first, last in places[-1:]:
                if last - first < LEAST_TENSOR_BYTES or storage.is_external(tensor):
                    tensor.raw_data = content[first:last]
                else:
                    storage.leave_in_file(tensor, path.name, first, last - first)

        _merge(model, content, 0, len(content), _GRAPH, read_graph)
    return model


def _merge(
    message: onnx.ModelProto | onnx.GraphProto | onnx.TensorProto,
    content: mmap.mmap,
    start: int,
    end: int,
    wanted: int,
    read: Callable[[int, int], None],
) -> None:
    """Every field but the `wanted` one goes into `message`. `read` is told where that one's bytes lie."""
    for number, head, body, tail in _sized_fields(content, start, end):
        if number == wanted:
            message.MergeFromString(content[start:head])
            read(body, tail)
            start = tail
    message.MergeFromString(content[start:end])


def _sized_fields(content: mmap.mmap, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where its header, its bytes and the next field begin."""
    while position < end:
        head = position
        key, position = _varint(content, position)
        if key & 7 == _SIZED:
            length, body = _varint(content, position)
            position = body + length
            if position <= end:
                yield key >> 3, head, body, position
        elif key & 7 == _VARINT:
            position = _varint(content, position)[1]
        else:
            position += _FIXED_BYTES.get(key & 7, end)
    if position != end:
        raise DecodeError("a field runs past the end")


def _varint(content: mmap.mmap, position: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(content[position : position + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, position + count + 1
    raise DecodeError("a number does not end")
