"""Loads the cases in `models/`, and judges a rewritten model without any of trtmend's own code."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator

ROOT = Path(__file__).resolve().parent.parent
CASES = ROOT / "models" / "cases"
REAL_MODELS = ROOT / "build" / "models"
Feed = dict[str, np.ndarray]


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    feeds: list[Feed]
    shapes: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    expected: list[list[Any]] | None = None
    tolerance: float = 1e-4
    names: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> list[str]:
        """The command-line flags for this case."""
        spelt = {
            point: ",".join(f"{name}:{'x'.join(map(str, shape[point]))}" for name, shape in self.shapes.items())
            for point in ("min", "opt", "max")
        }
        return [*(f"--{point}-shapes={shapes}" for point, shapes in spelt.items() if shapes), *self.flags]


def case_names(folder: str) -> list[str]:
    return sorted(f"{folder}/{path.stem}" for path in (CASES / folder).glob("*.json"))


def load_case(name: str) -> Case:
    model = onnx.parser.parse_model((CASES / f"{name}.onnxtxt").read_text())
    return _described(name, model, CASES / f"{name}.json")


def load_real(name: str) -> Case:
    return _described(name, onnx.load(REAL_MODELS / f"{name}.onnx"), ROOT / "models" / "real" / f"{name}.json")


def _described(name: str, model: onnx.ModelProto, path: Path) -> Case:
    description = json.loads(path.read_text())
    rng, dtypes = np.random.default_rng(0), _input_types(model)
    feeds = [{key: _array(spec, dtypes[key], rng) for key, spec in feed.items()} for feed in description["feeds"]]
    kept = {
        key: description[key] for key in ("shapes", "flags", "expected", "tolerance", "names") if key in description
    }
    return Case(name, model, feeds, **kept)


def _input_types(model: onnx.ModelProto) -> dict[str, np.dtype]:
    return {info.name: helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type) for info in model.graph.input}


def _array(spec: dict[str, Any], dtype: np.dtype, rng: np.random.Generator) -> np.ndarray:
    if "value" in spec:
        return np.array(spec["value"], dtype)
    if dtype.kind == "f":
        return rng.uniform(*spec.get("range", (-2, 2)), spec["shape"]).astype(dtype)
    return rng.integers(*spec.get("range", (0, 9)), spec["shape"], endpoint=True).astype(dtype)


def onnxruntime_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)


def run(model: onnx.ModelProto, feed: Feed) -> list[np.ndarray]:
    """On ONNX Runtime. The feed is cut and cast to the inputs that this model has."""
    dtypes = _input_types(model)
    return onnxruntime_session(model).run(
        None, {name: np.asarray(feed[name]).astype(dtypes[name]) for name in feed if name in dtypes}
    )


def with_tensorrt_resize(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each Resize by scales gives way to one to the same sizes, which maps by the ratio of lengths like TensorRT."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    _resize_by_sizes(copy.graph)
    return copy


def _resize_by_sizes(graph: onnx.GraphProto) -> None:
    nodes = []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _resize_by_sizes(attribute.g)
        nodes.append(node)
        if node.op_type == "Resize" and len(node.input) == 3:
            result, node.output[0] = node.output[0], f"{node.output[0]}/by_scales"
            no_scales = f"{result}/no_scales"
            nodes.append(helper.make_node("Constant", [], [no_scales], value=helper.make_tensor("", 1, [0], [])))
            again = helper.make_node("Resize", [*node.input[:2], no_scales, f"{result}/sizes"], [result])
            again.attribute.extend(attribute for attribute in node.attribute if attribute.name != "axes")
            nodes += [helper.make_node("Shape", node.output, [f"{result}/sizes"]), again]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))


def expected_outputs(case: Case) -> list[list[Any]]:
    if case.expected:
        return case.expected
    try:
        return [run(case.model, feed) for feed in case.feeds]
    except Exception:  # a form that ONNX Runtime rejects
        return [ReferenceEvaluator(case.model).run(None, feed) for feed in case.feeds]


def assert_same_outputs(case: Case, rewritten: onnx.ModelProto) -> None:
    for feed, expected in zip(case.feeds, expected_outputs(case), strict=True):
        for model in (rewritten, with_tensorrt_resize(rewritten)):
            for wanted, actual in zip(expected, run(model, feed), strict=True):
                assert np.shape(wanted) == actual.shape
                if actual.dtype.kind == "f":
                    np.testing.assert_allclose(actual, wanted, atol=case.tolerance, rtol=10 * case.tolerance)
                else:
                    np.testing.assert_array_equal(actual, np.asarray(wanted).astype(actual.dtype))


def stock_builds(model: onnx.ModelProto, shapes: dict[str, dict[str, list[int]]]) -> bool:
    """Whether TensorRT-RTX builds the model as it is. It may abort, so it gets a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder) / "model.onnx")
        command = [sys.executable, str(ROOT / "scripts" / "stock_build.py"), f"{folder}/model.onnx", json.dumps(shapes)]
        return subprocess.run(command, capture_output=True).returncode == 0
