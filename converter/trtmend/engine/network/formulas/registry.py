"""A formula's positional parameters are the layer's inputs, and its keyword-only ones the layer's attributes."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import ml_dtypes
import numpy as np

Array = np.ndarray
Dims = tuple[int, ...]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_HALF_FLOATS = frozenset({np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)})


class OutOfContract(Exception):
    """The layer is used in a way that TensorRT documents as an error, or whose result it leaves undefined."""


@dataclass(frozen=True)
class Formula:
    function: Callable[..., Any]
    settings: tuple[str, ...]
    moves_data: bool

    def __call__(self, operands: list[Array | None], settings: dict[str, Any]) -> tuple[Array, ...]:
        if not self.moves_data:
            operands = [None if array is None else widened(array) for array in operands]
        result = self.function(*operands, **settings)
        return result if isinstance(result, tuple) else (result,)


FORMULAS: dict[str, Formula] = {}


def formula(kind: str, moves_data: bool = False) -> Callable[[_Function], _Function]:
    """Unless it only moves data, a formula gets 16-bit floats as float32; its result is rounded to the output type."""

    def register(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters.values()
        settings = tuple(parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY)
        FORMULAS[kind] = Formula(function, settings, moves_data)
        return function

    return register


def widened(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype in _HALF_FLOATS else array


def arbitrary(dtype: np.dtype) -> float:
    """Stands for a value that TensorRT leaves undefined, and shows if it is used."""
    return np.iinfo(dtype).max // 3 if dtype.kind in "iu" else np.nan


def given(operand: Array | None, setting: Any) -> Any:
    """An optional input overrides the attribute of the same meaning."""
    return setting if operand is None else operand.tolist()


def axes_in(mask: int, rank: int) -> Dims:
    return tuple(axis for axis in range(rank) if mask >> axis & 1)


def along(vector: Array, axis: int, rank: int) -> Array:
    """The vector, shaped to broadcast along one axis."""
    return vector.reshape([vector.size if other == axis % rank else 1 for other in range(rank)])
