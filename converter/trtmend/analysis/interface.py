"""The model's inputs: their symbolic shapes, and the ranges and values that the user gives them."""

from __future__ import annotations

import itertools
import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from trtmend.analysis import dims
from trtmend.analysis.dims import Dim, Expr
from trtmend.analysis.ranges import Ranges
from trtmend.errors import ConversionError, UsageError
from trtmend.model import types
from trtmend.model.graph import Graph, Tensor
from trtmend.model.record import Record
from trtmend.model.storage import Stored
from trtmend.options import Options

POINTS = ("min", "opt", "max")
_PLACEHOLDER_NAMES = ("", "?", "-1", "None")
Span = tuple[int, int, int]
Triple = dict[str, list[int]]  # min, opt and max


@dataclass
class Profile:
    shapes: dict[str, Triple] = field(default_factory=dict)  # of the dynamic inputs whose every size has a range
    values: dict[str, Triple] = field(default_factory=dict)  # of the inputs whose values are sizes
    missing: list[Tensor] = field(default_factory=list)  # dynamic inputs without ranges
    ranges: Ranges = field(default_factory=Ranges)

    def flags_to_copy(self) -> str:
        def flag(point: str, batch: int, other: int) -> str:
            shapes = (
                "x".join(
                    str(d if isinstance(d, int) else other if axis else batch) for axis, d in enumerate(t.shape or ())
                )
                for t in self.missing
            )
            listed = ",".join(f"{tensor.name}:{shape}" for tensor, shape in zip(self.missing, shapes, strict=True))
            return f"--{point}-shapes {shlex.quote(listed)}"

        return " ".join([flag("min", 1, 32), flag("opt", 1, 224), flag("max", 4, 512)])


def fed_inputs(graph: Graph) -> list[Tensor]:
    """The inputs that a caller must give. TensorRT treats one with a default as a constant."""
    return [tensor for tensor in graph.inputs if tensor.default is None]


def describe_inputs(graph: Graph) -> None:
    """Give each input its type and symbolic shape. Dimensions of one name are one symbol."""
    named: dict[str, Expr] = {}

    def size(tensor: Tensor, axis: int, dim: onnx.TensorShapeProto.Dimension) -> Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        if dim.dim_param in _PLACEHOLDER_NAMES:
            return dims.unknown("input", f"{tensor.name}[{axis}]")
        return named.setdefault(dim.dim_param, dims.unknown("input", dim.dim_param))

    for tensor in graph.inputs:
        declared = tensor.declared.type if tensor.declared else onnx.TypeProto()
        tensor.dtype, tensor.is_sequence = declared.tensor_type.elem_type, declared.HasField("sequence_type")
        if declared.tensor_type.HasField("shape"):
            tensor.shape = tuple(size(tensor, *entry) for entry in enumerate(declared.tensor_type.shape.dim))
        tensor.sources = frozenset([] if tensor.default else [tensor])


def find_input(graph: Graph, name: str, flag: str) -> Tensor:
    for tensor in graph.inputs:
        if tensor.name == name:
            return tensor
    known = ", ".join(tensor.name for tensor in fed_inputs(graph))
    raise UsageError(f"{flag} names '{name}', which is not an input; the inputs are: {known}")


def as_input_value(tensor: Tensor, value: Any) -> np.ndarray:
    """`value` in the input's type and shape. It must be representable, and one number fills a fixed shape."""
    try:
        given = np.asarray(value)
        with np.errstate(invalid="ignore"):
            array = given.astype(types.to_numpy(tensor.dtype))
        if given.dtype.kind not in "biufV" or (tensor.dtype not in types.FLOATS and not np.array_equal(array, given)):
            raise ValueError
        if tensor.shape is None:
            return array
        if array.size == 1:
            return np.full([dim if isinstance(dim, int) else 1 for dim in tensor.shape], array.flat[0])
        if array.ndim != len(tensor.shape):
            array = array.reshape([dim if isinstance(dim, int) else -1 for dim in tensor.shape])
        if any(isinstance(dim, int) and dim != size for dim, size in zip(tensor.shape, array.shape, strict=True)):
            raise ValueError
    except (ValueError, OverflowError, KeyError):
        wanted = f"{types.name(tensor.dtype)}{list(tensor.shape or ())}"
        raise UsageError(f"the value {value!r} does not fit input '{tensor.name}', which is {wanted}") from None
    return array


