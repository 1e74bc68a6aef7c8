import random
import re
import shlex

import numpy as np
import onnx
import pytest

import trtmend
from support import assert_equal_on, floats, mended, ops_of, parse
from trtmend_models.cases import CASES, case_names, load_case
from trtmend_models.fuzzing.families import sample_of
from trtmend_models.judging import judge
from trtmend_models.mending import twin_of
from trtmend_models.running import onnxruntime_session, run

LOW_TYPES = {"float16": onnx.TensorProto.FLOAT16, "bfloat16": onnx.TensorProto.BFLOAT16}
NETWORK = parse("""(float[1,1,1,W] x) => (float[1,1,1,?] y) <float[4] s = {1,1,1,1.7}, float[1,1,1,1] w = {0.7}> {
    r = Resize<mode="linear">(x, , s) y = Conv(r, w) }""")


@pytest.mark.parametrize("precision", LOW_TYPES)
def test_weights_are_lowered_while_the_interface_and_coordinates_are_not(precision):
    report = mended(NETWORK, precision=precision, dims={"W": (2, 64, 4000)})
    graph = report.model.graph
    assert (list(graph.input), list(graph.output)) == (list(NETWORK.graph.input), list(NETWORK.graph.output))
    assert next(tensor.data_type for tensor in graph.initializer if tensor.name == "w") == LOW_TYPES[precision]
    assert report.onnx_comparison.outputs[0].max_abs_error > 1e-4
    # A coordinate near 4000 would be off by whole pixels in either type, and the error then near 1.
    feed = {"x": floats(1, 1, 1, 4000)}
    assert np.abs(run(twin_of(report.model), feed)[0] - run(NETWORK, feed)[0]).max() < 0.03
    assert trtmend.compare(NETWORK, report.model, dims={"W": (2, 64, 4000)})


@pytest.mark.parametrize("precision", LOW_TYPES)
@pytest.mark.parametrize(
    "name", ["if-lstm-in-branch", "if-resize-by-orientation", "resize-crop-and-resize", "mul-uint8-wraps"]
)
def test_cases_convert_at_low_precision(name, precision, cli):
    case = load_case(f"convert/{name}")
    flag = {"float16": "--fp16", "bfloat16": "--bf16"}[precision]
    assert cli("convert", case.model, "-o", "out.engine", "--save-onnx", "out.onnx", flag, *case.arguments).code == 0
    onnx.checker.check_model("out.onnx", full_check=True)


def test_an_operator_that_tensorrt_lacks_in_bfloat16_stays_in_float32():
    body = "h = HardSwish(x) y = ConvTranspose(h, w)"
    assert mended(
        parse(f"(float[1,1,4,4] x) => (float[1,1,4,4] y) <float[1,1,1,1] w = {{2}}> {{ {body} }}"), precision="bfloat16"
    )


def test_the_flag_selects_the_tolerance_for_a_candidate_made_elsewhere():
    candidate = trtmend.rewrite(NETWORK, precision="float16", verify=False).model
    del candidate.metadata_props[:]
    assert trtmend.compare(NETWORK, candidate, precision="float16")


@pytest.mark.parametrize("precision", LOW_TYPES)
def test_plugin_nodes_keep_their_types(precision):
    body = 'r = Resize<mode="linear", antialias=1>(x, , , s) t = Tanh(r) m = Mul(t, g) y = Neg(m)'
    constants = "<int64[4] s = {1,1,4,4}, float[4] g = {1,2,3,4}>"
    original = parse(f"(float[1,1,9,9] x) => (float[1,1,4,4] y) {constants} {{ {body} }}")
    assert len(mended(original, precision=precision, plugins="all").model.functions) == 2
    image = CASES.parent / "preprocess.onnxtxt"
    assert mended(image, precision=precision, plugins="all", shapes={"image": [1, 3, 50, 60]}).model.functions


def chain(body, inputs="float[4,8] x", constants=""):
    """`body` turns `a` into `b`, between two products."""
    weights = f"float[8,8] w = {{{', '.join(map(str, floats(64) / 4))}}}"
    return parse(f"({inputs}) => (float[4,8] y) <{weights} {constants}> {{ a = MatMul(x, w) {body} y = MatMul(b, w) }}")


def kept(report):
    return {node.node: node.reason for node in report.precision.kept}


def as_run(report, feed):
    return run(twin_of(report.model), feed)[0]


@pytest.mark.parametrize("name", case_names("precision"))
def test_precision_case(name):
    judge(load_case(name))


