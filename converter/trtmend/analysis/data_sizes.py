"""Sizes computed from data. Each has its own symbol, its defining tensor, and a bound if the graph has one."""

from __future__ import annotations

import math
from collections.abc import Hashable

import numpy as np

from trtmend.analysis.extents import Extents, element_source
from trtmend.analysis.traits import Trait, has, shape_operands
from trtmend.analysis.values import MAX_SYMBOLIC_ELEMENTS, integers, single_element
from trtmend.model import dims, types
from trtmend.model.dims import Atom, Dim
from trtmend.model.graph import Graph, Node, Tensor

_SIZE_TYPES = (types.INT32, types.INT64)
_COUNT = "count"
_KEEP_ORDER = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


def is_short(tensor: Tensor) -> bool:
    return tensor.static_shape is not None and math.prod(tensor.static_shape) <= MAX_SYMBOLIC_ELEMENTS


def can_be_shape_input(tensor: Tensor) -> bool:
    return tensor.dtype in _SIZE_TYPES and is_short(tensor)


def is_beyond_size_arithmetic(tensor: Tensor) -> bool:
    """Whether it is an input, or takes more to compute than the arithmetic on short tensors that gives shapes."""
    node = tensor.producer
    if node is None or node.bodies or node.domain or node.op == "CumSum":
        return True
    return node.op not in ("Shape", "Size") and not all(is_short(operand) for operand in node.reads())


def values_behind(tensor: Tensor) -> list[Tensor]:
    """Where the values of inputs, and not just shapes, enter the size arithmetic that gives this tensor."""
    found, seen, waiting = [], {tensor}, [tensor]
    while waiting:
        current = waiting.pop()
        if not current.sources:
            continue
        if is_beyond_size_arithmetic(current):
            found.append(current)
        elif (node := current.producer) and node.op not in ("Shape", "Size"):
            waiting += [operand for operand in dict.fromkeys(node.reads()) if operand not in seen]
            seen.update(node.reads())
    return found


def data_behind(tensor: Tensor) -> list[Tensor]:
    """Those of `values_behind` that are neither a Loop's counter nor settled by shape inputs."""
    return [
        root
        for root in values_behind(tensor)
        if is_fence(root)
        or (
            (root.producer or root.is_input or root.dtype not in _SIZE_TYPES)
            and any(source.is_input and not can_be_shape_input(source) for source in root.sources)
        )
    ]


def has_size_from_data(tensor: Tensor) -> bool:
    """Unlike one that an If chooses."""
    return any(symbol.defined_by for dim in tensor.shape or () for symbol in dims.symbols(dim))


def is_fence(tensor: Tensor) -> bool:
    """A running sum of one element changes nothing, but TensorRT traces no shape back through it."""
    node = tensor.producer
    return node is not None and node.kind == "CumSum" and tensor.shape == (1,) and not node.attrs.get("exclusive")


def sizing_data(node: Node) -> list[Tensor]:
    """The data whose values set the size of this node's result through its shape operands."""
    return [root for operand in shape_operands(node) for root in data_behind(operand)]


def count_sizes(graph: Graph) -> int:
    """How many sizes the graph computes from data."""
    layers = [node for node in graph.walk() if has(node, Trait.DATA_SIZED)]
    return len(layers) + len({root for node in graph.walk() for root in sizing_data(node)})


def mask_counted_by(symbol: Atom) -> Tensor | None:
    """The tensor whose non-zero elements this symbol counts, if it is such a count."""
    return symbol.defined_by if symbol.name == _COUNT else None


