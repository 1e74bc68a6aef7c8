"""What passes, what fails and what counts as unchecked."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import trtmend
from support import floats, parse
from trtmend.analysis.analysed import Analysed
from trtmend.model.files import Model
from trtmend.model.record import Record
from trtmend.model.scratch import Scratch
from trtmend.model.source import Source
from trtmend.options import Options
from trtmend.verify.gate import Gate
from trtmend.verify.running.interpolation import interpolated
from trtmend_models.cases import load_case
from trtmend_models.node_tests import standard_cases


def pair(graph, right, wrong, opset=19):
    return [parse(graph.replace("@", word), opset) for word in (right, wrong)]


def renamed(model):
    """As from another tool: no inner tensor can be found by its name."""
    kept = {info.name for info in (*model.graph.input, *model.graph.output, *model.graph.initializer)}
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [name if name in kept else f"other/{name}" for name in names]
    return model


either_way = pytest.mark.parametrize("shows_picks", [True, False], ids=["same names", "other names"])


def judged(graph, right, wrong, shows_picks, **options):
    original, candidate = pair(graph, right, wrong)
    return comparison(original, candidate if shows_picks else renamed(candidate), **options)


def comparison(original, candidate, **options):
    try:
        return trtmend.compare(original, candidate, **options).onnx_comparison
    except trtmend.UsageError as error:
        return error.report.onnx_comparison


# Both compute 0.3 x, and round differently.
THIRDS = "<float a = {0.1}, float b = {3}, float k = {0.3}"
ONE_WAY, OTHER_WAY = "t = Mul(x, a) s = Mul(t, b)", "s = Mul(x, k)"


@pytest.mark.parametrize(
    ("result", "decision"),
    [
        ("int64[4000,1]", "both = Concat<axis=1>(s, level) y = ArgMax<axis=1>(both)"),
        ("bool[4000,1]", "y = Greater(s, level)"),
        ("float[4000,1]", "d = Sub(s, level) y = Floor(d)"),
    ],
)
@either_way
def test_a_decision_may_differ_at_a_tie_and_nowhere_else(result, decision, shows_picks):
    graph = (
        f"(float[4000,1] x, float[4000,1] level) => ({result} y) {THIRDS}, float off = {{0.3003}}> {{ @ {decision} }}"
    )
    x, level = floats(4000, 1), floats(4000, 1, seed=1)
    level[:100] = x[:100] * np.float32(0.3)
    level[100:110] = x[100:110] * np.float32(0.30015)
    feed = {"x": x, "level": level}
    tied = judged(graph, ONE_WAY, OTHER_WAY, shows_picks, inputs=feed)
    assert tied.status == "passed" and ("same picks" if shows_picks else "at ties") in tied.outputs[0].message
    assert judged(graph, ONE_WAY, "s = Mul(x, off)", shows_picks, inputs=feed).status == "failed"


@either_way
def test_rows_may_change_places_only_at_tied_scores(shows_picks):
    graph = f"""(float[400] x, float[400] fixed, float[800,4] boxes) => (float[800,4] y) {THIRDS}, int64[1] n = {{800}}>
        {{ @ scores = Concat<axis=0>(s, fixed) top, order = TopK(scores, n) y = Gather(boxes, order) }}"""
    x = floats(400)
    feed = {"x": x, "fixed": x * np.float32(0.3), "boxes": floats(800, 4)}
    assert judged(graph, ONE_WAY, OTHER_WAY, shows_picks, inputs=feed).status == (
        "passed" if shows_picks else "not run"
    )
    assert judged(graph, ONE_WAY, "s = Mul(x, a)", shows_picks, inputs=feed).status != "passed"


RANKED = """(float[N,300] x, float[N,300,4] boxes) => (float[N,20,4] y) <float tiny = {0.001}, float half = {0.5},
    int64[1] k = {20}, int64[1] last = {2}> { t = Mul(x, tiny) scores = Add(t, half) top, order = TopK<%>(scores, k)
    at = Unsqueeze(order, last) picked = GatherND<batch_dims=1>(boxes, at) y = @(picked) }"""


@pytest.mark.parametrize(
    ("ranking", "after", "status"),
    [("largest=1", "Tanh", "passed"), ("largest=0", "Tanh", "failed"), ("largest=1", "Sin", "failed")],
)
def test_where_rounding_decides_a_ranking_the_ranking_and_what_follows_are_still_checked(ranking, after, status):
    original, other = (
        parse(RANKED.replace("%", r).replace("@", a)) for r, a in (("largest=1", "Tanh"), (ranking, after))
    )
    options = {"dims": {"N": (1, 2, 3)}}
    lowered = trtmend.rewrite(other, precision="float16", verify=False, **options)
    assert "TopK" not in [kept.op for kept in lowered.precision.kept]
    assert comparison(original, lowered.model, **options).status == status


@pytest.mark.parametrize(("factor", "status"), [(1, "passed"), (1.5, "failed")])
def test_a_feed_that_shows_nothing_is_replaced(factor, status):
    """Generated feeds hold zeros, where rounding decides the comparison. Only those with a negative value differ."""
    graph = f"""(float[1,400] x) => (float[1,400] y) <float half = {{0.5}}, float k = {{{factor}}}>
        {{ p = Sigmoid(x) m = % c = Cast<to=1>(m) count = ReduceSum(c) s = Sin(count) @ }}"""
    original = parse(graph.replace("%", "Greater(p, half)").replace("@", "y = Add(x, s)"))
    other = "n = LeakyRelu<alpha=" + str(float(factor)) + ">(x) y = Add(n, s)"
    candidate = renamed(parse(graph.replace("%", "GreaterOrEqual(p, half)").replace("@", other)))
    result = comparison(original, candidate)
    assert result.status == status and result.outputs[0].blind_feeds
    assert status == "passed" or "draw 2" in result.message


@either_way
@pytest.mark.parametrize(
    ("signature", "right", "wrong"),
    [
        ("(int32[64] x) => (float[64] y)", "y = Round(s)", "r = Round(s) y = Add(r, one)"),
        ("(int32[64] x) => (float[64] y)", "y = Round(s)", "u = Add(s, half) y = Floor(u)"),
        ("(int32[64] x) => (bool[64] y)", "y = Less(s, big)", "y = LessOrEqual(s, big)"),
        ("(int32[64] x) => (float[64] y)", "y = Relu(f)", "r = Relu(f) y = Mul(r, nearly)"),
    ],
)
def test_what_no_rounding_has_touched_must_match_exactly(signature, right, wrong, shows_picks):
    constants = "<float one = {1}, float half = {0.5}, float big = {2001}, float nearly = {1.0001}>"
    graph = f"{signature} {constants} {{ f = Cast<to=1>(x) s = Mul(f, half) @ }}"
    assert judged(graph, right, wrong, shows_picks, inputs={"x": np.arange(4000, 4064)}).status == "failed"


@pytest.mark.parametrize("operator", ["Gemm", "ScatterND", "ScatterElements"])
def test_a_sum_is_not_taken_for_exact(operator):
    """Analysis knows no type for a Gemm of a vector, and a scatter otherwise only moves data."""
    cases = [case for case in standard_cases([operator]) if "vector_no_bias" in case.name or "mean" in case.name]
    assert cases and all(trtmend.check(case.model).onnx_comparison.status == "passed" for case in cases)


def test_metadata_widens_only_the_outputs_that_the_graph_really_lowers():
    graph = "(float[4,64] x) => (float[4,64] y, float[4,64] z) <float k = {1.01}> { @ }"
    lowered = "h = Cast<to=16>(x) f = Cast<to=1>(h) y = Tanh(f)"
    original, right = pair(graph, "y = Tanh(x) z = Sin(x)", f"{lowered} z = Sin(x)")
    wrong = parse(graph.replace("@", f"{lowered} s = Sin(x) z = Mul(s, k)"))
    assert comparison(original, right).status == "failed"
    for candidate in (right, wrong):
        Record(precision="bfloat16").write(candidate)
    assert comparison(original, right).status == "passed"
    assert [output.status for output in comparison(original, wrong).outputs] == ["passed", "failed"]


@pytest.mark.parametrize(("factor", "status"), [(15360, "passed"), (15565, "failed")], ids=["1", "1.2"])
def test_the_rounding_of_a_16_bit_original_is_measured(factor, status):
    """The candidate is the wider run. A sum on a large offset loses far more than one rounding of its result."""
    graph = f"""(float16[64,64] x) => (float16[64,64] y) <float16 far = {{19456}}, float16 k = {{{factor}}}> {{ @ }}"""
    narrow = "a = Add(x, far) f = Cast<to=1>(a) g = Cast<to=1>(far) d = Sub(f, g) y = Cast<to=10>(d)"
    assert comparison(*pair(graph, narrow, "y = Mul(x, k)")).status == status


def test_the_report_says_how_thin_a_pass_is(cli):
    graph = "(float[N,9] x) => (float[N,9] y, float[N,9] z) { y = Tanh(x) z = @ }"
    models = pair(graph, "Abs(x)", "Abs(x) unused = Neg(x)")
    y, z = (result := comparison(*models)).outputs
    assert (y.feeds, y.blind_feeds, z.smallest_fault) == (result.feeds, 0, 0) and 5e-4 < y.smallest_fault < 3e-3
    assert (
        f"would have shown in each output ('y' is the dullest), on at least {y.feeds} feeds"
        in cli("compare", *models).out
    )


def test_an_output_that_is_all_rounding_noise_is_unchecked():
    graph = f"""(float[1,4096] x) => (float[1,4096] y) {THIRDS}, float far = {{3e9}}>
        {{ @ big = Mul(s, far) y = Tan(big) }}"""
    result = comparison(*pair(graph, ONE_WAY, OTHER_WAY))
    assert result.status == "not run" and "rounding alone" in result.message


@either_way
def test_quantiser_ties_may_spread(shows_picks):
    graph = f"""(float[64,64] x, float[64,64] w) => (float[64,64] y) {THIRDS}, float step = {{0.01}}>
        {{ @ q = QuantizeLinear(s, step) d = DequantizeLinear(q, step) y = MatMul(d, w) }}"""
    x = np.abs(floats(64, 64))
    x[:, 0] = (np.arange(64) + 0.5) / 30
    result = judged(graph, ONE_WAY, OTHER_WAY, shows_picks, inputs={"x": x, "w": floats(64, 64, seed=1)})
    assert result.status == "passed" and (result.outputs[0].noise > 0.01) != shows_picks


NEVER = """(float[8] x) => (float[?] y) <float two = {2}, float three = {3}>
    { s = %(x) c = Greater(s, @) y = Compress(s, c) }"""


def test_an_output_that_no_feed_fills_is_checked_through_its_makings(cli):
    original, other_threshold = pair(NEVER.replace("%", "Sin"), "two", "three")
    [output] = comparison(original, original).outputs
    assert output.status == "passed" and "'s'" in output.message
    assert comparison(original, parse(NEVER.replace("%", "Cos").replace("@", "two"))).status == "failed"
    outcome = cli("compare", original, other_threshold)
    assert outcome.code == 2 and "empty on every feed" in outcome.err and "--inputs" in outcome.err


def test_one_unchecked_output_is_not_hidden_by_a_checked_one():
    graph = "(float[8] x) => (float[8] y, bool[8] z) { y = Neg(x) t = Tanh(x) z = @(t) }"
    result = comparison(*pair(graph, "IsNaN", "IsInf"))
    assert (result.status, [output.status for output in result.outputs]) == ("not run", ["passed", "not run"])


def test_an_output_that_no_input_can_change_is_checked():
    graph = "(float[2,3] x) => (int64[2] y) { n = @(x) y = Shape(n) }"
    assert comparison(*pair(graph, "Neg", "Abs")).status == "passed"


def test_a_model_is_no_evidence_for_itself():
    report = trtmend.check(parse("(float[4] x) => (float[4] y) { y = Relu(x) }"))
    assert (report.onnx_comparison.status, report.onnx_comparison.message) == ("not run", "nothing was rewritten")
    assert report.network_comparison.status == "passed"


def test_without_a_reference_the_network_is_held_against_the_rewritten_model():
    case = load_case("convert/mul-legacy-axis")
    with pytest.raises(trtmend.UsageError, match="no reference") as refusal:
        trtmend.compare(case.model)
    network = refusal.value.report.network_comparison
    assert network.status == "passed" and "the rewritten model" in network.reference


def test_compare_does_not_pass_without_a_reference(cli):
    custom = parse("(float[4] x) => (float[4] y) { y = mine.Thing(x) }", extra_imports=', "mine" : 1')
    assert cli("compare", custom, custom).code == 2


@pytest.mark.parametrize(
    "drawn",
    [
        "r = RandomNormalLike(x)",
        "r = RandomUniform<shape=[1,4], low=-1.0>()",
        "p = Sigmoid(x) r = Bernoulli(p)",
        "r = Dropout(x, half, training)",
        "c = Multinomial<sample_size=4>(x) r = Cast<to=1>(c)",
    ],
)
def test_random_operators_draw_the_same_noise_in_both_models(drawn):
    graph = f"(float[N,4] x) => (float[N,4] y) <float half = {{0.5}}, bool training = {{1}}> {{ {drawn} @ }}"
    dims = {"N": (1, 8, 50)}
    assert comparison(*pair(graph, "y = Add(x, r)", "y = Add(r, x)"), dims=dims).status == "passed"
    assert comparison(*pair(graph, "y = Add(x, r)", "y = Sub(x, r)"), dims=dims).status == "failed"


def test_two_random_operators_are_told_apart_also_in_the_network():
    graph = """(float[N,4] x) => (float[N,4] y)
        { u = RandomNormalLike(x) v = RandomNormalLike(x) d = Sub(u, @) y = Add(x, d) }"""
    original, mixed_up = pair(graph, "v", "u")
    assert comparison(original, mixed_up).status == "failed"
    assert trtmend.check(original, dims={"N": (1, 2, 9)}).network_comparison.status == "passed"


def test_a_loss_in_double_is_a_refusal_that_a_value_range_lifts():
    elapsed = parse("(double[4] t, double[4] t0) => (double[4] y) { y = Sub(t, t0) }")
    with pytest.raises(trtmend.ConversionError, match=r"Sub 'y'.*float32.*--val-range"):
        trtmend.rewrite(elapsed)
    assert trtmend.rewrite(elapsed, value_ranges={"": (0, 10)}).onnx_comparison.status == "passed"


def test_a_loss_of_doubles_passes_only_where_it_is_accepted():
    later, feed = (
        parse("(double[1] t, double[1] t0) => (bool[1] y) { y = Greater(t, t0) }"),
        {"t": [1_700_000_030], "t0": [1_700_000_000]},
    )
    narrowed = trtmend.rewrite(later, inputs=feed, narrow_doubles=True).model
    assert trtmend.compare(later, narrowed, inputs=feed, narrow_doubles=True)
    assert not trtmend.compare(later, narrowed, inputs=feed)


LOSSY = """(float[N,50] x) => (float[N,50] y) <float step = {0.02}, int8 zero = {0}> { @ }"""
EXACT, COARSE = pair(LOSSY, "y = Identity(x)", "q = QuantizeLinear(x, step, zero) y = DequantizeLinear(q, step, zero)")


@pytest.mark.parametrize(
    ("options", "passes"),
    [
        ({}, False),
        ({"min_cosine": 0.999}, True),
        ({"min_cosine": {"y": 0.999999}}, False),
        ({"max_mismatch": 0.3, "atol": 0.008}, True),
        ({"max_mismatch": 0.05, "atol": 0.008}, False),
        ({"top_k": 1}, False),
        ({"top_k": 1, "max_mismatch": 0.5}, True),
    ],
)
def test_verdicts_for_a_lossy_model_run_every_feed(options, passes):
    result = comparison(EXACT, COARSE, dims={"N": (20, 40, 60)}, **options)
    assert (result.status == "passed", result.feeds) == (passes, 7 if options else 1)
    assert (result.outputs[0].top_k_share is not None) == ("top_k" in options)


def test_no_lossy_verdict_excuses_nan():
    rooted = parse(LOSSY.replace("@", "s = Sqrt(x) y = Mul(s, s)"))
    assert comparison(EXACT, rooted, min_cosine=0.1).status == "failed"


@pytest.mark.parametrize("options", [{"min_cosine": 2}, {"max_mismatch": 5}, {"top_k": 0}, {"top_k": {"z": 1}}])
def test_lossy_verdicts_are_checked(options):
    with pytest.raises(trtmend.UsageError):
        trtmend.compare(EXACT, COARSE, **options)


def test_recorded_half_precision_inputs_and_outputs_pass():
    original = parse("(float[N,8] x) => (float[N,8] y) { y = Tanh(x) }")
    half = parse("(float16[N,8] x) => (float16[N,8] y) { y = Tanh(x) }")
    assert comparison(original, half, precision="float16").status == "failed"
    Record(types={name: {"from": "float", "to": "float16"} for name in "xy"}, precision="float16").write(half)
    result = comparison(original, half)
    assert result.status == "passed" and -1 <= result.input_ranges["x"][0] < 0 < result.input_ranges["x"][1] <= 1


def test_one_gate_ranks_many_candidates_on_one_run_of_the_original():
    def scaled(factor):
        return Source(Model(parse(f"(float[64] x) => (float[64] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}")))

    steps = []
    with Scratch() as scratch:
        gate = Gate(
            scaled(1), None, Record(precision="float16"), Options(precision="float16", progress=steps.append), scratch
        )
        excesses = [gate.try_model(Analysed.of(scaled(factor))).excess for factor in (1.001, 1.01, 1.1)]
    assert excesses[0] < 1 < excesses[1] < excesses[2]
    assert sum(step.startswith("Running the original") for step in steps) == len(gate.trials.runs)


def test_strings_and_maps_are_compared():
    labels = (
        '(float[4,3] x) => (string[4,1] y) <string[3] l = {"a", "b", "@"}> { i = ArgMax<axis=1>(x) y = Gather(l, i) }'
    )
    assert [comparison(*pair(labels, "c", last)).status for last in "cd"] == ["passed", "failed"]
    zipped = (
        "(float[2,2] x) => (seq(map(int64,float)) y) { s = @(x) y = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1]>(s) }"
    )
    soft, hard = (parse(zipped.replace("@", op), 17, ', "ai.onnx.ml" : 1') for op in ("Softmax", "Sigmoid"))
    assert [comparison(soft, other).status for other in (soft, hard)] == ["passed", "failed"]


@pytest.mark.parametrize("mapping", ["half_pixel", "half_pixel_symmetric", "asymmetric", "tf_crop_and_resize"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("antialias", [0, 1])
def test_the_interpolation_is_the_standards(mapping, mode, antialias):
    x, box, scales = floats(2, 9, 7), np.float32([0, -0.13, 0.21, 1, 0.83, 1.17]), np.float32([1, 0.613, 1.77])
    node = helper.make_node(
        "Resize",
        ["x", "box", "scales"],
        ["y"],
        mode=mode,
        antialias=antialias,
        coordinate_transformation_mode=mapping,
        exclude_outside=antialias,
        extrapolation_value=7.0,
    )
    [expected] = ReferenceEvaluator(node).run(None, {"x": x, "box": box, "scales": scales})
    attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    np.testing.assert_allclose(interpolated(attributes, x, box, scales), expected, atol=1e-5)


@pytest.mark.parametrize(("added", "status"), [(0.0, "passed"), (0.02, "failed")])
def test_a_spectrum_may_lose_the_last_place_of_its_loudest_bin_and_no_more(added, status):
    original = parse("(float[16,16384,1] x) => (float[16,8193,2] y) { y = DFT<axis=1, onesided=1>(x) }", 18)
    candidate = trtmend.rewrite(original, verify=False).model
    next(node for node in candidate.graph.node if "y" in node.output).output[0] = "bins"
    candidate.graph.node.append(helper.make_node("Constant", [], ["added"], value_float=added))
    candidate.graph.node.append(helper.make_node("Add", ["bins", "added"], ["y"]))
    pixels = np.random.default_rng(0).uniform(0, 1, (16, 16384, 1)).astype(np.float32)
    assert comparison(original, candidate, inputs={"x": pixels}).status == status
