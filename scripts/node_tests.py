"""The `onnx` package's own tests of the operators that trtmend repairs, as cases."""

from __future__ import annotations

import importlib
import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node as generators

from cases import Case

# The inputs that are made constant: scales, sizes, boxes and shapes.
OPERATORS = {
    "resize": slice(1, None),
    "upsample": slice(1, None),
    "expand": slice(1, None),
    "mul": slice(0),
    "if_": slice(0),
}


def node_cases() -> list[Case]:
    found = []
    for module, constant in OPERATORS.items():
        first = len(generators._NodeTestCases)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            importlib.import_module(f"{generators.__name__}.{module}")  # importing generates the tests
        for test in generators._NodeTestCases[first:]:
            if all(output.type.HasField("tensor_type") for output in test.model.graph.output):
                found.append(_as_case(test.name, test.model, *test.data_sets[0], constant))
    return found


def _as_case(
    name: str, model: onnx.ModelProto, inputs: list[np.ndarray], outputs: list[np.ndarray], constant: slice
) -> Case:
    graph = model.graph
    feed = {info.name: np.asarray(array) for info, array in zip(graph.input, inputs, strict=True)}
    graph.initializer.extend(numpy_helper.from_array(feed.pop(info.name), info.name) for info in graph.input[constant])
    del graph.input[constant]
    return Case(name, model, [feed], expected=[outputs])
