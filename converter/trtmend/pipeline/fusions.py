"""Which attentions of a model did not become one kernel, and why."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.pipeline.draft import Draft
from trtmend.pipeline.tracing import Tracer
from trtmend.results import Unfused


def unfused_attentions(draft: Draft, tracer: Tracer) -> Iterator[Unfused]:
    yield from ()
