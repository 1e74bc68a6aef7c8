"""The same findings for programs, CI and people."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from trtmend.errors import UsageError
from trtmend.model.publishing import check_writable, data_path, write_text
from trtmend.results import Report

FORMATS = {"report": "json", "junit": "junit", "markdown": "markdown", "html": "html"}  # flag or keyword: module


def report_paths(options: Mapping[str, Any], arguments: Iterable[Any]) -> dict[str, Path]:
    """The reports that are asked for. None may take the place of another file of this run."""
    inputs = options.get("inputs")
    given = [*arguments, options.get("save_onnx"), *(inputs if isinstance(inputs, (list, tuple)) else [inputs])]
    taken = [Path(path) for path in given if isinstance(path, (str, os.PathLike))]
    paths = {name: Path(options[name]) for name in FORMATS if options.get(name)}
    for path in paths.values():
        check_writable(path, {*taken, *map(data_path, taken)})
        if path.resolve() in {other.resolve() for other in taken}:
            raise UsageError(f"'{path}' is given for two different files")
        taken.append(path)
    return paths


def write_reports(report: Report, paths: Mapping[str, Path]) -> None:
    for name, path in paths.items():
        write_text(path, importlib.import_module(f"{__name__}.{FORMATS[name]}").render(report))
