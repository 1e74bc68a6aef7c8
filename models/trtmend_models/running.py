"""Runs a model for reference, without any of trtmend's own code."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from trtmend.verify.running.reference import Loop
from trtmend_models.cases import Case, Feed, input_types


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
    dtypes = input_types(model)
    return {name: np.asarray(feed[name]).astype(dtypes[name]) for name in feed if name in dtypes}


def outputs_of(case: Case, model: onnx.ModelProto) -> list[list[np.ndarray]]:
    """On ONNX Runtime, or on `onnx.reference` where that lacks a type or a kernel, or rejects the original too."""
    if not _has_types_beyond_numpy(model):
        try:
            return run_each(model, case.feeds)
        except Exception as error:
            if not isinstance(error, NoKernel) and _runs_on_onnxruntime(case):
                raise
    evaluator = ReferenceEvaluator(model, new_ops=[Loop])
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
