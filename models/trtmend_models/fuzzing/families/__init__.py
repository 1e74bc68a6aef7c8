"""One generator to a file. Each has `generate(g: Writer) -> None`, which declares inputs, nodes and outputs."""

from __future__ import annotations

import importlib
import pkgutil

from trtmend_models.fuzzing.writer import Sample, Writer

NAMES = sorted(module.name for module in pkgutil.iter_modules(__path__))


def sample_of(family: str, seed: int) -> Sample:
    writer = Writer(f"{family}/{seed}")
    importlib.import_module(f"{__name__}.{family}").generate(writer)
    return writer.sample()
