"""Each operator on padded tensors. A form gives the padded results, and notes the true lengths that are new."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from trtmend.analysis.spans import is_whole
from trtmend.analysis.traits import ELEMENTWISE, Trait, kinds_with, shape_operands
from trtmend.analysis.values import elements_of, integers, is_given
from trtmend.model import dims, types
from trtmend.model.graph import Tensor
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Site
from trtmend.rules.data_sizes.compaction import as_mask, coordinates, packed_positions
from trtmend.rules.data_sizes.suppression import padded_picks
from trtmend.rules.operators.common import ceil_div, column
from trtmend.rules.padding.padded import Padding, ragged_axes


class Form:
    def __init__(self, site: Site, padding: Padding) -> None:
        self.site, self.b, self.node, self.padding = site, site.b, site.node, padding
        self.x, self.result = site.node.inputs[0], site.b.value(site.node.outputs[0])
        self.found: dict[int, Value] = {}  # by axis of the results

    @property
    def operands(self) -> list[Value]:
        return [self.padding.of(x) for x in self.node.inputs]

    def room(self, axis: int) -> Value:
        return self.padding.room(self.result.shape[axis])

    def axis(self, default: int) -> int:
        axis: int = self.node.attrs.get("axis", default)
        return axis % self.b.value(self.x).rank

    def like(self, first: Value, *others: Value) -> list[Value]:
        return self.b.like(self.node, [first, *others, *self.operands[1 + len(others) :]])

    def untouched(self, acted_on: Iterable[int] = ()) -> list[Value]:
        """The same node, where it treats each place along the ragged axes alone."""
        others_vary = any(map(ragged_axes, self.node.inputs[1:])) or any(x.sources for x in shape_operands(self.node))
        if others_vary or {axis % self.b.value(self.x).rank for axis in acted_on} & {*ragged_axes(self.x)}:
            raise Declined("it mixes what lies along an axis whose size follows data")
        return self.like(self.operands[0])

    def broadcast(self, tensor: Tensor) -> Value:
        """Along an axis that is not known to be the result's, an operand may have one element or all."""
        b, x = self.b, self.padding.of(tensor)
        for axis in ragged_axes(self.result.tensor):
            own = axis - self.result.rank
            if -own <= x.rank and b.value(tensor).shape[own] not in (1, self.result.shape[axis]):
                count = self.padding.true_length(tensor, own)
                last = b.maximum(b.minimum(count, b.dim(x, own)) - 1, 0)
                x = b.gather(self.not_empty(x, own), b.minimum(b.arange(self.room(axis)), last), own)
        if any(self.result.rank - x.rank + axis not in ragged_axes(self.result.tensor) for axis in ragged_axes(tensor)):
            raise Declined("a size from data meets a fixed one")
        return x

    def not_empty(self, x: Value, axis: int) -> Value:
        """So that the padding of an index has something to read."""
        return (
            x if self.site.ranges.at_least(x.shape[axis], 1) else self.padding.fitted(x, axis, self.b.dim(x, axis) + 1)
        )

    def indices(self, tensor: Tensor, length: Value | None) -> Value:
        index = self.padding.masked(tensor, 0).cast(types.INT64)
        return index if length is None else self.b.where(index < 0, index + length, index)


def _extreme(dtype: int, is_lowest: bool) -> float:
    if dtype in types.FLOATS:
        return -math.inf if is_lowest else math.inf
    limits = np.iinfo(types.to_numpy(dtype))
    return limits.min if is_lowest else limits.max


def _elementwise(form: Form) -> list[Value]:
    operands = [form.broadcast(x) if x.name else form.b.value(x) for x in form.node.inputs]
    if form.node.op in ("Div", "Mod") and operands[1].dtype in types.INTEGERS and operands[1].constant is None:
        operands[1] = form.b.where(form.b.equal(operands[1], 0), 1, operands[1])  # as the padding may be
    return form.like(*operands)


def _shape(form: Form) -> list[Value]:
    b, node = form.b, form.node
    lengths = [form.padding.true_length(form.x, axis) for axis in range(b.value(form.x).rank)]
    sizes = (
        b.product(lengths)
        if node.op == "Size"
        else b.vector(lengths[node.attrs.get("start", 0) : node.attrs.get("end")])
    )
    return [form.padding.standing_for(node.outputs[0], b.unfolded("Identity", sizes))]


