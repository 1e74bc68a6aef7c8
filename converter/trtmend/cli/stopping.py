"""Ctrl-C, SIGTERM and SIGHUP all unwind the stack, so that child processes and temporary files go."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator
from typing import NoReturn

from trtmend.model.publishing import STOP_SIGNALS


@contextlib.contextmanager
def stopping_cleanly() -> Iterator[None]:
    """A stopped command exits with 128 plus the signal's number, as shells report it."""
    received: list[int] = []

    def stop(number: int, _: object) -> NoReturn:
        for each in previous:
            signal.signal(each, signal.SIG_IGN)  # a second signal must not cut the clean-up short
        received.append(number)
        raise KeyboardInterrupt

    # What the caller ignores, as nohup does, stays ignored.
    previous = {
        number: signal.getsignal(number) for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        for number in previous:
            signal.signal(number, stop)
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if received:
            raise SystemExit(128 + received[0])
