"""Runs a verb for the command line: progress, reports and the exit code."""

from __future__ import annotations

import contextlib
import gc
import secrets
import shlex
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

import trtmend
from trtmend.cli.flags import to_options
from trtmend.errors import ConversionError, TrtmendError, UsageError
from trtmend.report import report_paths, terminal, write_reports
from trtmend.report.words import printable, without_reason
from trtmend.results import NOT_RUN, Report

_SLOW_SECONDS = 3  # without a terminal, only a step that lasts this long is logged
_NOT_REPLAYED = ("--inputs", "--load-inputs", "--save-failing")


def run(verb: str, paths: list[Path | None], flags: dict[str, Any], options: dict[str, Any], words: list[str]) -> int:
    errors = Console(stderr=True, soft_wrap=True)
    reports: dict[str, Path] = {}
    gc.set_threshold(100_000)  # rescanning a large graph for garbage makes the time grow faster than the model
    try:
        reports = report_paths(flags, paths)
        options |= to_options(flags)
        options.setdefault("save_failing", Path(tempfile.gettempdir()) / f"trtmend-failing-{secrets.token_hex(4)}.npz")
        with _progress(errors) as progress:
            report = getattr(trtmend, verb)(*paths, progress=progress, **options)
    except TrtmendError as error:
        report = _bare(verb, paths, str(error), error.exit_code) if error.report is None else error.report
    except Exception as fault:  # Python would exit 1, which says that the outputs differ
        if flags["verbose"]:
            errors.print(Text(traceback.format_exc()))
        report = _bare(verb, paths, _unforeseen(fault), ConversionError.exit_code)
    _add_replay_commands(report, words)

    try:
        write_reports(report, reports)
    except UsageError as error:
        report.error, report.exit_code = str(error), report.exit_code or error.exit_code
    if report.ok or _has_content(report):
        terminal.show(report, Console(soft_wrap=True), flags["verbose"])
    if report.error:
        errors.print(Text.assemble(("error: ", "bold red"), printable(without_reason(report.error))))
    return report.exit_code


def _bare(verb: str, paths: list[Path | None], error: str, exit_code: int) -> Report:
    return Report(command=verb, source=str(paths[0]), error=error, exit_code=exit_code)


def _unforeseen(fault: Exception) -> str:
    if isinstance(fault, MemoryError):
        return "the memory ran out: give smaller shape ranges, or --no-verify"
    return f"trtmend itself failed on this model ({type(fault).__name__}: {fault}); --verbose shows where"


def _has_content(report: Report) -> bool:
    return any(
        part.findings or any(step.status != NOT_RUN or step.message for step in part.steps.values())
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
