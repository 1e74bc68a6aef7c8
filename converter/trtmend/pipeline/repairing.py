"""The first stage: the rules, and then the lower precision if one is asked for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from trtmend.analysis.data_sizes import count_sizes
from trtmend.analysis.integer_work import integer_work
from trtmend.errors import ConversionError
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.job import Job
from trtmend.pipeline.mend import mend
from trtmend.pipeline.precision import in_lower_precision, opset_needed
from trtmend.rewriting.exits import NeedsOpset
from trtmend.targets.machines import PLUGIN_KERNELS


def repair(job: Job, cautious: bool = False) -> Draft:
    job.options.progress("Rewriting")
    if job.options.plugins == "auto" and job.engine and not job.backend.has(PLUGIN_KERNELS):
        note = f"--plugins auto chose none, as {job.backend} takes no plugins of ours."
        return repair(job.with_options(plugins="none"), cautious).noting(note)
    opset = opset_needed(job)
    while True:
        draft = _described(mend(job, cautious, opset))
        if draft.blockers or not job.options.precision:
            return draft
        try:
            return in_lower_precision(draft)
        except NeedsOpset as need:  # for a repair of what was lowered
            opset = need.version


def lowered(draft: Draft) -> Draft:
    """For a draft whose blockers TensorRT has overruled."""
    try:
        return in_lower_precision(draft)
    except NeedsOpset as need:
        raise ConversionError(f"the lower precision needs the model in opset {need.version}: export it so") from None


def _described(draft: Draft) -> Draft:
    draft = draft.noting(*draft.job.backend.notes, *_plugin_notes(draft))
    if draft.blockers:
        return draft
    work = integer_work(draft.graph, draft.profile.ranges)
    return replace(draft.noting(*work.notes), integer_share=work.share, data_sizes=count_sizes(draft.graph))


def _plugin_notes(draft: Draft) -> Iterator[str]:
    backend, names = draft.job.backend, ", ".join(sorted({node.op for node in draft.plugin_nodes}))
    if draft.job.options.plugins == "auto":
        yield (
            f"--plugins auto chose {names or 'none'}. It takes a kernel where the native form moves at least three"
            " times its bytes. That is an estimate from plans: no kernel has been timed."
        )
    if names and not backend.has(PLUGIN_KERNELS):
        yield f"{backend} takes no plugins of ours, so its engine holds the native forms of {names}."
    elif names:
        yield f"The engine holds the plugin kernels of {names}: call trtmend_plugins.register() before loading it."
