"""Lowers the precision of a repaired model."""

from __future__ import annotations

from dataclasses import replace

from trtmend.pipeline.job import Job
from trtmend.pipeline.mend import Mended
from trtmend.pipeline.outcome import Repair
from trtmend.rules.precision import lower_precision


def in_lower_precision(job: Job, mended: Mended, repair: Repair) -> Repair:
    job.options.progress(f"Converting to {job.options.precision}")
    record = replace(repair.record, precision=job.options.precision)
    return replace(repair, model=lower_precision(repair.model, record), record=record)
