"""The plugin nodes of other toolkits. The fuzzer's family `toolkits` holds each lowering against its reference."""

import subprocess

import numpy as np
import onnx
import pytest

import trtmend
from rule_examples import Example
from support import floats, mended, ops_of, parse, rules_of
from trtmend.engine import backends
from trtmend.verify.running.pieces import Piecewise
from trtmend_models.running import run

MM = ', "mmdeploy" : 1'
SAMPLER = "(float[1,2,5,5] x, float[1,3,4,2] grid, bool flag) => (float[1,2,3,4] y) {{ {} }}"


def reference(model, **feed):
    return Piecewise(model, threads=1, is_trusted=True).run(None, feed)


def test_the_reference_of_roi_align_is_the_standards_for_a_mean():
    sizes = "output_height=2, output_width=3, spatial_scale=0.5, sampling_ratio=0"
    own = parse(
        f"(float[2,2,6,7] x, float[4,5] r) => (float[4,2,2,3] y) {{ y = mmdeploy.MMCVRoiAlign<{sizes}>(x, r) }}", 17, MM
    )
    standard = parse(
        f"(float[2,2,6,7] x, float[4,4] r, int64[4] i) => (float[4,2,2,3] y) {{ y = RoiAlign<{sizes}>(x, r, i) }}", 17
    )
    x, rois = (
        floats(2, 2, 6, 7),
        np.array([[0, 1, 1, 9, 8], [1, -4, 2, 30, 5], [1, 3, 3, 3, 3], [0, 2, 1, 3, 9]], np.float32),
    )
    [expected] = run(standard, {"x": x, "r": rois[:, 1:], "i": rois[:, 0]})
    np.testing.assert_allclose(reference(own, x=x, r=rois)[0], expected, atol=1e-6)


@pytest.mark.parametrize(("threshold", "kept"), [(0.70, [0]), (0.71, [0, 1])])
def test_a_square_and_the_same_turned_by_45_degrees_overlap_by_the_root_of_a_half(threshold, kept):
    node = f"y = mmdeploy.NMSRotated<iou_threshold={threshold}, score_threshold=0.0>(b, s)"
    model = parse(f"(float[1,2,5] b, float[1,1,2] s) => (int64[?,3] y) {{ {node} }}", 13, MM)
    feed = {
        "b": np.array([[[5, 5, 2, 2, 0], [5, 5, 2, 2, np.pi / 4]]], np.float32),
        "s": np.array([[[0.9, 0.8]]], np.float32),
    }
    assert reference(model, **feed)[0][:, 2].tolist() == kept
    assert run(trtmend.rewrite(model, verify=False).model, feed)[0][:, 2].tolist() == kept


def test_a_plugin_in_a_branch_is_spelt_out_and_compared():
    branches = (
        "then_branch = t () => (float[1,2,3,4] a) { a = mmdeploy.grid_sampler(x, grid) },"
        "else_branch = e () => (float[1,2,3,4] b) { n = Neg(x) b = mmdeploy.grid_sampler<padding_mode=1>(n, grid) }"
    )
    report = mended(parse(SAMPLER.format(f"y = If<{branches}>(flag)"), 16, MM))
    assert "NumPy" in report.onnx_comparison.reference


def test_a_wrong_form_of_a_plugin_is_found_out():
    original = parse(SAMPLER.format("s = mmdeploy.grid_sampler<align_corners=1>(x, grid) y = Relu(s)"), 16, MM)
    assert trtmend.compare(original, parse(SAMPLER.format("s = GridSample(x, grid) y = Relu(s)"), 16)).exit_code == 1


def test_a_common_name_in_another_domain_is_left_alone():
    model = parse(SAMPLER.format("y = acme.grid_sampler(x, grid)"), 16, ', "acme" : 1')
    assert ops_of(trtmend.rewrite(model, verify=False).model) == ["grid_sampler"]


def test_a_rule_of_the_user_for_such_a_node_comes_first():
    @trtmend.rule("mmdeploy::grid_sampler", fixes=["custom-operator"])
    def own_sampler(site):
        return site.b.op("GridSample", *site.inputs)

    model = parse(SAMPLER.format("y = mmdeploy.grid_sampler(x, grid)"), 16, MM)
    assert rules_of(mended(model, rules=[own_sampler])) == {"own_sampler"}


