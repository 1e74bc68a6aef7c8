"""The `onnx` package's own node tests, as cases."""

from __future__ import annotations

import importlib
import pkgutil
import re
import warnings
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case import node as generators

from trtmend_models.cases import Case

TestCase: TypeAlias = Any  # onnx's class declares as optional what every node test has

TYPES = {getattr(TensorProto, name) for name in ("BOOL", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE")} | {
    getattr(TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)
}
LEFT_OUT = {
    "Bernoulli",
    "ImageDecoder",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
# Their first input sets the size of the output.
ALL_CONSTANT = {"BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow", "MelWeightMatrix", "Range"}


def standard_cases(operators: Collection[str] | None = None) -> list[Case]:
    """The deterministic tests in the default domain on tensors of TYPES, with each input after the first a constant.

    Naming the operators saves the time that the others' tests take to generate.
    """
    return [
        _as_case(test, first_constant=0 if operator_of(test.model) in ALL_CONSTANT else 1)
        for test in _tests(operators)
        if _is_standard(test)
    ]


def function_body_cases(operators: Collection[str] | None = None) -> list[Case]:
    """The same tests with the operator replaced by its function body, as exporters spell it out."""
    plain = {test.name: operator_of(test.model) for test in _tests(None) if _is_standard(test)}
    found = []
    for test in _tests(None):
        name, is_body, _ = test.name.partition("_expanded")
        if is_body and name in plain and (operators is None or plain[name] in operators):
            found.append(_as_case(test, first_constant=0 if plain[name] in ALL_CONSTANT else 1))
    return found


def node_cases() -> list[Case]:
    """The tests of Resize, Upsample, Expand, Mul and If. Only scales, sizes, boxes and shapes are constants."""
    return [
        _as_case(test, first_constant=2 if operator_of(test.model) == "Mul" else 1)
        for test in _tests({"Resize", "Upsample", "Expand", "Mul", "If"})
        if _is_standard(test)
    ]


def operator_of(model: onnx.ModelProto) -> str:
    return model.graph.node[0].op_type


def _tests(operators: Collection[str] | None) -> Iterable[TestCase]:
    for module in pkgutil.iter_modules(generators.__path__):
        if operators is None or (not module.ispkg and _mentions(module.name, operators)):
            yield from (
                test for test in _generated(module.name) if operators is None or operator_of(test.model) in operators
            )


def _mentions(module: str, operators: Collection[str]) -> bool:
    source = (Path(generators.__file__).parent / f"{module}.py").read_text(encoding="utf-8")
    return any(
        re.search(rf'"{operator}"|= {operator}\b', source) for operator in operators
    )  # in a call, or in ONNX text


@cache
def _generated(module: str) -> list[TestCase]:
    first = len(generators._NodeTestCases)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        importlib.import_module(f"{generators.__name__}.{module}")  # importing generates the tests
    return generators._NodeTestCases[first:]


def _is_standard(test: TestCase) -> bool:
    graph = test.model.graph
    return (
        "_expanded" not in test.name
        and not test.name.startswith("test_training_dropout")
        and graph.node[0].domain == ""
        and operator_of(test.model) not in LEFT_OUT
        and all(info.type.tensor_type.elem_type in TYPES for info in (*graph.input, *graph.output))
    )


def _as_case(test: TestCase, first_constant: int) -> Case:
    model = onnx.ModelProto()
    model.CopyFrom(test.model)
    graph, (inputs, outputs) = model.graph, test.data_sets[0]
    feed = {info.name: _array(value) for info, value in zip(graph.input, inputs, strict=True)}
    constants = [info.name for info in graph.input[first_constant:]]
    graph.initializer.extend(numpy_helper.from_array(feed.pop(name), name) for name in constants)
    del graph.input[first_constant:]
    return Case(test.name, model, [feed], expected=[[_array(value) for value in outputs]])


def _array(value: np.ndarray | TensorProto) -> np.ndarray:
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
