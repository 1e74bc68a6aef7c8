"""Each operator for all samples at once. Where the samples cannot stay in their axis, they get one of their own."""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence

from trtmend.analysis.samples import BATCH_FIRST, POINTWISE, worked_axes
from trtmend.analysis.traits import ELEMENTWISE, Trait, has, kinds_with
from trtmend.analysis.values import integers
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.graph import Node, Tensor
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.sizes import size_value
from trtmend.rules.batch.spread import MIXES, Spread, View
from trtmend.rules.operators.common import column

Results = Sequence[Spread]


def for_all_samples(view: View, node: Node) -> Results:
    return _FORMS.get(node.kind, _along_axes)(view, node)


def _shape(view: View, tensor: Tensor) -> tuple[Dim, ...]:
    return view.b.value(tensor).shape


def _at(values: Sequence[Value], *axes: int) -> list[Spread]:
    """The last axis serves for all further values."""
    return [Spread(value.tensor, axes[min(position, len(axes) - 1)]) for position, value in enumerate(values)]


def _first_spread(view: View, operands: Sequence[Tensor]) -> tuple[Tensor, int]:
    return next((x, axis) for x in operands if (axis := view.axis_of(x)) is not None)


def _shared_rest(view: View, node: Node, but: Sequence[int] = (0,)) -> list[Value]:
    """All operands, of which only those at these places may differ among the samples."""
    for position, x in enumerate(node.inputs):
        if position not in but and view.axis_of(x) is not None:
            raise Declined(f"its operand '{x.name}' differs among the samples")
    return list(map(view.value, node.inputs))


def _in_place(view: View, node: Node, inner: int = 0) -> tuple[list[Value], int] | None:
    """Operands that broadcast with the samples where they are, outside the last `inner` axes, and the result's axis."""
    first, axis = _first_spread(view, node.inputs)
    back, result = axis - len(_shape(view, first)), _shape(view, node.outputs[0])
    if not inner < -back <= len(result):
        return None
    operands = []
    for x in node.inputs:
        shape, place = _shape(view, x) if x.name else (), view.axis_of(x)
        if place is None and (len(shape) < -back or shape[back] == 1):
            operands.append(view.value(x))
        elif place is None and shape[back] == view.batch.traced:
            operands.append(view.one_row(x, len(shape) + back))
        elif place is not None and place - len(shape) == back and shape[back] == result[back]:
            operands.append(view.value(x))
        else:
            return None
    return operands, len(result) + back


def _broadcasting(view: View, node: Node, inner: int = 0) -> Results:
    if node.kind not in ELEMENTWISE and not inner:
        _shared_rest(view, node)
    if found := _in_place(view, node, inner):
        return _at(view.b.like(node, found[0]), found[1])
    rank = len(_shape(view, node.outputs[0]))
    operands = [view.value(x) if view.axis_of(x) is None else view.lifted(x, rank) for x in node.inputs]
    return [view.lowered(y) for y in view.b.like(node, operands)]


def _matmul(view: View, node: Node) -> Results:
    left, right = node.inputs
    ranks, axis = [len(_shape(view, x)) for x in node.inputs], view.axis_of(left)
    sums = [(left, ranks[0] - 1), (right, max(ranks[1] - 2, 0))]
    if any(view.axis_of(x) == inner and _shape(view, x)[inner] == view.batch.traced for x, inner in sums):
        raise Declined(MIXES)
    if view.axis_of(right) is None and axis is not None and axis < ranks[0] - 1 and ranks[1] <= 2:
        return _at(view.b.like(node, [view.value(left), view.value(right)]), axis)
    if min(ranks) < 2:
        raise Declined("it multiplies a vector of each sample")
    if ranks == [2, 2] and axis == 0 and view.axis_of(right) == 1 and _shape(view, left)[0] == view.batch.traced:
        raise Declined(MIXES)  # each sample with each
    return _broadcasting(view, node, inner=2)


def _gemm(view: View, node: Node) -> Results:
    a, weights, *addend = _shared_rest(view, node, but=(0, 2))
    a = view.along(node.inputs[0], int(node.attrs.get("transA", 0)))
    if node.input(2) and (view.axis_of(node.inputs[2]) is not None or addend[0].shape[:-1] not in ((), (1,))):
        addend = [view.along(node.inputs[2], 0)]
    return _at(view.b.like(node, [a, weights, *addend]), 0)


