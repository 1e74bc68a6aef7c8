"""The same findings for programs, CI and people."""

from __future__ import annotations

import importlib
from pathlib import Path

from trtmend.model.files import write_text
from trtmend.results import Report

FORMATS = {"report": "json", "junit": "junit", "markdown": "markdown", "html": "html"}  # flag: module


def write_report(report: Report, flag: str, path: Path) -> None:
    write_text(path, importlib.import_module(f"{__name__}.{FORMATS[flag]}").render(report))
