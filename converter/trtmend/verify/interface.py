"""A candidate's inputs and outputs against the original's."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np
import onnx

from trtmend.model import types
from trtmend.model.padding import count_name
from trtmend.model.record import Record
from trtmend.verify.verdict.metrics import is_float


def differences(
    original: onnx.GraphProto, candidate: onnx.GraphProto, record: Record, fixed: Collection[str]
) -> dict[str, str]:
    """What is wrong with each name. Only the changes that `record` holds are allowed."""
    constant = {*fixed, *(tensor.name for graph in (original, candidate) for tensor in graph.initializer)}
    inputs = ([info for info in graph.input if info.name not in constant] for graph in (original, candidate))
    outputs = [info for info in candidate.output if info.name not in map(count_name, record.padded)]
    return _of_side("input", record, *inputs) | _of_side("output", record, original.output, outputs)


def _of_side(side: str, record: Record, *lists: Iterable[onnx.ValueInfoProto]) -> dict[str, str]:
    expected, actual = ({info.name: info.type.tensor_type.elem_type for info in infos} for infos in lists)
    problems = {name: f"the {side} is missing" for name in expected if name not in actual}
    problems |= {name: f"the original has no such {side}" for name in actual if name not in expected}
    for name in (name for name in expected if name in actual):
        dtype = _recorded_type(name, expected[name], record)
        if types.UNKNOWN not in (dtype, actual[name]) and dtype != actual[name]:
            problems[name] = f"the {side}'s type is {types.name(actual[name])}, not {types.name(dtype)}"
    if not problems and list(expected) != list(actual):
        problems[next(a for a, b in zip(expected, actual, strict=True) if a != b)] = f"the {side}s are in another order"
    return problems


def _recorded_type(name: str, dtype: int, record: Record) -> int:
    if name not in record.types:
        return dtype
    if dtype in types.FLOATS and record.precision and record.types[name].get("to") == record.precision:
        return types.from_name(record.precision)
    return types.CARRIERS[dtype] if dtype in types.UNBINDABLE else dtype


def in_one_type(expected: np.ndarray, actual: np.ndarray, precision: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Undoes the change to the type that TensorRT binds in the original's place, or to the lower precision."""
    if expected.dtype == actual.dtype:
        return expected, actual
    if is_float(expected) and actual.dtype.name in (precision, "float32" if expected.dtype == np.float64 else None):
        return expected, actual.astype(expected.dtype)
    dtype = types.from_numpy(expected.dtype) if expected.dtype.kind in "iu" else types.UNKNOWN
    return (expected.astype(types.to_numpy(types.CARRIERS[dtype])) if dtype in types.UNBINDABLE else expected), actual
