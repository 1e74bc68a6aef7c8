"""Loads the cases in `models/`, and judges a rewritten model without any of trtmend's own code."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from stock_build import Shapes, stock_refusal

ROOT = Path(__file__).resolve().parent.parent
CASES = ROOT / "models" / "cases"
DESCRIPTIONS = ROOT / "models" / "real"
REAL_MODELS = ROOT / "build" / "models"
Feed = dict[str, np.ndarray]


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    feeds: list[Feed]
    shapes: Shapes = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    expected: list[list[Any]] | None = None
    tolerance: float = 1e-4
    names: list[str] = field(default_factory=list)
    cosine: float | None = None
    by_spectrum: bool = False
    off_by_one: bool = False
    may_refuse: bool = False
    max_growth: float | None = None
    half_share: float = 0
    candidate: onnx.ModelProto | None = None
    path: Path | None = None  # the file that the model was read from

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


def real_names() -> list[str]:
    return sorted(path.stem for path in DESCRIPTIONS.glob("*.json"))


def load_case(name: str) -> Case:
    path, candidate = CASES / f"{name}.onnxtxt", CASES / f"{name}.candidate.onnxtxt"
    case = _described(name, onnx.parser.parse_model(path.read_text()), path, _read_json(CASES / f"{name}.json"))
    if candidate.exists():
        case.candidate = onnx.parser.parse_model(candidate.read_text())
    return case


def real_path(name: str) -> Path:
    return REAL_MODELS / f"{_read_json(DESCRIPTIONS / f'{name}.json').get('model', name)}.onnx"


def load_real(name: str) -> Case:
    description, path = _read_json(DESCRIPTIONS / f"{name}.json"), real_path(name)
    if {"--fp16", "--bf16"} & {*description.get("flags", ())}:
        description.setdefault("half_share", 0.5)
    return _described(name, onnx.load(path), path, description)


def _read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8"))


def _described(name: str, model: onnx.ModelProto, path: Path, description: dict[str, Any]) -> Case:
    rng, dtypes = np.random.default_rng(0), _input_types(model)
    feeds = [{key: _array(spec, dtypes[key], rng) for key, spec in feed.items()} for feed in description["feeds"]]
    keys = {entry.name for entry in fields(Case)} - {"model", "feeds"}  # these two mean other things in the file
    kept = {key: value for key, value in description.items() if key in keys}
    return Case(name, model, feeds, path=path, **kept)


def _input_types(model: onnx.ModelProto) -> dict[str, np.dtype]:
    return {info.name: helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type) for info in model.graph.input}


def _array(spec: dict[str, Any], dtype: np.dtype, rng: np.random.Generator) -> np.ndarray:
    if "value" in spec:
        return np.array(spec["value"], dtype)
    if dtype.kind == "f":
        low, high = spec.get("range", (-2, 2))
        return rng.uniform(low, high, spec["shape"]).astype(dtype)
    low, high = spec.get("range", (0, 9))
    return rng.integers(low, high, spec["shape"], endpoint=True).astype(dtype)


def onnxruntime_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1  # with more, a ScatterND with a reduction races on repeated indices
    return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)


def run(model: onnx.ModelProto, feed: Feed) -> list[np.ndarray]:
    return run_each(model, [feed])[0]


def run_each(model: onnx.ModelProto, feeds: list[Feed]) -> list[list[np.ndarray]]:
    """On ONNX Runtime. Each feed is cut and cast to the inputs that this model has."""
    session = onnxruntime_session(model)
    return [session.run(None, _fitted(feed, model)) for feed in feeds]


def _fitted(feed: Feed, model: onnx.ModelProto) -> Feed:
    dtypes = _input_types(model)
    return {name: np.asarray(feed[name]).astype(dtypes[name]) for name in feed if name in dtypes}


def outputs_of(case: Case, model: onnx.ModelProto) -> list[list[np.ndarray]]:
    """On ONNX Runtime, or on `onnx.reference` where that lacks a type or a kernel, or rejects the original too."""
    if not _has_types_beyond_numpy(model):
        try:
            return run_each(model, case.feeds)
        except Exception as error:
            if not isinstance(error, NoKernel) and _runs_on_onnxruntime(case):
                raise
    evaluator = ReferenceEvaluator(model)
    return [[np.asarray(output) for output in evaluator.run(None, _fitted(feed, model))] for feed in case.feeds]


def _runs_on_onnxruntime(case: Case) -> bool:
    try:
        run_each(case.model, case.feeds)
    except Exception:  # its errors share no other base class
        return False
    return True


def _has_types_beyond_numpy(model: onnx.ModelProto) -> bool:
    """ONNX Runtime neither takes nor returns arrays of the `ml_dtypes` types, such as bfloat16."""
    types = {info.type.tensor_type.elem_type for info in (*model.graph.input, *model.graph.output)}
    return any(code >= onnx.TensorProto.BFLOAT16 for code in types)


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
    return case.expected or outputs_of(case, case.model)


def assert_same_outputs(case: Case, rewritten: onnx.ModelProto) -> None:
    expected, models = expected_outputs(case), [rewritten]
    if any(node.op_type == "Resize" for graph in _graphs(rewritten.graph) for node in graph.node):
        models.append(with_tensorrt_resize(rewritten))
    for model in models:
        for wanted, actual in zip(expected, outputs_of(case, model), strict=True):
            assert_outputs_match(case, wanted, actual)


def assert_outputs_match(case: Case, expected: list[Any], actual: list[np.ndarray]) -> None:
    """Holds the outputs for one feed to the case's measure."""
    assert len(actual) == len(expected), f"{len(actual)} outputs in place of {len(expected)}"
    for index, (wanted, found) in enumerate(zip(map(np.asarray, expected), map(np.asarray, actual), strict=True)):
        label = f"output {index}"
        assert found.shape == wanted.shape, f"{label} has shape {found.shape} in place of {wanted.shape}"
        if "float" in found.dtype.name:
            _assert_floats_match(case, wanted.astype(np.float64), found.astype(np.float64), label)
        else:
            _assert_integers_match(case, wanted, found, label)


