"""The rules alone: nothing is built, run or verified."""

from __future__ import annotations

from typing import Any

import onnx

from trtmend.model.files import Model
from trtmend.model.source import Source
from trtmend.options import Options
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.job import Job
from trtmend.pipeline.repairing import repair
from trtmend.targets import Target


def repaired_for(backend: str, model: onnx.ModelProto, cautious: bool = False, **options: Any) -> Draft:
    """`backend` is spelt as --backend, and `options` are the library's."""
    settings = Options.of(options | {"verify": False})
    return repair(Job(Source(Model(model), is_shared=False), settings, Target.named(backend)), cautious)