def test_neighbours_need_no_cast_between_them():
    report = mended(chain("r = Relu(a) b = Add(r, a)"), precision="float16")
    assert ops_of(report.model) == ["Cast", "MatMul", "Relu", "Add", "MatMul", "Cast"]
    assert (report.precision.share, report.precision.kept, report.precision.repeat_flag) == (1, (), "")


@pytest.mark.parametrize("precision", LOW_TYPES)
@pytest.mark.parametrize("level", ["-10000", "-1e9", "-3.4028235e38"])
def test_a_fully_masked_row_is_as_in_float32_without_any_feed(precision, level):
    body = "f = Cast<to=1>(m) k = Mul(f, level) s = Add(a, k) b = Softmax(s)"
    original = chain(body, "float[4,8] x, bool[4,8] m", f", float level = {{{level}}}")
    report, feed = (
        trtmend.rewrite(original, precision=precision, verify=False),
        {"x": floats(4, 8), "m": np.ones((4, 8))},
    )
    assert report.precision.share == 1
    np.testing.assert_allclose(as_run(report, feed), run(original, feed)[0], atol=5e-3)


def test_an_epsilon_does_not_vanish():
    original = chain("m = Abs(a) f = Add(m, tiny) r = Sqrt(f) b = Div(a, r)", constants=", float tiny = {1e-12}")
    report = trtmend.rewrite(original, precision="float16", verify=False)
    assert not as_run(report, {"x": np.zeros((4, 8))}).any()


def test_positions_stay_exact_wherever_they_flow():
    body = "p = Cast<to=1>(i) u = Unsqueeze(p, one) t = MatMul(u, rates) s = Sin(t) b = Mul(a, s)"
    original = chain(body, "float[4,8] x, int64[4] i", ", int64[1] one = {1}, float[1,8] rates = {1,2,3,4,5,6,7,8}")
    report = trtmend.rewrite(original, precision="float16", verify=False)
    feed = {"x": floats(4, 8), "i": [0, 2049, 30001, 100003]}
    assert kept(report).keys() == set("puts")
    np.testing.assert_allclose(as_run(report, feed), run(original, feed)[0], atol=5e-3)


def test_a_tensor_near_the_limit_is_found_on_the_feeds():
    original = chain(
        "g = Mul(a, gain) h = Mul(g, gain) k = Div(h, gain) b = Div(k, gain)", constants=", float gain = {9}"
    )
    assert not kept(mended(original, precision="float16"))
    report = mended(original, precision="float16", value_ranges={"x": (-900, 900)})
    assert {"h", "k"} <= kept(report).keys() and "limit" in kept(report)["h"] and report.precision.share == 1


def test_the_report_says_which_inputs_would_overflow():
    report = mended(chain("g = Mul(a, gain) b = Div(g, gain)", constants=", float gain = {500}"), precision="float16")
    [magnitude] = re.findall(r"magnitude about (\d+), 'g'", " ".join(report.notes))
    x = floats(4, 8) / 2 * float(magnitude)
    assert np.isfinite(as_run(report, {"x": x / 3})).all() and not np.isfinite(as_run(report, {"x": x * 3})).all()


def test_the_search_keeps_only_what_cancels_and_its_flag_repeats_it(cli):
    body = "r = Tanh(a) up = Add(r, offset) down = Sub(up, offset) b = Relu(down)"
    original = chain(body, constants=", float offset = {3000}")
    report = mended(original, precision="float16")
    assert kept(report).keys() == {"up", "down"} and report.precision.share == 1
    flag = shlex.split(report.precision.repeat_flag)
    assert cli("rewrite", original, "-o", "out.onnx", "--fp16", "--no-verify", *flag).code == 0
    assert onnx.load("out.onnx").graph == report.model.graph


@pytest.mark.parametrize(("pattern", "nodes"), [("MatMul", "ay"), ("a", "a"), ("Soft*", "b"), ("a,y", "ay")])
def test_keep_fp32_takes_names_and_operators(pattern, nodes):
    report = trtmend.rewrite(chain("b = Softplus(a)"), precision="float16", keep_fp32=pattern, verify=False)
    assert {node for node, reason in kept(report).items() if "asks" in reason} == set(nodes)


def test_keep_fp32_reaches_what_a_rule_made_and_names_a_miss(cli):
    original = parse("""(float[1,1,9,9] x) => (float[1,1,4,4] y) <int64[4] s = {1,1,4,4}>
        { y = Resize<mode="linear", antialias=1>(x, , , s) }""")
    assert trtmend.rewrite(original, precision="float16", keep_fp32=["Resize"], verify=False).precision.share == 0
    outcome = cli("check", original, "--fp16", "--keep-fp32", "Rezise")
    assert outcome.code == 2 and "'Rezise' matches no" in outcome.err


