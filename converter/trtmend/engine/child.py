"""Calls functions in a child process, so that an abort inside TensorRT becomes a report.

A small build takes less time than starting Python, so a worker can be kept for the next call of its kind.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trtmend.errors import TrtmendError

# After this much CPU time a worker may hold much memory, and a restart costs little beside it.
_LARGE_CALL_SECONDS = 1.5
_LIFETIME_SECONDS = 20
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}  # ONNX Runtime would report on the user's models, and leave a file
_DEFAULTS = {"OPENBLAS_THREAD_TIMEOUT": "4", **NO_TELEMETRY}  # NumPy's threads would spin between its products
_SETTINGS = ("CUDA", "NVIDIA", "LD_", "PATH", "TRT", "POLYGRAPHY")  # variables that the libraries read once


class Crashed(Exception):
    """The child ended without a result."""


class Worker:
    """A Python process that answers one call after another. It ends when its input closes, as when we die."""

    def __init__(self) -> None:
        self.surroundings = _surroundings()
        self.is_reusable, self.was_killed = True, False
        self._seconds = 0.0
        search_path = [str(Path(entry).resolve()) for entry in sys.path]
        bootstrap = f"import sys; sys.path[:] = {search_path!r}; from trtmend.engine.serving import serve; serve()"
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-c", bootstrap],
            cwd=tempfile.gettempdir(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**_DEFAULTS, **os.environ},
        )
        _living.add(self)

    def call(self, function: str, *args: Any) -> Any:
        """`function` is "module:name". Paths among the arguments must be absolute."""
        assert self._process.stdin and self._process.stdout
        request = pickle.dumps((function, args), pickle.HIGHEST_PROTOCOL)
        was_reusable, self.is_reusable = self.is_reusable, False  # an interrupt leaves the answer unread
        self._log.seek(0)
        self._log.truncate()
        try:
            pickle.dump(request, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            result, seconds = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise Crashed(self._last_words()) from None
        self._seconds += seconds
        self.is_reusable = was_reusable and seconds < _LARGE_CALL_SECONDS and self._seconds < _LIFETIME_SECONDS
        if isinstance(result, TrtmendError):
            raise result
        return result

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        """From another thread, to end a call."""
        self.was_killed = True
        self._process.kill()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self.release_files()

    def release_files(self) -> None:
        _living.discard(self)
        self._log.close()
        for pipe in (self._process.stdin, self._process.stdout):
            assert pipe
            pipe.raw.close()  # type: ignore[attr-defined]  # without sending what is buffered

    def _last_words(self) -> str:
        code = self._process.wait()
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        ending = f"signal {-code}" if code < 0 else f"exit code {code}"
        return f"the process ended with {ending}: {' '.join(lines[-2:])}"


_living: set[Worker] = set()
_idle: dict[str, Worker] = {}
_lock = threading.Lock()


@contextlib.contextmanager
def borrowed(kind: str | None = None) -> Iterator[Worker]:
    """A worker for this caller alone. It has served only callers of the same `kind`; without one, nobody."""
    worker = _take(kind) or Worker()
    try:
        yield worker
    finally:
        with _lock:
            is_kept = kind is not None and worker.is_reusable and _idle.setdefault(kind, worker) is worker
        if not is_kept:
            worker.close()


def call(function: str, *args: Any, kind: str | None = None) -> Any:
    with borrowed(kind) as worker:
        return worker.call(function, *args)


def _take(kind: str | None) -> Worker | None:
    with _lock:
        worker = _idle.pop(kind, None) if kind else None
    if worker and not (worker.is_alive and worker.surroundings == _surroundings()):
        worker.close()
        return None
    return worker


def _surroundings() -> tuple[list[str], dict[str, str]]:
    return list(sys.path), {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)}


@atexit.register
def _close_all() -> None:
    for worker in list(_living):
        worker.close()


def _disown_all() -> None:
    """A fork must neither talk to our workers nor keep them alive."""
    global _lock
    _lock = threading.Lock()
    _idle.clear()
    for worker in list(_living):
        worker.release_files()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_all)
