"""Temporary files for runtimes and builders that take a path."""

from __future__ import annotations

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

from trtmend.errors import UsageError
from trtmend.model import storage
from trtmend.model.files import Model

T = TypeVar("T")
_WEIGHTS = "weights"


class Scratch:
    """They last as long as the `with` block. All models share one file of weights, which a runtime can map."""

    def __enter__(self) -> Scratch:
        self._resources = contextlib.ExitStack()
        self.folder = Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="trtmend-")))
        self._written: dict[int, tuple[Model, Path]] = {}
        self._places: dict[Hashable, tuple[int, int]] = {}
        self._shared: dict[Hashable, Any] = {}
        self._numbers = itertools.count()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def shared(self, make: Callable[[], AbstractContextManager[T]]) -> T:
        """The one that is made for this block."""
        if make not in self._shared:
            self._shared[make] = self._resources.enter_context(make())
        found: T = self._shared[make]
        return found

    def path_of(self, model: Model) -> Path:
        # Runtimes refuse external data that is reached through a link, and a path that is not UTF-8.
        files = model.files()
        is_linked = len(files) > 1 and any(file.is_symlink() for file in files)
        if model.path and not is_linked and not model.is_skimmed and str(model.path.resolve()).isprintable():
            return model.path.resolve()
        if id(model) not in self._written:
            self._written[id(model)] = model, self.written(model)
        return self._written[id(model)][1]

    def written(self, model: Model) -> Path:
        """A new file, which the caller may delete."""
        path, proto = self.folder / f"model{next(self._numbers)}.onnx", model.proto
        try:
            if storage.needs_data_file(proto):
                with (self.folder / _WEIGHTS).open("ab") as file:
                    proto = storage.write_data_file(proto, model.folder, file, _WEIGHTS, self._places)
            path.write_bytes(proto.SerializeToString())
        except OSError as error:
            raise UsageError(f"cannot write a temporary file in '{self.folder.parent}': {error.strerror}") from error
        return path
