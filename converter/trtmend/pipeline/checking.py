"""`check`: the stages with nothing written. What only a range can settle is tried again within one."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import replace

from trtmend.errors import ConversionError, MismatchError
from trtmend.pipeline.job import Job
from trtmend.pipeline.outcome import Outcome, last_of
from trtmend.pipeline.producing import Outputs, produce
from trtmend.pipeline.suggesting import within_found_ranges
from trtmend.results import FAILED


def check_model(job: Job) -> Iterator[Outcome]:
    outcome = last_of(produce(job, Outputs()))
    # No range excuses a rewrite that differs.
    may_need_ranges = (
        isinstance(outcome.error, (ConversionError, MismatchError)) and outcome.onnx_comparison.status != FAILED
    )
    if may_need_ranges and job.options.verify and outcome.draft and (found := within_found_ranges(outcome.draft)):
        again, flags = last_of(produce(found[0], Outputs())), found[1]
        if again.draft and not again.error:
            note = f"This holds within ranges that trtmend chose: {shlex.join(flags)}. With none, {outcome.error}"
            outcome = replace(again, draft=replace(again.draft.noting(note), suggested_flags=flags))
    yield outcome
    if outcome.error:
        raise outcome.error
