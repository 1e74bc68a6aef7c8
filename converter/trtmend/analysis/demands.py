"""What each operator demands of the sizes of its operands: one row for each, as ONNX Runtime has it.

A row is exact. Sizes that meet it do not make the operator fail, and the others do. Where it cannot be told, because
the operator has no row or a fact is missing, `demands_of` raises `Unlisted`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from trtmend.analysis import resize, shapes
from trtmend.analysis.ranges import value_at
from trtmend.analysis.shapes import Shape, is_empty
from trtmend.analysis.traits import BROADCASTING, Trait, has, kinds_with
from trtmend.analysis.values import elements_of, integers, is_given, single_element
from trtmend.model import dims
from trtmend.model.dims import Atom, Dim
from trtmend.model.graph import Node

EQUAL, AT_LEAST, BROADCASTS, MULTIPLE = "{}", "at least {}", "{} or 1", "a multiple of {}"


class Unlisted(Exception):
    """It is not known on which sizes the node fails."""


@dataclass(frozen=True)
class Requirement:
    """A demand on the length of `axis` of input `operand`, or on its element count if `axis` is None."""

    operand: int
    axis: int | None
    length: Dim
    wanted: Dim
    relation: str  # one of the four above
    excused: Dim = 0  # 1 for the sizes at which the operator does not insist, as when it has nothing to compute

    @property
    def holds(self) -> Dim:
        """1 for the sizes that meet it, else 0."""
        return _holds(self.length, self.relation, self.wanted, self.excused)

    def explain(self, node: Node, sizes: dict[Atom, int]) -> str:
        name, length = node.inputs[self.operand].name, value_at(self.length, sizes)
        found = f"'{name}' has {length} elements" if self.axis is None else f"axis {self.axis} of '{name}' is {length}"
        return f"{found}, and must be {self.relation.format(value_at(self.wanted, sizes))}"


Demands = Iterator[Requirement]


@functools.lru_cache(maxsize=1 << 12)  # the layers of a model repeat their sizes
def _holds(length: Dim, relation: str, wanted: Dim, excused: Dim) -> Dim:
    if relation == AT_LEAST:
        is_met = 1 - dims.less(length, wanted)
    elif relation == MULTIPLE:
        is_met = dims.equal(dims.mod(length, wanted), 0) * dims.less(0, wanted)
    elif relation == BROADCASTS:
        is_met = dims.maximum(dims.equal(length, wanted), dims.maximum(dims.equal(length, 1), dims.equal(wanted, 1)))
    else:
        is_met = dims.equal(length, wanted)
    return dims.maximum(is_met, excused)


def demands_of(node: Node) -> Demands:
    if node.kind not in DEMANDS or node.invalid:
        raise Unlisted
    try:
        yield from DEMANDS[node.kind](node)
    except (shapes.InvalidNode, IndexError) as error:
        raise Unlisted from error


def _shape(node: Node, operand: int = 0) -> Shape:
    shape = node.inputs[operand].shape
    if shape is None:
        raise Unlisted
    return shape


def _result(node: Node) -> Shape:
    if node.outputs[0].shape is None:
        raise Unlisted
    return node.outputs[0].shape


def _sizes(node: Node, position: int, attribute: str = "") -> Sequence[Dim]:
    sizes = node.attrs.get(attribute) or elements_of(node.input(position))
    if sizes is None:
        raise Unlisted
    return sizes


def _demand(relation: str, node: Node, operand: int, axis: int, wanted: Dim, excused: Dim = 0) -> Demands:
    """Nothing, if the operand is left out."""
    if node.input(operand):
        shape = _shape(node, operand)
        yield Requirement(operand, axis % max(len(shape), 1), shape[axis], wanted, relation, excused)


_equal, _at_least = functools.partial(_demand, EQUAL), functools.partial(_demand, AT_LEAST)


def _has_shape(node: Node, operand: int, wanted: Shape) -> Demands:
    if len(_shape(node, operand)) != len(wanted):
        raise Unlisted
    for axis, length in enumerate(wanted):
        yield from _equal(node, operand, axis, length)


def _filled(node: Node, axes: Iterable[int], excused: Dim = 0) -> Demands:
    for axis in axes:
        yield from _at_least(node, 0, axis, 1, excused)


def _broadcastable(operands: dict[int, Shape], settled: Shape = ()) -> Demands:
    # The operand with the most fixed sizes sets the lengths, so that the dynamic one is named or fitted.
    for operand in sorted(operands, key=lambda index: sum(isinstance(d, dims.Expr) for d in operands[index])):
        shape = operands[operand]
        for back in range(1, min(len(shape), len(settled)) + 1):
            length, wanted = shape[-back], settled[-back]
            is_merged = dims.is_broadcast_of(length, wanted) or dims.is_broadcast_of(wanted, length)
            if 1 not in (length, wanted) and not is_merged:
                yield Requirement(operand, len(shape) - back, length, wanted, BROADCASTS)
        settled = shapes.broadcast([settled, shape])


def _broadcasts_to(node: Node, operand: int, target: Shape) -> Demands:
    for back, length in enumerate(reversed(_shape(node, operand) if node.input(operand) else ()), 1):
        yield from _equal(node, operand, -back, target[-back], dims.equal(length, 1))


def _nothing(node: Node) -> Demands:
    return iter(())


def _constant_from(first: int) -> Callable[[Node], Demands]:
    """Nothing, provided that the operands from this position on, such as axes and steps, are constant."""

    def demands(node: Node) -> Demands:
        if not all(tensor.is_constant for tensor in node.inputs[first:] if tensor.name):
            raise Unlisted
        return iter(())

    return demands


def _elementwise(node: Node) -> Demands:
    if "broadcast" in node.attrs:
        raise Unlisted
    varied = [operand for operand, tensor in enumerate(node.inputs) if tensor.shape != ()]
    return _broadcastable({operand: _shape(node, operand) for operand in varied if len(varied) > 1})


def _expand(node: Node) -> Demands:
    target = tuple(1 if size == -1 or dims.depends_on(size, "value") else size for size in _sizes(node, 1))
    return _broadcastable({0: _shape(node)}, target)


def _squeeze(node: Node) -> Demands:
    yield from _constant_from(1)(node)
    for axis in integers(node, 1, "axes") or []:
        yield from _equal(node, 0, axis, 1)


def _reshape(node: Node) -> Demands:
    target, count = _sizes(node, 1), dims.product(_shape(node))
    wanted = dims.product(length for length, size in zip(_result(node), target, strict=True) if size != -1)
    if -1 not in target:
        yield Requirement(0, None, count, wanted, EQUAL)
    else:
        is_all_empty = dims.equal(count, 0) * node.attrs.get("allowzero", 0)
        yield Requirement(0, None, count, wanted, MULTIPLE, is_all_empty)
    for size in () if node.attrs.get("allowzero") else target[len(_shape(node)) :]:
        if not isinstance(size, int):  # a 0 that has no axis to copy is an error
            yield Requirement(0, None, count, 1, AT_LEAST, 1 - dims.equal(size, 0))


def _concat(node: Node) -> Demands:
    result = _result(node)
    for operand in range(len(node.inputs)):
        for axis, wanted in enumerate(result):
            if axis != node.attrs.get("axis", 1) % len(result) and _shape(node, operand)[axis] != wanted:
                yield from _equal(node, operand, axis, wanted, is_empty(_shape(node, operand)))


def _split(node: Node) -> Demands:
    axis, count = node.attrs.get("axis", 0), len(node.outputs)
    if is_given(node, 1, "split"):
        return _equal(node, 0, axis, sum(_sizes(node, 1, "split"), start=0))
    length = _shape(node)[axis]
    last = length - dims.ceildiv(length, count) * (count - 1)
    return _demand(MULTIPLE, node, 0, axis, count, 1 - dims.less(last, 0) if "num_outputs" in node.attrs else 0)


def _pad(node: Node) -> Demands:
    yield from _constant_from(3)(node)
    shape, pads, mode = _shape(node), _sizes(node, 1, "pads"), node.attrs.get("mode", "constant")
    axes = integers(node, 3) or range(len(shape))
    sides = list(zip(axes, pads, pads[len(axes) :], strict=False))
    for axis, before, after in sides:
        least = 0 if mode == "constant" else 1 if mode == "wrap" else dims.less(0, before + after)
        yield from _at_least(node, 0, axis, dims.maximum(least, -before - after))
    for axis, before, after in sides if mode != "constant" else ():
        cropped = dims.maximum(-before, 0) + dims.maximum(-after, 0)
        mirrored = dims.maximum(dims.maximum(before, after), 0) if mode == "reflect" else 0
        if cropped + mirrored != 0:
            yield from _at_least(node, 0, axis, cropped + mirrored + 1, is_empty(shape))


def _matmul(node: Node) -> Demands:
    right = _shape(node, 1)
    yield from _equal(node, 0, -1, right[-min(2, len(right))])
    yield from _broadcastable({0: _shape(node)[:-2], 1: right[:-2]})


def _gemm(node: Node) -> Demands:
    yield from _equal(node, 0, 1 - node.attrs.get("transA", 0), _shape(node, 1)[node.attrs.get("transB", 0)])
    yield from _broadcasts_to(node, 2, _result(node))


def _einsum(node: Node) -> Demands:
    terms = node.attrs["equation"].replace(" ", "").partition("->")[0].split(",")
    lengths: dict[str | int, Dim] = {}
    for operand, term in reversed(list(enumerate(terms))):  # weights come last, and set the lengths
        shape, (head, _, tail) = _shape(node, operand), term.partition("...")
        labels: list[str | int] = [*head, *range(len(head) + len(tail) - len(shape), 0), *tail]
        for axis, (label, length) in enumerate(zip(labels, shape, strict=False)):
            if label in lengths:
                relation = EQUAL if label in labels[:axis] else BROADCASTS
                yield Requirement(operand, axis, length, lengths[label], relation)
            lengths[label] = dims.broadcast(lengths.get(label, 1), length)


def _windows(node: Node) -> Iterator[tuple[int, int, int]]:
    """For each spatial axis: its position, its stride, and by how much the window outgrows the padding."""
    spans = shapes.window_spans(node)
    if spans is None or "output_shape" in node.attrs:
        raise Unlisted
    is_same = node.attrs.get("auto_pad", "").startswith("SAME")
    for axis, ((window, padding), stride) in enumerate(
        zip(spans, node.attrs.get("strides") or [1] * len(spans), strict=True)
    ):
        yield axis + 2, stride, 1 if is_same else window - padding


def _conv(node: Node) -> Demands:
    yield from _equal(node, 0, 1, _shape(node, 1)[1] * node.attrs.get("group", 1))
    yield from _equal(node, 2, 0, _result(node)[1])
    for axis, _, extent in _windows(node):
        yield from _at_least(node, 0, axis, extent)


def _conv_transpose(node: Node) -> Demands:
    yield from _equal(node, 0, 1, _shape(node, 1)[0])
    yield from _equal(node, 2, 0, _result(node)[1])
    for axis, stride, extent in _windows(node):
        extra = node.attrs["output_padding"][axis - 2] if "output_padding" in node.attrs else 0
        yield from _at_least(node, 0, axis, dims.ceildiv(1 - extent - extra, stride) + 1)


def _global_pool(node: Node) -> Demands:
    return _filled(node, range(1, len(_shape(node))), dims.equal(_shape(node)[0], 0))


def _pool(node: Node) -> Demands:
    for axis, stride, extent in _windows(node):
        yield from _at_least(node, 0, axis, extent - 2 * stride + 1)
    yield from _global_pool(node)


def whole_windows(node: Node) -> list[Dim]:
    """1 where a pool's input holds its window. ONNX Runtime takes less, but the standard and TensorRT do not."""
    if not has(node, Trait.POOLS) or node.attrs.get("ceil_mode") or node.invalid:
        return []
    try:
        return [need.holds for axis, _, extent in _windows(node) for need in _at_least(node, 0, axis, extent)]
    except (Unlisted, IndexError):
        return []


