"""TensorRT's element types and weights as NumPy's."""

from __future__ import annotations

import ctypes
from typing import Any

import ml_dtypes
import numpy as np

from trtmend.engine.network.failures import NotComputable

DTYPES: dict[str, np.dtype] = {
    "FLOAT": np.dtype(np.float32),
    "HALF": np.dtype(np.float16),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "INT8": np.dtype(np.int8),
    "INT32": np.dtype(np.int32),
    "INT64": np.dtype(np.int64),
    "BOOL": np.dtype(np.bool_),
    "UINT8": np.dtype(np.uint8),
    "FP8": np.dtype(ml_dtypes.float8_e4m3fn),
    "INT4": np.dtype(ml_dtypes.int4),
    "FP4": np.dtype(ml_dtypes.float4_e2m1fn),
    "E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
_TWO_TO_A_BYTE = ("INT4", "FP4")


class _Weights(ctypes.Structure):
    """nvinfer1::Weights, as NvInferRuntime.h declares it."""

    _fields_ = (("type", ctypes.c_int32), ("values", ctypes.c_void_p), ("count", ctypes.c_int64))


def dtype_of(data_type: Any) -> np.dtype:
    if data_type.name not in DTYPES:
        raise NotComputable(f"the network has a tensor of the type {data_type.name}, which NumPy lacks")
    return DTYPES[data_type.name]


def opaque_values(weights: Any) -> np.ndarray:
    """The values of the types that the bindings do not convert, such as bfloat16 and int4.

    The model's initializers would not show what the parser made of them, so they are read where the parser put them.
    A pybind11 object begins with a pointer to the struct that it wraps.
    """
    dtype = dtype_of(weights.dtype)
    if not weights.size:
        return np.empty(0, dtype)
    struct = ctypes.POINTER(_Weights).from_address(id(weights) + object.__basicsize__).contents
    if (struct.type, struct.count) != (int(weights.dtype), weights.size):
        raise NotComputable(f"these Python bindings do not give access to {dtype.name} weights")
    if weights.dtype.name not in _TWO_TO_A_BYTE:
        return _bytes_at(struct.values, struct.count * dtype.itemsize).view(dtype)
    pairs = _bytes_at(struct.values, (struct.count + 1) // 2)
    return np.stack([pairs & 15, pairs >> 4], axis=1).ravel()[: struct.count].view(dtype)


def _bytes_at(address: int, count: int) -> np.ndarray:
    return np.ctypeslib.as_array((ctypes.c_uint8 * count).from_address(address))
