"""What an engine binds, and which of its profiles takes given inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from trtmend.engine.jobs import type_name
from trtmend.errors import UsageError
from trtmend.results import Binding

_POINTS = ("min", "opt", "max")


def read_bindings(trt: ModuleType, engine: Any) -> tuple[tuple[Binding, ...], tuple[Binding, ...]]:
    """The inputs and the outputs."""
    names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    inputs = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
    return (
        tuple(_binding(engine, name, is_input=True) for name in inputs),
        tuple(_binding(engine, name, is_input=False) for name in names if name not in inputs),
    )


def _binding(engine: Any, name: str, is_input: bool) -> Binding:
    shape = tuple(engine.get_tensor_shape(name))
    holds_sizes = is_input and engine.is_shape_inference_io(name)
    indices = range(engine.num_optimization_profiles)
    if holds_sizes:
        ranges = [engine.get_tensor_profile_values(index, name) for index in indices]  # not in the documented order
    else:
        ranges = [engine.get_tensor_profile_shape(name, index) for index in indices if is_input and -1 in shape]
    profiles = tuple(dict(zip(_POINTS, map(list, points), strict=True)) for points in ranges)
    dtype = type_name(engine.get_tensor_dtype(name))
    return Binding(name=name, dtype=dtype, shape=shape, profiles=profiles, holds_sizes=holds_sizes)


def best_profile(inputs: Sequence[Binding], arrays: Mapping[str, Any]) -> int:
    """Of the profiles that hold all the inputs, the one that is optimised for the nearest sizes."""
    for bound in inputs:
        shape = tuple(arrays[bound.name].shape)
        if len(shape) != len(bound.shape) or any(a not in (b, -1) for a, b in zip(bound.shape, shape, strict=False)):
            raise UsageError(f"input '{bound.name}' has the shape {list(bound.shape)}, not {list(shape)}")
    varying = [(bound, _sizes(bound, arrays[bound.name])) for bound in inputs if bound.profiles]
    count = len(varying[0][0].profiles) if varying else 1
    misfits = [[text for each in varying if (text := _misfit(*each, index))] for index in range(count)]
    fitting = [index for index in range(count) if not misfits[index]]
    if fitting:
        return min(fitting, key=lambda index: sum(_distance(*each, index) for each in varying))
    if count == 1:
        raise UsageError(misfits[0][0])
    raise UsageError("no profile fits: " + "; ".join(f"in {index}, {texts[0]}" for index, texts in enumerate(misfits)))


def _sizes(bound: Binding, array: Any) -> list[int]:
    return np.ravel(array).tolist() if bound.holds_sizes else list(array.shape)


def _misfit(bound: Binding, sizes: list[int], index: int) -> str | None:
    low, high = (bound.profiles[index][point] for point in ("min", "max"))
    if all(a <= size <= b for a, size, b in zip(low, sizes, high, strict=True)):
        return None
    what = "value" if bound.holds_sizes else "shape"
    return f"the {what} {sizes} of input '{bound.name}' is outside the range {low} to {high}"


def _distance(bound: Binding, sizes: list[int], index: int) -> float:
    return sum(abs(a - b) / max(abs(a), abs(b), 1) for a, b in zip(sizes, bound.profiles[index]["opt"], strict=True))
