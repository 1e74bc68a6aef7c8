"""Writes files whole or not at all."""

from __future__ import annotations

import contextlib
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from trtmend.errors import UsageError

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def data_path(model_path: Path) -> Path:
    return model_path.with_name(model_path.name + ".data")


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
        folder = None if _is_device(path) else path.resolve().parent
        with tempfile.TemporaryDirectory(prefix=".trtmend-", dir=folder) as scratch:
            yield Path(scratch) / path.name
            written = sorted(Path(scratch).iterdir(), key=lambda file: file.name == path.name)
            if _is_device(path):
                _pour(written, path)
                return
            with _uninterrupted():
                for file in written:
                    file.replace(path.with_name(file.name).resolve())  # through a link, which stays
    except OSError as error:
        raise UsageError(f"cannot write '{path}': {error.strerror}") from error


def _is_device(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _pour(written: list[Path], device: Path) -> None:
    if [file.name for file in written] != [device.name]:
        raise UsageError(f"cannot write '{device}': it is a device or a pipe, and the result is several files")
    with written[0].open("rb") as source, device.open("ab") as target:
        shutil.copyfileobj(source, target)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """A stop must not fall between the renames of a model and of its weights."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    previous = {number: signal.signal(number, lambda number, _: received.append(number)) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])


def write_text(path: Path, text: str) -> None:
    with publishing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