@pytest.mark.parametrize(
    ("rule", "backend", "stays"),
    [
        ("efficient_nms", "tensorrt-10.3", True),
        ("efficient_nms", "tensorrt-11.1", True),
        ("batched_nms", "tensorrt-10.3", True),
        ("batched_nms", "tensorrt-11.1", False),
        ("mmdeploy_batched_nms", "tensorrt-10.3", False),
    ],
)
def test_a_plugin_that_comes_with_the_target_wins(rule, backend, stays):
    model = Example(rule, "fires").model
    report = trtmend.rewrite(model, backend=backend, dims={"N": 2}, verify=False)
    assert (report.model.graph.node == model.graph.node) == stays


def test_a_kept_plugin_stops_no_rewrite_for_an_absent_target():
    report = trtmend.rewrite(Example("efficient_nms", "fires").model, backend="tensorrt-10.3", dims={"N": 2})
    assert [found.status for found in report.findings] == ["kept"]


def test_the_installed_tensorrt_is_asked_for_its_plugins():
    assert backends.plugins_among({"ROIAlign_TRT", "EfficientNMS_TRT"}, backends.choose("rtx")) == {"ROIAlign_TRT"}


def test_a_plugin_library_is_loaded_before_tensorrt_is_asked(monkeypatch, tmp_path):
    mark, library = tmp_path / "loaded", tmp_path / "libplugins.so"
    source = f'#include <cstdio>\nstatic auto* mark = std::fopen("{mark}", "w");'
    subprocess.run(["g++", "-shared", "-fPIC", "-x", "c++", "-o", library, "-"], input=source, text=True, check=True)
    model = parse(SAMPLER.format("y = mmdeploy.grid_sampler(x, grid)"), 16, MM)
    monkeypatch.setenv("TRTMEND_PLUGIN_LIBRARIES", str(library))
    assert ops_of(trtmend.rewrite(model, verify=False).model) == ["GridSample"] and mark.exists()
    monkeypatch.setenv("TRTMEND_PLUGIN_LIBRARIES", str(tmp_path / "absent.so"))
    with pytest.raises(trtmend.UsageError, match="TRTMEND_PLUGIN_LIBRARIES"):
        trtmend.rewrite(model, verify=False)


def test_efficient_nms_of_a_detector_is_cheap():
    node = "n, y, p, c = TRT.EfficientNMS_TRT<max_output_boxes=100, score_threshold=0.25, iou_threshold=0.45>(b, s)"
    outputs = "int32[1,1] n, float[1,100,4] y, float[1,100] p, int32[1,100] c"
    model = parse(f"(float[1,8400,4] b, float[1,8400,80] s) => ({outputs}) {{ {node} }}", 13, ', "TRT" : 1')
    cost = trtmend.convert(model, verify=False).cost
    assert cost.launches <= 64 and cost.waits <= 2 and cost.activation_bytes < 64 << 20, cost


@pytest.mark.parametrize("op", ["BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"])
def test_a_search_is_refused_by_name(op):
    model = parse(f"(int32[1,4] x) => (int32[1,8] y) {{ y = com.microsoft.{op}(x) }}", 17, ', "com.microsoft" : 1')
    with pytest.raises(trtmend.ConversionError, match=f"{op}.*Convert the decoder alone"):
        trtmend.convert(model)


@pytest.mark.parametrize(
    ("types", "nodes"),
    [
        (("float16", "float32", "float16"), "y = Add(d, x)"),
        (("float16", "float32", "float16"), "r = Relu(d) y = Mul(x, r)"),
        (("float", "float16", "float16"), "y = Neg(d)"),
    ],
)
def test_scales_of_another_type_are_for_the_quantiser_alone(types, nodes):
    tensor, scale, result = types
    graph = f"({tensor}[4,16] x) => ({result}[4,16] y) <float8e4m3fn z = {{0}}>"
    model = parse(f"{graph} {{ q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) {nodes} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(0.01, scale), "s"))
    report = mended(model)
    onnx.checker.check_model(report.model, full_check=True)
    assert report.network_comparison.status == "passed"
