"""Finds the first tensor of the user's model in which a candidate parts from it. Tensors are matched by name."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx

from trtmend.analysis.ranges import value_at
from trtmend.model import dims
from trtmend.model.exporter import RULE_KEY
from trtmend.model.graph import Graph, Tensor
from trtmend.model.types import Feed
from trtmend.options import EVERY
from trtmend.results import Divergence, OutputComparison
from trtmend.verify.original import Original
from trtmend.verify.running.contender import Contender
from trtmend.verify.running.failures import RunFailed
from trtmend.verify.verdict.metrics import is_float, is_number
from trtmend.verify.verdict.tolerance import RTOL, Standard

MAX_TRACED_ELEMENTS = 128 << 20  # in one run
_UNMEASURED_STEPS = 16  # epsilons that an inner tensor may be off in 16 bits
ASSUMED_LENGTH = 1024  # of an axis whose length is not known


def first_divergence(original: Original, contender: Contender, feed: Feed) -> Divergence | None:
    graph = original.subject.graph
    inner = [tensor for node in graph.nodes for tensor in node.outputs if tensor.name]
    for tensors in in_batches(graph, inner, feed, MAX_TRACED_ELEMENTS):
        try:
            actual = contender.trace(feed, [tensor.name for tensor in tensors])
            expected = original.trace(feed, actual) if actual else {}
        except RunFailed:
            return None
        for tensor in (tensor for tensor in tensors if tensor.name in expected and tensor.producer):
            if not compare_inner(original, tensor, expected[tensor.name], actual[tensor.name]):
                return _at(tensor)
    return None


def compare_inner(original: Original, tensor: Tensor, expected: np.ndarray, actual: np.ndarray) -> OutputComparison:
    # Repairs and lower precision change the types of inner tensors.
    if is_number(expected) and is_number(actual) and is_float(expected) == is_float(actual):
        actual = actual.astype(expected.dtype, copy=False)
    lineage = original.lineage(tensor)
    epsilon = max(map(original.epsilon_of, original.outputs))
    standard = Standard(lineage, epsilon, share=max(RTOL, _UNMEASURED_STEPS * max(epsilon, lineage.epsilon)))
    if is_float(expected):
        standard = standard.with_flags(EVERY, expected, original.options)
    return standard.compare(tensor.name, expected, actual)


def _at(tensor: Tensor) -> Divergence:
    assert tensor.producer
    return Divergence(tensor=tensor.name, node=tensor.producer.origin.name, op=tensor.producer.op, rule=None)


def failing_node(graph: Graph, name: str) -> Divergence | None:
    """The user's node that a candidate's node stands for. A rule's nodes are named `NODE/Op`."""
    nodes = {node.origin.name: node for node in graph.walk()}
    while name and name not in nodes:
        name = name.rpartition("/")[0]
    outputs = [tensor for tensor in nodes[name].outputs if tensor.name] if name else []
    return _at(outputs[0]) if outputs else None


def as_in_candidate(found: Divergence, candidate: onnx.GraphProto) -> Divergence:
    """With the candidate's node for that tensor, and the rule that made it."""
    for node in candidate.node:
        if found.tensor in node.output:
            rule = next((entry.value for entry in node.metadata_props if entry.key == RULE_KEY), None)
            return replace(found, node=node.name or found.tensor, op=node.op_type, rule=rule)
    return found


def in_batches(graph: Graph, tensors: list[Tensor], feed: Feed, most_elements: int) -> Iterator[list[Tensor]]:
    sizes = {
        symbol: size
        for tensor in graph.inputs
        if tensor.name in feed
        for dim, size in zip(tensor.shape or (), feed[tensor.name].shape, strict=False)
        for symbol in dims.symbols(dim)
    }
    batch: list[Tensor] = []
    elements = 0
    for tensor in tensors:
        batch.append(tensor)
        size = math.prod(value_at(dim, sizes) or ASSUMED_LENGTH for dim in tensor.shape or ())
        is_known = all(value_at(dim, sizes) is not None for dim in tensor.shape or ())
        elements += size if is_known else min(size, ASSUMED_LENGTH**2)
        if elements > most_elements:
            yield batch
            batch, elements = [], 0
    if batch:
        yield batch
