"""Quantised models. The operators' forms are held against ONNX Runtime by the fuzzer's family of that name."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import trtmend
from support import analysed, assert_equal_on, floats, mended, parse
from trtmend.analysis.ranges import Ranges
from trtmend.analysis.work import multiply_adds
from trtmend.rules.quantised.gguf import FORMATS
from trtmend_models.matching import assert_same_outputs
from trtmend_models.mending import repaired_for, with_exact_kernels
from trtmend_models.node_tests import standard_cases
from trtmend_models.quantised_models import converted, quantised, settings
from trtmend_models.running import run
from trtmend_models.stock_build import stock_refusal

OPERATORS = {
    "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "DequantizePacked",
    "QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger",
}  # fmt: skip
DEFAULT = "QDQ/QInt8-asymmetric/QInt8-symmetric/per-tensor"


def model_of(text, opset=21, **constants):
    model = parse(text, opset, ', "com.microsoft" : 1')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model


def repaired(model, backend="rtx"):
    result = repaired_for(backend, model)
    assert not [finding for finding in result.findings if finding.status == "blocked"]
    return result.model.proto


def random_bytes(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, 256, shape).astype(dtype)


def weight_bytes(model):
    return sum(tensor.ByteSize() for tensor in model.graph.initializer)


def readers_of(model, name):
    return [node.op_type for node in model.graph.node if name in node.input]


def sample(model, setting):
    return quantised(model, dict(settings(model))[setting])


def test_the_standards_node_tests_convert():
    cases = standard_cases(OPERATORS)
    assert {case.model.graph.node[0].op_type for case in cases} == OPERATORS
    for case in cases:
        result = repaired(case.model)
        assert_same_outputs(case, result)
        assert stock_refusal(result, {}) is None, case.name


@pytest.mark.parametrize(
    ("model", "setting", "least_share"),
    [
        ("cnn", DEFAULT, 0.98),
        ("cnn", "QDQ/QUInt8-asymmetric/QUInt8-asymmetric/per-channel", 0.6),
        ("cnn", "QOperator/QUInt8-asymmetric/QInt8-symmetric/per-channel", 0.6),
        ("transformer", DEFAULT, 1),
        ("transformer", "QDQ/QInt8-asymmetric/QInt4-asymmetric/per-tensor", 1),
        ("transformer", "blocks/QOperator/4-bits-asymmetric/32", 0.9),
    ],
)
def test_products_keep_integer_form(model, setting, least_share):
    report = converted(model, sample(model, setting), verify=False)
    assert report.integer_share >= least_share
    assert not any("--fp16" in note for note in report.notes)


@pytest.mark.parametrize("setting", ["dynamic/QInt8-symmetric/per-tensor", "bnb4/nf4"])
def test_the_report_says_where_half_precision_is_likely_faster(setting):
    assert any("--fp16" in note for note in converted("transformer", sample("transformer", setting), False).notes)


@pytest.mark.parametrize("setting", [DEFAULT, "QOperator/QUInt8-asymmetric/QInt8-symmetric/per-channel"])
def test_the_gate_allows_for_rounding_ties(setting):
    report = converted("cnn", sample("cnn", setting))
    assert (report.onnx_comparison.status, report.network_comparison.status) == ("passed", "passed")


def test_a_zero_point_after_a_conv_goes_into_its_bias():
    result = repaired(sample("cnn", DEFAULT))
    makers = {name: node.op_type for node in result.graph.node for name in node.output}
    convs = [node for node in result.graph.node if node.op_type in ("Conv", "MaxPool")]
    assert len(convs) == 4
    for node in convs:
        assert {makers[name] for name in node.input[:2]} == {"DequantizeLinear"}
        assert readers_of(result, node.output[0]) == ["QuantizeLinear"]


def test_a_model_in_tensorrts_form_is_not_touched():
    original = model_of(
        """(float[2,64] x) => (float[2,4] y) {
            zero = Identity(z) q = QuantizeLinear(x, s, zero) a = DequantizeLinear(q, s, z)
            b = DequantizeLinear<axis = 1>(w, columns) h = MatMul(a, b)
            c = DequantizeLinear<axis = 0, block_size = 32>(v, blocks) y = MatMul(h, c) }""",
        s=np.float32(0.02),
        z=np.int8(0),
        w=random_bytes(64, 64, dtype=np.int8),
        columns=np.full(64, 0.01, np.float32),
        v=(random_bytes(64, 4) % 8).astype(ml_dtypes.int4),
        blocks=floats(2, 4),
    )
    report = mended(original)
    assert (report.model, report.integer_share) == (original, 1)


@pytest.mark.parametrize("depth", [1024, 1025, 5000, 20000])
@pytest.mark.parametrize("weights", ["constant", "input"])
def test_integer_sums_are_exact_past_two_to_the_24(depth, weights):
    x, w = random_bytes(2, depth) % 4, random_bytes(depth, 3) % 2 + 254
    inputs, constants = ("", {"w": w}) if weights == "constant" else (f", uint8[{depth},3] w", {})
    text = f"(uint8[2,{depth}] x{inputs}) => (int32[2,3] y) {{ y = MatMulInteger(x, w, z) }}"
    [y] = run(repaired(model_of(text, z=np.uint8(255), **constants)), {"x": x, "w": w})
    assert y.tolist() == ((x.astype(int) - 255) @ w).tolist()
    assert abs(y).min() > 1 << 24


def test_zero_points_of_rows_and_of_kernels():
    """ONNX Runtime has neither."""
    x, w, z = random_bytes(1, 2, 3, 3), random_bytes(2, 2, 3, 3)[::-1], np.uint8([3, 200])
    conv = model_of("(uint8[1,2,3,3] x) => (int32[1,2,1,1] y) { y = ConvInteger(x, w, , z) }", w=w, z=z)
    expected = (x.astype(int) * (w - z.astype(int)[:, None, None, None])).sum((1, 2, 3))
    assert run(repaired(conv), {"x": x})[0].ravel().tolist() == expected.tolist()
    matmul = model_of("(uint8[2,3] x) => (int32[2,3] y) { y = MatMulInteger(x, w, z) }", w=w[0, 0], z=z)
    expected = (x[0, 0, :2] - z.astype(int)[:, None]) @ w[0, 0]
    assert run(repaired(matmul), {"x": x[0, 0, :2]})[0].tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.uint4])
def test_a_table_stays_small_and_is_stored_once(dtype):
    original = model_of(
        """(int64[3] i) => (float[3,256] y) {
            q = Gather(w, i) e = DequantizeLinear(q, s, z) all = DequantizeLinear(w, s, z)
            h = Neg(e) y = Gemm<transB = 1>(h, all) }""",
        w=random_bytes(256, 256).astype(np.int32).astype(dtype),
        s=np.float32(2**-10),
        z=np.array(3).astype(dtype),
    )
    result, feed = repaired(original), {"i": np.array([0, 255, -7])}
    assert weight_bytes(result) < 1.1 * weight_bytes(original)
    np.testing.assert_allclose(run(result, feed)[0], ReferenceEvaluator(original).run(None, feed)[0], atol=1e-4)
    assert stock_refusal(result, {}) is None


def test_standard_tensorrt_gets_positive_scales():
    original = model_of(
        "(float[2,128] x) => (float[2,4] y) { y = com.microsoft.MatMulNBits<K=128, N=4, block_size=64>(x, w, s) }",
        w=random_bytes(4, 2, 32),
        s=np.float32([[1, -1], [0, 2], [-2, 0], [1, 1]]) / 8,
    )
    result = repaired(original, "tensorrt-10.7")
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in result.graph.initializer}
    [blocks] = [node for node in result.graph.node if any(entry.name == "block_size" for entry in node.attribute)]
    assert stored[blocks.input[0]].dtype == ml_dtypes.int4 and stored[blocks.input[1]].min() > 0
    assert_equal_on(original, result, {"x": floats(2, 128)}, atol=1e-4)


@pytest.mark.parametrize("name", FORMATS)
def test_gguf_blocks_decode_as_the_reference_does(name):
    size = FORMATS[name][0]
    shape = [40, 256 if name.endswith("_k") else 32]
    operator = f'DequantizePacked<format = "gguf:{name}", shape = {shape}>'
    original = parse(f"(uint8[{40 * size}] x) => (float{shape} y) {{ y = {operator}(x) }}", 29)
    feed = {"x": random_bytes(40 * size)}
    with np.errstate(all="ignore"):
        [expected], [actual] = (ReferenceEvaluator(model).run(None, feed) for model in (original, repaired(original)))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("left", ["uint8", "int8"])
@pytest.mark.parametrize("right", ["uint8", "int8"])
@pytest.mark.parametrize("op", ["MatMulInteger", "ConvInteger"])
def test_the_reference_does_not_saturate(op, left, right):
    shapes = ([4, 64], [64, 4]) if op == "MatMulInteger" else ([1, 64, 4], [4, 64, 1])
    x, w = (np.full(shape, np.iinfo(dtype).max, dtype) for shape, dtype in zip(shapes, (left, right), strict=True))
    original = model_of(f"({left}{shapes[0]} x) => (int32[] y) {{ y = {op}(x, w) }}", w=w)
    assert np.all(run(with_exact_kernels(original), {"x": x})[0] == 64 * int(x.max()) * int(w.max()))


@pytest.mark.parametrize(
    ("operator", "x", "w", "count"),
    [
        ("Conv<group = 2>", [1, 4, 5, 5], [6, 2, 3, 3], 6 * 9 * 18),
        ("ConvTranspose", [1, 4, 5, 5], [4, 2, 3, 3], 100 * 18),
        ("Gemm<transA = 1>", [4, 2], [4, 3], 24),
        ("MatMul", [5, 2, 4], [4, 3], 120),
        ('Einsum<equation = "...ij,kj->...ik">', [5, 2, 4], [3, 4], 120),
        ("Add", [4], [4], 0),
    ],
)
def test_multiply_adds(operator, x, w, count):
    model = parse(f"(float{x} x, float{w} w) => (float[] y) {{ y = {operator}(x, w) }}")
    assert multiply_adds(analysed(model).graph.nodes[0], Ranges()) == count


def test_weights_that_do_not_fit_their_attributes_are_refused():
    text = "(float[2,32] x) => (float[2,4] y) { y = com.microsoft.MatMulNBits<K=32, N=4, block_size=16>(x, w, s) }"
    with pytest.raises(trtmend.ConversionError, match="24 elements of weights"):
        trtmend.rewrite(model_of(text, w=random_bytes(3, 8), s=floats(4, 2)), verify=False)


def test_a_type_that_has_no_form_is_refused_with_its_cause():
    text = "(float[4] x) => (float[4] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
    original = model_of(text, s=np.float32(1), z=np.zeros((), ml_dtypes.float8_e5m2))
    onnx.checker.check_model(original)
    with pytest.raises(trtmend.ConversionError, match="float8e5m2"):
        trtmend.rewrite(original)


def test_a_product_of_two_activations_loses_nothing_to_its_zero_points():
    constants = "<float p = {0.00390625}, uint8 low = {0}, float v = {0.057}, uint8 middle = {110}>"
    model = parse(f"""(float[1,900] a, float[900,4] b) => (float[1,4] y) {constants} {{
        qa = QuantizeLinear(a, p, low) da = DequantizeLinear(qa, p, low)
        qb = QuantizeLinear(b, v, middle) db = DequantizeLinear(qb, v, middle) y = MatMul(da, db) }}""")
    feed = {"a": np.eye(1, 900, dtype=np.float32) / 2, "b": floats(900, 4) - 3}
    assert_equal_on(model, trtmend.rewrite(model, verify=False).model, feed, atol=1e-6)


def test_the_rounding_of_a_large_zero_point_in_a_bias_is_no_difference():
    scales = "float coarse = {1.3}, uint8 low = {0}, float fine = {0.013}, float step = {3}, uint8 middle = {120}"
    model = parse(f"""(float[64,1024] x) => (float[64,64] y) <{scales}> {{
        q = QuantizeLinear(x, coarse, low) d = DequantizeLinear(q, coarse, low) f = DequantizeLinear(w, fine)
        p = MatMul(d, f) r = QuantizeLinear(p, step, middle) y = DequantizeLinear(r, step, middle) }}""")
    weights = np.random.default_rng(0).integers(-100, 128, (1024, 64)).astype(np.int8)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    report = trtmend.rewrite(model, inputs={"x": np.maximum(floats(64, 1024) - 1.2, 0)})
    assert (report.onnx_comparison.status, report.network_comparison.status) == ("passed", "passed")
