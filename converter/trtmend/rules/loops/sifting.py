"""A Loop that lists the places in a stretch that pass a test, as EmbeddingBag's `padding_idx` is exported."""

from __future__ import annotations

from dataclasses import dataclass

from trtmend.analysis.conditionals import branch_result, unwrapped
from trtmend.analysis.values import single_element
from trtmend.model.graph import Node, Tensor, needed_for
from trtmend.rewriting.exits import Declined


@dataclass(frozen=True)
class Sifting:
    """[place for place in range(start, end) if passes]"""

    place: Tensor
    start: Tensor
    end: Tensor
    passes: Tensor
    test: list[Node]  # what computes `passes` from the place
    indexed: Tensor  # the test gathers from this, so a place lies within its first axis
    result: Tensor


def sifting_of(loop: Node) -> Sifting:
    body = loop.bodies["body"]
    if loop.input(0) or len(loop.inputs) != 4 or len(loop.outputs) != 2:
        raise Declined("it holds a Loop that does not sift places")
    (start, empty), (place, listed), (more, following, longer) = loop.inputs[2:], body.inputs[2:], body.outputs
    [first, end], [later, limit] = _operands(loop.inputs[1], "Less", 2), _operands(more, "Less", 2)
    [counted, step], [passes] = _operands(following, "Add", 2), _operands(longer, "If", 1)
    [kept, added] = _operands(branch_result(longer, True), "Concat", 2)
    test = needed_for(body.nodes, [passes])
    gathers = [
        node for node in test if node.kind == "Gather" and node.inputs[1] is place and not node.attrs.get("axis")
    ]
    same = [
        (first, start),
        (later, following),
        (limit, end),
        (counted, place),
        (kept, listed),
        (_operands(added, "Reshape", 2)[0], place),
        (branch_result(longer, False), listed),
    ]
    step = step.producer.inputs[0] if step.producer and step.producer.kind == "CastLike" else step
    is_plain = place.shape == () and empty.static_shape == (0,) and single_element(step) == 1
    reads_more = any(not {listed, body.inputs[0]}.isdisjoint(node.reads()) for node in test)
    if not is_plain or reads_more or not gathers or any(unwrapped(x) is not unwrapped(y) for x, y in same):
        raise Declined("it holds a Loop that does not sift places")
    if gathers[0].inputs[0].producer in body.nodes or loop.outputs[0].consumers or loop.outputs[0].exits:
        raise Declined("it holds a Loop that does more than sift places")
    return Sifting(place, start, end, passes, test, gathers[0].inputs[0], loop.outputs[1])


def _operands(tensor: Tensor, kind: str, count: int) -> list[Tensor]:
    node = unwrapped(tensor).producer
    if node is None or node.kind != kind or len(node.inputs) != count:
        raise Declined("it holds a Loop that does not sift places")
    return list(node.inputs)
