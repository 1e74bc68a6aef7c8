"""Lowers the precision of a repaired graph as far as the gate allows, and says what stayed in float32."""

from __future__ import annotations

import fnmatch
import shlex
from collections.abc import Sequence
from dataclasses import replace

from trtmend.analysis.analysed import Analysed
from trtmend.errors import UsageError
from trtmend.model import storage, types
from trtmend.model.exporter import settle_names
from trtmend.model.graph import Node
from trtmend.model.record import Record
from trtmend.pipeline.covers import cover_for
from trtmend.pipeline.draft import Draft
from trtmend.pipeline.fusions import cost_of_keeping, fusable_attentions
from trtmend.pipeline.job import Job
from trtmend.pipeline.mend import mend_again
from trtmend.results import KeptNode, LowerPrecision
from trtmend.rules.precision.lowering import Kept, Lowering

BFLOAT16_OPSET = 22  # the first in which convolutions and pools take bfloat16
QUANTISED_OPSET = 19  # the first in which scales may be float16


def opset_needed(job: Job) -> int:
    """The rules run in it, so whatever that opset spells otherwise is held to the target too."""
    if job.options.precision == "bfloat16":
        return BFLOAT16_OPSET
    nodes = storage.nodes_in(job.original.proto) if job.options.precision else ()
    return QUANTISED_OPSET if any(node.op_type == "DequantizeLinear" for node in nodes) else 0


def in_lower_precision(draft: Draft) -> Draft:
    """Changes the draft's graph."""
    job, options = draft.job, draft.job.options
    options.progress(f"Converting to {options.precision}")
    settle_names(draft.graph)
    lowering = Lowering(draft.content, _record(draft), draft.profile.ranges, job.backend, draft.is_cautious)
    if all(node.op == "Cast" for node in lowering.nodes) and lowering.record.types == draft.record.types:
        return draft.noting("The model computes nothing in float32, so its precision stays.")
    asked = _asked_to_keep(_names(options.keep_fp32), lowering)
    if not options.verify:
        note = "With --no-verify no tensor was measured, so nothing shows that the lower precision is enough."
        return _lowered(draft.noting(note), lowering, asked, {})

    from trtmend.pipeline.precision_search import Search  # ONNX Runtime is slow to import

    search = Search(job, lowering)
    found = search.out_of_range()
    found |= search.needed_to_pass({**found, **asked})
    kept = lowering.completed({**found, **asked})
    draft = draft.noting(*filter(None, [search.overflow_note(kept)]))
    search.gate.rest()
    return _lowered(replace(draft, gate=search.gate, twin=search.twin_of(kept)), lowering, asked, found)


def _lowered(draft: Draft, lowering: Lowering, asked: Kept, found: Kept) -> Draft:
    kept, record = lowering.completed({**found, **asked}), lowering.record
    searched = [node for node in found if node not in lowering.fixed]
    summary = LowerPrecision(
        dtype=types.name(lowering.dtype),
        share=lowering.share(kept),
        kept=tuple(KeptNode(node=node.label, op=node.op, reason=kept[node]) for node in lowering.nodes if node in kept),
        repeat_flag=_repeat_flag(_names(draft.job.options.keep_fp32), searched),
    )
    draft = draft.noting(
        *filter(None, [cost_of_keeping(fusable_attentions(lowering.nodes), kept, draft.profile.ranges)])
    )
    retyped = lowering.apply(kept)
    content = Analysed(draft.graph, cover_for(draft.job, draft.content.opset, record))
    return mend_again(replace(draft, content=content, record=record, precision=summary), retyped)


def _record(draft: Draft) -> Record:
    graph, record, options = draft.graph, draft.record, draft.job.options
    precision, half_io = options.precision or "", options.half_io
    floats = [tensor.name for tensor in graph.inputs if tensor.dtype == types.FLOAT and tensor.default is None]
    floats += [
        info.name for info, t in zip(graph.declared_outputs, graph.outputs, strict=True) if t.dtype == types.FLOAT
    ]
    lowered = (
        floats if half_io is True else _matching("--half-io", _names(half_io or ()), floats, "float input or output")
    )
    changes = {name: {"from": record.types.get(name, {}).get("from", "float"), "to": precision} for name in lowered}
    return replace(record, precision=precision, types=record.types | changes)


def _names(given: str | Sequence[str]) -> Sequence[str]:
    return [name.strip() for name in given.split(",")] if isinstance(given, str) else given


def _matching(flag: str, patterns: Sequence[str], names: Sequence[str], what: str) -> list[str]:
    known, found = dict.fromkeys(names), []
    for pattern in patterns:
        matches = [pattern] if pattern in known else [name for name in known if fnmatch.fnmatchcase(name, pattern)]
        if not matches:
            raise UsageError(f"{flag} '{pattern}' matches no {what}")
        found += matches
    return found


def _asked_to_keep(patterns: Sequence[str], lowering: Lowering) -> Kept:
    """The name or operator of a node that was rewritten stands for all that was made of it."""
    if not patterns:
        return {}
    labels = {node: {node.label, node.op, node.origin.name, node.origin.op} for node in lowering.subject.graph.walk()}
    matched = set(
        _matching("--keep-fp32", patterns, [n for names in labels.values() for n in names], "node or operator")
    )
    return {node: "--keep-fp32 asks for it" for node in lowering.nodes if not matched.isdisjoint(labels[node])}


def _repeat_flag(asked: Sequence[str], found: Sequence[Node]) -> str:
    names = [*asked, *(node.label.replace(",", "?") for node in found)]
    return f"--keep-fp32 {shlex.quote(','.join(names))}" if found else ""
