"""The user's own inputs, and the files in which feeds and results are saved."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from trtmend.analysis.interface import fed_inputs, find_input
from trtmend.analysis.profiles import Profile
from trtmend.errors import UsageError
from trtmend.model import types
from trtmend.model.graph import Graph, Tensor
from trtmend.model.publishing import publishing
from trtmend.model.types import Feed
from trtmend.verify.running.quiet import quiet

FORMAT = b"trtmend-inputs 1"  # in the archive's comment, so that the file stays a plain .npz


def save_feed(path: Path, feed: Feed) -> None:
    # np.savez would take an input named "file" for its own argument.
    with publishing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.comment = FORMAT
        for name, array in feed.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array if array.dtype.kind != "V" else array.astype(np.float32))


def save_polygraphy_inputs(path: Path, feeds: Sequence[Feed]) -> None:
    from polygraphy.json import to_json

    with publishing(path) as scratch:
        scratch.write_text(to_json([_plain(feed) for feed in feeds]), encoding="utf-8")


def save_polygraphy_outputs(path: Path, results: Mapping[str, Sequence[Feed]]) -> None:
    from polygraphy.comparator import RunResults

    runs = RunResults()
    for name, outputs in results.items():
        if outputs:
            runs.add([_plain(each) for each in outputs], runner_name=name)
    with publishing(path) as scratch:
        scratch.write_text(runs.to_json(), encoding="utf-8")


def _plain(arrays: Feed) -> Feed:
    """In types that NumPy saves without pickling."""
    kinds = {"V": np.float32, "O": np.str_}
    return {name: x.astype(kinds.get(x.dtype.kind, x.dtype), copy=False) for name, x in arrays.items()}


def load_feeds(given: Any, graph: Graph, profile: Profile, fixed: Feed) -> Iterator[tuple[str, Feed]]:
    for label, arrays in read_feeds(given, [tensor.name for tensor in fed_inputs(graph)]):
        yield label, _checked(label, arrays, graph, profile, fixed)


def read_feeds(given: Any, names: Sequence[str]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Labelled feeds, read one at a time. `names` are the inputs in order, for files that name none."""
    for position, source in enumerate([given] if isinstance(given, (str, os.PathLike, Mapping)) else given):
        found = False
        try:
            for feed in [(f"feed {position}", source)] if isinstance(source, Mapping) else _read(Path(source), names):
                found = True
                yield feed
        except Exception as error:  # NumPy, zipfile, zlib, protobuf and Polygraphy each have their own for a bad file
            raise UsageError(
                f"cannot read inputs from '{source}': {getattr(error, 'strerror', None) or error}"
            ) from error
        if not found:
            raise UsageError(f"'{source}' holds no inputs")


def _read(path: Path, names: Sequence[str]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if path.is_dir():
        for entry in sorted([*path.glob("test_data_set_*"), *path.glob("*.npz")]):
            yield from _read(entry, names)
        if protos := sorted(path.glob("input_*.pb"), key=lambda file: int(file.stem.rpartition("_")[2])):
            tensors = [onnx.load_tensor(file) for file in protos]
            by_name = set(names) <= {tensor.name for tensor in tensors}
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
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            unnamed = archive.files == [f"arr_{position}" for position in range(len(names))]
            yield str(path), dict(zip(names if unnamed else archive.files, archive.values(), strict=True))


def _read_polygraphy(path: Path) -> Iterator[tuple[str, Mapping[str, Any]]]:
    from polygraphy.json import from_json

    with quiet():
        content = from_json(path.read_text(encoding="utf-8-sig"))
    for position, feed in enumerate(content if isinstance(content, list) else [content]):
        yield f"{path}[{position}]", dict(feed)


def _checked(label: str, arrays: Mapping[str, Any], graph: Graph, profile: Profile, fixed: Feed) -> Feed:
    feed = {name: _converted(label, find_input(graph, name, label), value) for name, value in arrays.items()}
    # The engine holds a default as a constant, and the rewritten model a fixed input.
    feed |= fixed
    if missing := [tensor.name for tensor in fed_inputs(graph) if tensor.name not in feed]:
        raise UsageError(f"{label} has no value for input '{missing[0]}'")
    outside = [_outside(feed, part) for part in profile.parts or [profile]]
    if all(outside) and (name := outside[0]):
        raise UsageError(f"{label}: the shape {list(feed[name].shape)} of '{name}' is outside the shape ranges")
    return feed


def _converted(label: str, tensor: Tensor, value: Any) -> np.ndarray:
    try:
        given = np.asarray(value)
    except ValueError as error:
        raise UsageError(f"{label}: the value of input '{tensor.name}' is no array: {error}") from error
    dtype = types.to_numpy(tensor.dtype)
    if given.dtype == np.dtype((np.void, dtype.itemsize)) and dtype.kind == "V":  # how NumPy saves bfloat16
        given = given.view(dtype)
    is_numeric = given.dtype.kind in "biuf" or (given.dtype.kind == "V" and given.dtype.type is not np.void)
    with quiet():
        array = given.astype(dtype, order="C") if is_numeric else None
    if array is None or (tensor.dtype not in types.FLOATS and not np.array_equal(array, given)):
        raise UsageError(
            f"{label}: the {given.dtype} values do not fit input '{tensor.name}', which is {types.name(tensor.dtype)}"
        )
    if tensor.shape is not None:
        sizes = zip(tensor.shape, array.shape, strict=False)
        if array.ndim != len(tensor.shape) or any(isinstance(dim, int) and dim != size for dim, size in sizes):
            raise UsageError(f"{label}: input '{tensor.name}' has shape {list(tensor.shape)}, not {list(array.shape)}")
    return array


def _outside(feed: Feed, profile: Profile) -> str | None:
    """An input whose shape is outside the ranges."""
    for name, triple in profile.shapes.items():
        sizes = zip(triple["min"], feed[name].shape, triple["max"], strict=True)
        if not all(low <= size <= high for low, size, high in sizes):
            return name
    return None
