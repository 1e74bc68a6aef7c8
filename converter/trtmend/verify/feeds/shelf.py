"""Keeps arrays for later, in memory while they are few and on disk after that."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path

from trtmend.errors import UsageError
from trtmend.model.types import Feed

MEMORY_BYTES = 256 << 20


def size_of(arrays: Feed) -> int:
    return sum(array.nbytes for array in arrays.values())


class Shelf:
    def __init__(self, folder: Path) -> None:
        self._folder, self._held = folder, 0

    def put(self, arrays: Feed) -> Callable[[], Feed]:
        """Gives the function that fetches them."""
        if self._held + size_of(arrays) <= MEMORY_BYTES:
            self._held += size_of(arrays)
            return lambda: arrays
        try:
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                pickle.dump(arrays, file, pickle.HIGHEST_PROTOCOL)
        except OSError as error:
            raise UsageError(f"cannot write a temporary file in '{self._folder.parent}': {error.strerror}") from error
        return _reader(Path(file.name))


def _reader(path: Path) -> Callable[[], Feed]:
    def read() -> Feed:
        with path.open("rb") as file:
            return pickle.load(file)

    return read