def fix_inputs(graph: Graph, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    fixed = {}
    for name, value in values.items():
        tensor = find_input(graph, name, "--set")
        fixed[name] = as_input_value(tensor, value)
        graph.inputs.remove(tensor)
        tensor.replace_with(Tensor.holding(name, Stored(fixed[name])))
    return fixed


def resolve_profile(graph: Graph, options: Options, record: Record) -> Profile:
    """Turn the shape options into a range for each input dimension. Ranges that the model records fill gaps."""
    profile = Profile()
    spans: dict[Dim, Span] = {}
    for name, triple in _triples(options).items():
        tensor = find_input(graph, name, "a shape flag")
        if _holds_sizes(tensor, triple):
            profile.values[name] = triple
        else:
            _bind(tensor, triple, spans)
    for name, span in options.dims.items():
        _bind_named(graph, name, span, spans)
    for name, (low, best, high) in options.shape_values.items():
        tensor = find_input(graph, name, "--shape-values")
        arrays = (as_input_value(tensor, value).ravel().tolist() for value in (low, best, high))
        profile.values[name] = _ordered(name, dict(zip(POINTS, arrays, strict=True)))
    _apply_record(graph, record, spans)

    profile.ranges.sizes = {next(iter(dims.atoms(dim))): span for dim, span in spans.items()}
    for tensor in fed_inputs(graph):
        if tensor.is_sequence or tensor.static_shape is not None or tensor.name in options.fixed:
            continue
        if tensor.shape is None or any(isinstance(dim, Expr) and dim not in spans for dim in tensor.shape):
            profile.missing.append(tensor)
        else:
            profile.shapes[tensor.name] = {
                point: [dim if isinstance(dim, int) else spans[dim][index] for dim in tensor.shape]
                for index, point in enumerate(POINTS)
            }
    return profile


def _triples(options: Options) -> dict[str, Triple]:
    """As in trtexec, a shape that is left out takes the value of its neighbour."""
    low, best, high = options.min_shapes, {**options.shapes, **options.opt_shapes}, options.max_shapes
    triples = {}
    for name in {**low, **best, **high}:
        middle = best.get(name, high.get(name, low.get(name, ())))
        triple = {"min": list(low.get(name, middle)), "opt": list(middle), "max": list(high.get(name, middle))}
        triples[name] = _ordered(name, triple)
    return triples


def _ordered(name: str, triple: Triple) -> Triple:
    if len(set(map(len, triple.values()))) > 1:
        raise UsageError(f"the min, opt and max shapes of '{name}' differ in rank")
    for (smaller, a), (larger, b) in itertools.combinations(triple.items(), 2):
        if any(x > y for x, y in zip(a, b, strict=True)):
            raise UsageError(f"the {smaller} of '{name}', {_spelt(a)}, is above its {larger}, {_spelt(b)}")
    return triple


def _spelt(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _holds_sizes(tensor: Tensor, triple: Triple) -> bool:
    """trtexec gives the values of a shape input where it gives the shapes of others."""
    shape = tensor.static_shape
    if shape is None or len(shape) > 1 or tensor.dtype not in (types.INT32, types.INT64):
        return False
    return len(triple["min"]) == math.prod(shape) and any(tuple(given) != shape for given in triple.values())


def _bind(tensor: Tensor, triple: Triple, spans: dict[Dim, Span]) -> None:
    if tensor.shape is None:
        tensor.shape = tuple(dims.unknown("input", f"{tensor.name}[{axis}]") for axis in range(len(triple["min"])))
    if len(triple["min"]) != len(tensor.shape):
        given = _spelt(triple["min"])
        raise UsageError(
            f"input '{tensor.name}' has rank {len(tensor.shape)}, but the shape {given} has rank {len(triple['min'])}"
        )
    for axis, dim in enumerate(tensor.shape):
        span = (triple["min"][axis], triple["opt"][axis], triple["max"][axis])
        if span[0] < 0:
            raise UsageError(f"the shape of '{tensor.name}' holds the negative size {span[0]}")
        if isinstance(dim, int) and set(span) != {dim}:
            raise UsageError(f"axis {axis} of input '{tensor.name}' is fixed at {dim}, but is given the range {span}")
        if isinstance(dim, Expr) and spans.setdefault(dim, span) != span:
            raise UsageError(
                f"dimension '{dim}' has the range {spans[dim]} elsewhere and {span} in '{tensor.name}';"
                " dimensions of one name must be equal"
            )


def _bind_named(graph: Graph, name: str, span: int | Sequence[int], spans: dict[Dim, Span]) -> None:
    named = {str(dim): dim for tensor in graph.inputs for dim in tensor.shape or () if isinstance(dim, Expr)}
    if name not in named:
        raise UsageError(f"--dim names '{name}', which is no input dimension; they are: {', '.join(named) or 'none'}")
    sizes = [span] * 3 if isinstance(span, int) else list(span)
    if len(sizes) != 3 or sizes[0] < 0:
        raise UsageError(f"dimension '{name}' needs one size or min, opt and max, none of them negative")
    _ordered(name, {point: [size] for point, size in zip(POINTS, sizes, strict=True)})
    spans.setdefault(named[name], (sizes[0], sizes[1], sizes[2]))  # an input's own shapes are the more specific


def _apply_record(graph: Graph, record: Record, spans: dict[Dim, Span]) -> None:
    for tensor in graph.inputs:
        recorded: dict[Dim, Span] = {}
        if triple := record.ranges.get(tensor.name):
            sizes = zip(tensor.shape or (), zip(*(triple[point] for point in POINTS), strict=True), strict=False)
            recorded = {dim: span for dim, span in sizes if isinstance(dim, Expr) and span[0] >= 0}
        for dim, (low, best, high) in recorded.items():
            asked = spans.setdefault(dim, (low, best, high))
            if asked[0] < low or asked[2] > high:
                raise ConversionError(
                    f"this model was rewritten for sizes {low} to {high} of dimension '{dim}' in input '{tensor.name}',"
                    f" and may be wrong for the wider range {asked[0]} to {asked[2]}: rewrite the original again"
                )
