"""Facts about If nodes."""

from __future__ import annotations

from trtmend.analysis.values import single_element
from trtmend.model import dims
from trtmend.model.dims import Dim
from trtmend.model.graph import Graph, Node, Tensor

BRANCHES = ("then_branch", "else_branch")
# Stands among the sources of every tensor that comes out of a run-time If.
CONDITIONAL = Tensor("(an If)")


def condition_of(node: Node) -> Dim:
    return single_element(node.inputs[0])


def branch_name(condition: int) -> str:
    return "then_branch" if condition else "else_branch"


def possible_branches(node: Node, condition: int | None = None) -> list[Graph]:
    return [node.bodies[name] for name in (BRANCHES if condition is None else [branch_name(condition)])]


def branch_pairs(node: Node) -> list[tuple[Tensor, Tensor]]:
    return list(zip(*(branch.outputs for branch in possible_branches(node)), strict=True))


def join_branches(node: Node) -> None:
    condition = condition_of(node)
    for tensor, (then, otherwise) in zip(node.outputs, branch_pairs(node), strict=True):
        if isinstance(condition, int):
            tensor.take_facts(then if condition else otherwise)
            continue
        tensor.sources |= {CONDITIONAL}
        tensor.dtype, tensor.is_sequence, tensor.shape = then.dtype or otherwise.dtype, then.is_sequence, None
        if then.shape is not None and otherwise.shape is not None and then.rank == otherwise.rank:
            pairs = zip(then.shape, otherwise.shape, strict=True)
            tensor.shape = tuple(a if a == b else dims.unknown("data") for a, b in pairs)


def deciding_inputs(tensor: Tensor) -> list[Tensor]:
    """The model inputs whose values reach a tensor."""
    return sorted((source for source in tensor.sources if source.is_input), key=lambda source: source.name)


def has_runtime_shape(tensor: Tensor) -> bool:
    return any(map(dims.follows_data, tensor.shape or ()))
