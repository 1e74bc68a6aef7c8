"""Before a model is refused: is it valid at all, and does TensorRT take it as it is? Then the refusal itself."""

from __future__ import annotations

from dataclasses import replace

from trtmend.analysis.analysed import Analysed
from trtmend.engine import backends
from trtmend.errors import ConversionError, LengthNeededError, TrtmendError
from trtmend.legality import invalid
from trtmend.legality.data_sizes import UNBOUNDED_SIZE
from trtmend.pipeline.building import accepted_as_it_is
from trtmend.pipeline.draft import Draft
from trtmend.results import FAILED, Step
from trtmend.rewriting.journal import finding

_AS_IT_IS = "left as it is, like the whole model: this TensorRT builds it untouched"


def is_refused(draft: Draft) -> bool:
    return bool(draft.blockers) or draft.build.status == FAILED


def reconsidered(draft: Draft) -> Draft:
    """The untouched model if that builds, else this draft with the true cause."""
    return _untouched(draft) or _blaming_what_is_invalid(draft)


def _untouched(draft: Draft) -> Draft | None:
    """Not where a node is known to be misread, or where the user has asked for a change."""
    job, options = draft.job, draft.job.options
    asks_for_change = options.fixed or options.pad_outputs or options.precision or draft.plugin_nodes or options.rules
    is_tried = draft.build.status == FAILED and draft.model is job.original
    if asks_for_change or is_tried or backends.why_cannot_build(job.backend):
        return None
    if draft.record.types or draft.record.renamed or any(found.miscomputes for found in draft.findings):
        return None
    findings = [replace(found, status="kept", action=_AS_IT_IS, rule=None, after=()) for found in draft.findings]
    return accepted_as_it_is(draft.untouched(job.engine).finding(findings))


def _blaming_what_is_invalid(draft: Draft) -> Draft:
    """TensorRT's complaints about such a model only mislead."""
    blockers = [blocker for blocker in draft.blockers if blocker.code in invalid.CODES]
    if not blockers:
        repaired = {(found.node, found.scope) for found in draft.findings if found.status == "fixed"}
        blamed = {(blocker.node, blocker.scope) for blocker in draft.blockers}
        graph = Analysed.of(draft.job.source).analyse().graph
        places = ((node, (node.origin.name, node.origin.scope)) for node in graph.walk() if not node.domain)
        suspects = (node for node, place in places if place in blamed or not (place[1] or place in repaired))
        found = ((node, invalid.thorough_problem(node)) for node in suspects)
        blockers = [finding(node, problem, "blocked", problem.advice) for node, problem in found if problem]
    if not blockers:
        return draft
    others = [found for found in draft.findings if found.status != "blocked"]
    return replace(draft, findings=[*others, *blockers], build=Step(message="the model is invalid"))


def refusal(draft: Draft) -> TrtmendError:
    if not draft.blockers:
        return ConversionError(f"the build failed: {draft.build.message}")
    [first, *others] = draft.blockers
    more = f" (and {len(others)} more)" if others else ""
    text = f"{first.op} '{first.node}'{more}: {first.cause}. {first.action}"
    if all(blocker.code == UNBOUNDED_SIZE.name for blocker in draft.blockers):
        return LengthNeededError(text)
    return ConversionError(f"cannot convert {text}")
