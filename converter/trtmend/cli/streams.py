"""Text that cannot be printed must not change what the exit code says of the model."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO


class _Forgiving:
    """After the first failure, the stream's descriptor leads nowhere, so that Python's last flush cannot fail too."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._forgiving():
            self._stream.write(text)
            self._stream.flush()
        return len(text)

    def flush(self) -> None:
        with self._forgiving():
            self._stream.flush()

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


@contextlib.contextmanager
def forgiving_streams() -> Iterator[None]:
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:  # a closed one would go to the next file or pipe
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    out: Any = _Forgiving(sys.stdout)
    errors: Any = _Forgiving(sys.stderr)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        yield
