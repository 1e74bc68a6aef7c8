"""Work on the rows that a mask selects, done on all rows instead.

A tensor of rows has one axis whose length is a multiple of the mask's count. Its full form has the same rows where the
mask is true, and arbitrary ones between them. That holds on through every node that treats each row by itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from trtmend.analysis.data_sizes import mask_counted_by
from trtmend.analysis.traits import ELEMENTWISE, Trait, kinds_with, shape_operands
from trtmend.analysis.values import elements_of, integers, is_given
from trtmend.model import dims, types
from trtmend.model.dims import Atom, Dim
from trtmend.model.graph import Node, Tensor
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Site
from trtmend.rewriting.sizes import size_value
from trtmend.rules.data_sizes.compaction import as_mask, coordinates

# What a column of indices holds: the coordinate along an axis of the mask (its number), or one of these.
ROW_NUMBER, FIXED, ANYTHING = -1, -2, -3

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_BY_SHAPE = (*_RESHAPES, "Expand", "ConstantOfShape", "Range")
_INDEXING = ("Gather", "GatherElements", "GatherND", "ScatterND", "ScatterElements")
# Where the rows of the result lie along one axis, these have not mixed them.
_KEEP_ROWS_APART = (
    ELEMENTWISE | kinds_with(Trait.REDUCES) | {"Clip", "PRelu", "Transpose", "Gemm", "MatMul", "CastLike"}
)
_PAIR_ROWS_BY_PLACE = ("Concat", "GatherElements", "ScatterElements", "ScatterND")
_BATCHED = kinds_with(Trait.POOLS) | {"Conv", "ConvTranspose", "GlobalAveragePool", "GlobalMaxPool"}
_DEFAULT_AXES = {
    "Softmax": -1, "LogSoftmax": -1, "Hardmax": -1, "TopK": -1, "LayerNormalization": -1, "RMSNormalization": -1,
    "LpNormalization": -1, "ArgMax": 0, "ArgMin": 0, "Concat": 0, "Split": 0, "Gather": 0, "GatherElements": 0,
    "ScatterElements": 0,
}  # fmt: skip


@dataclass(frozen=True)
class Rows:
    value: Value
    axis: int
    mask: Value | None = None  # whose axes `columns` and `varies` refer to
    varies: tuple[int, ...] | None = None  # if given, it has rows for these axes of the mask only
    columns: tuple[int, ...] | None = None  # a single one stands for all

    @property
    def layout(self) -> object:
        """Rows of one layout match one another."""
        return None if self.varies is None or self.mask is None else (self.varies, self.mask.shape)


class AllRows:
    def __init__(self, site: Site, count: Atom) -> None:
        mask = mask_counted_by(count)
        assert mask is not None and mask.shape is not None
        self._site, self._b, self._count, self._mask = site, site.b, count, site.b.value(mask)
        self._near = [mask]
        self._made: dict[Tensor, Rows] = {}

    def of(self, tensor: Tensor) -> Rows:
        for node in self._nodes_behind(tensor):
            self._near += [x for x in node.reads() if not self.is_selected(x)]
            self._made |= zip(node.outputs, self._rebuild(node), strict=False)
        return self._made[tensor]

    def is_selected(self, tensor: Tensor) -> bool:
        return any(self._count in dims.symbols(dim) for dim in tensor.shape or ())

    def kept(self, rows: Tensor) -> Value:
        """For each row of the full form, whether the mask selects it."""
        b = self._b
        repeats = self._length(dims.substitute((rows.shape or ())[self._row_axis(rows)], self._count, 1))
        total = b.product(b.dims(self._mask))
        column = b.reshape(as_mask(b, self._mask), [total, 1])
        return b.reshape(b.expand(column, [total, repeats]), [total * repeats])

    def on_mask_axes(self, rows: Rows, mask: Value) -> Value:
        """With the mask's axes in place of the row axis, some of them perhaps of length 1."""
        b = self._b
        if rows.mask is None or rows.mask.shape != mask.shape:
            rows = self.widened(rows)
        lengths = [n if rows.varies is None or a in rows.varies else 1 for a, n in enumerate(b.dims(mask))]
        sizes = b.dims(rows.value)
        return b.reshape(rows.value, [*sizes[: rows.axis], *lengths, *sizes[rows.axis + 1 :]])

    def widened(self, rows: Rows) -> Rows:
        if rows.varies is None or rows.mask is None:
            return rows
        b, sizes = self._b, self._b.dims(rows.value)
        before, after = sizes[: rows.axis], sizes[rows.axis + 1 :]
        spread = b.expand(self.on_mask_axes(rows, rows.mask), [*before, *b.dims(rows.mask), *after])
        return replace(rows, value=b.reshape(spread, [*before, b.product(b.dims(rows.mask)), *after]), varies=None)

    def covered_axes(self, indices: Rows, lengths: tuple[Dim, ...]) -> tuple[int, ...] | None:
        """The axes of the mask that the indices are the coordinates of, if they run over all of these lengths."""
        axes, mask = indices.columns, indices.mask
        if mask is None or not axes or min(axes) < 0 or not len(set(axes)) == len(axes) == len(lengths):
            return None
        pairs = zip(axes, lengths, strict=True)
        return axes if all(self._site.ranges.equal(mask.shape[axis], length) for axis, length in pairs) else None

    def _nodes_behind(self, tensor: Tensor) -> Iterator[Node]:
        waiting = [tensor]
        while waiting:
            node = waiting[-1].producer
            if node is None or node.domain or node.bodies:
                raise Declined("the selected rows come from another graph, or from a custom operator")
            missing = [x for x in node.inputs if self.is_selected(x) and x not in self._made]
            if missing:
                waiting += missing
            elif waiting.pop() not in self._made:
                yield node

    def _row_axis(self, tensor: Tensor) -> int:
        found = [(axis, dim) for axis, dim in enumerate(tensor.shape or ()) if self._count in dims.symbols(dim)]
        if len(found) != 1 or not all(monomial.count(self._count) == 1 for monomial in dims.terms(found[0][1])):
            raise Declined(f"'{tensor.name}' has no axis that just lists the selected rows")
        if any(self._count in atom.symbols for atom in dims.atoms(found[0][1]) if atom.args):
            raise Declined(f"'{tensor.name}' has a length that is no multiple of the count")
        return found[0][0]

    def _length(self, dim: Dim) -> Value:
        return size_value(self._b, dims.substitute(dim, self._count, dims.product(self._mask.shape)), self._near)

    def _rebuild(self, node: Node) -> list[Rows]:
        b, axis = self._b, self._row_axis(node.outputs[0])
        given = {position: self._made[x] for position, x in enumerate(node.inputs) if self.is_selected(x)}
        if node.op == "NonZero" and not given:
            mask = b.value(node.inputs[0])
            everywhere = coordinates(b, b.arange(b.product(b.dims(mask))), b.dims(mask))
            return [Rows(everywhere, 1, as_mask(b, mask), columns=tuple(range(mask.rank)))]
        if list(given) == [1] and (whole := self._gathered_whole(node, given[1], axis)):
            return [whole]
        layouts = {rows.layout for rows in given.values()}
        if len(layouts) > 1 or self._regroups(node):
            given = {position: self.widened(rows) for position, rows in given.items()}
        masked = [rows for rows in given.values() if rows.mask is not None]
        columns = _columns(node, given, axis)
        if columns is None and any(ROW_NUMBER in (rows.columns or ()) for rows in given.values()):
            _require_own_rows(node, given)
        values = [self._by_shape(node, given.get(0), axis)] if node.op in _BY_SHAPE else self._copied(node, given)
        if len({rows.mask.shape for rows in masked if rows.mask is not None}) > 1 or self._regroups(node):
            masked = []  # their axes no longer say anything about the rows
        basis = (masked[0].mask, masked[0].varies) if masked else (None, None)
        return [Rows(y, axis, *basis, each) for y, each in zip(values, _parted(node, columns), strict=False)]

    def _regroups(self, node: Node) -> bool:
        x, y = node.inputs[0], node.outputs[0]
        return self.is_selected(x) and (x.shape or ())[self._row_axis(x)] != (y.shape or ())[self._row_axis(y)]

    def _gathered_whole(self, node: Node, indices: Rows, axis: int) -> Rows | None:
        """To gather at every position is to take the tensor as it is."""
        b, data = self._b, self._b.value(node.inputs[0])
        if node.op == "Gather" and indices.value.rank == 1:
            axes = self.covered_axes(indices, (data.shape[axis],))
            return Rows(data, axis, indices.mask, _unless_all(axes, indices)) if axes else None
        is_plain = node.op == "GatherND" and not node.attrs.get("batch_dims") and indices.value.rank == 2
        depth = indices.value.shape[-1]
        if not is_plain or not isinstance(depth, int) or not (axes := self.covered_axes(indices, data.shape[:depth])):
            return None
        ordered = b.transpose(data, [*np.argsort(axes).tolist(), *range(depth, data.rank)])
        sizes = b.dims(ordered)
        flat = b.reshape(ordered, [b.product(sizes[:depth]), *sizes[depth:]])
        return Rows(flat, 0, indices.mask, _unless_all(axes, indices))

    def _by_shape(self, node: Node, rows: Rows | None, axis: int) -> Value:
        b, shape = self._b, node.outputs[0].shape or ()
        sizes = [self._length(dim) for dim in shape]
        if rows and rows.varies:
            sizes[axis] = b.dim(rows.value, rows.axis)
        if node.op == "ConstantOfShape":
            return b.like(node, [b.vector(sizes)])[0]
        if node.op == "Range":
            if [elements_of(x) for x in node.inputs] != [[0], [shape[0]], [1]]:
                raise Declined("a Range depends on the count")
            return b.arange(sizes[0]).cast(node.outputs[0].dtype)
        if node.op == "Expand":
            return b.expand(rows.value if rows else self._operand(node.inputs[0]), sizes)
        if rows is None or dims.product((node.inputs[0].shape or ())[: rows.axis]) != dims.product(shape[:axis]):
            raise Declined(f"{node.op} '{node.origin.name}' mixes the selected rows")
        return b.reshape(rows.value, sizes)

    def _operand(self, tensor: Tensor) -> Value:
        """One that has no rows. It must not need the selection, if that is to go."""
        if tensor.computed is not None:
            return self._b.constant(tensor.computed)
        return self._b.value(tensor)

    def _copied(self, node: Node, given: dict[int, Rows]) -> list[Value]:
        x, y = node.inputs[0], node.outputs[0]
        goes_forwards = not is_given(node, 4) or set(integers(node, 4) or [0]) == {1}
        if node.op == "Slice" and 0 in given and x.shape == y.shape and goes_forwards:
            return [given[0].value]
        if not given or not all(size.is_constant for size in shape_operands(node)) or _mixes_rows(node, given):
            raise Declined(f"{node.op} '{node.origin.name}' is not known to treat each selected row by itself")
        operands = [given[p].value if p in given else self._operand(x) for p, x in enumerate(node.inputs)]
        if node.op in ("Div", "Mod") and y.dtype in types.INTEGERS and 1 in given:
            operands[1] = self._b.where(self._b.equal(operands[1], 0), 1, operands[1])
        if node.op in _INDEXING and 1 in given and not set(given[1].columns or [ANYTHING]) <= {ROW_NUMBER, FIXED}:
            operands[1] = self._within(node, *operands[:2])
        return self._b.like(node, operands)

    def _within(self, node: Node, data: Value, indices: Value) -> Value:
        """The indices of a row that is not selected may be anything."""
        b, depth = self._b, indices.shape[-1] if indices.rank else 0
        axes = range(depth) if node.op.endswith("ND") and isinstance(depth, int) else [node.attrs.get("axis", 0)]
        if not all(self._site.ranges.at_least(data.shape[axis], 1) for axis in axes):
            raise Declined(f"{node.op} '{node.origin.name}' may read an empty tensor")
        lengths = b.vector([b.dim(data, axis) for axis in axes]).cast(indices.dtype)
        return b.clip(indices, 0 - lengths, lengths - 1)


