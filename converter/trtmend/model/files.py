"""Reading a model, and writing files whole or not at all."""

from __future__ import annotations

import contextlib
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx.parser
from google.protobuf.message import DecodeError

from trtmend.errors import UsageError
from trtmend.model import storage

TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")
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

    def with_weights(self) -> onnx.ModelProto:
        copy = onnx.ModelProto()
        copy.CopyFrom(self.proto)
        for tensor in filter(storage.is_external, storage.tensors_in(copy)):
            storage.internalise(tensor, self.folder)
        return copy

    def write(self, path: Path) -> None:
        proto = self.proto
        if storage.needs_data_file(proto):
            with data_path(path).open("wb") as file:
                proto = storage.write_data_file(proto, self.folder, file, data_path(path).name)
        path.write_bytes(proto.SerializeToString(deterministic=True))


def data_path(model_path: Path) -> Path:
    return model_path.with_name(model_path.name + ".data")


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
    model.files()  # fails now, rather than halfway, on bad external data
    return model


def _parse(path: Path) -> onnx.ModelProto:
    try:
        content = path.read_bytes()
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
        return onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError, onnx.parser.ParseError) as error:
        detail = " ".join(str(error).split())[:200]
        raise UsageError(f"'{path}' is cut off, nested too deeply or not an ONNX model ({detail})") from error


def check_writable(path: Path, protected: set[Path]) -> None:
    if not path.parent.is_dir():
        raise UsageError(f"cannot write '{path}': the folder '{path.parent}' does not exist")
    if path.is_dir():
        raise UsageError(f"cannot write '{path}': it is a folder")
    for written in (path, data_path(path)):
        if written.exists() and any(other.exists() and written.samefile(other) for other in protected):
            raise UsageError(f"the output '{written}' is an input file: choose another path")


@contextlib.contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Give a scratch twin of `path`. All that is written in its folder moves beside `path` on success."""
    try:
        with tempfile.TemporaryDirectory(prefix=".trtmend-", dir=path.parent) as scratch:
            yield Path(scratch) / path.name
            with _uninterrupted():
                for written in sorted(Path(scratch).iterdir(), key=lambda file: file.name == path.name):
                    written.replace(path.with_name(written.name))
    except OSError as error:
        raise UsageError(f"cannot write '{path}': {error.strerror}") from error


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C must not fall between the renames of a model and of its weights."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupts: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if interrupts:
        signal.raise_signal(signal.SIGINT)


def write_text(path: Path, text: str) -> None:
    with publishing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


class Scratch:
    """Files for runtimes and builders that take a path. They last as long as the `with` block."""

    def __enter__(self) -> Scratch:
        self._directory = tempfile.TemporaryDirectory(prefix="trtmend-")
        self._written: list[tuple[Model, Path]] = []
        self.folder = Path(self._directory.name)
        return self

    def __exit__(self, *_: object) -> None:
        self._directory.cleanup()

    def path_of(self, model: Model) -> Path:
        # Runtimes refuse external data that is reached through a link, so such a model is copied.
        files = model.files()
        if model.path and (len(files) == 1 or not any(file.is_symlink() for file in files)):
            return model.path.resolve()
        path = next((path for known, path in self._written if known is model), None)
        if path is None:
            path = self.folder / f"model{len(self._written)}.onnx"
            try:
                model.write(path)
            except OSError as error:
                raise UsageError(
                    f"cannot write a temporary file in '{self.folder.parent}': {error.strerror}"
                ) from error
            self._written.append((model, path))
        return path