def _listed_axes(form: Form, position: int) -> Sequence[int]:
    axes = integers(form.node, position, "axes") if is_given(form.node, position, "axes") else []
    if axes is None:
        raise Declined("its axes are not fixed")
    return [axis % form.b.value(form.x).rank for axis in axes]


def _reduction(form: Form) -> list[Value]:
    op, x = form.node.op, form.operands[0]
    axes = _listed_axes(form, 1) or range(x.rank)
    if op in ("ReduceMax", "ReduceMin") and x.dtype != types.BOOL:
        return form.like(form.padding.masked(form.x, _extreme(x.dtype, op == "ReduceMax"), axes))
    if op in ("ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceProd"):
        return form.like(form.padding.masked(form.x, int(op == "ReduceProd"), axes))
    return form.untouched(axes)


def _ranking(form: Form) -> list[Value]:
    """The padding ranks last, and loses every tie."""
    b, node, x = form.b, form.node, form.operands[0]
    axis, is_largest = (
        form.axis(0 if node.op.startswith("Arg") else -1),
        node.op != "ArgMin" and node.attrs.get("largest", 1),
    )
    meets_nan = not is_largest and not is_whole(form.x)
    if axis in ragged_axes(form.x) and (
        meets_nan or node.attrs.get("select_last_index") or (node.opset < 13 and node.op == "Softmax")
    ):
        raise Declined("its padding cannot be made to rank last")
    x = form.padding.masked(form.x, _extreme(x.dtype, bool(is_largest)), [axis])
    if node.op != "TopK":
        return form.like(x)
    count = form.room(axis)
    form.found[axis] = b.scalar(form.operands[1])
    return form.like(form.padding.fitted(x, axis, b.maximum(b.dim(x, axis), count)), b.vector([count]))


def _gather(form: Form) -> list[Value]:
    b, (data, index), axis = form.b, form.node.inputs, form.axis(0)
    length = form.padding.true_length(data, axis) if axis in ragged_axes(data) else None
    x = form.not_empty(form.operands[0], axis)
    if x.tensor is not form.operands[0].tensor:
        length = form.padding.true_length(data, axis)
    if form.node.op == "GatherElements":
        for other in range(x.rank):
            if other != axis and b.value(data).shape[other] != b.value(index).shape[other]:
                x = form.padding.fitted(x, other, b.dim(form.operands[1], other))
    return form.like(x, form.indices(index, length))


def _tuples(form: Form) -> tuple[Value, int]:
    """The indices of a GatherND or ScatterND, none of them negative, and how many each tuple has."""
    b, (data, index) = form.b, form.node.inputs[:2]
    depth = b.value(index).shape[-1]
    if not isinstance(depth, int) or not depth or form.node.attrs.get("batch_dims"):
        raise Declined("its indices are not plain tuples")
    return form.indices(index, b.vector([form.padding.true_length(data, axis) for axis in range(depth)])), depth


def _gather_tuples(form: Form) -> list[Value]:
    (index, depth), x = _tuples(form), form.operands[0]
    for axis in range(depth):
        x = form.not_empty(x, axis)
    return form.like(x, index)


def _scatter(form: Form) -> list[Value]:
    """The padding is written to one more row, which is cut off."""
    b, node, (x, given, updates) = form.b, form.node, form.operands
    if node.op == "ScatterND":
        axis, (index, depth) = 0, _tuples(form)
        spare, sizes = b.vector([b.dim(x, 0), *[0] * (depth - 1)]), [*b.dims(given)[:-1], *b.dims(x)[depth:]]
    else:
        axis = form.axis(0)
        index, spare, sizes = (
            form.indices(node.inputs[1], form.padding.true_length(form.x, axis)),
            b.dim(x, axis),
            b.dims(given),
        )
        if {*ragged_axes(form.x), *ragged_axes(node.inputs[1])} - {axis}:
            raise Declined("it is ragged along an axis that it does not index")
    for own in ragged_axes(node.inputs[1]):
        counts = b.arange(b.dim(index, own)) < form.padding.true_length(node.inputs[1], own)
        index = b.where(column(b, counts, index.rank - own - 1), index, spare)
    for own, size in enumerate(sizes):
        updates = form.padding.fitted(updates, own, size)
    [y] = form.like(form.padding.fitted(x, axis, b.dim(x, axis) + 1), index, updates)
    return [b.slice(y, 0, b.dim(x, axis), axis)]


