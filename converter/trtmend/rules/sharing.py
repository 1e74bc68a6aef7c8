"""Computes once what several rules derive from the same tensors, such as a mask, or a size from data.

Each fence probably costs a wait for the host. And between recurrent layers, TensorRT-RTX fails with `ssa_validation`
on two equal chains of arithmetic on such a size.
"""

from __future__ import annotations

from collections.abc import Hashable

from trtmend.analysis.data_sizes import is_fence, is_short
from trtmend.analysis.extents import element_source
from trtmend.analysis.traits import Trait, has
from trtmend.model import dims
from trtmend.model.graph import Graph, Node, Tensor


def share_repeats(graph: Graph) -> None:
    first: dict[Hashable, Tensor] = {}
    for node in graph.nodes:
        [result, *others] = node.outputs
        if node.made_by and not (others or result.exits or node.bodies or node.domain or has(node, Trait.RANDOM)):
            earlier = first.setdefault(_meaning(node), result)
            if earlier is not result:
                result.replace_with(earlier)
    graph.remove_unused()


def _meaning(node: Node) -> Hashable:
    """Equal for nodes that give equal results."""
    result = node.outputs[0]
    if is_fence(result):
        return element_source(node.inputs[0], 0)
    reads_a_shape = node.op == "Gather" and (source := node.inputs[0].producer) is not None and source.kind == "Shape"
    if reads_a_shape and result.elements is not None and not result.shape and dims.follows_data(result.elements.item()):
        return result.elements.item()
    if not all(isinstance(value, (int, float, str, list)) for value in node.attrs.values()):
        return node
    return node.op, repr(node.attrs), node.marks, *map(_operand, node.inputs)


def _operand(tensor: Tensor) -> Hashable:
    if is_short(tensor) and tensor.constant is not None:
        return tensor.dtype, tensor.shape, tensor.constant.tobytes()
    return tensor
