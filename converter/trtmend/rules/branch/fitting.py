"""Cuts or lengthens operands to sizes that their operator accepts. Sizes that it accepts already stay."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trtmend.analysis.demands import AT_LEAST, BROADCASTS, MULTIPLE, Requirement
from trtmend.analysis.values import elements_of
from trtmend.legality.conditionals import BRANCH_SHAPE, FITTED, impossible_requirements
from trtmend.model.graph import Node
from trtmend.model.marks import GUARDED, LITERAL_SIZES
from trtmend.rewriting.builder import Value
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rewriting.sizes import size_value

Unmet = Callable[[Node], Sequence[Requirement]]


@rule(
    fixes=[BRANCH_SHAPE],
    action="its operands are cut or padded to valid sizes, which changes nothing when the branch is taken",
)
def fit_impossible_shapes(site: Site) -> Outcome:
    """op(x) = op(fit(x)), where fit is the identity on every x that op accepts"""
    if site.node.op == "Reshape":
        return fitted_reshape(site, site.node, site.inputs)
    inputs = fitted_inputs(site, site.node, site.inputs, lambda node: impossible_requirements(node, site.context))
    results = site.b.like(site.node, inputs)
    site.b.nodes[-1].mark(FITTED)
    return results


def fitted_inputs(site: Site, node: Node, inputs: Sequence[Value], unmet: Unmet) -> list[Value]:
    """One requirement at a time, since a fit changes what the others want."""
    b, fitted = site.b, list(inputs)
    done: set[tuple[object, ...]] = set()
    while True:
        b.like(node, fitted)
        trial = b.nodes.pop()
        try:
            needed = next((requirement for requirement in unmet(trial) if _kind(requirement) not in done), None)
        finally:
            trial.remove()
        if needed is None:
            return fitted
        assert needed.axis is not None
        done.add(_kind(needed))
        length = _nearest_valid(site, needed, fitted)
        fitted[needed.operand] = _fit(site, fitted[needed.operand], needed.axis, length)


def _kind(requirement: Requirement) -> tuple[object, ...]:
    return requirement.operand, requirement.axis, requirement.relation, requirement.excused == 0


def _nearest_valid(site: Site, needed: Requirement, inputs: Sequence[Value]) -> Value:
    """A length that always meets the requirement, and gives the same result wherever the operand's own does."""
    b, near = site.b, [x.tensor for x in inputs if x.tensor.name]
    length, valid = b.dim(inputs[needed.operand], needed.axis or 0), size_value(b, needed.wanted, near)
    if needed.relation == AT_LEAST:
        valid = b.maximum(length, valid)
    elif needed.relation == MULTIPLE:
        valid = (length + valid - 1) / valid * valid
    elif needed.relation == BROADCASTS:
        valid = b.where(b.equal(valid, 1), length, valid)
    if site.ranges.constant(needed.excused) == 0:
        return valid
    return b.where(b.equal(size_value(b, needed.excused, near), 1), length, valid)


def fitted_reshape(site: Site, node: Node, inputs: Sequence[Value]) -> Value:
    """The target's 0 and -1 are spelt out, and the data is brought to that many elements."""
    b, (x, target) = site.b, inputs
    is_literal = LITERAL_SIZES in node.marks
    sizes, are_free = [], []
    for axis, element in enumerate(elements_of(target.tensor) or []):
        size = b.gather(target, axis)
        may_be_free = element == -1 or not (is_literal or site.ranges.at_least(element, 0))
        are_free.append(b.equal(size, -1) if may_be_free else b.constant(False))
        may_copy = axis < x.rank and not node.attrs.get("allowzero") and element != x.shape[axis]
        if may_copy and not site.ranges.at_least(element, 1):
            size = b.where(b.equal(size, 0), b.dim(x, axis), size)
        sizes.append(b.where(are_free[-1], 1, b.maximum(size, 0)))
    known = b.maximum(b.product(sizes), 1)
    rest = (b.product(b.dims(x)) + known - 1) / known
    sizes = [b.where(is_free, rest, size) for is_free, size in zip(are_free, sizes, strict=True)]
    result = b.reshape(_fit(site, b.reshape(x, [-1]), 0, b.product(sizes)), sizes)
    if result.tensor.producer:
        result.tensor.producer.mark(FITTED, GUARDED)
    return result


def _fit(site: Site, x: Value, axis: int, length: Value) -> Value:
    """`x` cut to `length` along `axis`, or lengthened by repeating its last element."""
    b, first = site.b, len(site.b.nodes)
    last = b.maximum(b.dim(x, axis) - 1, 0)
    if not site.ranges.at_least(x.shape[axis], 1):
        x = b.op("Pad", x, [0] * x.rank + [int(other == axis) for other in range(x.rank)])
    fitted = b.gather(x, b.minimum(b.arange(length), last), axis)
    for node in b.nodes[first:]:
        node.mark(FITTED, GUARDED)
    return fitted