def _resize(node: Node) -> Demands:
    """By sizes, it neither empties an axis nor fills an empty one."""
    yield from _constant_from(1)(node) if not node.input(3) else ()
    for axis, size in enumerate(_result(node) if node.input(3) else ()):
        if size != _shape(node)[axis]:
            yield from _at_least(node, 0, axis, dims.minimum(size, 1))
            yield from _equal(node, 0, axis, 0, dims.less(0, size))


def _recurrent(node: Node) -> Demands:
    time = node.attrs.get("layout", 0)
    yield from _equal(node, 0, 2, _shape(node, 1)[2])
    yield from _filled(node, [1 - time] if node.op == "LSTM" else [0, 1])
    for operand, axis in ((4, 0), (5, 1 - time), (6, 1 - time)):
        yield from _equal(node, operand, axis, _shape(node)[1 - time])


def _attention(node: Node) -> Demands:
    query, keys = _shape(node), _shape(node, 1)
    if any(tensor.name for tensor in node.inputs[4:]):
        raise Unlisted
    yield from _equal(node, 1, 0, query[0])
    for axis, length in enumerate(keys[:-1]):
        yield from _equal(node, 2, axis, length)
    if not all(isinstance(length, int) for shape in (query, keys) for length in (*shape[1:-2], shape[-1])):
        raise Unlisted
    yield from _broadcasts_to(node, 3, (query[0], node.attrs.get("q_num_heads", query[1]), query[-2], keys[-2]))


