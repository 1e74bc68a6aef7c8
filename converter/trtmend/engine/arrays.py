"""The few things that running an engine needs of NumPy, PyTorch and CuPy."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from trtmend.errors import UsageError

ALIGNMENT = 256  # of every address that TensorRT is given on the GPU


class NumPy:
    def gpu_of(self, array: Any) -> int | None:
        return None

    def is_on_gpu(self, array: Any) -> bool:
        return self.gpu_of(array) is not None

    def type_of(self, array: Any) -> str:
        return str(array.dtype.name)

    def cast(self, array: Any, dtype: str) -> Any:
        with np.errstate(all="ignore"):
            return array.astype(dtype, copy=False)

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.flags.c_contiguous)

    def copy(self, array: Any) -> Any:
        return array.copy(order="C")

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def empty(self, shape: tuple[int, ...], dtype: str, beside: Any) -> Any:
        return np.empty(shape, dtype)

    def wait(self, array: Any) -> None:
        """Until the work that the caller has queued is done."""


class CuPy(NumPy):
    def gpu_of(self, array: Any) -> int | None:
        return int(array.device.id)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def empty(self, shape: tuple[int, ...], dtype: str, beside: Any) -> Any:
        return sys.modules["cupy"].empty(shape, dtype)

    def wait(self, array: Any) -> None:
        sys.modules["cupy"].cuda.get_current_stream().synchronize()


class PyTorch(NumPy):
    def gpu_of(self, array: Any) -> int | None:
        return int(array.device.index) if array.is_cuda else None

    def type_of(self, array: Any) -> str:
        return str(array.dtype).removeprefix("torch.")

    def cast(self, array: Any, dtype: str) -> Any:
        return array.detach().to(getattr(sys.modules["torch"], dtype))

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.is_contiguous())

    def copy(self, array: Any) -> Any:
        return array.clone(memory_format=sys.modules["torch"].contiguous_format)

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def empty(self, shape: tuple[int, ...], dtype: str, beside: Any) -> Any:
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, dtype), device=beside.device)

    def wait(self, array: Any) -> None:
        if array.is_cuda:
            sys.modules["torch"].cuda.current_stream(array.device).synchronize()


def teach_numpy(type_names: Iterable[str]) -> None:
    """Bfloat16 and the 8-bit floats come from a package that is slow to import."""
    if any(name not in np.sctypeDict for name in type_names):
        importlib.import_module("ml_dtypes")


def library_of(array: Any) -> NumPy:
    if "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor):
        return PyTorch()
    if "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray):
        return CuPy()
    return NumPy()


def prepared(name: str, value: Any, dtype: str, is_overwritten: bool) -> Any:
    """The value in this type, contiguous and aligned. It is copied only if it is not so, or would be overwritten."""
    library = library_of(value)
    given = value if type(library) is not NumPy else _numbers(name, value)
    array, given_type = library.cast(given, dtype), library.type_of(given)
    if given_type != dtype and "float" not in dtype and not (library.cast(array, given_type) == given).all():
        raise UsageError(f"the {given_type} values of input '{name}' do not fit its type, {dtype}")
    if not library.is_contiguous(array):
        return library.copy(array)
    if not library.is_on_gpu(array):  # the runner copies it there
        return array
    is_callers = library.address(array) == library.address(given)
    return library.copy(array) if library.address(array) % ALIGNMENT or (is_overwritten and is_callers) else array


def _numbers(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise UsageError(f"input '{name}' is no array: {error}") from None
    if array.dtype.kind not in "biu" and "float" not in array.dtype.name:
        raise UsageError(f"input '{name}' must hold real numbers, not {array.dtype}")
    return array