def _assert_floats_match(case: Case, wanted: np.ndarray, found: np.ndarray, label: str) -> None:
    if case.cosine is None:
        np.testing.assert_allclose(found, wanted, atol=case.tolerance, rtol=10 * case.tolerance, err_msg=label)
    elif not np.array_equal(wanted, found, equal_nan=True):
        if case.by_spectrum:
            wanted, found = _spectra(wanted), _spectra(found)
        cosine = np.vdot(wanted, found) / (np.linalg.norm(wanted) * np.linalg.norm(found))
        assert cosine >= case.cosine, f"{label} has cosine {cosine:.6f}, below {case.cosine}"


def _spectra(signal: np.ndarray, window: int = 512) -> np.ndarray:
    padded = np.pad(signal.ravel(), window // 2)
    frames = np.lib.stride_tricks.sliding_window_view(padded, window)[:: window // 4]
    return np.abs(np.fft.rfft(frames * np.hanning(window)))


def _assert_integers_match(case: Case, wanted: np.ndarray, found: np.ndarray, label: str) -> None:
    agree = found == wanted
    if case.off_by_one:
        agree = np.abs(found.astype(object) - wanted.astype(object)) <= 1  # Python's integers do not wrap
    equal = np.count_nonzero(agree)
    assert equal >= (case.cosine or 1) * found.size, f"{label} differs in {found.size - equal} of {found.size} values"


def assert_weights_as_asked(case: Case, rewritten: onnx.ModelProto) -> None:
    if case.max_growth:
        growth = rewritten.ByteSize() / case.model.ByteSize()
        assert growth <= case.max_growth, f"the file grew {growth:.2f} times, more than {case.max_growth}"
    if case.half_share:
        share = 1 - _float32_weights(rewritten) / _float32_weights(case.model)
        assert share >= case.half_share, f"{share:.0%} of the weights left float32, less than {case.half_share:.0%}"


def _float32_weights(model: onnx.ModelProto) -> int:
    tensors = []
    for graph in _graphs(model.graph):
        tensors += [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    return sum(math.prod(tensor.dims) for tensor in tensors if tensor.data_type == onnx.TensorProto.FLOAT)


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def stock_builds(model: onnx.ModelProto, shapes: Shapes) -> bool:
    return stock_refusal(model, shapes) is None
