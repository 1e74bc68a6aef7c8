"""Cuts a failing sample down, for as long as it fails in the same way."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from dataclasses import replace

import onnx
from onnx import helper

from trtmend.model.storage import graphs_in
from trtmend_models.fuzzing.judging import Checks, Verdict, judge
from trtmend_models.fuzzing.writer import Sample

SECONDS_TO_SHRINK = 30


def gist(cause: str) -> str:
    """A cause without its names and numbers, so that like ones can be counted together."""
    return re.sub(r"'[^']*'|(?<![a-z])\d+", "_", " ".join(cause.split()))[:140]


def shrink(sample: Sample, verdict: Verdict, checks: Checks) -> tuple[Sample, Verdict]:
    deadline, has_shrunk = time.monotonic() + SECONDS_TO_SHRINK, True
    while has_shrunk:
        has_shrunk = False
        for model in _smaller(sample.model):
            if time.monotonic() > deadline:
                return sample, verdict
            candidate = replace(sample, model=model)
            found = judge(candidate, checks)
            if found.kind == verdict.kind and gist(found.cause)[:20] == gist(verdict.cause)[:20]:
                sample, verdict, has_shrunk = candidate, found, True
                break
    return sample, verdict


def _smaller(model: onnx.ModelProto) -> Iterator[onnx.ModelProto]:
    """The models that one edit makes of this one, the smallest first."""
    candidates = [*_with_one_output(model), *_with_a_node_bypassed(model)]
    for candidate in candidates:
        _remove_unused(candidate.graph)
    return (candidate for candidate in sorted(candidates, key=_weight) if _weight(candidate) < _weight(model))


def _weight(model: onnx.ModelProto) -> int:
    return sum(node.op_type != "Identity" for graph in graphs_in(model.graph) for node in graph.node)


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(model.SerializeToString())


def _with_one_output(model: onnx.ModelProto) -> Iterator[onnx.ModelProto]:
    for node in model.graph.node:
        candidate = _copy(model)
        del candidate.graph.output[:]
        candidate.graph.output.add(name=node.output[0])
        yield candidate


def _with_a_node_bypassed(model: onnx.ModelProto) -> Iterator[onnx.ModelProto]:
    for graph_number, graph in enumerate(graphs_in(model.graph)):
        for position, node in enumerate(graph.node):
            for stand_ins in _stand_ins(node):
                candidate = _copy(model)
                edited = list(graphs_in(candidate.graph))[graph_number]
                del edited.node[:]
                edited.node.extend([*graph.node[:position], *stand_ins, *graph.node[position + 1 :]])
                yield candidate


def _stand_ins(node: onnx.NodeProto) -> Iterator[list[onnx.NodeProto]]:
    def renaming(sources: list[str]) -> list[onnx.NodeProto]:
        return [helper.make_node("Identity", [old], [new]) for old, new in zip(sources, node.output, strict=False)]

    if node.op_type == "If":
        for branch in (attribute.g for attribute in node.attribute):
            yield [*branch.node, *renaming([info.name for info in branch.output])]
    elif node.op_type == "Loop":
        yield renaming(node.input[2:])
    elif node.op_type != "Identity":
        yield from (renaming([name]) for name in node.input[:2] if name)


def _remove_unused(graph: onnx.GraphProto) -> set[str]:
    """Returns the names that the graph reads."""
    needed = {info.name for info in graph.output}
    for position, node in reversed(list(enumerate(graph.node))):
        if needed.isdisjoint(node.output):
            del graph.node[position]
            continue
        needed.update(node.input)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                needed |= _remove_unused(attribute.g)
    for position, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name not in needed:
            del graph.initializer[position]
    return needed
