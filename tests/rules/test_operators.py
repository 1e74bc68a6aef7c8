"""What the fuzzer's family of operators does not reach: large sizes, odd values, other back ends, and advice."""

import re
import shlex

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import trtmend
from support import assert_equal_on, floats, ops_of, parse
from trtmend.analysis import schemas
from trtmend.engine.network import reading
from trtmend.engine.network.evaluation import Program
from trtmend.legality.operators import JUDGED_ELSEWHERE
from trtmend.targets import operators
from trtmend_models.mending import repaired_for
from trtmend_models.running import run


def lowered(model, backend="rtx", **options):
    """By the rules alone, with no build and no comparison."""
    mended = repaired_for(backend, model, **options)
    assert {finding.status for finding in mended.findings} == {"fixed"}, mended.findings
    return mended.model.proto


def codes(model, backend="rtx", **options):
    return [(finding.code, finding.status) for finding in repaired_for(backend, model, **options).findings]


def test_the_parser_has_every_operator_that_legality_lists():
    import tensorrt_rtx as trt

    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain} - JUDGED_ELSEWHERE
    known = operators.IN_EVERY_PARSER | operators.IN_SOME_PARSERS.keys()
    needs_a_plugin = {"CausalConvWithState", "LinearAttention"}
    assert {op for op in standard if parser.supports_operator(op)} - needs_a_plugin == known - JUDGED_ELSEWHERE


def test_an_operator_of_a_future_opset_is_carried_by_its_body(monkeypatch):
    """Mish stands in for one: legality is made to forget that the parser has it."""
    monkeypatch.setattr(operators, "IN_EVERY_PARSER", operators.IN_EVERY_PARSER - {"Mish"})
    original = parse("(float[N] x) => (float[N] y) { y = Mish(x) }")
    rewritten = lowered(original)
    assert ops_of(rewritten) == ["Softplus", "Tanh", "Mul"]
    assert_equal_on(original, rewritten, {"x": floats(50)}, atol=1e-6)


def test_a_name_outside_the_standard_is_left_to_a_plugin():
    model = parse("(float[2] x) => (float[2] y) { y = EfficientThing(x) }")
    assert schemas.find_schema("EfficientThing", schemas.NEWEST_OPSET) is None
    assert ("missing-operator", "blocked") not in codes(model)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("length", "count"), [(200_000, 6000), (20_000, 20_000), (9000, 8999), (9000, 4000)])
def test_top_k_orders_ties_and_odd_floats_as_onnxruntime(length, count, largest):
    original = parse(f"""(float[{length}] x) => (float[?] y, int64[?] i) <int64[1] k = {{{count}}}>
        {{ y, i = TopK<largest={largest}>(x, k) }}""")
    rewritten, rng = lowered(original), np.random.default_rng(0)
    any_bits = rng.integers(-(2**31), 2**31, length).astype(np.int32).view(np.float32)
    few = rng.choice(np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1e-45, 3.4028235e38]), length)
    for x in (any_bits, few, np.full(length, -np.inf), np.full(length, np.nan), np.arange(length)):
        assert_equal_on(original, rewritten, {"x": x})


def test_top_k_is_lowered_only_where_the_range_passes_the_limit():
    sort = parse("(float[N] x) => (float[N] y, int64[N] i) { k = Shape(x) y, i = TopK(x, k) }")
    assert codes(sort, dims={"N": (1, 100, 3840)}) == []
    rewritten = lowered(sort, dims={"N": (1, 100, 20_000)})
    for length in (1, 33, 3841, 20_000):
        assert_equal_on(sort, rewritten, {"x": floats(length)})


def test_top_k_follows_the_range_of_a_k_that_is_an_input():
    model = parse("(float[9000] x, int64[1] k) => (float[?] y, int64[?] i) { y, i = TopK(x, k) }")
    assert codes(model, shape_values={"k": ([1], [10], [100])}) == []
    rewritten = lowered(model, shape_values={"k": ([1], [10], [5000])})
    for count in (1, 4000, 5000):
        assert_equal_on(model, rewritten, {"x": floats(9000), "k": [count]})