def _unless_all(axes: tuple[int, ...], indices: Rows) -> tuple[int, ...] | None:
    return None if indices.mask is not None and len(axes) == indices.mask.rank else tuple(sorted(axes))


def _mixes_rows(node: Node, given: dict[int, Rows]) -> bool:
    rank, first = node.inputs[0].rank or 1, given.get(0)
    lengths = {(node.inputs[position].shape or ())[rows.axis] for position, rows in given.items()}
    if len(lengths) > 1 or (node.op in _PAIR_ROWS_BY_PLACE and len(given) < len(node.inputs)):
        return True
    if node.op in _KEEP_ROWS_APART:
        contracted = {0: -1, 1: -2} if node.op == "MatMul" else {}
        if node.op == "Gemm":
            contracted = {0: -1 - node.attrs.get("transA", 0), 1: node.attrs.get("transB", 0) - 2}
        return any(rows.axis - rows.value.rank == contracted.get(position) for position, rows in given.items())
    if node.op in _BATCHED or (node.op == "BatchNormalization" and not node.attrs.get("training_mode")):
        return first is None or first.axis != 0 or len(given) > 1 or len(node.outputs) > 1
    if node.op in ("GatherND", "ScatterND"):
        has_depth = node.inputs[1].shape and isinstance(node.inputs[1].shape[-1], int)
        if node.attrs.get("batch_dims") or not has_depth or 1 not in given:
            return True
        is_own_row = (given[1].columns or (ANYTHING,))[0] == ROW_NUMBER and not any(r.axis for r in given.values())
        return first is not None and not is_own_row
    axes = _axes_worked_along(node, rank)
    if axes is None or (node.op == "Gather" and len(given) > 1):
        return True
    if node.op in ("GatherElements", "ScatterElements"):
        return {rows.axis for rows in given.values()} != {first and first.axis} or (first and first.axis) in axes
    return first.axis in axes if first else node.op != "Gather"