@pytest.mark.parametrize("precision", LOW_TYPES)
@pytest.mark.parametrize(("half_io", "names"), [(True, "xy"), (["y"], "y")])
def test_half_io_is_recorded_and_verified(precision, half_io, names):
    original = chain("b = Relu(a)")
    report = mended(original, precision=precision, half_io=half_io)
    infos = (*report.model.graph.input, *report.model.graph.output)
    assert {info.name for info in infos if info.type.tensor_type.elem_type == LOW_TYPES[precision]} == set(names)
    assert report.changed_types == {name: {"from": "float", "to": precision} for name in names}
    assert ops_of(report.model).count("Cast") == 2 - len(names) and report.network_comparison.status == "passed"
    assert trtmend.compare(original, report.model)


def test_half_io_needs_no_value_on_the_command_line(cli):
    assert "'x' is now float16" in cli("check", "--fp16", "--half-io", chain("b = Relu(a)"), "--no-verify").out
    assert "'x' is now" not in cli("check", "model.onnx", "--half-io", "y", "--fp16", "--no-verify").out


def test_a_model_in_float16_gets_a_note():
    original = parse("(float16[4] x) => (float16[4] y) { y = Tanh(x) }")
    report = trtmend.rewrite(original, precision="float16")
    assert report.model == original and "nothing in float32" in report.notes[0]


def test_external_weights_are_lowered(tmp_path):
    original = parse("(float[2,64] x) => (float[2,64] y) { y = MatMul(x, w) }")
    original.graph.initializer.append(onnx.numpy_helper.from_array(floats(64, 64), "w"))
    onnx.save(original, tmp_path / "model.onnx", save_as_external_data=True)
    [weight] = mended(tmp_path / "model.onnx", precision="float16").model.graph.initializer
    assert weight.data_type == onnx.TensorProto.FLOAT16


@pytest.mark.seeds(12)
def test_a_recurrent_layer_with_lengths_keeps_its_results(seed):
    rng = random.Random(seed)
    op, gates = rng.choice([("LSTM", 4), ("GRU", 3), ("RNN", 1)])
    direction, count = rng.choice([("forward", 1), ("reverse", 1), ("bidirectional", 2)])
    original = parse(
        f"""(float[T,3,2] x, int32[3] lengths, float[{count},3,2] start) => (float[?,?,?,?] y, float[?,?,?] h)
        {{ y, h = {op}<hidden_size=2, direction="{direction}">(x, w, w, , lengths, start) }}""",
        rng.choice([9, 13, 19]),
    )
    original.graph.initializer.append(onnx.numpy_helper.from_array(floats(count, 2 * gates, 2, seed=seed), "w"))
    rewritten = trtmend.rewrite(original, precision="float16", keep_fp32="*", verify=False).model
    assert all(not node.input[4] for node in rewritten.graph.node if node.op_type == op)
    for lengths in ([4, 4, 4], [1, 4, 2], [3, 0, 1]):
        feed = {"x": floats(4, 3, 2), "lengths": lengths, "start": floats(count, 3, 2, seed=1)}
        assert_equal_on(original, rewritten, feed, atol=1e-5)


@pytest.mark.seeds(30)
def test_a_generated_model_stays_valid_in_a_lower_precision(seed):
    model = sample_of(["control_flow", "operators", "fused"][seed % 3], seed).model
    try:
        plain = trtmend.rewrite(model, verify=False).model
    except trtmend.ConversionError:
        pytest.skip("it is refused in float32 too")
    lowered = trtmend.rewrite(model, precision="float16", verify=False).model
    assert [info.type for info in lowered.graph.input] == [info.type for info in plain.graph.input]
    onnxruntime_session(twin_of(lowered))  # which checks every type


def test_a_repair_that_needs_every_bit_keeps_them_without_any_feed():
    case = load_case("operators/topk-4000-proposals")
    report = trtmend.rewrite(case.model, precision="float16", verify=False)
    for feed in case.feeds:
        assert_equal_on(case.model, twin_of(report.model), feed)


def test_half_io_of_an_input_that_is_also_an_output():
    original = parse("(float[9] x) => (float[9] x, float[9] y) { y = Tanh(x) }")
    assert mended(original, precision="float16", half_io=True).changed_types.keys() == {"x", "y"}


def test_a_second_pass_lowers_nothing_more():
    once = trtmend.rewrite(chain("b = Relu(a)"), precision="float16", verify=False).model
    assert trtmend.rewrite(once, precision="float16", verify=False).model == once
