"""Output shapes that are arithmetic on sizes, which ONNX's own inference leaves unknown.

Each function returns the shapes of a node's outputs, given that the node runs, or None to leave it to ONNX.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from trtmend.analysis import resize
from trtmend.analysis.ranges import Ranges
from trtmend.analysis.traits import BROADCASTING, Trait, has, kinds_with
from trtmend.analysis.values import elements_of, integers, is_given, single_element
from trtmend.model import dims
from trtmend.model.dims import Dim
from trtmend.model.graph import Node, Tensor
from trtmend.model.marks import LITERAL_SIZES

Shape: TypeAlias = tuple[Dim, ...]
Results: TypeAlias = Callable[[Node], Sequence[tuple[int, "Shape | None"]]]  # the type and shape of each output

TO_THE_END = (1 << 31) - 1  # exporters write "to the end" as the largest int32 or int64
MAX_PLAIN_DEPTH = 2


class InvalidNode(Exception):
    """The node fails for every input, because of the ranks of its operands."""


def broadcast(shapes: Sequence[Shape]) -> Shape:
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(functools.reduce(dims.broadcast, column) for column in columns)[::-1]


def axis_in(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidNode(f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def _as_size(dim: Dim) -> Dim:
    """An element that is used as a size. One that is not known could still be -1 or 0, with special meanings."""
    return dims.stand_in("derived", dim) if dims.depends_on(dim, "value") else dim


def _with(shape: Shape, axis: int, dim: Dim) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])


def _broadcasting(node: Node, _: Shape) -> list[Shape] | None:
    shapes = [tensor.shape for tensor in node.inputs if tensor.shape is not None]
    if "broadcast" in node.attrs or (node.op == "PRelu" and node.opset < 7):
        return shapes[:1]
    return [broadcast(shapes)] if len(shapes) == len(node.inputs) else None


def _reshape(node: Node, ranges: Ranges) -> list[Shape] | None:
    target, shape = elements_of(node.input(1)), node.inputs[0].shape
    if target is None:
        return None
    sizes = [-1 if size == -1 else _reshaped_length(node, axis, size, ranges) for axis, size in enumerate(target)]
    if -1 in sizes:
        known = dims.product(size for size in sizes if size != -1)
        sizes[sizes.index(-1)] = (
            dims.unknown() if shape is None else _as_size(dims.floordiv(dims.product(shape), known))
        )
    return [tuple(sizes)]


def _reshaped_length(node: Node, axis: int, size: Dim, ranges: Ranges) -> Dim:
    """A computed size may turn out as -1 or 0, which then have their special meanings."""
    shape = node.inputs[0].shape
    if LITERAL_SIZES in node.marks:
        return _as_size(size)
    is_length = size in (shape or ()) or _holds_lengths(node.inputs[1]) or ranges.shows_at_least(size, 0)
    if not is_length or dims.depends_on(size, "value"):
        return dims.stand_in("derived", size)
    if node.attrs.get("allowzero") or (shape is not None and size != 0 and axis >= len(shape)):
        return size  # a 0 that has no axis to copy is an error
    copied = dims.unknown() if shape is None else _where_zero(size, shape[axis_in(axis, len(shape))])
    if copied == 0 or ranges.shows_at_least(size, 1):
        return size
    return (
        dims.maximum(size, dims.equal(size, 0) * copied)
        if _is_plain(size, copied)
        else dims.stand_in("derived", size, copied)
    )


def _is_plain(*sizes: Dim) -> bool:
    """Formulas for the rare empty case are not nested, since they would grow with every layer of a model."""
    return all(atom.depth <= MAX_PLAIN_DEPTH for size in sizes for atom in dims.atoms(size))


def _where_zero(size: Dim, other: Dim) -> Dim:
    """`other`, simplified for the case that `size` is 0."""
    if size == other:
        return 0
    [(factors, _), *more] = dims.terms(size).items() or [((), 0)]
    is_multiple = bool(factors) and not more and all(set(factors) <= set(monomial) for monomial in dims.terms(other))
    return 0 if is_multiple else other


def _holds_lengths(tensor: Tensor, depth: int = 12) -> bool:
    """True if each computed element is a length of some tensor, or a sum, product or quotient of such."""
    node = tensor.producer
    if tensor.is_constant or node is None or not depth:
        return tensor.is_constant
    if node.kind in ("Add", "Mul", "Div"):
        numbers = [element for x in node.inputs for element in elements_of(x) or () if isinstance(element, int)]
        if any(number < 0 for number in numbers):
            return False
    elif node.kind not in ("Concat", "Gather", "Slice", "Unsqueeze", "Squeeze", "Reshape", "Identity", "Cast"):
        return node.kind in ("Shape", "Size")
    return all(_holds_lengths(x, depth - 1) for x in node.inputs if x.name)


def _expand(node: Node, shape: Shape) -> list[Shape] | None:
    target = elements_of(node.input(1))
    if target is None:
        lengths = node.inputs[1].shape
        if lengths and dims.bounds(lengths[0])[1] <= len(shape):
            return [tuple(dims.broadcast(dim, dims.unknown()) for dim in shape)]
        return None
    return [broadcast([shape, tuple(1 if dim == -1 else _as_size(dim) for dim in target)])]


def _tile(node: Node, shape: Shape) -> list[Shape] | None:
    repeats = elements_of(node.input(1))
    if repeats is None or len(repeats) != len(shape):
        return [tuple(dims.unknown() for _ in shape)]
    return [tuple(dim * _as_size(count) for dim, count in zip(shape, repeats, strict=True))]


def _position(index: Dim, length: Dim, low: Dim, high: Dim) -> Dim:
    if isinstance(index, int) and abs(index) >= TO_THE_END:
        return high if index > 0 else dims.minimum(low, high)
    return dims.minimum(dims.maximum(index + dims.less(index, 0) * length, low), high)


def _slice(node: Node, shape: Shape) -> list[Shape] | None:
    starts = node.attrs.get("starts") or elements_of(node.input(1))
    ends = node.attrs.get("ends") or elements_of(node.input(2))
    if starts is None or ends is None:
        return None
    axes = integers(node, 3, "axes") if is_given(node, 3, "axes") else range(len(starts))
    steps = integers(node, 4) if is_given(node, 4) else [1] * len(starts)
    if axes is None or steps is None or 0 in steps or len({len(starts), len(ends), len(axes), len(steps)}) > 1:
        return None
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = axis_in(axis, len(shape))
        length = shape[axis]
        if step > 0:
            span = _position(end, length, 0, length) - _position(start, length, 0, length)
        elif isinstance(end, int) and end >= TO_THE_END:
            span = dims.unknown()  # ONNX Runtime reads this end otherwise than the standard
        else:
            span = _position(start, length, 0, length - 1) - _position(end, length, -1, length - 1)
        shape = _with(shape, axis, _as_size(dims.ceildiv(dims.maximum(span, 0), abs(step))))
    return [shape]


def _concat(node: Node, ranges: Ranges) -> list[Shape] | None:
    shapes = [tensor.shape for tensor in node.inputs if tensor.shape is not None]
    if len(shapes) < len(node.inputs):
        return None
    if any(len(shape) != len(shapes[0]) for shape in shapes):
        raise InvalidNode("its operands differ in rank")
    joined = axis_in(node.attrs.get("axis", 1), len(shapes[0]))
    return [
        tuple(
            sum(column, start=0) if axis == joined else _shared_length(shapes, axis, ranges)
            for axis, column in enumerate(zip(*shapes, strict=True))
        )
    ]


def _shared_length(shapes: Sequence[Shape], axis: int, ranges: Ranges) -> Dim:
    """ONNX Runtime overlooks the other axes of an empty operand, so the first that has elements decides."""
    length = shapes[0][axis]
    if all(shape[axis] == length for shape in shapes):
        return length
    for shape in sorted(shapes, key=lambda shape: isinstance(shape[axis], dims.Expr)):
        if all(ranges.shows_at_least(dim, 1) for dim in shape):
            return shape[axis]
    if not _is_plain(*itertools.chain(*shapes)):
        return dims.stand_in("derived", *(shape[axis] for shape in shapes))
    for shape in reversed(shapes):
        length = shape[axis] + is_empty(shape) * (length - shape[axis])
    return _as_size(length)


def is_empty(shape: Shape) -> Dim:
    """1 for the sizes at which a tensor of this shape has no elements, else 0."""
    return functools.reduce(dims.maximum, [0, *(dims.equal(dim, 0) for dim in shape)])


def _gather(node: Node, shape: Shape) -> list[Shape] | None:
    axis, indices = axis_in(node.attrs.get("axis", 0), len(shape)), node.inputs[1].shape
    return None if indices is None else [(*shape[:axis], *indices, *shape[axis + 1 :])]


def squeezed_axes(node: Node, shape: Shape) -> list[int] | None:
    if is_given(node, 1, "axes"):
        axes = integers(node, 1, "axes")
        if axes != []:
            return None if axes is None else [axis_in(axis, len(shape)) for axis in axes]
    if any(isinstance(dims.equal(dim, 1), dims.Expr) for dim in shape):
        return None
    return [axis for axis, dim in enumerate(shape) if dim == 1]


def _squeeze(node: Node, shape: Shape) -> list[Shape] | None:
    axes = squeezed_axes(node, shape)
    return None if axes is None else [tuple(dim for axis, dim in enumerate(shape) if axis not in axes)]


def _unsqueeze(node: Node, shape: Shape) -> list[Shape] | None:
    axes = integers(node, 1, "axes")
    if axes is None:
        return None
    result = list(shape)
    for axis in sorted(axis_in(axis, len(shape) + len(axes)) for axis in axes):
        result.insert(axis, 1)
    return [tuple(result)]


def _flatten(node: Node, shape: Shape) -> list[Shape]:
    axis = node.attrs.get("axis", 1)
    return [(dims.product(shape[:axis]), dims.product(shape[axis:]))]


def _transpose(node: Node, shape: Shape) -> list[Shape]:
    order = node.attrs.get("perm") or range(len(shape))[::-1]
    if len(order) != len(shape):
        raise InvalidNode(f"it permutes {len(order)} axes of a tensor of rank {len(shape)}")
    return [tuple(shape[axis_in(axis, len(shape))] for axis in order)]


def _pad(node: Node, shape: Shape) -> list[Shape] | None:
    pads = node.attrs.get("pads") or elements_of(node.input(1))
    axes = integers(node, 3) if is_given(node, 3) else range(len(shape))
    if pads is None or axes is None or len(pads) != 2 * len(axes):
        return None
    for position, axis in enumerate(axes):
        axis = axis_in(axis, len(shape))
        shape = _with(shape, axis, _as_size(shape[axis] + pads[position] + pads[position + len(axes)]))
    return [shape]


def _split(node: Node, shape: Shape) -> list[Shape] | None:
    axis, count = axis_in(node.attrs.get("axis", 0), len(shape)), len(node.outputs)
    if is_given(node, 1, "split"):
        lengths = node.attrs.get("split") or elements_of(node.input(1))
    else:
        part = dims.ceildiv(shape[axis], count)
        lengths = [part] * (count - 1) + [shape[axis] - part * (count - 1) if "num_outputs" in node.attrs else part]
    if lengths is None or len(lengths) != count:
        return None
    return [_with(shape, axis, _as_size(length)) for length in lengths]


def window_spans(node: Node) -> list[tuple[int, int]] | None:
    """For each spatial axis of a convolution or pool: the extent of the window, and the padding on both sides."""
    kernel = node.attrs.get("kernel_shape") or (node.op.startswith("Conv") and (node.inputs[1].static_shape or ())[2:])
    if not kernel:
        return None
    count = len(kernel)
    padded = node.attrs.get("auto_pad", "NOTSET") == "NOTSET"
    pads = (padded and node.attrs.get("pads")) or [0] * 2 * count
    dilations = node.attrs.get("dilations") or [1] * count
    return [((kernel[i] - 1) * dilations[i] + 1, pads[i] + pads[i + count]) for i in range(count)]


def _windowed(node: Node, shape: Shape) -> list[Shape] | None:
    spans = window_spans(node)
    weights = node.inputs[1].shape if node.op.startswith("Conv") else shape[1:]
    if spans is None or not weights or "output_shape" in node.attrs:
        return None
    _require_rank(shape, len(spans) + 2)
    same = node.attrs.get("auto_pad", "").startswith("SAME")
    strides = node.attrs.get("strides") or [1] * len(spans)
    sizes: list[Dim] = []
    for axis, (length, (window, padding), stride) in enumerate(zip(shape[2:], spans, strides, strict=True)):
        if node.op == "ConvTranspose":
            extra = (node.attrs.get("output_padding") or [0] * len(spans))[axis]
            sizes.append(dims.unknown() if same else (length - 1) * stride + window - padding + extra)
        elif same:
            sizes.append(dims.ceildiv(length, stride))
        elif node.attrs.get("ceil_mode"):
            # A last window that would start in the trailing padding is dropped.
            leading = (node.attrs.get("pads") or [0] * len(spans))[axis]
            rounded_up = dims.ceildiv(length + (padding - window), stride) + 1
            sizes.append(dims.minimum(rounded_up, dims.ceildiv(length + leading, stride)))
        elif has(node, Trait.POOLS) and padding < window:
            # A pool accepts an input shorter than its window, and then rounds towards zero.
            sizes.append(dims.truncdiv(length + (padding - window), stride) + 1)
        else:
            sizes.append(dims.floordiv(length + (padding - window), stride) + 1)
    channels = weights[1] * node.attrs.get("group", 1) if node.op == "ConvTranspose" else weights[0]
    return [(shape[0], channels, *sizes)] * len(node.outputs)


def _matmul(node: Node, left: Shape) -> list[Shape] | None:
    right = node.inputs[1].shape
    if not left or not right:
        return None
    return [(*broadcast([left[:-2], right[:-2]]), *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))]


def _top_k(node: Node, shape: Shape) -> list[Shape] | None:
    count = [node.attrs["k"]] if "k" in node.attrs else elements_of(node.input(1))
    return [_with(shape, axis_in(node.attrs.get("axis", -1), len(shape)), _as_size(count[0]))] * 2 if count else None


def _resize(node: Node, shape: Shape) -> list[Shape]:
    form = resize.describe(node)
    return [tuple(axis.resized for axis in form.axes) if form else tuple(dims.unknown() for _ in shape)]


def _stft(node: Node, shape: Shape) -> list[Shape]:
    window = node.input(2)
    length = window.shape[0] if window and window.shape else _as_size(single_element(node.input(3)))
    frames = _as_size(dims.floordiv(shape[axis_in(1, len(shape))] - length, single_element(node.input(1))) + 1)
    return [(shape[0], frames, dims.floordiv(length, 2) + 1 if node.attrs.get("onesided", 1) else length, 2)]


def _require_rank(shape: Shape, rank: int) -> None:
    if len(shape) != rank:
        raise InvalidNode(f"it needs an input of rank {rank}, not {len(shape)}")


def _gemm(node: Node, left: Shape) -> list[Shape] | None:
    _require_rank(left, 2)
    right = node.inputs[1].shape
    return (
        [(left[1 if node.attrs.get("transA") else 0], right[0 if node.attrs.get("transB") else -1])] if right else None
    )


def _range(node: Node) -> list[Shape] | None:
    start, limit, step = (elements_of(tensor) for tensor in node.inputs)
    if not (start and limit and step) or step[0] == 0:
        return None
    if not isinstance(step[0], int):  # a step of 0 is an error
        is_length = dims.bounds(step[0])[0] >= 0 and not dims.depends_on(step[0], "value")
        return (
            [(_as_size(dims.floordiv(dims.maximum(limit[0] - start[0], 0) + step[0] - 1, step[0])),)]
            if is_length
            else None
        )
    span = limit[0] - start[0] if step[0] > 0 else start[0] - limit[0]
    return [(_as_size(dims.ceildiv(dims.maximum(span, 0), abs(step[0]))),)]


def _constant_of_shape(node: Node) -> list[Shape] | None:
    target = elements_of(node.input(0))
    return None if target is None else [tuple(map(_as_size, target))]


def _shape(node: Node) -> list[Shape]:
    shape = node.inputs[0].shape
    return [(dims.unknown() if shape is None else len(shape[node.attrs.get("start", 0) : node.attrs.get("end")]),)]


_BY_RANGES = {"Reshape": _reshape, "Concat": _concat}

_WITHOUT_INPUT_SHAPE: dict[str, Callable[[Node], list[Shape] | None]] = {
    "Range": _range,
    "ConstantOfShape": _constant_of_shape,
    "Shape": _shape,
    "Size": lambda node: [()],
}

_FROM_INPUT_SHAPE: dict[str, Callable[[Node, Shape], list[Shape] | None]] = {
    **dict.fromkeys((*BROADCASTING, "PRelu"), _broadcasting),
    **dict.fromkeys(kinds_with(Trait.UNARY, Trait.KEEPS_SHAPE), lambda node, shape: [shape]),
    **dict.fromkeys((*kinds_with(Trait.POOLS), "Conv", "ConvTranspose"), _windowed),
    **dict.fromkeys(kinds_with(Trait.RECURRENT), lambda node, shape: _require_rank(shape, 3)),
    **dict.fromkeys(resize.OPS, _resize),
    "Gemm": _gemm,
    "Expand": _expand,
    "Tile": _tile,
    "Slice": _slice,
    "Gather": _gather,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Flatten": _flatten,
    "Transpose": _transpose,
    "Pad": _pad,
    "Split": _split,
    "MatMul": _matmul,
    "TopK": _top_k,
    "STFT": _stft,
}


def output_shapes(node: Node, ranges: Ranges | None = None) -> list[Shape] | None:
    if node.op in _BY_RANGES:
        return _BY_RANGES[node.op](node, ranges or Ranges())
    if node.op in _WITHOUT_INPUT_SHAPE:
        return _WITHOUT_INPUT_SHAPE[node.op](node)
    shape = node.inputs[0].shape if node.inputs else None
    return _FROM_INPUT_SHAPE[node.op](node, shape) if shape is not None and node.op in _FROM_INPUT_SHAPE else None