def _einsum(view: View, node: Node) -> Results:
    terms, arrow, result = node.attrs["equation"].replace(" ", "").partition("->")
    pairs = list(zip(terms.split(","), node.inputs, strict=True))
    for term, x in pairs:
        axis = view.axis_of(x)
        if (
            axis is not None
            and "." not in term
            and term[axis] not in result
            and _shape(view, x)[axis] == view.batch.traced
        ):
            raise Declined(MIXES)
    if not arrow:
        raise Declined("its equation does not name the result")
    own = next(letter for letter in string.ascii_letters if letter not in terms)
    terms = ",".join(term if view.axis_of(x) is None else own + term for term, x in pairs)
    operands = [view.value(x) if view.axis_of(x) is None else view.lifted(x) for x in node.inputs]
    return [view.lowered(view.b.like(node, operands, equation=f"{terms}->{own}{result}")[0])]


def _batch_first(view: View, node: Node) -> Results:
    places, operands = BATCH_FIRST[node.kind], _shared_rest(view, node, BATCH_FIRST[node.kind])
    if node.attrs.get("training_mode") or _shape(view, node.outputs[0])[0] != _shape(view, node.inputs[0])[0]:
        raise Declined(MIXES)
    if node.op == "MaxPool" and len(node.outputs) > 1:
        raise Declined("its indices count through the whole batch")
    for position in (position for position in places if node.input(position)):
        is_mask = node.kind == "Attention" and position == 3
        if not is_mask or operands[position].rank == 4:
            operands[position] = view.along(node.inputs[position], 0)
        elif view.axis_of(node.inputs[position]) is not None:
            raise Declined("its mask has no axis for the samples")
    if node.op == "Resize" and node.input(3) and 0 in node.attrs.get("axes", [0]):
        b, place = view.b, node.attrs.get("axes", [0]).index(0)
        operands[3] = b.where(b.equal(b.arange(b.dim(operands[3], 0)), place), b.dim(operands[0], 0), operands[3])
    return _at(view.b.like(node, operands), 0)


def _recurrent(view: View, node: Node) -> Results:
    batch = 0 if node.attrs.get("layout") else 1
    axes = {0: batch, 4: 0, 5: batch, 6: batch}
    operands = _shared_rest(view, node, list(axes))
    for position, axis in axes.items():
        if node.input(position):
            operands[position] = view.along(node.inputs[position], axis)
    return _at(view.b.like(node, operands), 2 * batch, batch)


def _transpose(view: View, node: Node) -> Results:
    x, axis = _first_spread(view, node.inputs)
    order = node.attrs.get("perm") or list(reversed(range(len(_shape(view, x)))))
    return _at(view.b.like(node, [view.value(x)]), order.index(axis)) if order else [view.batch.spread[x]]


def _reshape(view: View, node: Node) -> Results:
    b, old, traced = view.b, node.inputs[0], view.batch.traced
    operands, (_, axis) = _shared_rest(view, node), _first_spread(view, node.inputs)
    before, after = _shape(view, old), _shape(view, node.outputs[0])
    if not after:
        return [Spread(b.reshape(operands[0], [view.count]).tensor, 0)]
    place = _place_in(after, dims.product(before[:axis]), traced)
    if place is None:
        operands[0], place = view.lifted(old), 0
    near = [x.tensor for x in operands[1:]]
    known: dict[Dim, Value] = {
        size: value for size, value in zip(before, view.sizes(old), strict=True) if not isinstance(size, int)
    }
    sizes: list[Value | int] = []
    for position, size in enumerate(after):
        try:
            length = size_value(b, dims.floordiv(size, traced) if position == place else size, near, known)
            sizes.append(b.product([view.count, length]) if position == place else length)
        except Declined:
            if any(isinstance(earlier, int) for earlier in sizes):
                raise
            sizes.append(-1)
    y = b.reshape(operands[0], sizes)
    if y.tensor.producer:
        y.tensor.producer.name, y.tensor.name = node.name, node.outputs[0].name
    return [Spread(y.tensor, place)]


def _place_in(shape: Sequence[Dim], outer: Dim, traced: int) -> int | None:
    """The axis that starts where the samples do: one of their own if there is one, and not the features."""
    starts = [axis for axis in range(len(shape)) if dims.product(shape[:axis]) == outer]
    fitting = [axis for axis in starts if dims.mod(shape[axis], traced) == 0]
    own = [axis for axis in fitting if shape[axis] == traced]
    return next(iter(own or [axis for axis in fitting if axis < len(shape) - 1 or outer == 1]), None)


def _expand(view: View, node: Node) -> Results:
    b, (x, target), (old, axis) = view.b, _shared_rest(view, node), _first_spread(view, node.inputs)
    before, after = _shape(view, old), _shape(view, node.outputs[0])
    back = axis - len(before)
    if not before or before[axis] != after[back]:
        return [view.lowered(b.op("Expand", view.lifted(old, len(after)), target))]
    is_place = b.equal(b.arange(b.dim(target, 0)) - b.dim(target, 0), back)
    return _at(b.like(node, [x, b.where(is_place, 1, target)]), len(after) + back)


