"""The user's own inputs, and the file in which a failing feed is saved."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from trtmend.analysis.interface import fed_inputs, find_input
from trtmend.analysis.profiles import Profile
from trtmend.errors import UsageError
from trtmend.model import types
from trtmend.model.files import publishing
from trtmend.model.graph import Graph, Tensor
from trtmend.model.types import Feed
from trtmend.verify.runners import quiet

FORMAT = b"trtmend-inputs 1"  # in the archive's comment, so that the file stays a plain .npz


def save_feed(path: Path, feed: Feed) -> None:
    # np.savez would take an input named "file" for its own argument.
    with publishing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.comment = FORMAT
        for name, array in feed.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array if array.dtype.kind != "V" else array.astype(np.float32))


def load_feeds(given: Any, graph: Graph, profile: Profile, fixed: Feed) -> list[tuple[str, Feed]]:
    feeds = []
    for position, source in enumerate([given] if isinstance(given, (str, os.PathLike, Mapping)) else given):
        try:
            found = [(f"feed {position}", source)] if isinstance(source, Mapping) else list(_read(Path(source), graph))
        except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile, DecodeError) as error:
            raise UsageError(
                f"cannot read inputs from '{source}': {getattr(error, 'strerror', None) or error}"
            ) from error
        if not found:
            raise UsageError(f"'{source}' holds no inputs")
        feeds += [(label, _checked(label, arrays, graph, profile, fixed)) for label, arrays in found]
    return feeds


def _read(path: Path, graph: Graph) -> Iterator[tuple[str, Mapping[str, Any]]]:
    names = [tensor.name for tensor in fed_inputs(graph)]
    if path.is_dir():
        for entry in sorted([*path.glob("test_data_set_*"), *path.glob("*.npz")]):
            yield from _read(entry, graph)
        if protos := sorted(path.glob("input_*.pb"), key=lambda file: int(file.stem.rpartition("_")[2])):
            tensors = [onnx.load_tensor(file) for file in protos]
            by_name = all(any(tensor.name == known.name for known in graph.inputs) for tensor in tensors)
            keys = [tensor.name for tensor in tensors] if by_name else names
            yield str(path), dict(zip(keys, map(numpy_helper.to_array, tensors), strict=False))
        arrays = {
            file.relative_to(path).as_posix().removesuffix(".npy"): file for file in sorted(path.rglob("[!.]*.npy"))
        }
        if len(names) == 1 and names[0] not in arrays:
            yield from ((str(file), {names[0]: np.load(file)}) for file in arrays.values())  # one sample a file
        elif arrays:
            yield str(path), {name: np.load(file) for name, file in arrays.items()}
    elif path.suffix.lower() == ".json":
        yield from _read_polygraphy(path)
    elif path.suffix.lower() == ".npy":
        yield str(path), {names[0] if len(names) == 1 else path.stem: np.load(path)}
    else:
        with np.load(path) as archive:
            unnamed = archive.files == [f"arr_{position}" for position in range(len(names))]
            yield str(path), dict(zip(names if unnamed else archive.files, archive.values(), strict=True))


def _read_polygraphy(path: Path) -> Iterator[tuple[str, Mapping[str, Any]]]:
    from polygraphy.json import from_json

    with quiet():
        content = from_json(path.read_text(encoding="utf-8-sig"))
    for position, feed in enumerate(content if isinstance(content, list) else [content]):
        yield f"{path}[{position}]", dict(feed)


def _checked(label: str, arrays: Mapping[str, Any], graph: Graph, profile: Profile, fixed: Feed) -> Feed:
    feed = {name: _converted(label, find_input(graph, name, label), value, profile) for name, value in arrays.items()}
    # The engine holds a default as a constant, and the rewritten model a fixed input.
    feed |= fixed
    if missing := [tensor.name for tensor in fed_inputs(graph) if tensor.name not in feed]:
        raise UsageError(f"{label} has no value for input '{missing[0]}'")
    return feed


def _converted(label: str, tensor: Tensor, value: Any, profile: Profile) -> np.ndarray:
    given = np.asarray(value)
    with quiet():
        array = given.astype(types.to_numpy(tensor.dtype)) if given.dtype.kind in "biufV" else None
    if array is None or (tensor.dtype not in types.FLOATS and not np.array_equal(array, given)):
        raise UsageError(
            f"{label}: the {given.dtype} values do not fit input '{tensor.name}', which is {types.name(tensor.dtype)}"
        )
    if tensor.shape is not None:
        sizes = zip(tensor.shape, array.shape, strict=False)
        if array.ndim != len(tensor.shape) or any(isinstance(dim, int) and dim != size for dim, size in sizes):
            raise UsageError(f"{label}: input '{tensor.name}' has shape {list(tensor.shape)}, not {list(array.shape)}")
    triple = profile.shapes.get(tensor.name)
    if triple and not all(
        low <= size <= high for low, size, high in zip(triple["min"], array.shape, triple["max"], strict=True)
    ):
        raise UsageError(f"{label}: the shape {list(array.shape)} of '{tensor.name}' is outside the shape ranges")
    return array
