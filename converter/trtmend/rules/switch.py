"""output = inputs[index], with the index known only at run time."""

from __future__ import annotations

from collections.abc import Sequence

from trtmend.analysis.values import single_element
from trtmend.legality.shape_operands import decides_a_shape
from trtmend.model import types
from trtmend.model.graph import Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Site
from trtmend.rules.data_sizes.fence import fenced
from trtmend.targets.operators import NON_ZERO


def flag_as_size(site: Site, condition: Value) -> Value:
    """1 or 0, in a form that TensorRT accepts in shape arithmetic, where it takes no value of a tensor."""
    b, condition = site.b, site.b.scalar(condition)
    if not condition.tensor.sources:
        return b.where(condition, 1, 0)
    if site.context.backend.has(NON_ZERO):
        return b.dim(b.op("NonZero", b.reshape(condition, [1])), 1)
    if site.context.cautious and not site.context.enclosing:  # the If below does not build beside a Loop
        return fenced(b, condition)
    # The length of what an If returns is the one size that TensorRT-RTX lets depend on a value.
    marker = b.choose(condition, lambda: b.constant([0, 0], types.FLOAT), lambda: b.constant([0], types.FLOAT))
    return b.dim(marker, 0) - 1


class Selector:
    """Picks among options by one index in range. It only moves data, so every bit survives, and no NaN leaks."""

    def __init__(self, site: Site, index: Value, count: int) -> None:
        self._site, self._index, self._count = site, index, count
        self._flags: list[Value] = []

    def pick(self, options: Sequence[Value], replaced: Tensor) -> Value:
        """`replaced` is the tensor that the result will stand for."""
        b, first = self._site.b, options[0]
        if any(option.rank != first.rank for option in options):
            raise Declined("the choices differ in rank")
        if all(option.tensor is first.tensor for option in options):
            return first
        same = [
            all(self._site.ranges.equal(o.shape[axis], dim) for o in options) for axis, dim in enumerate(first.shape)
        ]
        if all(same):
            as_shape = first.dtype in (types.INT32, types.INT64) and decides_a_shape(replaced)
            return self.pick_size(options) if as_shape else b.gather(b.stack(options), self._index)
        counts = [b.product(b.dims(option)) for option in options]
        starts = [sum(counts[:position], b.constant(0, types.INT64)) for position in range(len(options))]
        shape = [
            b.dim(first, axis) if is_same else self._pick_length(options, axis) for axis, is_same in enumerate(same)
        ]
        start = self.pick_size(starts)
        joined = b.concat([b.reshape(option, [-1]) for option in options])
        return b.reshape(b.slice(joined, start, start + b.product(shape)), shape)

    def _pick_length(self, options: Sequence[Value], axis: int) -> Value:
        lengths = [self._site.b.dim(option, axis) for option in options]
        picked = self.pick_size(lengths)
        # Under a guard such as `if n == 3`, the choice between 3 and n is always n.
        chosen = single_element(picked.tensor)
        return next(
            (length for length in lengths if self._site.ranges.equal(single_element(length.tensor), chosen)), picked
        )

    def pick_size(self, options: Sequence[Value]) -> Value:
        """By sums and products: TensorRT-RTX fails on a Where or a Gather over such flags."""
        b, picked = self._site.b, options[0]
        self._flags = self._flags or [flag_as_size(self._site, b.equal(self._index, k)) for k in range(1, self._count)]
        for flag, option in zip(self._flags, options[1:], strict=True):
            picked = picked + flag.cast(option.dtype) * (option - options[0])
        return picked


def switch(site: Site, index: Value, options: Sequence[Value]) -> Value:
    """options[index]; a negative index counts from the end."""
    b, index = site.b, site.b.scalar(index).cast(types.INT64)
    index = b.where(index < 0, index + len(options), index)
    if len({option.rank for option in options}) > 1:
        return _if_chain(b, index, options)
    return Selector(site, index, len(options)).pick(options, site.node.outputs[0])


def _if_chain(b: Builder, index: Value, options: Sequence[Value], position: int = 0) -> Value:
    """Options of different ranks are left to the rules for If, which can move the readers into the branches."""
    if position == len(options) - 1:
        return options[position]
    return b.choose(
        b.equal(index, position), lambda: options[position], lambda: _if_chain(b, index, options, position + 1)
    )
