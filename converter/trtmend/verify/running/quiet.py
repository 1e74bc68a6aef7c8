"""Keeps Polygraphy's log and NumPy's warnings out of the caller's output."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from polygraphy.logger import G_LOGGER


class _NoLog:
    """All threads share the logger: the first to come mutes it, and the last to go restores it."""

    def __init__(self) -> None:
        self._lock, self._users, self._muted = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._muted.enter_context(G_LOGGER.verbosity(G_LOGGER.CRITICAL + 1))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._muted.close()


_NO_LOG = _NoLog()


@contextmanager
def quiet() -> Iterator[None]:
    with _NO_LOG, np.errstate(all="ignore"):
        yield