def _concat(view: View, node: Node) -> Results:
    b, (_, place) = view.b, _first_spread(view, node.inputs)
    axis = node.attrs["axis"] % len(_shape(view, node.outputs[0]))
    if axis != place:
        return _at(b.like(node, [view.along(x, place) for x in node.inputs]), place)
    return [view.lowered(b.like(node, [view.lifted(x) for x in node.inputs], axis=axis + 1)[0])]


def _gather(view: View, node: Node) -> Results:
    b, (data, indices) = view.b, node.inputs
    axis, place = node.attrs.get("axis", 0) % len(_shape(view, data)), view.axis_of(indices)
    if place is None:
        return _along_axes(view, node)
    if view.axis_of(data) is None and _shape(view, indices):
        return _at(b.like(node, [view.value(data), view.value(indices)]), axis + place)
    rows = column(b, view.lifted(indices).cast(types.INT64))
    y = b.op("GatherND", b.move_axis(view.lifted(data), axis + 1, 1), rows, batch_dims=1)
    first = rows.rank - 1  # of the axes that were before the gathered one
    return [
        view.lowered(b.transpose(y, [0, *range(first, first + axis), *range(1, first), *range(first + axis, y.rank)]))
    ]


def _indexed(view: View, node: Node) -> Results:
    b, operands = view.b, [view.lifted(x) for x in node.inputs]
    if node.op == "GatherND":
        return [view.lowered(b.like(node, operands, batch_dims=node.attrs.get("batch_dims", 0) + 1)[0])]
    if node.op == "ScatterND":
        samples = b.expand(column(b, b.arange(view.count), operands[1].rank - 1), [*b.dims(operands[1])[:-1], 1])
        return [view.lowered(b.like(node, [operands[0], b.concat([samples, operands[1]], -1), operands[2]])[0])]
    return [view.lowered(b.like(node, operands, axis=node.attrs.get("axis", 0) % (operands[0].rank - 1) + 1)[0])]


def _along_axes(view: View, node: Node) -> Results:
    axes = worked_axes(node)
    if axes is None:
        raise Declined(
            "its result's size follows the data" if has(node, Trait.DATA_SIZED) else "no such form of it is known"
        )
    operands, (old, place) = _shared_rest(view, node), _first_spread(view, node.inputs)
    shape = _shape(view, old)
    if place in axes and has(node, Trait.MOVES) and node.op != "Trilu":
        return [view.lowered(y) for y in _moved_in_each(view, node, view.lifted(old), operands[1:])]
    if place in axes or not shape:
        free = [axis for axis in range(len(shape)) if axis not in axes]
        if not free or shape[place] == view.batch.traced:
            raise Declined(MIXES)
        place = free[0]
        operands[0] = view.along(old, place)
    results = view.b.like(node, operands)
    added = len(_shape(view, node.outputs[0])) - len(shape)
    earlier = sum(axis < place for axis in axes)
    return _at(results, place + (added if node.op == "Gather" and earlier else -earlier if added < 0 else 0))


def _moved_in_each(view: View, node: Node, x: Value, others: list[Value]) -> list[Value]:
    b, rank = view.b, x.rank - 1
    if node.op in ("Gather", "Split"):
        return b.like(node, [x, *others], axis=node.attrs.get("axis", 0) % rank + 1)
    if node.op == "Tile":
        return b.like(node, [x, b.pad(others[0], 0, 1, 0, 1)])
    if node.op == "Pad" and not node.input(3):
        pads = b.reshape(b.pad(b.reshape(others[0], [2, rank]), 1, 1, 0), [2 * x.rank])
        return b.like(node, [x, pads, *others[1:]])
    axes = integers(node, 3) or range((node.inputs[1].static_shape or (0,))[0])
    return b.like(node, [x, *others[:2], b.constant([axis % rank + 1 for axis in axes], others[0].dtype), *others[3:]])


_FORMS: dict[str, Callable[[View, Node], Results]] = {
    **dict.fromkeys(POINTWISE, _broadcasting),
    **dict.fromkeys(BATCH_FIRST, _batch_first),
    **dict.fromkeys(kinds_with(Trait.RECURRENT), _recurrent),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    **dict.fromkeys(("GatherND", "GatherElements", "ScatterND", "ScatterElements"), _indexed),
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Einsum": _einsum,
    "Transpose": _transpose,
    "Expand": _expand,
    "Concat": _concat,
    "Gather": _gather,
}
