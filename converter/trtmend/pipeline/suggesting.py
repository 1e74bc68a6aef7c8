"""The shape flags that a command lacks: derived where the model settles them, and else found by trial."""

from __future__ import annotations

import shlex
from dataclasses import replace
from typing import TYPE_CHECKING

from trtmend.analysis.analysed import Analysed
from trtmend.analysis.conditionals import deciding_inputs
from trtmend.analysis.data_sizes import is_short, sizing_data
from trtmend.analysis.profiles import resolve_profile
from trtmend.analysis.relations import derived_sizes
from trtmend.errors import UsageError
from trtmend.legality.data_sizes import SHAPE_FROM_INPUT, UNBOUNDED_SIZE
from trtmend.model import dims, types
from trtmend.pipeline import attempts
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.job import Job
from trtmend.pipeline.machine import abilities

if TYPE_CHECKING:
    from trtmend.verify.feeds.searching import Found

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


def _found(draft: Draft) -> Found | None:
    from trtmend.verify.gate import Gate  # ONNX Runtime is slow to import

    job = draft.job
    can_parse = not abilities(job).why_not_built and draft.profile.missing and not draft.blockers
    size_inputs = [*(draft.size_inputs or (attempts.attempt(draft).unranged_inputs if can_parse else []))]
    size_inputs += float_size_inputs(draft)
    if not draft.profile.missing and not size_inputs:
        return None
    return Gate(job.source, None, draft.record, job.options, job.scratch).found_ranges(size_inputs)


def float_size_inputs(draft: Draft) -> list[str]:
    """Those that block the model only because their values have no range."""
    if not draft.blockers or any(blocker.code != SHAPE_FROM_INPUT.name for blocker in draft.blockers):
        return []
    sources = (x for node in draft.graph.walk() for root in sizing_data(node) for x in deciding_inputs(root))
    unranged = (x for x in sources if x.dtype in types.FLOATS and is_short(x) and x.name not in draft.profile.values)
    return list(dict.fromkeys(x.name for x in unranged))


def within_found_ranges(draft: Draft) -> tuple[Job, list[str]] | None:
    """The job with ranges that the original runs on, where it lacks some, and the flags for those."""
    found = _found(draft)
    if found is None or not found.is_tried:
        return None
    return replace(draft.job, options=found.added_to(draft.job.options)), found.flags


def with_suggested_flags(draft: Draft) -> tuple[Draft, bool]:
    """And whether the original has run with them."""
    found = _found(draft)
    flags, is_tried = (found.flags, found.is_tried) if found else ([], True)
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
