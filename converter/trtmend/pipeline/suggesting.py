"""The shape flags that a command lacks: derived where the model settles them, and else found by trial."""

from __future__ import annotations

import shlex
from dataclasses import replace

from trtmend.analysis.analysed import Analysed
from trtmend.analysis.profiles import resolve_profile
from trtmend.analysis.relations import derived_sizes
from trtmend.errors import UsageError
from trtmend.legality.data_sizes import UNBOUNDED_SIZE
from trtmend.model import dims
from trtmend.pipeline import attempts
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.job import Job
from trtmend.pipeline.machine import abilities

USUAL_MAX_LENGTH = 4096


def with_derived_sizes(draft: Draft) -> tuple[Job, str] | None:
    """The job with ranges for sizes that follow from the given ones, and a note on them."""
    job = draft.job
    if not draft.profile.missing or not (draft.profile.ranges.sizes or job.engine):
        return None
    subject = Analysed.of(job.source)
    ranged = resolve_profile(subject.graph, job.options, draft.record).ranges.sizes
    relations = derived_sizes(subject.analyse().graph, {*job.options.dims, *(symbol.name for symbol in ranged)})
    derived = {
        symbol.name: formula if isinstance(formula, int) else str(formula)
        for symbol, formula in relations.items()
        if dims.symbols(formula) <= ranged.keys()
    }
    note = f"The model settles these sizes: {', '.join(f'{name}={size}' for name, size in derived.items())}."
    return (job.with_options(dims={**derived, **job.options.dims}), note) if derived else None


def with_suggested_flags(draft: Draft) -> tuple[Draft, bool]:
    """And whether the original has run with them."""
    from trtmend.verify.gate import Gate  # ONNX Runtime is slow to import

    job, flags, is_tried = draft.job, [], True
    can_parse = not abilities(job).why_not_built and (draft.profile.missing or draft.size_inputs)
    size_inputs = draft.size_inputs or (attempts.attempt(draft).unranged_inputs if can_parse else [])
    if draft.profile.missing or size_inputs:
        found = Gate(job.source, None, draft.record, job.options, job.scratch).found_ranges(size_inputs)
        flags, is_tried = found.flags, found.is_tried
    flags += [word for x in draft.profile.missing if x.shape is None for word in ("--shapes", f"{x.name}:1x8")]
    if any(blocker.code == UNBOUNDED_SIZE.name for blocker in draft.blockers):
        flags += ["--max-length", str(USUAL_MAX_LENGTH)]
    return replace(draft, suggested_flags=flags), is_tried and all(x.shape is not None for x in draft.profile.missing)


def ranges_needed(draft: Draft, is_tried: bool) -> UsageError:
    names = [f"'{tensor.name}' {list(tensor.shape or ['...'])}" for tensor in draft.profile.missing]
    names += [f"the values of '{name}', which set sizes" for name in draft.size_inputs]
    listed = ", ".join(names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} more inputs"])
    how = "the model runs on these" if is_tried else "no sizes were found that it runs on"
    flags = shlex.join(draft.suggested_flags)
    return UsageError(f"an engine needs shape ranges for {listed}; {how}, so put your own sizes into: {flags}")
