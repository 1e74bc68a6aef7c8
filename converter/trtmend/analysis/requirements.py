"""What a node demands of the sizes of its operands.

One list serves three questions: is a branch dead, is a shape range impossible, and what must be made to fit
before a branch can be computed although it is not taken.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from trtmend.analysis import shapes
from trtmend.analysis.conditionals import condition_of, possible_branches
from trtmend.analysis.ranges import Ranges, value_at
from trtmend.analysis.traits import BROADCASTING, Trait, has
from trtmend.analysis.values import elements_of, integers, is_given
from trtmend.model import dims
from trtmend.model.dims import Atom, Dim
from trtmend.model.graph import Node, Tensor

EQUAL, AT_LEAST, BROADCASTS, MULTIPLE = "{}", "at least {}", "{} or 1", "a multiple of {}"


@dataclass(frozen=True)
class Requirement:
    """A demand on the length of `axis` of input `operand`, or on its element count if `axis` is None."""

    operand: int
    axis: int | None
    length: Dim
    wanted: Dim
    relation: str  # one of the four above

    @property
    def holds(self) -> Dim:
        """1 for the sizes that meet it, else 0."""
        if self.relation == AT_LEAST:
            return 1 - dims.less(self.length, self.wanted)
        if self.relation == MULTIPLE:
            return dims.equal(dims.mod(self.length, self.wanted), 0)
        same = dims.equal(self.length, self.wanted)
        if self.relation == BROADCASTS:
            return dims.maximum(same, dims.maximum(dims.equal(self.length, 1), dims.equal(self.wanted, 1)))
        return same

    def explain(self, node: Node, sizes: dict[Atom, int]) -> str:
        name, length, wanted = (
            node.inputs[self.operand].name,
            value_at(self.length, sizes),
            value_at(self.wanted, sizes),
        )
        subject = (
            f"'{name}' has {length} elements" if self.axis is None else f"axis {self.axis} of '{name}' is {length}"
        )
        return f"{subject}, and must be {self.relation.format(wanted)}"


def requirements(node: Node) -> list[Requirement]:
    """Those that are not met for every size."""
    if node.domain or not node.inputs or node.inputs[0].shape is None:
        return []
    try:
        return [requirement for requirement in _all(node, node.inputs[0].shape) if requirement.holds != 1]
    except (shapes.InvalidNode, IndexError):
        return []  # inference has recorded the node as invalid


def _equal(node: Node, operand: int, axis: int, wanted: Dim) -> Iterator[Requirement]:
    tensor = node.input(operand)
    if tensor and tensor.shape:
        length = tensor.shape[axis]
        yield Requirement(operand, axis % len(tensor.shape), length, wanted, EQUAL)


def _at_least(shape: shapes.Shape, axis: int, wanted: Dim) -> Requirement:
    return Requirement(0, axis % len(shape), shape[axis], wanted, AT_LEAST)


def _broadcastable(operands: dict[int, shapes.Shape], settled: shapes.Shape = ()) -> Iterator[Requirement]:
    # The operand with the most fixed sizes sets the lengths, so that the dynamic one is named or fitted.
    for operand in sorted(operands, key=lambda index: sum(isinstance(d, dims.Expr) for d in operands[index])):
        shape = operands[operand]
        for back in range(1, min(len(shape), len(settled)) + 1):
            length, wanted = shape[-back], settled[-back]
            if 1 not in (length, wanted) and not (
                dims.is_broadcast_of(length, wanted) or dims.is_broadcast_of(wanted, length)
            ):
                yield Requirement(operand, len(shape) - back, length, wanted, BROADCASTS)
        settled = shapes.broadcast([settled, shape])


def _all(node: Node, shape: shapes.Shape) -> Iterator[Requirement]:
    op = node.op
    known = {position: tensor.shape for position, tensor in enumerate(node.inputs) if tensor.shape is not None}
    if op in BROADCASTING and "broadcast" not in node.attrs:
        yield from _broadcastable(known)
    elif op == "Expand":
        target = elements_of(node.input(1)) or []
        yield from _broadcastable({0: shape}, tuple(1 if d == -1 or dims.depends_on(d, "value") else d for d in target))
    elif op == "Squeeze":
        for axis in shapes.squeezed_axes(node, shape) or []:
            yield from _equal(node, 0, axis, 1)
    elif op == "Reshape":
        yield from _reshape(node, shape)
    elif op == "Concat" and node.outputs[0].shape:
        joined = node.attrs.get("axis", 1) % len(shape)
        for operand, (axis, wanted) in itertools.product(known, enumerate(node.outputs[0].shape)):
            if axis != joined and 0 not in known[operand]:
                yield from _equal(node, operand, axis, wanted)
    elif op == "MatMul" and known.get(1):
        yield from _equal(node, 0, -1, known[1][-min(2, len(known[1]))])
        yield from _broadcastable({operand: known[operand][:-2] for operand in (0, 1)})
    elif op == "Gemm" and known.get(1):
        yield from _equal(node, 0, 1 - node.attrs.get("transA", 0), known[1][node.attrs.get("transB", 0)])
    elif op == "Conv" and known.get(1):
        yield from _equal(node, 0, 1, known[1][1] * node.attrs.get("group", 1))
        if not node.attrs.get("auto_pad", "").startswith("SAME"):
            for axis, (window, padding) in enumerate(shapes.window_spans(node) or []):
                yield _at_least(shape, axis + 2, window - padding)
    elif has(node, Trait.RECURRENT) and known.get(1):
        batch = 1 - node.attrs.get("layout", 0)
        yield from _equal(node, 0, 2, known[1][2])
        for state in (5, 6):
            yield from _equal(node, state, batch, shape[batch])
    elif op == "TopK" and node.outputs[0].shape:
        axis = node.attrs.get("axis", -1)
        yield _at_least(shape, axis, node.outputs[0].shape[axis])
    elif op == "Gather" and (indices := _small_indices(node.inputs[1])):
        yield _at_least(shape, node.attrs.get("axis", 0), max(max(indices) + 1, -min(indices)))
    elif op == "Split" and is_given(node, 1, "split") and (lengths := integers(node, 1, "split")):
        yield from _equal(node, 0, node.attrs.get("axis", 0), sum(lengths))
    elif op == "Pad" and node.attrs.get("mode") == "reflect" and not is_given(node, 3):
        pads = integers(node, 1, "pads") or []
        for axis, pair in enumerate(zip(pads[: len(shape)], pads[len(shape) :], strict=False)):
            if max(pair) > 0:
                yield _at_least(shape, axis, max(pair) + 1)


def _small_indices(tensor: Tensor) -> list[int]:
    return [index for index in elements_of(tensor) or [] if isinstance(index, int)]


def _reshape(node: Node, shape: shapes.Shape) -> Iterator[Requirement]:
    target = shapes.reshape_target(node)
    if target is None:
        return
    count, wanted = dims.product(shape), dims.product(dim for dim in target if dim != -1)
    yield Requirement(0, None, count, wanted, MULTIPLE if -1 in target else EQUAL)


def always_fails(nodes: list[Node], ranges: Ranges) -> bool:
    """True if these nodes fail for every input within the ranges."""
    for node in nodes:
        if node.invalid or any(ranges.constant(requirement.holds) == 0 for requirement in requirements(node)):
            return True
        if node.kind == "If":
            branches = possible_branches(node, ranges.constant(condition_of(node)))
            if all(always_fails(branch.nodes, ranges) for branch in branches):
                return True
    return False


def failure_at(nodes: list[Node], sizes: dict[Atom, int]) -> tuple[Node, Requirement] | None:
    """The first node that fails for these input sizes, whichever branches are taken."""
    for node in nodes:
        if node.kind == "If":
            branches = possible_branches(node, value_at(condition_of(node), sizes))
            failures = [failure_at(branch.nodes, sizes) for branch in branches]
            if all(failures):
                return failures[0]
        for requirement in requirements(node):
            if value_at(requirement.holds, sizes) == 0:
                return node, requirement
    return None