def _axes_worked_along(node: Node, rank: int) -> set[int] | None:
    if node.op in _DEFAULT_AXES:
        flattens = node.op.endswith("max") and node.opset < 13
        axis = node.attrs.get("axis", 1 if flattens else _DEFAULT_AXES[node.op]) % rank
        return set(range(axis, rank)) if flattens or node.op in ("LayerNormalization", "RMSNormalization") else {axis}
    if node.op == "CumSum":
        axes = integers(node, 1)
    elif node.op == "Slice" and is_given(node, 3):
        axes = integers(node, 3)
    elif node.op == "Pad" and not is_given(node, 3) and (pads := integers(node, 1)):
        axes = [position for position, amount in enumerate(pads) if amount]
    else:
        return None
    return None if axes is None else {axis % rank for axis in axes}


def _require_own_rows(node: Node, given: dict[int, Rows]) -> None:
    """Row numbers differ in the full form, so they may serve only to address the rows themselves."""
    numbered = [position for position, rows in given.items() if ROW_NUMBER in (rows.columns or ())]
    is_index = node.op in ("GatherND", "ScatterND") and numbered == [1] and 0 in given
    depth = given[1].value.shape[-1] if is_index else None
    if not is_index or ROW_NUMBER in (given[1].columns or ())[1:] or len(given[1].columns or ()) != depth:
        raise Declined(f"{node.op} '{node.origin.name}' computes with the numbers of the selected rows")
    if (node.inputs[0].shape or ())[:1] != (node.inputs[1].shape or ())[:1]:
        raise Declined(f"{node.op} '{node.origin.name}' addresses other rows than its own")