def scatter(reduction, dtype="float", opset=18):
    signature = f"({dtype}[N,2] x, int64[E,1] i, {dtype}[E,2] u) => ({dtype}[N,2] y)"
    return parse(f'{signature} {{ y = ScatterND<reduction="{reduction}">(x, i, u) }}', opset)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_scatter_of_many_edges_needs_no_ranges(reduction):
    original, rng = scatter(reduction, "int32"), np.random.default_rng(0)
    rewritten = lowered(original)
    for nodes, edges in ((5000, 100_000), (1, 70_000), (3, 0)):
        updates = rng.choice([1, -1, 3, 5], (edges, 2))
        feed = {"x": rng.integers(-9, 9, (nodes, 2)), "i": rng.integers(-nodes, nodes, (edges, 1)), "u": updates}
        assert_equal_on(original, rewritten, feed)


def test_a_scattered_sum_keeps_small_values_beside_large_ones_and_a_nan_in_its_place():
    feed = {"x": np.zeros((4, 2)), "i": [[0], [1], [2], [1]], "u": [[1e30, np.nan], [1e-9, 1], [np.inf, 2], [1e-9, 1]]}
    assert_equal_on(scatter("add"), lowered(scatter("add"), dims={"E": (1, 4, 9)}), feed)


def test_an_integer_mean_rounds_down_and_does_not_overflow():
    feed = {"x": [[2**63 - 1, -3], [5, 5]], "i": [[0], [0]], "u": [[2**63 - 1, -2], [2**63 - 4, -2]]}
    rewritten = lowered(scatter("mean", "int64", 29), dims={"E": (1, 2, 4)})
    [y] = ReferenceEvaluator(rewritten).run(None, {name: np.array(value) for name, value in feed.items()})
    assert y.tolist() == [[2**63 - 2, -3], [5, 5]]


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(("shape", "kernel"), [([330, 340], [320, 320]), ([100_003], [100_000])])
def test_a_huge_window(op, shape, kernel):
    sizes = ",".join(map(str, shape))
    original = parse(f"(float[1,1,{sizes}] x) => (float[] y) {{ y = {op}<kernel_shape={kernel}>(x) }}")
    assert_equal_on(original, lowered(original), {"x": floats(1, 1, *shape)}, atol=1e-5)


@pytest.mark.parametrize(("op", "function"), [("Expm1", np.expm1), ("Log1p", np.log1p)])
def test_small_arguments_keep_their_digits(op, function):
    x = np.concatenate([np.geomspace(1e-30, 80, 500), -np.geomspace(1e-30, 0.999, 500)]).astype(np.float32)
    [y] = ReferenceEvaluator(lowered(parse(f"(float[N] x) => (float[N] y) {{ y = {op}(x) }}", 29))).run(None, {"x": x})
    np.testing.assert_allclose(y, function(x.astype(np.float64)), rtol=5e-7)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize("corners", [0, 1])
def test_a_volume_is_sampled_by_gathers_on_an_older_tensorrt(mode, padding, corners):
    attributes = f'mode="{mode}", padding_mode="{padding}", align_corners={corners}'
    signature = "(float[N,2,D,4,5] x, float[N,3,4,5,3] grid) => (float[N,2,3,4,5] y)"
    original = parse(f"{signature} {{ y = GridSample<{attributes}>(x, grid) }}", 20)
    assert codes(original) == []
    feed = {"x": floats(2, 2, 3, 4, 5), "grid": 2 * floats(2, 3, 4, 5, 3, seed=1)}
    assert_equal_on(original, lowered(original, "tensorrt-10.7"), feed, atol=1e-5)


