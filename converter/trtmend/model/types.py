"""ONNX element types, and the ones that TensorRT cannot compute in."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

UNKNOWN: int = TensorProto.UNDEFINED
BOOL: int = TensorProto.BOOL
INT8: int = TensorProto.INT8
INT16: int = TensorProto.INT16
INT32: int = TensorProto.INT32
INT64: int = TensorProto.INT64
UINT8: int = TensorProto.UINT8
UINT16: int = TensorProto.UINT16
UINT32: int = TensorProto.UINT32
UINT64: int = TensorProto.UINT64
FLOAT16: int = TensorProto.FLOAT16
BFLOAT16: int = TensorProto.BFLOAT16
FLOAT: int = TensorProto.FLOAT
DOUBLE: int = TensorProto.DOUBLE
INT4: int = TensorProto.INT4
UINT4: int = TensorProto.UINT4
FLOAT8: int = TensorProto.FLOAT8E4M3FN
STRING: int = TensorProto.STRING

Feed = dict[str, np.ndarray]  # arrays by input or output name

INTEGERS = frozenset({INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64})
FLOATS = frozenset({FLOAT16, BFLOAT16, FLOAT, DOUBLE})
HALVES = frozenset({FLOAT16, BFLOAT16})
PLAIN = INTEGERS | FLOATS | {BOOL}

# The type that carries the values of each type that TensorRT lacks inside a graph.
CARRIERS = {UINT8: INT32, INT16: INT32, UINT16: INT32, UINT32: INT64, UINT64: INT64, DOUBLE: FLOAT}
# uint8 is allowed for a network's inputs and outputs; these are not.
UNBINDABLE = CARRIERS.keys() - {UINT8}


def to_numpy(dtype: int) -> np.dtype:
    return helper.tensor_dtype_to_np_dtype(dtype)


def from_numpy(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def name(dtype: int) -> str:
    return str(TensorProto.DataType.Name(dtype)).lower()


def from_name(type_name: str) -> int:
    return TensorProto.DataType.Value(type_name.upper())
