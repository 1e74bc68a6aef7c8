"""What every stage is given."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from trtmend.legality.backend import Backend
from trtmend.model.files import Model, Scratch
from trtmend.options import Options

SKIPPED = "skipped by --no-verify"


@dataclass(frozen=True)
class Job:
    original: Model
    options: Options
    backend: Backend
    scratch: Scratch
    engine: Path | None = None  # where the engine must be written; without it, a build is only a trial
