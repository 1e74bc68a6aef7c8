"""Where the samples lie in a tensor, and how to move them.

The graph that is followed has the traced batch, so its shapes are those of one run. In its counterpart one axis is
longer: it holds the first sample's part, then the second's, and so on.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from trtmend.analysis.uniform import is_uniform
from trtmend.model.graph import Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined

MIXES = "it mixes the samples"


class Spread(NamedTuple):
    tensor: Tensor
    axis: int  # for a scalar, 0 of the vector that it has become


@dataclass
class Batch:
    count: Tensor  # of the samples
    traced: int
    spread: dict[Tensor, Spread] = field(default_factory=dict)
    shared: dict[Tensor, Tensor] = field(default_factory=dict)  # what is the same for every sample


@dataclass(frozen=True)
class View:
    """The counterparts of the old graph's tensors, for one builder."""

    b: Builder
    batch: Batch

    @property
    def count(self) -> Value:
        return self.b.value(self.batch.count)

    def axis_of(self, old: Tensor) -> int | None:
        return self.batch.spread[old].axis if old in self.batch.spread else None

    def value(self, old: Tensor) -> Value:
        spread = self.batch.spread.get(old)
        return self.b.value(spread.tensor if spread else self.batch.shared.get(old, old))

    def sizes(self, old: Tensor) -> list[Value]:
        """As in one run of the original."""
        b, x, place = self.b, self.value(old), self.axis_of(old)

        def size(axis: int, length: object) -> Value:
            if isinstance(length, int):
                return b.constant(length)
            return b.dim(x, axis) / self.count * self.batch.traced if axis == place else b.dim(x, axis)

        return [size(*each) for each in enumerate(b.value(old).shape)]

    def lifted(self, old: Tensor, rank: int = 0) -> Value:
        """With a first axis of its own for the samples, before at least `rank` others."""
        b, x, axis = self.b, self.value(old), self.axis_of(old)
        if self.batch.traced != 1:
            raise Declined(f"it works across the {self.batch.traced} samples of the traced batch")
        sizes = self.sizes(old)
        if axis is None:
            x = b.expand(x, [self.count, *[1] * x.rank])
        else:
            x = b.move_axis(b.reshape(x, [*sizes[:axis], self.count, *sizes[axis:]]), axis, 0)
        return b.unsqueeze(x, *range(1, rank + 2 - x.rank))

    def lowered(self, lifted: Value, axis: int = 0) -> Spread:
        b = self.b
        if lifted.rank == 1:
            return Spread(lifted.tensor, 0)
        sizes = b.dims(lifted)[1:]
        sizes[axis] = b.product([self.count, sizes[axis]])
        return Spread(b.reshape(b.move_axis(lifted, 0, axis), sizes).tensor, axis)

    def along(self, old: Tensor, axis: int) -> Value:
        """With the samples along this axis. What they share is repeated."""
        b, x, place = self.b, self.value(old), self.axis_of(old)
        if place == axis:
            return x
        if place is None and x.shape[axis] == self.batch.traced:
            return b.expand(self.one_row(old, axis), [self.count, *[1] * (x.rank - axis - 1)])
        return b.value(self.lowered(self.lifted(old), axis).tensor)

    def one_row(self, old: Tensor, axis: int) -> Value:
        """Of a shared tensor that has a row for each traced sample."""
        if self.batch.traced == 1:
            return self.value(old)
        if not is_uniform(old, axis - self.value(old).rank):
            raise Declined(f"'{old.name}' may differ among the samples of the traced batch")
        return self.b.slice(self.value(old), 0, 1, axis)
