"""The model's inputs: their symbolic shapes, and the values that the user fixes them at."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from trtmend.errors import UsageError
from trtmend.model import dims, types
from trtmend.model.dims import Dim, Expr
from trtmend.model.graph import Graph, Tensor
from trtmend.model.storage import Stored

PLACEHOLDER_NAMES = ("", "?", "-1", "None")


def fed_inputs(graph: Graph) -> list[Tensor]:
    """The inputs that a caller must give. TensorRT treats one with a default as a constant."""
    return [tensor for tensor in graph.inputs if tensor.default is None]


def describe_inputs(graph: Graph) -> None:
    """Give each input its type and symbolic shape. Dimensions of one name are one symbol."""
    named: dict[str, Expr] = {}

    def size(tensor: Tensor, axis: int, dim: onnx.TensorShapeProto.Dimension) -> Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        if dim.dim_param in PLACEHOLDER_NAMES:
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
