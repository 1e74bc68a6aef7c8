"""The precision is lowered in the graph that was repaired, so every later stage sees what is built."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import trtmend
from support import floats, ops_of, parse
from trtmend.engine.jobs import BuildResult
from trtmend.model import exporter, importer
from trtmend.pipeline import attempts

pytest.importorskip("tensorrt_rtx")


@pytest.fixture
def network():
    model = parse("(float[1,2,6,6] x) => (float[1,2,4,4] y) { a = Relu(x) c = Conv(a, w) t = Tanh(c) y = Neg(t) }")
    model.graph.initializer.append(numpy_helper.from_array(floats(2, 2, 3, 3) / np.float32(8), "w"))
    return model


def test_a_build_that_fails_only_in_float16_names_the_node_at_fault(network, monkeypatch, tmp_path):
    def refuse_half_convolutions(draft, part=None, kernels=True):
        graph = (part or draft.model).proto.graph
        halves = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT16}
        fails = any(node.op_type == "Conv" and node.input[1] in halves for node in graph.node)
        return BuildResult(errors=["no tactic"]) if fails else BuildResult(built=True)

    monkeypatch.setattr(attempts, "attempt", refuse_half_convolutions)
    [blocker] = trtmend.check(network, precision="float16", save_repro=tmp_path / "small.onnx").blockers
    assert (blocker.op, blocker.node) == ("Conv", "c")
    small = onnx.load(tmp_path / "small.onnx")
    assert ops_of(small)[-1] == "Conv" and small.graph.initializer[0].data_type == onnx.TensorProto.FLOAT16


def test_convert_to_float16_imports_once_and_exports_what_is_built_and_what_is_run(network, monkeypatch, tmp_path):
    made = []
    for kind in (importer._Importer, exporter.Export):

        def counted(self, *arguments, start=kind.__init__, **named):
            made.append(type(self).__name__)
            start(self, *arguments, **named)

        monkeypatch.setattr(kind, "__init__", counted)
    report = trtmend.convert(network, tmp_path / "out.engine", precision="float16")
    assert report.onnx_comparison.status == report.network_comparison.status == "passed"
    # The original with its inner tensors shown, the float16 model, and its twin that ONNX Runtime runs.
    assert (made.count("_Importer"), made.count("Export")) == (1, 3)
