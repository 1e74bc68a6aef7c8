"""The command line of a script that writes tables into a page of the manual."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from pathlib import Path


def write_or_check(page: Path, updated: Callable[[], str], description: str | None) -> int:
    """Gives the exit code."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--check", action="store_true", help="write nothing, and exit 1 if the tables are out of date")
    if not parser.parse_args().check:
        page.write_text(updated(), encoding="utf-8")
    elif updated() != page.read_text(encoding="utf-8"):
        print(f"docs/{page.name} is out of date: run scripts/{parser.prog}", file=sys.stderr)
        return 1
    return 0