def _concat(form: Form) -> list[Value]:
    b, axis, parts = form.b, form.axis(0), form.operands
    for other in ragged_axes(form.result.tensor):
        if other != axis:
            parts = [form.padding.fitted(part, other, form.room(other)) for part in parts]
    joined = b.concat(parts, axis)
    if not any(axis in ragged_axes(x) for x in form.node.inputs[:-1]):
        return [joined]
    places = sources = b.arange(form.room(axis))
    end = b.constant(0)
    for tensor, part in list(zip(form.node.inputs, parts, strict=True))[:-1]:
        count = form.padding.true_length(tensor, axis)
        end = end + count
        sources = sources + b.where(places < end, 0, b.dim(part, axis) - count)
    return [b.gather(joined, b.minimum(sources, b.dim(joined, axis) - 1), axis)]


def _slice(form: Form) -> list[Value]:
    b, node, (x, starts, ends, *_) = form.b, form.node, form.operands
    axes = _listed_axes(form, 3) or range(starts.tensor.static_shape[0] if starts.tensor.static_shape else 0)
    steps = integers(node, 4) if is_given(node, 4) else [1] * len(axes)
    if not axes or steps is None or min(steps) < 1:
        raise Declined("it has no fixed, rising steps")
    for position, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        length = form.padding.true_length(form.x, axis)
        given = (b.gather(each, position).cast(types.INT64) for each in (starts, ends))
        start, end = (b.clip(b.where(n < 0, b.maximum(n, 0 - length) + length, n), 0, length) for n in given)
        form.found[axis] = ceil_div(b.maximum(end - start, 0), step)
        if integers(node, 1) and (integers(node, 1) or [])[position] == 0 and step == 1:
            x = form.padding.fitted(x, axis, form.room(axis))
        else:
            x = form.not_empty(x, axis)
            x = b.gather(x, b.minimum(b.arange(form.room(axis)) * step + start, b.dim(x, axis) - 1), axis)
    return [x]


def _pad(form: Form) -> list[Value]:
    b, node, (x, pads, *_) = form.b, form.node, form.operands
    if node.attrs.get("mode", "constant") != "constant" or node.input(3):
        raise Declined("it does not pad every axis with a constant")
    fill = b.scalar(form.operands[2]) if node.input(2) else b.constant(0, x.dtype)
    amounts = elements_of(node.inputs[1]) or [None] * 2 * x.rank
    for axis in (axis for axis in range(x.rank) if amounts[axis :: x.rank] != [0, 0]):
        length, before = form.padding.true_length(form.x, axis), b.gather(pads, axis)
        form.found[axis] = length + before + b.gather(pads, axis + x.rank)
        places, x = b.arange(form.room(axis)) - before, form.not_empty(x, axis)
        is_inside = column(b, (places > -1) & (places < length), x.rank - axis - 1)
        x = b.where(is_inside, b.gather(x, b.clip(places, 0, b.dim(x, axis) - 1), axis), fill)
    return [x]


def _reshape(form: Form) -> list[Value]:
    b, x, before, after = form.b, form.operands[0], form.b.value(form.x).shape, form.result.shape
    sizes = [form.room(axis) for axis in range(len(after))]
    lines = [[size for size in shape if size != 1] for shape in (before, after)]
    if lines[0] == lines[1]:
        return [b.reshape(x, sizes)]
    if any(dims.follows_data(size) for line in lines for size in line[1:]):
        raise Declined("it moves elements across the padding")
    for axis, size in enumerate(after):
        if dims.follows_data(size):
            rest = b.product([length for other, length in enumerate(sizes) if other != axis])
            total = b.product([form.padding.true_length(form.x, own) for own in range(x.rank)])
            form.found[axis] = total / b.maximum(rest, 1)
    return [b.reshape(form.padding.fitted(b.reshape(x, [b.product(b.dims(x))]), 0, b.product(sizes)), sizes)]


