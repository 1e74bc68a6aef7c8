"""Reads `probes.txt`."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

from trtmend_models.cases import Case

_SPANS = {"N": (1, 3, 6), "M": (4, 9, 20)}
_FUNCTION = '<domain: "own", opset_import: ["" : 19]> Difference (left, right) => (rest) { rest = Sub(left, right) }'


def load_probes() -> dict[str, Case]:
    """By the name of the fact."""
    lines = Path(__file__).with_name("probes.txt").read_text(encoding="utf-8").splitlines()
    cases = [_probe(*map(str.strip, line.split("|"))) for line in lines if line and not line.startswith("#")]
    return {case.name: case for case in cases}


def _probe(fact: str, opset: str, inputs: str, constants: str, nodes: str) -> Case:
    declared = ", ".join(filter(None, (inputs, constants)))
    positive = re.findall(r"(\w+) = POSITIVE", declared)
    own_domain, function = (', "own" : 1', _FUNCTION) if "own." in nodes else ("", "")
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}{own_domain}]>'
        f" probe ({declared.replace(' = POSITIVE', '')}) => (y) {{ {nodes} }} {function}"
    )
    graph, rng = model.graph, np.random.default_rng(0)
    spans = {info.name: _spans(info) for info in graph.input}
    values = {info.name: _seeded(rng, info, spans[info.name]["opt"], info.name in positive) for info in graph.input}
    values |= {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}

    fed = len(re.findall(r"[\]\w] \w+", inputs))
    del graph.initializer[:]
    graph.initializer.extend(numpy_helper.from_array(values.pop(info.name), info.name) for info in graph.input[fed:])
    del graph.input[fed:]
    result = onnx.shape_inference.infer_shapes(model).graph.output[0].type.tensor_type.elem_type
    graph.output[0].type.tensor_type.elem_type = result or graph.input[0].type.tensor_type.elem_type
    return Case(fact, model, [values], {name: spans[name] for name in values})


def _spans(info: onnx.ValueInfoProto) -> dict[str, list[int]]:
    sizes = info.type.tensor_type.shape.dim
    return {
        point: [_SPANS[size.dim_param][index] if size.dim_param else size.dim_value for size in sizes]
        for index, point in enumerate(("min", "opt", "max"))
    }


def _seeded(rng: np.random.Generator, info: onnx.ValueInfoProto, shape: list[int], is_positive: bool) -> np.ndarray:
    """Integers are 0 or 1, so that they serve as indices."""
    dtype = helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
    if "float" not in dtype.name:
        return np.asarray(rng.integers(0, 2, shape)).astype(dtype)
    return np.asarray(rng.uniform(0.1 if is_positive else -1, 1, shape)).astype(dtype)
