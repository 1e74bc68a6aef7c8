"""Trips that do not depend on one another, all at once: each tensor that follows the counter gets one more axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trtmend.analysis.traits import ELEMENTWISE, Trait, has
from trtmend.analysis.values import integers, is_given
from trtmend.model import types
from trtmend.model.graph import Node, Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.sizes import size_value
from trtmend.rules.operators.common import column


def for_each(b: Builder, count: Value, compute: Callable[[Value], Sequence[Value]]) -> list[Value]:
    """`compute(i)` for each i below the count, stacked. It is a Loop only where an operator has no such form."""
    with b.subgraph("trip") as trip:
        counter = b.tensor("counter")
        counter.dtype, counter.shape = types.INT64, ()
        results = [result.tensor for result in compute(b.value(counter))]
    try:
        return Mapping(b, counter, count).of(trip.nodes, results)
    except Declined:
        goes_on = b.constant(True)
        return b.loop(count, goes_on, [], lambda i: [b.op("Identity", goes_on), *compute(i)])
    finally:
        for node in trip.nodes:
            node.remove()


class Mapping:
    def __init__(self, b: Builder, counter: Tensor, count: Value) -> None:
        self._b, self._count = b, count
        self._stacked = {counter: b.arange(count)}
        self._renamed: dict[Tensor, Tensor] = {}  # what is the same in every trip

    def of(self, nodes: Sequence[Node], results: Sequence[Tensor]) -> list[Value]:
        for node in nodes:
            self._follow(node)
        return list(map(self._whole, results))

    def stack(self, tensor: Tensor, values: Value) -> None:
        """`values` has the tensor of each trip."""
        self._stacked[tensor] = values

    def _follow(self, node: Node) -> None:
        b = self._b
        if self._stacked.keys().isdisjoint(node.reads()):
            b.copy(node, self._renamed)
        elif node.kind == "Shape" and not node.attrs:
            self._renamed[node.outputs[0]] = b.vector(b.dims(self._stacked[node.inputs[0]])[1:]).tensor
        else:
            self.stack(node.outputs[0], self._mapped(node))

    def _value(self, tensor: Tensor) -> Value:
        return self._stacked[tensor] if tensor in self._stacked else self._b.value(self._renamed.get(tensor, tensor))

    def _whole(self, tensor: Tensor) -> Value:
        x = self._value(tensor)
        return x if tensor in self._stacked else self._b.expand(x, [self._count, *self._b.dims(x)])

    def _aligned(self, tensor: Tensor, rank: int) -> Value:
        """So that it broadcasts as it does in one trip."""
        x = self._value(tensor)
        return self._b.unsqueeze(x, *range(1, rank + 2 - x.rank)) if tensor in self._stacked else x

    def _mapped(self, node: Node) -> Value:
        b, result = self._b, self._b.value(node.outputs[0])
        if node.kind in ELEMENTWISE:
            return b.like(node, [self._aligned(x, result.rank) for x in node.inputs])[0]
        if node.kind == "Concat":
            return b.concat(list(map(self._whole, node.inputs)), node.attrs["axis"] % result.rank + 1)
        if node.kind == "Gather":
            return self._gathered(node)
        if node.domain or not self._stacked.keys().isdisjoint(node.inputs[1:]) or node.inputs[0] not in self._stacked:
            raise Declined(f"{node.op} has no form for all trips at once")
        x, *others = map(self._value, node.inputs)
        if node.op == "Expand":
            return b.op("Expand", self._aligned(node.inputs[0], result.rank), others[0])
        if node.op in ("Reshape", "Flatten"):
            near = [*(self._renamed.get(tensor, tensor) for tensor in node.inputs[1:]), x.tensor]
            return b.reshape(x, [self._count, *(size_value(b, size, near) for size in result.shape)])
        if node.op == "Transpose":
            return b.transpose(x, [0, *(axis + 1 for axis in node.attrs.get("perm") or reversed(range(result.rank)))])
        if node.op == "Pad" and not node.input(3):
            pads = b.reshape(b.pad(b.reshape(others[0], [2, result.rank]), 1, 1, 0), [2 * x.rank])
            return b.like(node, [x, pads, *others[1:]])[0]
        position = 3 if node.op == "Slice" else 1
        axes = [axis + 1 if axis >= 0 else axis for axis in integers(node, position, "axes") or ()]
        if has(node, Trait.REDUCES) and not is_given(node, 1, "axes") and not node.attrs.get("noop_with_empty_axes"):
            axes = list(range(1, x.rank))
        if axes and node.op == "Slice":
            return b.like(node, [x, *others[:2], b.constant(axes, others[0].dtype), *others[3:]])[0]
        if axes and (node.op in ("Squeeze", "Unsqueeze") or has(node, Trait.REDUCES)):
            return b.along(node.op, x, axes, **{key: value for key, value in node.attrs.items() if key != "axes"})
        raise Declined(f"{node.op} has no form for all trips at once")

    def _gathered(self, node: Node) -> Value:
        b, (x, indices) = self._b, map(self._value, node.inputs)
        axis = node.attrs.get("axis", 0) % b.value(node.inputs[0]).rank
        if node.inputs[0] not in self._stacked:
            return b.move_axis(b.gather(x, indices, axis), axis, 0)
        if node.inputs[1] not in self._stacked:
            return b.gather(x, indices, axis + 1)
        count, length, *others = b.dims(x := b.move_axis(x, axis + 1, 1))
        indices = indices.cast(types.INT64)
        rows = b.where(indices < 0, indices + length, indices) + column(b, b.arange(count) * length, indices.rank - 1)
        y = b.gather(b.reshape(x, [count * length, *others]), rows)
        first = indices.rank  # of the axes that were before the gathered one
        return b.transpose(y, [0, *range(first, first + axis), *range(1, first), *range(first + axis, y.rank)])
