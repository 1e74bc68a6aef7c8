"""Work on the rows that a mask selects, done on all rows instead.

A tensor of rows has one axis whose length is a multiple of the mask's count. Its full form has the same rows where the
mask is true, and arbitrary ones between them. That holds on through every node that treats each row by itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trtmend.analysis.data_sizes import mask_counted_by
from trtmend.analysis.traits import shape_operands
from trtmend.analysis.values import elements_of, integers, is_given
from trtmend.model import dims, types
from trtmend.model.dims import Atom, Dim
from trtmend.model.graph import Node, Tensor
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Site
from trtmend.rewriting.sizes import size_value
from trtmend.rules.data_sizes.compaction import as_mask, coordinates
from trtmend.rules.data_sizes.rows import (
    ANYTHING,
    FIXED,
    RESHAPES,
    ROW_NUMBER,
    Rows,
    columns_of,
    columns_of_each,
    mixes_rows,
    require_own_rows,
)

_BY_SHAPE = (*RESHAPES, "Expand", "ConstantOfShape", "Range")
_INDEXING = ("Gather", "GatherElements", "GatherND", "ScatterND", "ScatterElements")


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
        columns = columns_of(node, given, axis)
        if columns is None and any(ROW_NUMBER in (rows.columns or ()) for rows in given.values()):
            require_own_rows(node, given)
        values = [self._by_shape(node, given.get(0), axis)] if node.op in _BY_SHAPE else self._copied(node, given)
        if len({rows.mask.shape for rows in masked if rows.mask is not None}) > 1 or self._regroups(node):
            masked = []  # their axes no longer say anything about the rows
        basis = (masked[0].mask, masked[0].varies) if masked else (None, None)
        return [Rows(y, axis, *basis, each) for y, each in zip(values, columns_of_each(node, columns), strict=False)]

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
        if not given or not all(size.is_constant for size in shape_operands(node)) or mixes_rows(node, given):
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
