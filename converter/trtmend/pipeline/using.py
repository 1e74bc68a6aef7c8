"""Runs an engine on saved inputs."""

from __future__ import annotations

from pathlib import Path

from trtmend.engine import running
from trtmend.engine.loading import EngineFiles
from trtmend.errors import UsageError
from trtmend.model.publishing import check_writable
from trtmend.model.types import Feed
from trtmend.verify.feeds import saved


def run_engine(engine: Path, inputs: Path | None, output: Path, backend: str) -> Feed:
    """The outputs, which are also written."""
    runtime = EngineFiles.of(engine).runtime(backend)
    check_writable(output, {engine, inputs or engine})
    with running.opened(runtime, engine) as opened:
        feeds = [feed for _, feed in saved.read_feeds(inputs, opened.input_names)] if inputs else [{}]
        if len(feeds) > 1:
            raise UsageError(f"'{inputs}' holds {len(feeds)} sets of inputs, and run takes one")
        outputs = opened.run(dict(feeds[0]))
    saved.save_feed(output, outputs)
    return outputs
