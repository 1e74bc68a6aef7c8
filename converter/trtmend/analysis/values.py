"""The values of small tensors: constants by NumPy, and shape arithmetic as symbolic sizes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtmend.analysis.ranges import Ranges
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.graph import Node, Tensor

MAX_CONSTANT_ELEMENTS = 1 << 12
MAX_SYMBOLIC_ELEMENTS = 64
SIZE_TYPES = (types.INT32, types.INT64, types.BOOL)
_LIMITS = {types.INT32: (1 << 31) - 1, types.INT64: (1 << 63) - 1, types.BOOL: 1}


def elements_of(tensor: Tensor | None) -> list[Dim] | None:
    """The contents of a short integer tensor, with a fresh unknown for each element that is not known."""
    array = None if tensor is None else _symbolic(tensor)
    return None if array is None else list(array.flat)


def single_element(tensor: Tensor | None) -> Dim:
    return (elements_of(tensor) or [dims.unknown("value")])[0]


def integers(node: Node, position: int, attribute: str = "") -> list[int] | None:
    """A constant list that is an attribute in older opsets and an input in newer ones."""
    if attribute in node.attrs:
        return [int(item) for item in np.ravel(node.attrs[attribute])]
    tensor = node.input(position)
    value = None if tensor is None else tensor.constant
    return None if value is None else [int(item) for item in value.flat]


def is_given(node: Node, position: int, attribute: str = "") -> bool:
    return attribute in node.attrs or node.input(position) is not None


def find_values(node: Node, limit: int, ranges: Ranges | None = None) -> None:
    """Fill in the values of outputs whose shapes are known by now."""
    kind = node.kind
    if kind in ("Shape", "Size"):
        shape = node.inputs[0].shape
        if shape is not None:
            sizes = shape[node.attrs.get("start", 0) : node.attrs.get("end")]
            _settle(node.outputs[0], np.array(sizes if kind == "Shape" else dims.product(shape), object))
        return
    if (kind not in MOVES and kind not in _ARITHMETIC) or not all(_fits(tensor, limit) for tensor in node.outputs):
        return
    given = [tensor for tensor in node.inputs if tensor.name]
    try:
        if all(tensor.is_constant and _fits(tensor, limit) for tensor in given):
            _fold(node)
        elif all(_is_size_like(tensor) for tensor in node.outputs):
            _track(node, given, ranges or Ranges())
    except (IndexError, ValueError, TypeError, ArithmeticError):
        return  # the node fails at run time too, or its result is left to the platform


def _fits(tensor: Tensor, limit: int) -> bool:
    shape = tensor.static_shape
    return shape is not None and math.prod(shape) <= limit and tensor.dtype in types.PLAIN


def _is_size_like(tensor: Tensor) -> bool:
    return tensor.dtype in SIZE_TYPES and _fits(tensor, MAX_SYMBOLIC_ELEMENTS)


def _fold(node: Node) -> None:
    arrays = [tensor.constant for tensor in node.inputs]
    with np.errstate(all="ignore"):
        results = (MOVES.get(node.op) or _ARITHMETIC[node.op])(node, *arrays)
    for tensor, result in zip(node.outputs, results if node.op == "Split" else [results], strict=True):
        tensor.computed = np.asarray(result).astype(types.to_numpy(tensor.dtype)).reshape(tensor.static_shape or ())


def _track(node: Node, given: list[Tensor], ranges: Ranges) -> None:
    if node.op in MOVES:
        moved = given if node.op == "Concat" else given[:1]
        if all(map(_is_size_like, moved)) and all(tensor.is_constant for tensor in given[len(moved) :]):
            arrays = [*map(_symbolic, moved), *(tensor.constant for tensor in node.inputs[len(moved) :])]
            results = MOVES[node.op](node, *arrays)
            for tensor, result in zip(node.outputs, results if node.op == "Split" else [results], strict=True):
                _settle(tensor, np.asarray(result, object))
    elif all(map(_is_size_like, given)):
        output = node.outputs[0]
        operands: list[Any] = [_symbolic(tensor) for tensor in given]
        if node.op in _REDUCTIONS and operands[0].ndim == 1 and not node.attrs.get("noop_with_empty_axes"):
            reduce = functools.partial(_unwrapped, output, ranges, _REDUCTIONS[node.op])
            _settle(output, np.array(reduce(*operands[0]), object))
        elif function := _size_function(node):
            each = np.frompyfunc(functools.partial(_unwrapped, output, ranges, function), len(operands), 1)
            _settle(output, np.asarray(each(*operands), object))


def _unwrapped(output: Tensor, ranges: Ranges, function: Callable[..., Dim], *operands: Dim) -> Dim:
    """Polynomials do not wrap around, so arbitrary values, and results that might, are kept out of them."""
    is_known = not any(dims.depends_on(operand, "value") for operand in operands)
    if not is_known and output.inputs[0].op not in _SETTLED_BY_ONE_OPERAND:
        return dims.stand_in("value", *operands)
    result = function(*operands)
    is_kept = result in operands and all(x.dtype in (output.dtype, types.BOOL) for x in output.inputs[0].inputs)
    limit = _LIMITS[output.dtype]
    if isinstance(result, int):
        return result if -limit - 1 <= result <= limit else dims.unknown("value")
    if dims.depends_on(result, "value"):
        return dims.stand_in("value", *operands)
    cannot_wrap = is_kept or output.dtype == types.BOOL or ranges.shows_within(result, limit)
    return result if cannot_wrap else dims.stand_in("value", *operands)


def _symbolic(tensor: Tensor) -> np.ndarray | None:
    if tensor.elements is None and _is_size_like(tensor):
        value, shape = tensor.constant, tensor.static_shape or ()
        if value is not None:
            return value.astype(np.int64).astype(object)
        return np.array([dims.unknown("value") for _ in range(math.prod(shape))], object).reshape(shape)
    return tensor.elements


def _settle(tensor: Tensor, elements: np.ndarray) -> None:
    elements = elements.reshape(tensor.static_shape or ())
    if any(isinstance(element, dims.Expr) for element in elements.flat):
        tensor.elements = elements
    else:
        tensor.computed = elements.astype(types.to_numpy(tensor.dtype))


def _size_function(node: Node) -> Callable[..., Dim] | None:
    if node.op == "Cast":
        return (lambda a: 1 - dims.equal(a, 0)) if node.attrs["to"] == types.BOOL != node.inputs[0].dtype else _same
    return None if node.attrs.get("fmod") else _SIZE_FUNCTIONS.get(node.op)


def _same(a: Dim) -> Dim:
    return a


_SIZE_FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Div": dims.truncdiv,
    "Mod": dims.mod,
    "Abs": lambda a: dims.maximum(a, -a),
    "Min": lambda *sizes: functools.reduce(dims.minimum, sizes),
    "Max": lambda *sizes: functools.reduce(dims.maximum, sizes),
    "Equal": dims.equal,
    "Less": dims.less,
    "Greater": lambda a, b: dims.less(b, a),
    "LessOrEqual": lambda a, b: 1 - dims.less(b, a),
    "GreaterOrEqual": lambda a, b: 1 - dims.less(a, b),
    "Not": lambda a: 1 - a,
    "And": operator.mul,
    "Or": lambda a, b: 1 if 1 in (a, b) else dims.maximum(a, b),
    "Xor": lambda a, b: 1 - dims.equal(a, b),
    "Where": lambda c, a, b: c * a + (1 - c) * b,
}
_SETTLED_BY_ONE_OPERAND = ("And", "Or", "Where")
_REDUCTIONS: dict[str, Callable[..., Dim]] = {
    "ReduceProd": lambda *sizes: dims.product(sizes),
    "ReduceSum": lambda *sizes: sum(sizes),
    "ReduceMin": _SIZE_FUNCTIONS["Min"],
    "ReduceMax": _SIZE_FUNCTIONS["Max"],
}


def _output_shape(node: Node) -> tuple[int, ...]:
    return node.outputs[0].static_shape or ()


def _reshape(node: Node, x: np.ndarray, *_: Any) -> np.ndarray:
    return x.reshape(_output_shape(node))


def _slice(node: Node, x: np.ndarray, *_: Any) -> np.ndarray:
    starts, ends = integers(node, 1, "starts") or [], integers(node, 2, "ends") or []
    axes: Sequence[int] = integers(node, 3, "axes") or range(len(starts))
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, integers(node, 4) or [1] * len(starts), strict=True):
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def _split(node: Node, x: np.ndarray, *_: Any) -> list[np.ndarray]:
    axis = node.attrs.get("axis", 0)
    return np.split(x, np.cumsum([(tensor.static_shape or ())[axis] for tensor in node.outputs])[:-1], axis)


def _cast(node: Node, x: np.ndarray) -> np.ndarray:
    target = types.to_numpy(node.attrs["to"])
    if node.inputs[0].dtype in types.FLOATS and target.kind in "iu":
        limits, whole = np.iinfo(target), np.trunc(x.astype(np.float64))
        if not np.all((whole >= limits.min) & (whole < limits.max + 1)):
            raise OverflowError
    return x.astype(target)


def _divide(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - _remainder(np.fmod, a, b)) // b if a.dtype.kind in "iu" else a / b


def _remainder(function: np.ufunc, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not np.all(b):
        raise ZeroDivisionError
    return function(a, b)


def _reduction(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    def reduce(node: Node, x: np.ndarray, *_: Any) -> np.ndarray:
        axes = integers(node, 1, "axes")
        return function(x, axis=tuple(axes) if axes else () if node.attrs.get("noop_with_empty_axes") else None)

    return reduce


def _elementwise(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    return lambda node, *arrays: function(*arrays)


# These only move the elements of their first input (Concat: of all), so they serve symbolic sizes too.
MOVES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten"), _reshape),
    "Concat": lambda node, *parts: np.concatenate(parts, node.attrs["axis"]),
    "Gather": lambda node, x, indices: np.take(x, indices, node.attrs.get("axis", 0)),
    "Transpose": lambda node, x: x.transpose(node.attrs.get("perm")),
    "Expand": lambda node, x, _: np.broadcast_to(x, _output_shape(node)),
    "Tile": lambda node, x, repeats: np.tile(x, repeats),
    "Slice": _slice,
    "Split": _split,
}

NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative, "Abs": np.abs, "Sqrt": np.sqrt,
    "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Equal": np.equal, "Less": np.less, "Greater": np.greater,
    "LessOrEqual": np.less_equal, "GreaterOrEqual": np.greater_equal, "Not": np.logical_not, "And": np.logical_and,
    "Or": np.logical_or, "Xor": np.logical_xor, "Cos": np.cos, "Sin": np.sin,
}  # fmt: skip

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{op: _elementwise(function) for op, function in NUMPY_FUNCTIONS.items()},
    "Where": _elementwise(np.where),
    "Cast": _cast,
    "CastLike": lambda node, x, like: x if x.dtype == like.dtype else x.astype(like.dtype, casting="same_kind"),
    "Div": _divide,
    "Mod": lambda node, a, b: _remainder(np.fmod if node.attrs.get("fmod") else np.mod, a, b),
    "Min": lambda node, *arrays: functools.reduce(np.minimum, arrays),
    "Max": lambda node, *arrays: functools.reduce(np.maximum, arrays),
    "Range": lambda node, start, _, step: start + np.arange(_output_shape(node)[0]).astype(step.dtype) * step,
    "ConstantOfShape": lambda node, _: np.full(
        _output_shape(node), node.attrs["value"].array.flat[0] if "value" in node.attrs else 0
    ),
    "ReduceSum": _reduction(np.sum),
    "ReduceProd": _reduction(np.prod),
    "ReduceMin": _reduction(np.min),
    "ReduceMax": _reduction(np.max),
}