class DataSizes:
    """Hands out the symbols, and the same one wherever one size is computed twice."""

    def __init__(self) -> None:
        self._symbols: dict[Hashable, Dim] = {}

    def name_lengths(self, node: Node) -> None:
        """Put symbols for the lengths of the node's results that data set."""
        if node.domain or not node.inputs:
            return
        if has(node, Trait.DATA_SIZED):
            if all(tensor.shape is not None for tensor in node.inputs[:2]):
                self._of_data_sized(node, node.inputs[0].shape or ())
        elif roots := sizing_data(node) or [x for x in shape_operands(node) if x.sources and not values_behind(x)]:
            self._of_shape_operands(node, roots[0])  # the latter follow from other sizes from data

    def follow_values(self, node: Node) -> None:
        """A count of a mask is that size; and a tensor of sizes depends on just the data that define them."""
        if node.domain or not node.inputs or not node.outputs:
            return
        operand, result = node.inputs[0], node.outputs[0]
        is_one_size = result.dtype in _SIZE_TYPES and result.static_shape in ((), (1,)) and bool(result.sources)
        if is_one_size and node.op == "ReduceSum" and _holds_zeros_and_ones(operand) and not result.is_constant:
            result.elements = np.array(self._count(operand), object).reshape(result.static_shape or ())
        elif is_one_size and is_fence(result):
            result.elements = operand.elements
        elif node.op in ("Shape", "Size") or (result.sources and _is_size_from_sizes(node)):
            for tensor in node.outputs:
                _take_sources_of_sizes(tensor)

    def _symbol(self, key: Hashable, defined_by: Tensor, most: Dim | None, name: str = "") -> Dim:
        if most == 0:
            return 0
        if (key, most) not in self._symbols:
            self._symbols[key, most] = dims.from_data(defined_by, most, name)
        return self._symbols[key, most]

    def _count(self, mask: Tensor) -> Dim:
        """Of the non-zero elements."""
        node, shape = mask.producer, mask.shape or ()
        if mask.constant is not None:
            return int(np.count_nonzero(mask.constant))
        if node and node.inputs and (before := node.inputs[0].shape) is not None:
            source = node.inputs[0]
            if node.kind in _KEEP_ORDER or (node.kind == "Cast" and types.BOOL in (source.dtype, mask.dtype)):
                return self._count(source)
            if node.kind == "Expand" and (repeats := _trailing_repeats(before, shape)) is not None:
                return self._count(source) * repeats
        return self._symbol(mask, mask, dims.product(shape), _COUNT)

    def _of_data_sized(self, node: Node, shape: tuple[Dim, ...]) -> None:
        x, results = node.inputs[0], node.outputs
        if node.op == "NonZero":
            results[0].shape = (len(shape) or 1, self._count(x))  # to ONNX Runtime, a scalar has one coordinate
            return
        if node.op == "NonMaxSuppression":
            if len(scores := node.inputs[1].shape or ()) == 3:
                limit = integers(node, 2) if node.input(2) else [0]
                each = dims.minimum(scores[2], max(limit[0], 0)) if limit and limit[0] < 1 << 31 else scores[2]
                results[0].shape = (self._symbol(node, node.inputs[1], scores[0] * scores[1] * each), 3)
            return
        shape = shape if "axis" in node.attrs else (dims.product(shape),)
        if not -len(shape) <= (axis := node.attrs.get("axis", 0)) < len(shape):
            return
        axis %= len(shape)
        if node.op == "Compress":
            mask = node.inputs[1]
            is_whole = mask.shape == (shape[axis],)
            count = self._count(mask) if is_whole else self._symbol(node, mask, shape[axis])
        else:
            count = self._symbol(node, x, shape[axis])
        found = [(*shape[:axis], count, *shape[axis + 1 :]), (count,), (shape[axis],), (count,)]
        for tensor, lengths in zip(results, found, strict=False):
            tensor.shape = lengths

    def _of_shape_operands(self, node: Node, root: Tensor) -> None:
        given = [dim for x in node.inputs for dim in (*(x.shape or ()), *_elements(x))]
        known = {symbol for dim in given for symbol in dims.symbols(dim) if symbol.kind != "value"}
        extents = Extents()
        for position, tensor in enumerate(node.outputs):
            if tensor.shape is None:
                continue
            shape = list(tensor.shape)
            for axis, dim in enumerate(shape):
                if not dims.symbols(dim) <= known:
                    key = _plain_length(node, axis, len(shape)) or (node, position if node.op == "Split" else 0, axis)
                    shape[axis] = self._symbol(key, root, extents.longest(node, axis))
            tensor.shape = tuple(shape)


def _is_size_from_sizes(node: Node) -> bool:
    tensors = (*node.reads(), *node.outputs)
    is_tracked = all(x.is_constant or x.elements is not None for x in tensors)
    has_lost_track = any(dims.depends_on(size, "value", "derived") for x in node.outputs for size in _elements(x))
    return is_tracked and not has_lost_track and not values_behind(node.outputs[0])


def _elements(tensor: Tensor) -> list[Dim]:
    return [] if tensor.elements is None else list(tensor.elements.flat)


def _take_sources_of_sizes(tensor: Tensor) -> None:
    symbols = {symbol for size in _elements(tensor) for symbol in dims.symbols(size)}
    tensor.sources = frozenset().union(*(symbol.defined_by.sources for symbol in symbols if symbol.defined_by))


def _holds_zeros_and_ones(tensor: Tensor) -> bool:
    while (node := tensor.producer) and node.kind in _KEEP_ORDER:
        tensor = node.inputs[0]
    return bool(node and node.kind == "Cast" and node.inputs[0].dtype == types.BOOL and tensor.shape is not None)


def _trailing_repeats(before: tuple[Dim, ...], after: tuple[Dim, ...]) -> Dim | None:
    """How often an Expand repeats each element, if the copies lie side by side."""
    before = (1,) * (len(after) - len(before)) + before
    kept = next((axis for axis, (old, new) in enumerate(zip(before, after, strict=False)) if old != new), len(after))
    return dims.product(after[kept:]) if all(length == 1 for length in before[kept:]) else None


def _plain_length(node: Node, axis: int, rank: int) -> tuple[Tensor, int] | None:
    """The element whose value the length of this axis simply is."""
    if node.op == "ConstantOfShape":
        return element_source(node.inputs[0], axis)
    if node.op == "Range" and node.inputs[1].dtype in _SIZE_TYPES:
        counts_up = (single_element(node.inputs[0]), single_element(node.inputs[2])) == (0, 1)
        return element_source(node.inputs[1], 0) if counts_up else None
    is_from_target = node.op == "Expand" and node.inputs[1].static_shape == (rank,)
    if is_from_target and ((1,) * rank + (node.inputs[0].shape or ()))[axis - rank] == 1:
        return element_source(node.inputs[1], axis)
    return None
