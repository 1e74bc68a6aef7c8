"""Runs a verb for the command line: progress, reports and the exit code."""

from __future__ import annotations

import contextlib
import gc
import secrets
import shlex
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

import trtmend
from trtmend.cli.flags import to_options
from trtmend.errors import TrtmendError, UsageError
from trtmend.report import report_paths, terminal, write_reports
from trtmend.report.words import printable
from trtmend.results import Report

_SLOW_SECONDS = 3  # without a terminal, only a step that lasts this long is logged
_NOT_REPLAYED = ("--inputs", "--load-inputs", "--save-failing")


def run(verb: str, paths: list[Path | None], flags: dict[str, Any], options: dict[str, Any], words: list[str]) -> int:
    errors = Console(stderr=True, soft_wrap=True)
    reports: dict[str, Path] = {}
    failure: TrtmendError | None = None
    gc.set_threshold(100_000)  # rescanning a large graph for garbage makes the time grow faster than the model
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that scratch files are removed
    try:
        reports = report_paths(flags, paths)
        options |= to_options(flags)
        options.setdefault("save_failing", Path(tempfile.gettempdir()) / f"trtmend-failing-{secrets.token_hex(4)}.npz")
        with _progress(errors) as progress:
            report = getattr(trtmend, verb)(*paths, progress=progress, **options)
    except TrtmendError as error:
        failure = error
        report = error.report or Report(command=verb, source=str(paths[0]), error=str(error), exit_code=error.exit_code)
    _add_replay_commands(report, words)

    if failure is None or report.exit_code in (1, 3) or _has_content(report):
        terminal.show(report, Console(soft_wrap=True), flags["verbose"])
    try:
        write_reports(report, reports)
    except UsageError as error:
        report.error, report.exit_code = str(error), report.exit_code or error.exit_code
    if report.error:
        errors.print(Text.assemble(("error: ", "bold red"), printable(report.error)))
    return report.exit_code


def _has_content(report: Report) -> bool:
    return any(
        part.findings or any(c.feeds or c.dropped_feeds for c in part.comparisons)
        for part in report.variants or [report]
    )


def _add_replay_commands(report: Report, words: list[str]) -> None:
    kept = [
        word
        for previous, word in zip(["", *words], words, strict=False)
        if previous not in _NOT_REPLAYED and word.partition("=")[0] not in _NOT_REPLAYED
    ]
    for part in (report, *report.variants):
        for comparison in part.comparisons:
            if comparison.failing_feed:
                comparison.replay = shlex.join(["trtmend", *kept, "--inputs", comparison.failing_feed])


@contextlib.contextmanager
def _progress(console: Console) -> Iterator[Callable[[str], None]]:
    if console.is_terminal:
        with console.status("Loading") as status:
            yield lambda step: status.update(Text(printable(step), overflow="ellipsis", no_wrap=True))
        return
    timers: list[threading.Timer] = []

    def cancel() -> None:
        while timers:
            timers.pop().cancel()

    def log_if_slow(step: str) -> None:
        cancel()
        timers.append(threading.Timer(_SLOW_SECONDS, console.print, [Text(f"{printable(step)} ...")]))
        timers[0].start()

    try:
        yield log_if_slow
    finally:
        cancel()
