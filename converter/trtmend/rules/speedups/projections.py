"""The projections to queries, keys and values as one product."""

from __future__ import annotations

import collections

from trtmend.model import types
from trtmend.model.graph import Node, Tensor
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, speedup
from trtmend.targets.fusions import MERGED_PROJECTIONS


@speedup(
    "MatMul",
    action="merged with the other projections of its input",
    reason="TensorRT would merge these products itself, and then copy each part out in a launch of its own",
)
def merge_projections(site: Site) -> Outcome:
    """x · Q, x · K, x · V = Split(x · Concat(Q, K, V))"""
    b, x = site.b, site.inputs[0]
    group = [reader for reader in x.tensor.consumers if _projects_into_heads(reader, x.tensor)]
    if site.node not in group or len(group) != MERGED_PROJECTIONS or x.rank != 3 or x.tensor.static_shape:
        raise Declined("it is not one of three projections of a batch of sequences that varies in size")
    others = [node for node in group if node is not site.node]
    if not set(others) <= set(site.following):
        raise Declined("the others lie in another graph")
    if not _follows_an_attention(x.tensor):
        raise Declined("it is the first layer, where a Split costs a launch")
    weights = [node.inputs[1] for node in group]
    merged = b.make("Concat", weights, 1, {"axis": 1}).outputs[0]  # TensorRT folds it, so no weight is read here
    widths = [(weight.static_shape or ())[1] for weight in weights]
    product = x @ b.value(merged)
    if b.opset >= 13:
        parts = b.ops("Split", len(group), product, widths, axis=2)
    else:
        parts = b.ops("Split", len(group), product, split=widths, axis=2)
    return Replacement({node.outputs[0]: part for node, part in zip(group, parts, strict=True)}, absorbed=others)


def _projects_into_heads(node: Node, x: Tensor) -> bool:
    if node.kind != "MatMul" or node.made_by or node.inputs[0] is not x or x.dtype not in types.FLOATS:
        return False
    weight, readers = node.inputs[1], node.outputs[0].consumers
    if [reader.kind for reader in readers] == ["Add"]:
        readers = readers[0].outputs[0].consumers
    splits_heads = {reader.kind for reader in readers} - {"Shape"} == {"Reshape"}
    return splits_heads and weight.stored is not None and weight.rank == 2


def _follows_an_attention(x: Tensor) -> bool:
    seen, pending = {x}, collections.deque([x])
    while pending:
        node = pending.popleft().producer
        if node and node.kind == "Softmax":
            return True
        fresh = [tensor for tensor in (node.inputs if node else ()) if tensor.sources and tensor not in seen]
        seen.update(fresh)
        pending += fresh
    return False
