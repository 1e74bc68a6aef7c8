"""What the user asked for."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trtmend.model.files import Model
from trtmend.model.scratch import Scratch
from trtmend.model.source import Source
from trtmend.options import Options
from trtmend.targets import Target

SKIPPED = "skipped by --no-verify"


@dataclass(frozen=True)
class Job:
    source: Source
    options: Options
    backend: Target
    scratch: Scratch = field(default_factory=Scratch)  # only building and comparing need it open
    engine: Path | None = None  # where the engine must be written; without it, a build is only a trial

    @property
    def original(self) -> Model:
        return self.source.model

    def with_options(self, **changes: Any) -> Job:
        return replace(self, options=replace(self.options, **changes))
