"""Tensors of rank above 8, computed with neighbouring axes merged.

As with narrow types, each result ends in a bridge, a Reshape to its true shape, which later rules look through.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

from trtmend.analysis.traits import ELEMENTWISE, Trait, kinds_with
from trtmend.analysis.values import elements_of, integers, is_given
from trtmend.legality.tensors import HIGH_RANK
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.graph import Tensor
from trtmend.model.marks import LITERAL_SIZES
from trtmend.rewriting.bridges import bridge, carrier_behind
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rewriting.sizes import size_value
from trtmend.targets.forms import MAX_RANK

CODES = (HIGH_RANK,)
_ACTION = "computed at a lower rank, with neighbouring axes merged"


class _Merger:
    def __init__(self, site: Site) -> None:
        self.b: Builder = site.b
        self.result = site.b.value(site.node.outputs[0])
        self._near = [self._source(tensor) for tensor in site.node.inputs if tensor.name]
        self._near += [x.inputs[0].inputs[1] for x in site.node.inputs if carrier_behind(x, "Reshape")]

    def _source(self, tensor: Tensor) -> Tensor:
        """The tensor that holds the same elements at a rank that TensorRT has."""
        if (tensor.rank or 0) <= MAX_RANK:
            return tensor
        if tensor.constant is not None:
            return self.b.constant(tensor.constant.ravel()).tensor
        if carrier := carrier_behind(tensor, "Reshape"):
            return carrier
        raise Declined(f"'{tensor.name}' arrives with a rank above {MAX_RANK}")

    def sizes(self, shape: Sequence[Dim]) -> list[Value]:
        return [size_value(self.b, dim, self._near) for dim in shape]

    def view(self, x: Value, shape: Sequence[Dim]) -> Value:
        source = self.b.value(self._source(x.tensor))
        return source if source.tensor.shape == tuple(shape) else self.b.reshape(source, self.sizes(shape))

    def finish(self, y: Value) -> Value:
        shape = self.result.shape
        if len(shape) <= MAX_RANK:
            return self.view(y, shape)
        restored = bridge("Reshape", y, self.b.vector(self.sizes(shape)), allowzero=1)
        restored.tensor.inputs[0].mark(LITERAL_SIZES)
        return restored

    def stretch(self, x: Value, shape: Sequence[Dim], target: Sequence[Dim]) -> Value:
        """Broadcast one run of axes at a time, which never needs more than three."""
        current = list(shape)
        for axis, wanted in enumerate(target):
            if current[axis] != wanted:
                merged = [dims.product(current[:axis]), current[axis], dims.product(current[axis + 1 :])]
                x = self.b.op("Expand", self.view(x, merged), self.b.vector(self.sizes([1, wanted, 1])))
                current[axis] = wanted
        return x


def _runs(keys: Sequence[Hashable], shape: Sequence[Dim]) -> list[list[int]]:
    """Neighbouring axes with equal keys, leaving out those of length 1."""
    kept = [axis for axis, dim in enumerate(shape) if dim != 1]
    return [list(run) for _, run in itertools.groupby(kept, key=lambda axis: keys[axis])]


def _merged(shape: Sequence[Dim], runs: Sequence[Sequence[int]]) -> list[Dim]:
    return [dims.product(shape[axis] for axis in run) for run in runs]


def _aligned(operands: Sequence[Value], result: Sequence[Dim]) -> tuple[list[list[Dim]], list[Dim]]:
    """The shapes of the operands and of the result, with every run of axes that broadcasts alike merged."""
    padded = [(1,) * (len(result) - x.rank) + x.shape for x in operands]
    keys = [
        tuple("full" if shape[axis] == dim else "one" if shape[axis] == 1 else axis for shape in padded)
        for axis, dim in enumerate(result)
    ]
    runs = _runs(keys, result)
    return [_merged(shape, runs) for shape in padded], _merged(result, runs)


@rule("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", fixes=CODES, action=_ACTION)
def reshape_from_source(site: Site) -> Outcome:
    """Reshape(Reshape(x, a), b) = Reshape(x, b)"""
    merger = _Merger(site)
    x = site.inputs[0]
    return merger.finish(x if x.rank <= MAX_RANK else merger.view(x, [dims.product(x.shape)]))


@rule("Shape", "Size", fixes=CODES, action=_ACTION)
def shape_from_sizes(site: Site) -> Outcome:
    """Shape(x) = the sizes of x, computed without x"""
    b = site.b
    sizes = _Merger(site).sizes(elements_of(site.node.outputs[0]) or [])
    return sizes[0] if site.node.op == "Size" else b.vector(sizes)


@rule(*ELEMENTWISE, fixes=CODES, action=_ACTION)
def broadcast_merged(site: Site) -> Outcome:
    """op(a, b) = Reshape(op(merge(a), merge(b)))"""
    merger, operands = _Merger(site), site.inputs
    merged, result = _aligned(operands, merger.result.shape)
    if len(result) > MAX_RANK:
        operands = [merger.stretch(x, shape, result) for x, shape in zip(operands, merged, strict=True)]
        merged = [[dims.product(result)]] * len(operands)
    views = [merger.view(x, shape) for x, shape in zip(operands, merged, strict=True)]
    return merger.finish(site.b.like(site.node, views)[0])


@rule("Expand", fixes=CODES, action=_ACTION)
def expand_merged(site: Site) -> Outcome:
    """Expand(x, s) = Reshape(Expand(merge(x), merge(s)))"""
    merger, x = _Merger(site), site.inputs[0]
    [shape], result = _aligned([x], merger.result.shape)
    if len(result) > MAX_RANK:
        return merger.finish(merger.stretch(x, shape, result))
    return merger.finish(site.b.op("Expand", merger.view(x, shape), site.b.vector(merger.sizes(result))))


@rule("Tile", fixes=CODES, action=_ACTION)
def tile_merged(site: Site) -> Outcome:
    """Tile(x, r) = Reshape(Expand(x as [1, n₀, 1, n₁, …], [r₀, n₀, r₁, n₁, …]))"""
    merger, x = _Merger(site), site.inputs[0]
    pairs = list(zip(elements_of(site.node.inputs[1]) or [], x.shape, strict=False))
    if len(pairs) != x.rank:
        raise Declined("the repeats are not known")
    shape = [dim for _, length in pairs for dim in (1, length)]
    stretched = merger.stretch(x, shape, [dim for pair in pairs for dim in pair])
    return merger.finish(stretched if stretched is not x else merger.view(x, [dims.product(shape)]))


@rule("Transpose", fixes=CODES, action=_ACTION)
def transpose_merged(site: Site) -> Outcome:
    """Any permutation is a series of moves of one axis to the front, each of rank 4."""
    b, merger, x = site.b, _Merger(site), site.inputs[0]
    order = [axis for axis in site.node.attrs.get("perm") or range(x.rank)[::-1] if x.shape[axis] != 1]
    current = sorted(order)
    y = merger.view(x, [dims.product(x.shape)])
    for placed, axis in enumerate(order):
        at = current.index(axis)
        if at != placed:
            parts = [current[:placed], current[placed:at], [axis], current[at + 1 :]]
            y = b.op("Transpose", merger.view(y, _merged(x.shape, parts)), perm=[0, 2, 1, 3])
            current.insert(placed, current.pop(at))
    return merger.finish(y)


@rule(*kinds_with(Trait.REDUCES), fixes=CODES, action=_ACTION)
def reduce_merged(site: Site) -> Outcome:
    """Reduce(x, axes) = Reshape(Reduce(merge(x), merged axes))"""
    node, merger, x = site.node, _Merger(site), site.inputs[0]
    axes = integers(node, 1, "axes") if is_given(node, 1, "axes") else []
    if axes is None or (not axes and node.attrs.get("noop_with_empty_axes")):
        raise Declined("the axes are not known")
    reduced = {axis % x.rank for axis in axes or range(x.rank)}
    runs = _runs([axis in reduced for axis in range(x.rank)], x.shape)
    if len(runs) >= MAX_RANK:
        raise Declined("kept and reduced axes alternate too often")
    merged_axes = [0] + [position + 1 for position, run in enumerate(runs) if run[0] in reduced]
    return merger.finish(site.b.along(node.op, merger.view(x, [1, *_merged(x.shape, runs)]), merged_axes, keepdims=0))


@rule("Gather", fixes=CODES, action=_ACTION)
def gather_merged(site: Site) -> Outcome:
    """Gather(x, i, axis) = Reshape(Gather(x as [before, n, after], i as a vector, 1))"""
    merger, (x, indices) = _Merger(site), site.inputs
    axis = site.node.attrs.get("axis", 0) % x.rank
    merged = merger.view(x, _merged(x.shape, [range(axis), [axis], range(axis + 1, x.rank)]))
    return merger.finish(site.b.gather(merged, merger.view(indices, [dims.product(indices.shape)]), 1))


@rule("Concat", fixes=CODES, action=_ACTION)
def concat_merged(site: Site) -> Outcome:
    """Concat(xs, axis) = Reshape(Concat(each x as [before, rest], 1))"""
    merger = _Merger(site)
    rank = merger.result.rank
    axis = site.node.attrs["axis"] % rank
    parts = [merger.view(x, _merged(x.shape, [range(axis), range(axis, rank)])) for x in site.inputs]
    return merger.finish(site.b.concat(parts, 1))


@rule("Slice", fixes=CODES, action=_ACTION)
def slice_merged(site: Site) -> Outcome:
    """Slice(x, axes) = Reshape(Slice(x as [before, n, after], 1)), for one axis after another"""
    b, node, merger, (y, starts, ends, *_) = site.b, site.node, _Merger(site), site.inputs
    count = len(elements_of(starts.tensor) or [])
    axes = integers(node, 3) if is_given(node, 3) else list(range(count))
    steps = integers(node, 4) if is_given(node, 4) else [1] * count
    if not axes or not steps:
        raise Declined("its axes or steps are not known")
    shape = list(y.shape)
    for position, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        axis %= len(shape)
        y = merger.view(y, _merged(shape, [range(axis), [axis], range(axis + 1, len(shape))]))
        start, end = (b.gather(bounds, [position]).cast(types.INT64) for bounds in (starts, ends))
        y, shape[axis] = b.op("Slice", y, start, end, [1], [step]), merger.result.shape[axis]
    return merger.finish(y)
