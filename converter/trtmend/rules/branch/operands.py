"""Guards for operands whose values can make an operator fail. Each leaves valid values as they are."""

from __future__ import annotations

from collections.abc import Callable

from trtmend.analysis.traits import Trait, kinds_with
from trtmend.analysis.values import elements_of
from trtmend.model import dims, types
from trtmend.model.graph import Node
from trtmend.rewriting.builder import Value
from trtmend.rewriting.rule import Site

Guard = Callable[[Site, Node, list[Value]], None]  # replaces operands in the list


def _is_never_negative(site: Site, sizes: Value) -> bool:
    elements = elements_of(sizes.tensor)
    return elements is not None and all(site.ranges.at_least(element, 0) for element in elements)


def _not_negative(position: int) -> Guard:
    def guard(site: Site, node: Node, inputs: list[Value]) -> None:
        if node.input(position) and not _is_never_negative(site, inputs[position]):
            inputs[position] = site.b.maximum(inputs[position], 0)

    return guard


def _expand_target(site: Site, node: Node, inputs: list[Value]) -> None:
    """Only an axis of length 1 can take another length, so for the others the target says nothing new."""
    b, (x, target) = site.b, inputs
    elements = elements_of(target.tensor) or []
    if any(dims.depends_on(element, "value") for element in elements):
        lengths = b.vector([*[b.constant(1)] * len(elements), *b.dims(x)][-len(elements) :])
        inputs[1] = b.where(b.equal(lengths, 1), target, 1)
    _not_negative(1)(site, node, inputs)


def _clamped(indices: Value, length: Value) -> Value:
    length = length.cast(indices.dtype)
    return indices.b.clip(indices, 0 - length, length - 1)


def _index_in_range(site: Site, node: Node, inputs: list[Value]) -> None:
    if node.op != "Gather" or not inputs[1].tensor.is_constant:  # for those, the data is lengthened
        inputs[1] = _clamped(inputs[1], site.b.dim(inputs[0], node.attrs.get("axis", 0)))


def _coordinates_in_range(site: Site, node: Node, inputs: list[Value]) -> None:
    b, first, depth = site.b, node.attrs.get("batch_dims", 0), inputs[1].shape[-1]
    assert isinstance(depth, int)
    inputs[1] = _clamped(inputs[1], b.vector(b.dims(inputs[0])[first : first + depth]))


def _nonzero_divisor(site: Site, node: Node, inputs: list[Value]) -> None:
    divisor = inputs[1]
    if divisor.dtype in types.INTEGERS and (divisor.constant is None or not divisor.constant.all()):
        inputs[1] = divisor + site.b.equal(divisor, 0).cast(divisor.dtype)


def _sequence_lengths_in_range(site: Site, node: Node, inputs: list[Value]) -> None:
    if node.input(4):
        inputs[4] = site.b.clip(inputs[4], 0, site.b.dim(inputs[0], node.attrs.get("layout", 0)).cast(types.INT32))


# Before the operands are fitted, since these say which lengths are wanted.
SIZE_GUARDS: dict[str, Guard] = {
    "ConstantOfShape": _not_negative(0),
    **dict.fromkeys(("Tile", "Split", "TopK"), _not_negative(1)),
    "Resize": _not_negative(3),
    "Expand": _expand_target,
}

# After it, since these depend on the lengths.
VALUE_GUARDS: dict[str, Guard] = {
    **dict.fromkeys(("Gather", "GatherElements", "ScatterElements"), _index_in_range),
    **dict.fromkeys(("GatherND", "ScatterND"), _coordinates_in_range),
    **dict.fromkeys(("Div", "Mod"), _nonzero_divisor),
    **dict.fromkeys(kinds_with(Trait.RECURRENT), _sequence_lengths_in_range),
}
