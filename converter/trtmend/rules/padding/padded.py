"""A padded tensor holds its elements first along each axis, and anything at all after them.

A rewritten node ends in a Slice back to the true size. The next one looks through that, and a Slice that nothing reads
is dropped. One that stays is a wait.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from trtmend.analysis.values import single_element
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.graph import Graph, Tensor
from trtmend.model.marks import STATED_FACTS, Mark
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.sizes import size_value
from trtmend.rules.operators.common import column, padded_to

_CUT = Mark("cuts a padded tensor back to its true size")
_STANDS_IN = Mark("keeps what analysis knew of the tensor that it stands for")


@dataclass(frozen=True)
class Sizes:
    """What the sweep has met so far."""

    counts: dict[Dim, Tensor] = field(default_factory=dict)  # the sizes from data, as scalars on the GPU
    holders: dict[Dim, Tensor] = field(default_factory=dict)  # for the other sizes, a tensor with such an axis


def ragged_axes(tensor: Tensor) -> list[int]:
    return [axis for axis, dim in enumerate(tensor.shape or ()) if dims.follows_data(dim)]


def is_padded(tensor: Tensor) -> bool:
    return tensor.producer is not None and _CUT in tensor.producer.marks


@dataclass(frozen=True)
class Padding:
    b: Builder
    sizes: Sizes

    def of(self, tensor: Tensor) -> Value:
        if is_padded(tensor):
            return self.b.value(tensor.inputs[0].inputs[0])
        if ragged_axes(tensor) or (tensor.name and tensor.shape is None):
            raise Declined("an operand is not padded")
        return self.b.value(tensor)

    def meet(self, tensors: Sequence[Tensor]) -> None:
        for x in (self.of(tensor).tensor for tensor in tensors):
            self.sizes.holders.update({size: x for size in x.shape or () if isinstance(size, dims.Expr)})

    def count(self, dim: Dim) -> Value:
        """The true length."""
        known = {size: self.b.value(count) for size, count in self.sizes.counts.items()}
        return size_value(self.b, dim, dict.fromkeys(self.sizes.holders.values()), known)

    def room(self, dim: Dim) -> Value:
        """The padded length. Equal sizes get equal ones."""
        most = dims.ceiling(dim) if dims.follows_data(dim) else dim
        if most is None:
            raise Declined("a size has no bound")
        return self.count(most)

    def true_length(self, tensor: Tensor, axis: int) -> Value:
        dim = self.b.value(tensor).shape[axis]
        return self.count(dim) if dims.follows_data(dim) else self.b.dim(self.of(tensor), axis)

    def masked(self, tensor: Tensor, fill: Any, axes: Sequence[int] | None = None) -> Value:
        """With `fill` in the padding of these axes, or of all."""
        b, x = self.b, self.of(tensor)
        for axis in ragged_axes(tensor):
            if axes is None or axis in axes:
                counts = column(b, b.arange(b.dim(x, axis)) < self.true_length(tensor, axis), x.rank - axis - 1)
                x = counts & x if x.dtype == types.BOOL and not fill else b.where(counts, x, b.constant(fill, x.dtype))
        return x

    def fitted(self, x: Value, axis: int, length: Value) -> Value:
        """Cut or padded to this length."""
        b, own = self.b, self.b.dim(x, axis)
        if (own - length).constant == 0 or x.shape[axis] == single_element(length.tensor):
            return x
        wide = x.cast(types.INT32) if x.dtype == types.BOOL else x
        return b.slice(padded_to(b, wide, axis, b.maximum(own, length)), 0, length, axis).cast(x.dtype)

    def cut(self, old: Tensor, x: Value, found: dict[int, Value]) -> Value:
        """What stands for `old`. `found` gives the true lengths that only this node knows, by axis."""
        b, axes, shape = self.b, ragged_axes(old), self.b.value(old).shape
        if not axes:
            return x
        for axis in axes:
            x = self.fitted(x, axis, self.room(shape[axis]))
        lengths = [found[axis] if axis in found else self.count(shape[axis]) for axis in axes]
        operands = [x, b.constant([0] * len(axes)), b.vector(lengths), b.constant(axes)]
        cut = self.standing_for(old, b.unfolded("Slice", *operands))
        cut.tensor.inputs[0].mark(_CUT)
        return cut

    def standing_for(self, old: Tensor, new: Value) -> Value:
        new.tensor.take_facts(old)
        new.tensor.inputs[0].mark(STATED_FACTS, _STANDS_IN)
        return new


def forget_stated_facts(graph: Graph) -> None:
    """From here on, analysis must see the graph as TensorRT will."""
    for node in graph.nodes:
        if _STANDS_IN in node.marks:
            node.marks -= {STATED_FACTS, _STANDS_IN, _CUT}