def _per_channel(node: Node) -> Demands:
    return _equal(node, 0, 1, _shape(node, 1)[0])


def _layer_normalization(node: Node) -> Demands:
    shape = _shape(node)
    for operand in (1, 2):
        for back, length in enumerate(reversed(_shape(node, operand) if node.input(operand) else ()), 1):
            yield from _equal(node, 0, -back, length, dims.equal(length, 1))
    yield from _filled(node, range(node.attrs.get("axis", -1) % len(shape), len(shape)))


def _quantising(node: Node) -> Demands:
    scale = _shape(node, 1)
    if dims.product(scale) == 1:
        return iter(())
    if len(scale) > 1 or node.attrs.get("block_size"):
        raise Unlisted
    return _equal(node, 0, node.attrs.get("axis", 1), scale[0])


def _arg_extreme(node: Node) -> Demands:
    return _filled(node, [node.attrs.get("axis", 0)], is_empty(_result(node)))


def _top_k(node: Node) -> Demands:
    return _at_least(node, 0, node.attrs.get("axis", -1), node.attrs.get("k") or single_element(node.input(1)))


def _gather(node: Node) -> Demands:
    """An index that is no constant is for a guard to clamp, which needs an element to clamp it to."""
    axis, indices = node.attrs.get("axis", 0), node.inputs[1].constant
    if indices is None:
        return _filled(node, [axis], is_empty(_shape(node, 1)))
    return _at_least(node, 0, axis, max(int(indices.max(initial=-1)) + 1, -int(indices.min(initial=0))))


