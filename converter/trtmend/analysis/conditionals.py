"""Facts about If nodes."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.analysis.values import single_element
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.graph import Graph, Node, Tensor

BRANCHES = ("then_branch", "else_branch")
# Stands among the sources of every tensor that comes out of a run-time If.
CONDITIONAL = Tensor("(an If)")
MAX_CONDITION_DEPTH = 10

Facts = dict[Tensor, bool]


def condition_of(node: Node) -> Dim:
    return single_element(node.inputs[0])


def branch_name(condition: int) -> str:
    return "then_branch" if condition else "else_branch"


def possible_branches(node: Node, condition: int | None = None) -> list[Graph]:
    return [node.bodies[name] for name in (BRANCHES if condition is None else [branch_name(condition)])]


def branch_pairs(node: Node) -> list[tuple[Tensor, Tensor]]:
    return list(zip(*(branch.outputs for branch in possible_branches(node)), strict=True))


def unwrapped(tensor: Tensor) -> Tensor:
    """The tensor of which this is a mere copy."""
    while (node := tensor.producer) and node.kind in ("Identity", "Cast") and node.inputs[0].dtype == tensor.dtype:
        tensor = node.inputs[0]
    return tensor


def as_number(tensor: Tensor) -> Tensor:
    """For a single element, neither its rank nor the width of its integer type matters."""
    while node := (tensor := unwrapped(tensor)).producer:
        is_between_integers = node.kind == "Cast" and {node.inputs[0].dtype, tensor.dtype} <= {types.INT32, types.INT64}
        if not is_between_integers and node.kind not in ("Squeeze", "Unsqueeze", "Reshape"):
            break
        tensor = node.inputs[0]
    return tensor


def ways_to(flag: Tensor, wanted: bool, facts: Facts, depth: int = MAX_CONDITION_DEPTH) -> list[Facts]:
    """Each way in which `flag` can be `wanted`, as what then holds of the comparisons behind it."""
    flag = as_number(flag)
    node = flag.producer
    if flag.constant is not None or flag in facts:
        return [facts] if facts.get(flag, flag.constant) == wanted else []
    if node is None or not depth or node.kind not in ("Not", "And", "Or", "If"):
        return [facts | {flag: wanted}]
    if node.kind == "Not":
        return ways_to(node.inputs[0], not wanted, facts, depth - 1)
    found = []
    for first in (True, False):
        for known in ways_to(node.inputs[0], first, facts, depth - 1):
            if node.kind == "If":
                found += ways_to(branch_result(flag, first), wanted, known, depth - 1)
            elif first == (node.kind == "And"):
                found += ways_to(node.inputs[1], wanted, known, depth - 1)
            elif first == wanted:
                found.append(known)
    return found


def branch_result(result: Tensor, condition: bool) -> Tensor:
    node = result.inputs[0]
    return node.bodies[branch_name(condition)].outputs[node.outputs.index(result)]


def _sources(tensor: Tensor, facts: Facts) -> Iterator[Tensor]:
    """What an earlier If may have passed on as this tensor, given these facts."""
    node = (tensor := unwrapped(tensor)).producer
    if node is None or node.kind != "If" or tensor.shape is not None:
        yield tensor
        return
    for condition in (True, False):
        for known in ways_to(node.inputs[0], condition, facts):
            yield from _sources(branch_result(tensor, condition), known)


def alternatives(tensor: Tensor) -> Iterator[Tensor]:
    """The tensors that Ifs choose this one from."""
    node = (tensor := unwrapped(tensor)).producer
    if node is None or node.kind != "If" or not has_runtime_shape(tensor):
        yield tensor
        return
    for condition in (True, False):
        yield from alternatives(branch_result(tensor, condition))


def _shape_when_taken(node: Node, result: Tensor, condition: bool) -> tuple[Dim, ...] | None:
    """After a `break`, TorchScript passes on placeholders of another rank, which a later If then never picks."""
    if result.shape is not None:
        return result.shape
    shapes = {x.shape for known in ways_to(node.inputs[0], condition, {}) for x in _sources(result, known)}
    return shapes.pop() if len(shapes) == 1 else None


def join_branches(node: Node) -> None:
    condition = condition_of(node)
    for tensor, (then, otherwise) in zip(node.outputs, branch_pairs(node), strict=True):
        if isinstance(condition, int):
            tensor.take_facts(then if condition else otherwise)
            continue
        tensor.sources |= {CONDITIONAL}
        tensor.dtype, tensor.is_sequence, tensor.shape = then.dtype or otherwise.dtype, then.is_sequence, None
        first, second = _shape_when_taken(node, then, True), _shape_when_taken(node, otherwise, False)
        if first is not None and second is not None and len(first) == len(second):
            pairs = zip(first, second, strict=True)
            tensor.shape = tuple(a if a == b else dims.unknown("data") for a, b in pairs)


def deciding_inputs(tensor: Tensor) -> list[Tensor]:
    """The model inputs whose values reach a tensor."""
    return sorted((source for source in tensor.sources if source.is_input), key=lambda source: source.name)


def has_runtime_shape(tensor: Tensor) -> bool:
    return any(map(dims.follows_data, tensor.shape or ()))
