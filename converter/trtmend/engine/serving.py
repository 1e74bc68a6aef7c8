"""Child process: the loop of a `child.Worker`."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import pickle
import platform
import queue
import signal
import sys
import threading
import time
import traceback
from typing import Any

from trtmend.errors import TrtmendError


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # what Ctrl-C ends is for the parent to say
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # TensorRT writes to the standard output
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(os.dup(0), requests), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, a pending read of the input blocks loading a library
    try:
        while True:
            pickle.dump(_answer(requests.get()), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


@functools.cache
def reuse_freed_memory() -> None:
    """For a child that makes and drops large arrays: glibc would unmap each, and fault the next one in page by page."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4  # as in malloc.h
        ctypes.CDLL(None).mallopt(most_mappings, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)


def _listen(descriptor: int, requests: queue.SimpleQueue[bytes]) -> None:
    """Reads during a call as well, so that the parent's death ends the call."""
    try:
        with os.fdopen(descriptor, "rb") as pipe:
            while True:
                requests.put(pickle.load(pipe))
    finally:
        os._exit(0)


def _answer(request: bytes) -> tuple[Any, float]:
    """The result, and the CPU time that it took."""
    function, args = pickle.loads(request)
    module, name = function.split(":")
    called = getattr(importlib.import_module(module), name)
    start = time.process_time()
    try:
        result = called(*args)
    except TrtmendError as error:
        result = error
    return result, time.process_time() - start