def _by_elements(node: Node) -> Demands:
    indices = _shape(node, 1)
    for axis, length in enumerate(indices):
        is_indexed = axis == node.attrs.get("axis", 0) % len(indices)
        yield from _filled(node, [axis], is_empty(indices)) if is_indexed else _at_least(node, 0, axis, length)
    if node.input(2):
        yield from _has_shape(node, 2, indices)


def _by_coordinates(node: Node) -> Demands:
    first, (*outer, depth) = node.attrs.get("batch_dims", 0), _shape(node, 1)
    if not isinstance(depth, int):
        raise Unlisted
    for axis in range(first):
        yield from _equal(node, 0, axis, outer[axis])
    yield from _filled(node, range(first, first + depth), is_empty(tuple(outer)))
    if node.input(2):
        yield from _has_shape(node, 2, (*outer, *_shape(node)[depth:]))


def _grid_sample(node: Node) -> Demands:
    yield from _equal(node, 0, 0, _shape(node, 1)[0])
    yield from _equal(node, 1, -1, len(_shape(node)) - 2)
    yield from _filled(node, range(2, len(_shape(node))), is_empty(_result(node)))


def _group_query_attention(node: Node) -> Demands:
    heads, groups = node.attrs.get("num_heads", 1), node.attrs.get("kv_num_heads", 1)
    for cache in (3, 4) if node.attrs.get("k_quant_type", "NONE") == "NONE" else ():
        yield from _equal(node, cache, 1, groups)
        yield from _equal(node, cache, 3, dims.floordiv(_result(node)[2], heads))
    raise Unlisted  # the rest depends on the values of its lengths


