"""Calls a function in a child process, so that an abort inside TensorRT becomes a report."""

from __future__ import annotations

import importlib
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from trtmend.errors import TrtmendError


class Crashed(Exception):
    """The child ended without a result."""


def call(function: str, *args: Any) -> Any:
    """`function` is "module:name". Paths among the arguments must be absolute."""
    with tempfile.TemporaryDirectory(prefix="trtmend-") as folder:
        (Path(folder) / "call").write_bytes(pickle.dumps((function, args)))
        search_path = [str(Path(entry).resolve()) for entry in sys.path]
        bootstrap = f"import sys; sys.path[:] = {search_path!r}; import {__name__} as child; child.serve()"
        run = subprocess.run(
            [sys.executable, "-c", bootstrap],
            cwd=folder,
            capture_output=True,
            text=True,
            errors="replace",
            stdin=subprocess.DEVNULL,
        )
        answer = Path(folder) / "result"
        if not answer.exists():
            ending = f"signal {-run.returncode}" if run.returncode < 0 else f"exit code {run.returncode}"
            raise Crashed(f"the process ended with {ending}: {' '.join(run.stderr.strip().splitlines()[-2:])}")
        result = pickle.loads(answer.read_bytes())
    if isinstance(result, TrtmendError):
        raise result
    return result


def serve() -> None:
    function, args = pickle.loads(Path("call").read_bytes())
    module, name = function.split(":")
    try:
        result = getattr(importlib.import_module(module), name)(*args)
    except TrtmendError as error:
        result = error
    Path("partial").write_bytes(pickle.dumps(result))
    Path("partial").rename("result")