def _columns(node: Node, given: dict[int, Rows], axis: int) -> tuple[int, ...] | None:
    """Known for indices that are a table: beside the rows, at most one axis is longer than 1."""
    others = [dim for place, dim in enumerate(node.outputs[0].shape or ()) if place != axis and dim != 1]
    known = given[0].columns if 0 in given else None
    if node.op == "Range":
        return (ROW_NUMBER,)
    if node.op == "ConstantOfShape" or (node.op == "Expand" and node.inputs[0].is_constant):
        return (FIXED,)
    if node.op == "Cast" and node.outputs[0].dtype not in (types.INT32, types.INT64):
        return None
    if node.op in (*_RESHAPES, "Expand", "Transpose", "Identity", "Cast"):
        before = (node.inputs[0].shape or ())[given[0].axis] if known else None
        keeps_rows = before == (node.outputs[0].shape or ())[axis]
        return known if known and keeps_rows and (len(known) == 1 or others == [len(known)]) else None
    if len(others) > 1 or not all(isinstance(dim, int) for dim in others):
        return None
    if node.op == "Concat" and len(given) == len(node.inputs):
        joined: list[int] = []
        for rows in given.values():
            count = math.prod(dim for a, dim in enumerate(rows.value.shape) if a != axis and isinstance(dim, int))
            listed = rows.columns or (ANYTHING,)
            joined += listed * count if len(listed) == 1 else listed
        return tuple(joined)
    if not known or len(given) > 1 or node.op not in ("Slice", "Gather", "Split"):
        return None
    if ROW_NUMBER in known and len(known) > 1:
        return None
    return known if len(known) == 1 or node.op == "Split" else _picked_columns(node, known)


def _parted(node: Node, columns: tuple[int, ...] | None) -> list[tuple[int, ...] | None]:
    """Those of each output."""
    if node.op != "Split" or columns is None or len(columns) == 1:
        return [columns] * len(node.outputs)
    return [(column,) for column in columns] if len(columns) == len(node.outputs) else [None] * len(node.outputs)


def _picked_columns(node: Node, known: tuple[int, ...]) -> tuple[int, ...] | None:
    shape = node.inputs[0].shape or ()
    axes = [node.attrs.get("axis", 0)] if node.op == "Gather" else integers(node, 3)
    if not axes or len(axes) > 1 or shape[axes[0]] != len(known) or (first := integers(node, 1)) is None:
        return None
    if node.op == "Gather":
        return tuple(known[index] for index in first if -len(known) <= index < len(known))
    ends, steps = integers(node, 2), integers(node, 4) if is_given(node, 4) else [1]
    return known[first[0] : ends[0]] if ends and steps == [1] else None
