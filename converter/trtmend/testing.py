"""For test suites of export pipelines."""

from __future__ import annotations

import io
from typing import Any

from rich.console import Console

from trtmend.api import convert
from trtmend.errors import ConversionError, MismatchError
from trtmend.report import terminal
from trtmend.results import Report

__all__ = ["assert_converts"]


def assert_converts(model: Any, **options: Any) -> Report:
    """Fail, with the report as the message, unless the model converts and is shown to keep its outputs.

    A model without a reference fails too; pass `verify=False` to accept a build alone.
    """
    __tracebackhide__ = True
    try:
        report = convert(model, **options)
    except (ConversionError, MismatchError) as error:
        assert error.report is not None
        raise AssertionError(f"{error}\n\n{_as_text(error.report)}") from None
    if options.get("verify", True) and any(
        not any(step.vouches_for_the_result for step in part.comparisons) for part in report.variants or [report]
    ):
        raise AssertionError(f"the model builds, but its outputs could not be compared\n\n{_as_text(report)}")
    return report


def _as_text(report: Report) -> str:
    text = io.StringIO()
    terminal.show(report, Console(file=text, width=120, soft_wrap=True, color_system=None), verbose=False)
    return text.getvalue()