def _space_to_depth(node: Node) -> Demands:
    for axis in (2, 3):
        yield from _demand(MULTIPLE, node, 0, axis, node.attrs["blocksize"])


def _each(ops: str, demands: Callable[[Node], Demands]) -> dict[str, Callable[[Node], Demands]]:
    return dict.fromkeys(ops.split(), demands)


DEMANDS: dict[str, Callable[[Node], Demands]] = {
    **dict.fromkeys(kinds_with(Trait.UNARY), _nothing),
    **_each("Constant ConstantOfShape Shape Size CastLike Flatten Transpose Tile EyeLike Trilu NonZero", _nothing),
    **_each("Softmax LogSoftmax Hardmax LpNormalization LRN Clip", _nothing),
    **_each("RandomNormal RandomNormalLike RandomUniform RandomUniformLike", _nothing),
    **dict.fromkeys((*kinds_with(Trait.REDUCES), "Unsqueeze", "CumSum", "Dropout", "OneHot"), _constant_from(1)),
    "Range": _constant_from(2),
    "Slice": _constant_from(3),
    **dict.fromkeys((*BROADCASTING, "PRelu"), _elementwise),
    "Expand": _expand,
    "Squeeze": _squeeze,
    "Reshape": _reshape,
    "Concat": _concat,
    "Split": _split,
    "Pad": _pad,
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Einsum": _einsum,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    **dict.fromkeys(kinds_with(Trait.POOLS), _pool),
    **_each("GlobalAveragePool GlobalMaxPool GlobalLpPool", _global_pool),
    **dict.fromkeys(resize.OPS, _resize),
    **dict.fromkeys(kinds_with(Trait.RECURRENT), _recurrent),
    "Attention": _attention,
    "com.microsoft::GroupQueryAttention": _group_query_attention,
    **_each("BatchNormalization InstanceNormalization", _per_channel),
    **_each("LayerNormalization RMSNormalization", _layer_normalization),
    **_each("QuantizeLinear DequantizeLinear", _quantising),
    **_each("ArgMin ArgMax", _arg_extreme),
    "TopK": _top_k,
    "Gather": _gather,
    **_each("GatherElements ScatterElements", _by_elements),
    **_each("GatherND ScatterND", _by_coordinates),
    "GridSample": _grid_sample,
    "SpaceToDepth": _space_to_depth,
    "DepthToSpace": lambda node: _demand(MULTIPLE, node, 0, 1, node.attrs["blocksize"] ** 2),
}