def _filled(form: Form) -> list[Value]:
    b, node, rank = form.b, form.node, form.result.rank
    sizes, target = b.vector([form.room(axis) for axis in range(rank)]), form.operands[-1]
    for axis in ragged_axes(form.result.tensor):
        own = axis - rank
        given = b.gather(target, own) if -own <= (target.tensor.static_shape or (0,))[0] else b.constant(1)
        is_spread = node.op == "ConstantOfShape" or -own > b.value(form.x).rank
        form.found[axis] = (
            given if is_spread else b.where(b.equal(given, 1), form.padding.true_length(form.x, own), given)
        )
    return form.like(sizes) if node.op == "ConstantOfShape" else form.like(form.broadcast(form.x), sizes)


def _range(form: Form) -> list[Value]:
    b, (start, limit, step) = form.b, map(form.b.scalar, form.operands)
    if start.dtype not in types.INTEGERS or step.constant is None or step.constant < 1:
        raise Declined("it does not count upwards in integers")
    form.found[0] = ceil_div(b.maximum(limit - start, 0).cast(types.INT64), int(step.constant))
    return [b.arange(form.room(0)).cast(start.dtype) * step + start]


def _non_zero(form: Form) -> list[Value]:
    b, x = form.b, form.padding.masked(form.x, 0)
    flat = b.reshape(as_mask(b, x), [b.product(b.dims(x))])
    form.found[1] = b.op("ReduceSum", flat.cast(types.INT32), keepdims=0).cast(types.INT64)
    return [coordinates(b, packed_positions(b, flat).cast(types.INT64), b.dims(x))]


def _suppression(form: Form) -> list[Value]:
    scores = form.node.inputs[1]
    if ragged_axes(scores) not in ([], [2]):
        raise Declined("its images or classes follow data")
    boxes, padded, *options = form.operands
    boxes = form.padding.fitted(boxes, 1, form.b.dim(padded, 2))
    rows, form.found[0] = padded_picks(form.site, boxes, form.padding.masked(scores, math.nan), options)
    return [rows]


def _regions(form: Form) -> list[Value]:
    x, *others = form.node.inputs
    if ragged_axes(x):
        raise Declined("its images follow data")
    masked = (form.padding.fitted(form.padding.masked(each, 0), 0, form.room(0)) for each in others)
    return form.like(form.operands[0], *masked)


def _product(form: Form) -> list[Value]:
    x = form.operands[0]
    if form.node.attrs.get("transA") or x.rank < form.operands[1].rank:
        raise Declined("its rows are not those of its first operand")
    return form.untouched([-1] if form.operands[1].rank <= 2 else [-1, *range(x.rank - 2)])


def _each(ops: str, form: Callable[[Form], list[Value]]) -> dict[str, Callable[[Form], list[Value]]]:
    return dict.fromkeys(ops.split(), form)


FORMS: dict[str, Callable[[Form], list[Value]]] = {
    **dict.fromkeys((*ELEMENTWISE, "Clip", "PRelu"), _elementwise),
    **dict.fromkeys(kinds_with(Trait.REDUCES), _reduction),
    **_each("Shape Size", _shape),
    **_each("TopK ArgMax ArgMin Softmax", _ranking),
    **_each("Gather GatherElements", _gather),
    **_each("ScatterND ScatterElements", _scatter),
    **_each("Reshape Flatten Squeeze Unsqueeze", _reshape),
    **_each("Expand ConstantOfShape", _filled),
    **_each("MatMul Gemm", _product),
    **_each(
        "Conv ConvTranspose MaxPool AveragePool GlobalAveragePool GlobalMaxPool BatchNormalization"
        " InstanceNormalization GroupNormalization DepthToSpace SpaceToDepth Resize",
        lambda form: form.untouched(range(1, form.operands[0].rank)),
    ),
    "Transpose": Form.untouched,
    "Split": lambda form: form.untouched([form.axis(0)]),
    "LayerNormalization": lambda form: form.untouched(range(form.axis(-1), form.operands[0].rank)),
    "CumSum": lambda form: form.like(form.padding.masked(form.x, 0)),
    "GatherND": _gather_tuples,
    "Concat": _concat,
    "Slice": _slice,
    "Pad": _pad,
    "Range": _range,
    "NonZero": _non_zero,
    "NonMaxSuppression": _suppression,
    "RoiAlign": _regions,
}
