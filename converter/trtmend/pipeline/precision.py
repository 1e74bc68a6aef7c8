"""Lowers the precision of a repaired model as far as the gate allows, and says what stayed in float32."""

from __future__ import annotations

import fnmatch
import shlex
from collections.abc import Sequence
from dataclasses import replace

from trtmend.analysis.analysed import Analysed
from trtmend.analysis.profiles import resolve_profile
from trtmend.errors import UsageError
from trtmend.model import storage, types
from trtmend.model.graph import Graph, Node
from trtmend.model.record import Record
from trtmend.options import Options
from trtmend.pipeline.job import Job
from trtmend.pipeline.mend import Mended
from trtmend.pipeline.outcome import Repair
from trtmend.results import KeptNode, LowerPrecision
from trtmend.rules.precision.lowering import Kept, Lowering

BFLOAT16_OPSET = 22  # the first in which convolutions and pools take bfloat16
QUANTISED_OPSET = 19  # the first in which scales may be float16


def opset_needed(job: Job) -> int:
    if job.options.precision == "bfloat16":
        return BFLOAT16_OPSET
    nodes = storage.nodes_in(job.original.proto) if job.options.precision else ()
    return QUANTISED_OPSET if any(node.op_type == "DequantizeLinear" for node in nodes) else 0


def in_lower_precision(job: Job, mended: Mended, repair: Repair, cautious: bool) -> Repair:
    options = job.options
    options.progress(f"Converting to {options.precision}")
    subject = Analysed(repair.model)
    ranges = resolve_profile(subject.graph, _at_opt_shapes(mended), Record()).ranges
    lowering = Lowering(subject.analyse(), _record(job, subject.graph, repair.record), ranges, cautious)
    if all(node.op == "Cast" for node in lowering.nodes) and lowering.record.types == repair.record.types:
        return replace(repair, notes=[*repair.notes, "The model computes nothing in float32, so its precision stays."])

    asked = _asked_to_keep(_names(options.keep_fp32), lowering, mended)
    if not options.verify:
        note = "With --no-verify no tensor was measured, so nothing shows that the lower precision is enough."
        return _lowered(replace(repair, notes=[*repair.notes, note]), lowering, asked, {}, options)
    from trtmend.pipeline.precision_search import Search  # ONNX Runtime is slow to import

    search = Search(job, lowering)
    found = search.out_of_range()
    found |= search.needed_to_pass({**found, **asked})
    notes = [*repair.notes, *filter(None, [search.overflow_note(lowering.completed({**found, **asked}))])]
    return _lowered(replace(repair, notes=notes, gate=search.gate), lowering, asked, found, options)


def _lowered(repair: Repair, lowering: Lowering, asked: Kept, found: Kept, options: Options) -> Repair:
    kept = lowering.completed({**found, **asked})
    summary = LowerPrecision(
        dtype=types.name(lowering.dtype),
        share=lowering.share(kept),
        kept=tuple(KeptNode(node=n.origin.name, op=n.op, reason=kept[n]) for n in lowering.nodes if n in kept),
        repeat_flag=_repeat_flag(_names(options.keep_fp32), [node for node in found if node not in lowering.fixed]),
    )
    return replace(repair, model=lowering.model(kept), record=lowering.record, precision=summary)


def _at_opt_shapes(mended: Mended) -> Options:
    """Those at which the work is counted."""
    profile = (mended.profile.parts or [mended.profile])[0]
    shapes = {name: triple["opt"] for name, triple in profile.shapes.items()}
    return Options(shapes=shapes)


def _record(job: Job, graph: Graph, record: Record) -> Record:
    precision = job.options.precision or ""
    floats = [tensor.name for tensor in graph.inputs if tensor.dtype == types.FLOAT and tensor.default is None]
    floats += [info.name for info in graph.declared_outputs if info.type.tensor_type.elem_type == types.FLOAT]
    half_io = job.options.half_io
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


def _asked_to_keep(patterns: Sequence[str], lowering: Lowering, mended: Mended) -> Kept:
    """The name or operator of a node that was rewritten stands for all that was made of it."""
    if not patterns:
        return {}
    made = mended.export().nodes
    labels = {
        node: {node.origin.name, node.op, *([source.origin.name, source.origin.op] if source else [])}
        for node in lowering.subject.graph.walk()
        for source in [made.get(node.origin.name)]
    }
    matched = set(
        _matching("--keep-fp32", patterns, [n for names in labels.values() for n in names], "node or operator")
    )
    return {node: "--keep-fp32 asks for it" for node in lowering.nodes if not matched.isdisjoint(labels[node])}


def _repeat_flag(asked: Sequence[str], found: Sequence[Node]) -> str:
    names = [*asked, *(node.origin.name.replace(",", "?") for node in found)]
    return f"--keep-fp32 {shlex.quote(','.join(names))}" if found else ""
