"""The first stage: the rules, and then the lower precision if one is asked for."""

from __future__ import annotations

from dataclasses import replace

from trtmend.analysis.data_sizes import count_sizes
from trtmend.analysis.integer_work import integer_work
from trtmend.legality.backend import PLUGINS
from trtmend.pipeline.job import Job
from trtmend.pipeline.mend import Mended, mend
from trtmend.pipeline.outcome import Repair
from trtmend.pipeline.precision import in_lower_precision, opset_needed


def repair(job: Job, cautious: bool = False) -> tuple[Mended, Repair]:
    job.options.progress("Rewriting")
    mended = mend(job.original, job.options, job.backend, cautious, opset_needed(job))
    repaired = Repair(mended.model, mended.record, mended.findings, _plugin_notes(mended, job))
    if repaired.blockers:
        return mended, repaired
    work = integer_work(mended.graph, mended.profile.ranges)
    notes = [*repaired.notes, *work.notes]
    repaired = replace(repaired, notes=notes, integer_share=work.share, data_sizes=count_sizes(mended.graph))
    if job.options.precision:
        return mended, in_lower_precision(job, mended, repaired, cautious)
    return mended, repaired


def _plugin_notes(mended: Mended, job: Job) -> list[str]:
    if job.options.plugins == "auto":
        return ["--plugins auto chose none: no kernel has been timed against its native form yet."]
    if not mended.plugin_nodes:
        return []
    names = ", ".join(sorted({node.op for node in mended.plugin_nodes}))
    if not job.backend.has(PLUGINS):
        return [f"This {job.backend.title} takes no plugins, so its engine holds the native forms of {names}."]
    return [f"The engine holds the plugin kernels of {names}: call trtmend_plugins.register() before loading it."]
