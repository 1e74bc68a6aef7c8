"""The network comparison as users meet it, and what only a parsed model can show."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import trtmend
from support import floats, parse
from trtmend.engine.network import NetworkFault, NotComputable, NotParsed, ParsedNetwork
from trtmend.engine.network.formulas import FORMULAS
from trtmend.results import Comparison
from trtmend.verify import network
from trtmend_models.cases import case_names, load_case
from trtmend_models.misread_sweep import parsed

pytest.importorskip("tensorrt_rtx")
TRIANGLE = """(float[4,4] x) => (float[4,4] y) {
    [negation] n = Neg(x)
    [triangle] t = Trilu(n)
    [exponential] y = Exp(t)
}"""


def network_step(cli, *words):
    outcome = cli(*words, "--report", "report.json")
    return outcome, json.loads(Path("report.json").read_text())["network_comparison"]


@pytest.fixture
def saved(tmp_path):
    def save(model):
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


@pytest.mark.parametrize("name", case_names("misread"))
def test_a_misread_case_is_seen_as_it_is(name, cli):
    case = load_case(name)
    outcome, step = network_step(cli, "compare", case.path, case.path, "--network", *case.arguments)
    assert (outcome.code, step["status"]) == (1, "failed"), outcome


def test_a_difference_names_the_first_node_that_diverges(cli):
    outcome, step = network_step(cli, "compare", parse(TRIANGLE), parse(TRIANGLE), "--network")
    assert (step["divergence"]["node"], step["divergence"]["op"]) == ("triangle", "Trilu")
    assert "'triangle'" in outcome.out


def test_an_exceeded_limit_is_a_difference_that_names_its_node(cli):
    model = parse("""(float[1,N] x) => (float[1,N] y) {
        k = Shape<start=1>(x)
        [sort] y, order = TopK(x, k)
    }""")
    outcome, step = network_step(cli, "compare", model, model, "--network", "--dim=N=1:100:4000")
    assert outcome.code == 1 and "takes 4000 of 4000" in step["message"], outcome
    assert step["divergence"]["node"] == "sort"


def test_a_candidate_that_the_parser_refuses_does_not_pass(cli):
    model = parse("(float[2,2] x) => (float y) { [determinant] y = Det(x) }")
    outcome, step = network_step(cli, "compare", model, model, "--network")
    assert outcome.code not in (0, 1) and step["status"] == "not run", outcome
    assert "parser refuses the model" in step["message"]


def test_a_layer_that_cannot_be_computed_makes_the_step_not_run(cli, monkeypatch):
    # TensorRT-RTX has no plugins, so a layer loses its formula, in this process.
    monkeypatch.delitem(FORMULAS, "UNARY")
    monkeypatch.setattr(network, "ParsedNetwork", lambda path, *_: parsed(onnx.load(path)))
    outcome, step = network_step(cli, "check", parse(TRIANGLE))
    assert (outcome.code, step["status"]) == (0, "not run")
    assert "layer of 'exponential' cannot be computed" in step["message"]


def test_our_own_plugins_are_computed_in_their_native_form():
    report = trtmend.rewrite(parse("(float[2,3] a, float[3] b) => (float[2,3] y) { y = Mul(a, b) }"), plugins="all")
    assert report.model.functions and report.network_comparison.status == "passed"


def test_the_users_own_colliding_writes_are_no_difference():
    model = parse("(float[9] x, int64[9] at, float[9] new) => (float[9] y) { y = ScatterElements(x, at, new) }")
    assert trtmend.check(model).network_comparison.status == "passed"


def test_random_nodes_get_the_originals_noise():
    model = parse("(float[8] x) => (float[8] y) { noise = RandomNormalLike(x) y = Add(x, noise) }")
    assert trtmend.check(model).network_comparison.status == "passed"


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomNormalLike(x)", 0, 1),
        ("RandomNormal<shape=[40000], mean=2.0, scale=3.0>()", 2, 3),
        ("RandomUniformLike<low=2.0, high=8.0>(x)", 5, 3**0.5),
        ("RandomUniform<shape=[40000]>()", 0.5, 12**-0.5),
    ],
)
def test_the_parser_reads_the_distribution_of_random_nodes(node, mean, deviation):
    """The comparison replaces these nodes, so it cannot show that."""
    y = parsed(parse(f"(float[40000] x) => (float[40000] y) {{ y = {node} }}")).run({"x": floats(40000)})["y"]
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.05)


def test_weights_that_the_bindings_do_not_convert_are_read_from_the_network():
    model = parse("(bfloat16[1,1,1,2] x) => (bfloat16[1,2,1,2] y) { y = Conv(x, w, bias) }", opset=22)
    for name, values in (("w", [[[[1.5]]], [[[-2]]]]), ("bias", [0.25, 8])):
        model.graph.initializer.append(numpy_helper.from_array(np.array(values, ml_dtypes.bfloat16), name))
    y = parsed(model).run({"x": np.array([[[[1, 2]]]], ml_dtypes.bfloat16)})["y"]
    assert y.dtype == ml_dtypes.bfloat16 and y.astype(float).ravel().tolist() == [1.75, 3.25, 6, 4]


def test_one_parse_serves_many_feeds_and_outlives_a_fault(saved):
    model = saved(parse("(float[3] x, int64 i) => (float y) { n = Neg(x) [pick] y = Gather(n, i) }"))
    feed = {"x": np.float32([1, 2, 3]), "i": np.int64(3)}
    with ParsedNetwork(model, "rtx") as held:
        model.unlink()
        with pytest.raises(NetworkFault, match="out of bounds") as fault:
            held.run(feed)
        assert fault.value.node == "pick"
        assert {name: x.tolist() for name, x in held.trace(feed, ["n", "y", "absent"]).items()} == {"n": [-1, -2, -3]}
        assert held.run(feed | {"i": np.int64(1)})["y"] == -2


def test_a_crash_of_the_child_leaves_the_result_unknown(saved):
    with ParsedNetwork(saved(parse(TRIANGLE)), "rtx") as held:
        held._worker._process.kill()
        with pytest.raises(NotComputable, match="ended with"):
            held.run({"x": floats(4, 4)})


def test_a_refusal_names_the_node(saved):
    with pytest.raises(NotParsed) as refusal:
        ParsedNetwork(saved(parse("(float[2,2] x) => (float y) { [determinant] y = Det(x) }")), "rtx")
    assert refusal.value.node == "determinant"


@pytest.mark.parametrize(
    ("parsed_network", "engine", "words"),
    [
        ("passed", "failed", "in the engine's kernels"),
        ("failed", "failed", "in TensorRT's parser"),
        ("failed", "passed", "engine is right"),
    ],
)
def test_the_two_steps_tell_a_parsers_fault_from_a_kernels(parsed_network, engine, words):
    assert words in network.whose_fault(Comparison(status=parsed_network), Comparison(status=engine))
    assert network.whose_fault(Comparison(status=parsed_network), Comparison()) is None


@pytest.mark.parametrize(
    ("node", "opset", "name"),
    [("Relu<slope=0.1>(x)", 19, "slope"), ("Softmax<temperature=2.0>(x)", 19, "temperature")],
)
def test_an_unknown_attribute_is_not_dropped_in_silence(node, opset, name, cli):
    model = parse(f"(float[2,2] x) => (float[2,2] y) {{ y = {node} }}", opset=opset)
    outcome = cli("rewrite", model, "-o", "out.onnx", "--no-verify")
    assert outcome.code == 3 and "attribute" in outcome.err and name in outcome.err, outcome


LEAKY = "F<a>(p) => (q) { q = LeakyRelu<alpha: float = @a>(p) }"


@pytest.mark.parametrize(
    ("calls", "functions"),
    [
        ("y = local.Relu(x)", ["> Relu(p) => (q) { q = Neg(p) }"]),
        ("y = local.F(x)", [f"> {LEAKY}"]),
        ("y = local.G<b=0.2>(x)", [f"> {LEAKY}", "> G<b>(p) => (q) { q = local.F<a: float = @b>(p) }"]),
        (
            "n = local.F:one(x) y = local.F:two(n)",
            [', overload: "one"> F(p) => (q) { q = Neg(p) }', ', overload: "two"> F(p) => (q) { q = Exp(p) }'],
        ),
    ],
)
def test_a_misread_call_of_a_local_function_is_caught_and_inlined(calls, functions, cli):
    header = '<domain: "local", opset_import: ["" : 19, "local" : 1]'
    text = f"(float[9] x) => (float[9] y) {{ {calls} }}" + "".join(header + function for function in functions)
    model = parse(text, extra_imports=', "local" : 1')
    assert cli("compare", model, model, "--network").code == 1
    report = trtmend.rewrite(model)
    assert {finding.code for finding in report.findings} == {"misread-function"}
    assert report.network_comparison.status == "passed"


def test_a_plain_call_of_a_local_function_stays():
    text = '(float[9] x) => (float[9] y) { y = local.F<a=0.2>(x) } <domain: "local", opset_import: ["" : 19]> '
    report = trtmend.rewrite(parse(text + LEAKY, extra_imports=', "local" : 1'))
    assert report.model.functions and report.network_comparison.status == "passed"
