"""Recognises operations that exporters spell as several nodes."""

from __future__ import annotations

from trtmend.analysis.values import integers, is_given
from trtmend.model.graph import Node, Tensor

_MULTIPLIES = ("Mul", "trtmend::BroadcastMul")


def _made_by(tensor: Tensor, *kinds: str) -> Node | None:
    return tensor.producer if tensor.producer and tensor.producer.kind in kinds else None


def _is_last_axis(axes: list[int] | None, tensor: Tensor) -> bool:
    return bool(tensor.rank) and axes in ([-1], [(tensor.rank or 0) - 1])


def _through_last_axis(tensor: Tensor, op: str) -> Tensor:
    node = _made_by(tensor, op)
    wider = node and max(tensor, node.inputs[0], key=lambda each: each.rank or 0)
    return node.inputs[0] if node and wider and _is_last_axis(integers(node, 1, "axes"), wider) else tensor


def _component(tensor: Tensor) -> tuple[Tensor, int] | None:
    """The complex tensor of which this is the real (0) or imaginary (1) part."""
    tensor = _through_last_axis(tensor, "Squeeze")
    node = _made_by(tensor, "Split", "Slice", "Gather")
    if node is None or (node.inputs[0].shape or ())[-1:] != (2,):
        return None
    whole = node.inputs[0]
    if node.op == "Slice":
        starts = integers(node, 1)
        one_step = not is_given(node, 4) or integers(node, 4) == [1]
        takes_one = _is_last_axis(integers(node, 3), whole) and (tensor.shape or ())[-1:] == (1,) and one_step
        return (whole, starts[0] % 2) if takes_one and starts and -2 <= starts[0] < 2 else None
    if not _is_last_axis([node.attrs.get("axis", 0)], whole):
        return None
    if node.op == "Split":
        halves = [(part.shape or ())[-1:] for part in node.outputs] == [(1,), (1,)]
        return (whole, node.outputs.index(tensor)) if halves else None
    index = integers(node, 1)
    return (whole, index[0] % 2) if index and len(index) == 1 and (node.inputs[1].rank or 0) <= 1 else None


def complex_product(concat: Node) -> tuple[Tensor, Tensor] | None:
    """The two factors, if this Concat joins ac - bd and ad + bc along a trailing real/imaginary axis."""
    if len(concat.inputs) != 2 or not _is_last_axis([concat.attrs.get("axis", 1)], concat.outputs[0]):
        return None
    real, imaginary = (
        _made_by(_through_last_axis(t, "Unsqueeze"), op) for t, op in zip(concat.inputs, ("Sub", "Add"), strict=True)
    )
    products = [_made_by(term, *_MULTIPLIES) for node in (real, imaginary) if node for term in node.inputs]
    factors = [factor for product in products if product for factor in product.inputs]
    terms = [frozenset(map(_component, product.inputs)) for product in products if product]
    wholes = sorted({part[0] for term in terms for part in term if part}, key=lambda tensor: tensor.name)
    if len(terms) != 4 or len(wholes) != 2 or len({factor.rank for factor in factors}) != 1:
        return None
    x, y = wholes
    expected = [frozenset({(x, i), (y, j)}) for i, j in ((0, 0), (1, 1), (0, 1), (1, 0))]
    return (x, y) if terms[:2] == expected[:2] and set(terms[2:]) == set(expected[2:]) else None


def stacked_options(gather: Node) -> list[Tensor]:
    """The tensors of the stack that this Gather picks from, if it does."""
    concat, rank = _made_by(gather.inputs[0], "Concat"), gather.inputs[0].rank
    axis = gather.attrs.get("axis", 0)
    if concat is None or not rank or concat.attrs["axis"] % rank != axis % rank:
        return []
    options = []
    for part in concat.inputs:
        unsqueeze = _made_by(part, "Unsqueeze")
        if unsqueeze is None or [a % rank for a in integers(unsqueeze, 1, "axes") or []] != [axis % rank]:
            return []
        options.append(unsqueeze.inputs[0])
    return options


def if_chain(node: Node) -> list[Node]:
    """The Ifs, each in the else branch of the one before, that test one integer for equality with constants."""
    links: list[Node] = []
    subject = None
    link: Node | None = node
    while link is not None and (test := _made_by(link.inputs[0], "Equal")):
        varying = [tensor for tensor in test.inputs if not tensor.is_constant]
        if len(varying) != 1 or subject not in (None, varying[0]):
            break
        subject = varying[0]
        links.append(link)
        otherwise = link.bodies["else_branch"]
        link = _made_by(otherwise.outputs[0], "If")
        link = link if link in otherwise.nodes and len(link.outputs) == 1 and not link.outputs[0].consumers else None
    return links