def test_standard_tensorrt_keeps_the_reductions_that_it_has():
    signature = "(float[4] x, int64[3] i, float[3] u) => (float[4] y)"
    elements = parse(signature + ' { y = ScatterElements<reduction="add">(x, i, u) }')
    assert "ScatterElements" in ops_of(lowered(elements, "tensorrt-10.7"))
    assert codes(elements, "tensorrt-10.7") == [("misread-scatter", "fixed")]
    assert codes(elements, "rtx") == [("unsupported-form", "fixed")]
    assert codes(scatter("add"), "tensorrt-10.7") == [("unsupported-form", "fixed")]


@pytest.mark.parametrize(
    ("inputs", "node", "words"),
    [
        ("float[1,1,4] x, int64[1] axes", "ReduceSum(x, axes)", "needs its axes when it builds"),
        ("float[1,1,4] x, int64[1] axes", "Squeeze(x, axes)", "needs its axes when it builds"),
        ("float[1,1,4] x, int64[1] axes", "Unsqueeze(x, axes)", "needs its axes when it builds"),
        ("float[1,1,4] x, int64[1] axes", "Slice(x, zero, one, axes)", "needs its axes when it builds"),
        ("float[1,1,4] x, int64[1] axes", "Pad(x, pads, , axes)", "needs its axes when it builds"),
        ("float[4,L] x", "CumProd(x, axis)", "its length has no bound"),
        ("float[4,L] x", "Multinomial(x)", "its number of classes has no bound"),
    ],
)
def test_following_the_advice_converts_the_model(inputs, node, words, cli):
    constants = "<int64[1] zero = {0}, int64[1] one = {1}, int64[2] pads = {1, 2}, int64 axis = {1}>"
    model = onnx.shape_inference.infer_shapes(parse(f"({inputs}) => (y) {constants} {{ y = {node} }}", 26))
    refusal = cli("convert", model, "-o", "out.engine")
    printed = " ".join((refusal.out + refusal.err).split())
    assert refusal.code == 3 and words in printed
    flag = re.search(r"--set axes=VALUE|--dim L=MIN:OPT:MAX", printed)[0]
    followed = cli(
        "convert", model, "-o", "out.engine", *shlex.split(flag.replace("VALUE", "1").replace("MIN:OPT:MAX", "2:4:9"))
    )
    assert followed.code == 0, followed


def test_multinomial_draws_by_the_probabilities():
    original = parse("(float[1,4] x) => (int32[1,20000] y) { y = Multinomial<sample_size=20000, seed=1.0>(x) }")
    [y] = run(lowered(original), {"x": [[0, -np.inf, np.log(3), -np.inf]]})
    np.testing.assert_allclose(np.bincount(y[0], minlength=4) / 20_000, [0.25, 0, 0.75, 0], rtol=0.05)


@pytest.mark.parametrize(("length", "is_lowered"), [(64, False), (1024, True)])
def test_the_parsed_stft_is_exact_at_any_length(length, is_lowered, tmp_path):
    constants = f"<int64 step = {{8}}, int64 length = {{{length}}}>"
    original = parse(f"(float[1,{length},1] x) => (float[1,1,?,2] y) {constants} {{ y = STFT(x, step, , length) }}")
    rewritten, x = repaired_for("rtx", original).model.proto, floats(1, length, 1)
    assert ("STFT" not in ops_of(rewritten)) == is_lowered
    onnx.save(rewritten, tmp_path / "model.onnx")
    y = Program(reading.parse(tmp_path / "model.onnx", "rtx")).run({"x": x})["y"][0, 0]
    np.testing.assert_allclose(y @ [1, 1j], np.fft.rfft(x.ravel().astype(np.float64)), atol=2e-4)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_an_empty_constant_of_eight_bits_builds(dtype):
    model = parse(f"(float[2] x) => ({dtype}[0,2] y) <{dtype}[2,0] none = {{}}> {{ y = Transpose(none) }}")
    assert trtmend.convert(model).engine
