"""Checks an output that shows nothing through the tensors that it is made from.

That holds only if the candidate makes it from them by the same nodes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from trtmend.model import types
from trtmend.model.exporter import attribute_of
from trtmend.model.graph import Node, Tensor, needed_for
from trtmend.results import FAILED, NOT_RUN, PASSED, OutputComparison
from trtmend.verify.divergence import compare_inner
from trtmend.verify.feeds.trials import Trial
from trtmend.verify.original import Original
from trtmend.verify.running.contender import Contender
from trtmend.verify.running.failures import RunFailed
from trtmend.verify.verdict.evidence import Evidence
from trtmend.verify.verdict.lineage import Passed
from trtmend.verify.verdict.metrics import finite
from trtmend.verify.verdict.tolerance import BLUR

MAX_NODES = 64  # how far back from the output


def through_makings(
    original: Original, contender: Contender, trials: Sequence[Trial], output: OutputComparison
) -> OutputComparison:
    """`output` is unchecked. The result is too, unless its makings settle the matter."""
    name = original.output_of(output.name)
    last = original.outputs[name]
    nodes = needed_for(original.subject.graph.nodes, [last])[-MAX_NODES:]
    inner = {t.name: t for node in nodes for t in node.outputs if t.name and t is not last and _varies(original, t)}
    try:
        actual = [contender.trace(trial.feed(), inner) for trial in trials]
        expected = [original.trace(trial.feed(), found) for trial, found in zip(trials, actual, strict=True) if found]
    except RunFailed:
        return output
    evidence: dict[str, Evidence] = defaultdict(Evidence)
    for key, array in (item for arrays in expected for item in arrays.items()):
        evidence[key].add(array)
    telling = {key for key, each in evidence.items() if not each.lack()}
    makings = _makings(original, name, telling) if len(expected) == len(trials) else None
    if makings is None:
        return output
    excess = 0.0
    for tensor in makings:
        for trial, old, new in zip(trials, expected, actual, strict=True):
            found = compare_inner(original, tensor, old[tensor.name], new.get(tensor.name, np.zeros(0)))
            excess = max(excess, found.excess)
            if not found:
                # No noise is measured here, so only a gross difference is a fault for certain.
                is_gross = not found.histogram or found.max_abs_error > BLUR * finite(old[tensor.name]).std()
                message = f"{output.message}, and it is made from '{tensor.name}', which differs: {found.message}"
                status = FAILED if is_gross or original.is_lowered else NOT_RUN
                return replace(output, status=status, message=message, feed=trial.label, excess=excess)
    sources = ", ".join(f"'{tensor.name}'" for tensor in makings[:3]) or "the inputs"
    message = f"{output.message}, but the same nodes make it from {sources}, which agree"
    return replace(output, status=PASSED, message=message, excess=excess)


def _varies(original: Original, tensor: Tensor) -> bool:
    return Passed.VALUES in original.lineage(tensor)


def _makings(original: Original, output: str, telling: Collection[str]) -> list[Tensor] | None:
    """The telling tensors nearest to the output. None if the candidate does something else with them."""
    other = (original.other or original.subject).graph
    theirs = dict(zip((info.name for info in other.declared_outputs), other.outputs, strict=True))
    pending, seen, found = [(original.outputs[output], theirs[output])], set(), []
    while pending:
        if (pair := pending.pop()) in seen:
            continue
        seen.add(pair)
        ours, twins = list(_copies(pair[0])), list(_copies(pair[1]))
        shared = [t for t in ours if t.name in telling and any(twin.name == t.name for twin in twins)]
        old, new = ours[-1], twins[-1]
        if shared:
            found.append(shared[0])
        elif old.producer and new.producer and _is_same_node(old, new):
            pending += zip(old.producer.reads(), new.producer.reads(), strict=True)
        elif not _is_same_source(old, new):
            return None
    return list(dict.fromkeys(found))


def _copies(tensor: Tensor) -> Iterator[Tensor]:
    """It, and what it is a copy of, also in another float type."""
    yield tensor
    node = tensor.producer
    if node and (
        node.kind == "Identity" or (node.kind == "Cast" and {node.inputs[0].dtype, tensor.dtype} <= types.FLOATS)
    ):
        yield from _copies(node.inputs[0])


def _is_same_node(old: Tensor, new: Tensor) -> bool:
    def description(tensor: Tensor, node: Node | None) -> object:
        assert node
        given = {entry.name: entry for entry in node.proto.attribute} if node.proto else {}
        attributes = {key: given.get(key) if key in node.bodies else attribute_of(node, key) for key in node.attrs}
        return node.kind, node.outputs.index(tensor), [bool(t.name) for t in node.inputs], len(node.reads()), attributes

    return description(old, old.producer) == description(new, new.producer)


def _is_same_source(old: Tensor, new: Tensor) -> bool:
    if old.constant is not None and new.constant is not None:
        return np.array_equal(old.constant.astype(new.constant.dtype), new.constant)
    return old.is_input and new.is_input and old.name == new.name
