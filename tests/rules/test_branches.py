import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import trtmend
from graphs import branches, loop, model
from support import assert_equal_on, floats, mended, ops_of, parse, ranges, rules_of
from trtmend.engine.jobs import BuildResult
from trtmend.pipeline import attempts
from trtmend_models.cases import load_case
from trtmend_models.running import run

LSTM_OF = "u = Reshape({}, column) all, s = LSTM<hidden_size=1>(u, w, w) a = Reshape(s, flat)"
GUARDED_SQUEEZE = parse("""(float[N,1,T] x) => (float[N,?] y) <int64[1] one = {1}, int64[1] two = {2}, float[1,1,8] w = {1,2,3,4,5,6,7,8}> {
    f = Conv<strides=[4]>(x, w) n = Shape<start=2>(f) c = Equal(n, one)
    y = If(c) <then_branch = t () => (a) { a = Squeeze(f, two) }, else_branch = e () => (b) { b = Identity(f) }> }""")  # noqa: E501


def test_ranges_that_a_proof_needs_are_recorded_and_wider_ones_refused():
    report = mended(GUARDED_SQUEEZE, dims={"N": (1, 2, 4), "T": (8, 9, 11)})
    assert "If" not in ops_of(report.model)
    assert report.relied_on_ranges["x"] == {"min": [1, 1, 8], "opt": [2, 1, 9], "max": [4, 1, 11]}
    assert trtmend.convert(report.model).engine
    assert trtmend.convert(report.model, dims={"N": 2, "T": (8, 8, 10)}).engine
    with pytest.raises(trtmend.ConversionError, match="wider range"):
        trtmend.convert(report.model, dims={"N": 2, "T": (8, 9, 12)})


@pytest.mark.parametrize("options", [{}, {"dims": {"N": 1, "T": (8, 9, 12)}}])
def test_a_condition_that_can_go_both_ways_is_not_assumed(options):
    with pytest.raises(trtmend.ConversionError) as refusal:
        trtmend.rewrite(GUARDED_SQUEEZE, **options)
    [blocker] = refusal.value.report.blockers
    assert (blocker.op, blocker.code) == ("If", "if-rank") and "T" in blocker.action


def test_check_says_when_only_its_own_ranges_decide_a_condition():
    report = trtmend.check(GUARDED_SQUEEZE)
    assert report.ok and "ranges that trtmend chose" in report.notes[-1] and "cannot convert If" in report.notes[-1]
    assert trtmend.check(GUARDED_SQUEEZE, dims={"N": 1, "T": (8, 9, 12)}).blockers


def test_a_stale_declared_shape_proves_nothing():
    body = "r = Relu(x) n = Shape(r) c = Equal(n, one) " + branches("a = Relu(x)", "b = Neg(x)")
    original = model("float[N] x", "float[N]", body)
    original.graph.value_info.append(onnx.helper.make_tensor_value_info("r", 1, [1]))
    assert trtmend.rewrite(original, verify=False).model == original


def test_an_input_with_a_default_is_no_constant():
    original = model("bool yes, float[3] x", "float[3]", branches("a = Relu(x)", "b = Neg(x)", condition="yes"))
    assert "If" in ops_of(trtmend.rewrite(original, verify=False).model)


@pytest.mark.parametrize(
    ("risky", "feed"),
    [
        ("v = Gather(x, k)", {"k": [99]}),
        ("v = GatherElements(x, k)", {"k": [-99]}),
        ("q = Div(three, k) v = Cast<to=1>(q)", {"k": [0]}),
        ("v = Log(x)", {"x": [-1, 0, 1]}),
        ("v = Mul(x, triple)", {"x": [1, 2]}),
        ("v = Reshape(x, wide)", {"x": [1, 2]}),
        ("n = Shape(x) row = Concat<axis=0>(one, n) v = Reshape(x, row)", {"x": []}),
        ("v, where = TopK(x, two)", {"x": [1]}),
        ("v = Gather(x, two)", {"x": [1]}),
        ("n = Squeeze(k) " + loop("next = Neg(h)", trips="n", result="v"), {"k": [2**60]}),
    ],
)
def test_a_hoisted_branch_cannot_fail_when_it_is_not_taken(risky, feed):
    then = f"{risky} column = Constant<value_ints=[-1,1,1]>() {LSTM_OF.format('v')}"
    original = model("bool c, float[N] x, int64[1] k", "float[?]", branches(then, "b = Neg(x)"))
    rewritten = trtmend.rewrite(original, verify=False).model
    assert "LSTM" in [node.op_type for node in rewritten.graph.node]
    assert_equal_on(original, rewritten, {"c": False, "x": [1, 2, 3], "k": [1]} | feed)
    assert_equal_on(original, rewritten, {"c": True, "x": np.arange(1, 13 if "wide" in risky else 4), "k": [1]})


def test_a_weight_that_branches_share_is_stored_once():
    weight = "{0}w = Constant<value = float[300] {{" + ",".join(map(str, range(300))) + "}}>() {0} = {1}(u, {0}w)"
    body = "d = Cast<to=11>(x) m = Neg(d) v = Cast<to=1>(m) u = Abs(v) " + branches(
        weight.format("a", "Mul"), weight.format("b", "Add")
    )
    rewritten = mended(model("bool c, float[300] x", "float[300]", body)).model
    assert rewritten.SerializeToString().count(np.arange(300, dtype=np.float32).tobytes()) <= 1
    assert [list(tensor.dims) for tensor in rewritten.graph.initializer] == [[300]]


def test_a_branch_may_return_a_sequence():
    choice = branches("a = SequenceConstruct(x, x)", "m = Neg(x) b = SequenceConstruct(m)", "list")
    original = model("bool c, float[2,3] x", "float[?,3]", choice + " y = ConcatFromSequence<axis=0>(list)")
    assert "sink_readers" in rules_of(mended(original))


@pytest.mark.parametrize("dtype", ["float", "float16", "int64", "bool", "uint8", "int8", "uint16"])
@pytest.mark.parametrize("shapes", [[(2, 3)] * 3, [(2, 3), (4, 3), (1, 5)]])
def test_a_switch_copies_every_bit(dtype, shapes):
    inputs = ", ".join(f"{dtype}{list(shape)} {name}" for name, shape in zip("abc", shapes, strict=True))
    original = parse(
        f"({inputs}, int64 k) => ({dtype}[?,?] y) {{ s = SequenceConstruct(a, b, c) y = SequenceAt(s, k) }}"
    )
    rewritten = mended(original).model
    special = [-0.0, np.nan, np.inf, 1.5] if "float" in dtype else [0, 1, 100, 127]
    feed = {
        name: np.resize(np.roll(special, i), shape) for i, (name, shape) in enumerate(zip("abc", shapes, strict=True))
    }
    for index in range(-3, 3):
        [y] = run(rewritten, feed | {"k": index})
        assert y.tobytes() == feed["abc"[index]].astype(y.dtype).tobytes()


def test_a_loop_that_fills_a_sequence_a_varying_number_of_times():
    step = "row = SequenceAt(rows, i) m = Neg(row) next = SequenceInsert(h, m)"
    body = "rows = SplitToSequence(x) n = SequenceLength(rows) none = SequenceEmpty<dtype=1>() "
    body += loop(step, "seq(float[?,?])", "n", "none", "list") + " y = ConcatFromSequence<axis=1>(list)"
    assert "Loop" in ops_of(mended(model("float[N,3] x", "float[?,?]", body), dims={"N": (1, 3, 5)}).model)


def test_a_growing_loop_may_stop_early():
    step = "m = ReduceMax(h) g = Neg(m) next = Concat<axis=0>(g, h) s = Squeeze(g) z = Sub(s, s) on = Less(s, z)"
    original = model("float[2] x", "float[?]", loop(step).replace("on = Identity(go)", ""))
    rewritten = mended(original).model
    for x in ([1, 2], [-1, -2]):
        assert_equal_on(original, rewritten, {"x": x})


@pytest.mark.parametrize(
    "body",
    [
        "list = SplitToSequence(x, three) y = SequenceAt(list, flat)",
        "list = SplitToSequence(x, three) y = ConcatFromSequence<axis=0>(list)",
        "list = SequenceConstruct(x, triple, x) t = SequenceAt(list, k) y = Mul(t, x)",
        "s = Shape(x) list = SequenceConstruct(s, wide) t = SequenceAt(list, k) m = ReduceMax(x) y = Expand(m, t)",
    ],
)
def test_sequences_of_chunks_ranks_and_shapes(body):
    assert mended(model("int64 k, float[N,3] x", "float[?,?]", body), dims={"N": (1, 4, 8)}).findings


def test_a_loop_that_reads_what_it_grows_needs_a_bounded_trip_count():
    body = "n = Size(x) " + loop("m = ReduceMax(h) next = Concat<axis=0>(h, m)", trips="n")
    [blocker] = trtmend.check(model("float[N] x", "float[?]", body), dims={"N": (1, 2, 300)}).blockers
    assert blocker.op == "Loop" and "trip count" in blocker.action


def test_split_on_writes_each_variant_and_a_manifest(cli):
    case = load_case("refuse/if-output-rank-differs")
    assert cli("rewrite", case.model, "-o", "out.onnx", "--split-on", "flatten", "--report", "report.json").code == 0
    manifest = json.loads(Path("out.manifest.json").read_text())
    assert (manifest["version"], manifest["input"], len(manifest["variants"])) == (1, "flatten", 2)
    for variant in manifest["variants"]:
        rewritten = onnx.load(variant["file"])
        onnx.checker.check_model(rewritten, full_check=True)
        assert [info.name for info in rewritten.graph.input] == ["x"]
        assert_equal_on(case.model, rewritten, {"flatten": variant["value"], "x": floats(2, 3, 4)})
        assert cli("compare", "model.onnx", variant["file"]).code == 0
    variants = json.loads(Path("report.json").read_text())["variants"]
    assert [variant["onnx_comparison"]["status"] for variant in variants] == ["passed", "passed"]


def test_split_on_an_integer_builds_an_engine_for_each_value(cli):
    case = load_case("convert/if-sample-rate-dispatch")
    assert cli("convert", case.model, "-o", "vad.engine", "--split-on", "rate=8000,16000", *case.arguments).code == 0
    assert {path.name for path in Path().glob("vad*")} == {"vad.8000.engine", "vad.16000.engine", "vad.manifest.json"}


def test_a_range_that_only_one_branch_accepts_is_not_refused():
    original = model("bool c, float[2,N] x", "float[?,?]", branches("a = Mul(x, triple)", "b = Neg(x)"))
    assert mended(original, dims={"N": (2, 4, 6)}).onnx_comparison.dropped_feeds


def test_a_range_that_no_branch_accepts_is_refused():
    original = model("bool c, float[2,N] x", "float[?,?]", branches("a = Mul(x, triple)", "b = Add(x, triple)"))
    [blocker] = trtmend.check(original, dims={"N": (3, 3, 6)}).blockers
    assert blocker.code == "impossible-range" and "max" in blocker.cause and "'x'" in blocker.cause


def test_an_unforeseen_build_failure_is_retried_without_the_if(monkeypatch):
    build = attempts.attempt

    def refuse_ifs(draft, *rest, **named):
        return (
            BuildResult(errors=["no Ifs today"]) if "If" in ops_of(draft.model.proto) else build(draft, *rest, **named)
        )

    monkeypatch.setattr(attempts, "attempt", refuse_ifs)
    case = load_case("convert/if-untaken-branch-is-nan")
    report = trtmend.rewrite(case.model, dims={"N": (1, 2, 4)})
    assert "no Ifs today" in report.notes[0] and "both now cost time" in report.findings[0].action
    assert_equal_on(case.model, report.model, case.feeds[0])


def test_a_failure_that_no_retry_cures_is_narrowed_to_its_node(monkeypatch, tmp_path):
    def refuse_erf(draft, part=None):
        candidate = part or draft.model
        return BuildResult(errors=["internal error"]) if "Erf" in ops_of(candidate.proto) else BuildResult(built=True)

    monkeypatch.setattr(attempts, "attempt", refuse_erf)
    original = parse("(float[3] x) => (float[3] y) { a = Relu(x) b = Neg(x) c = Erf(b) d = Add(a, c) y = Tanh(d) }")
    [blocker] = trtmend.check(original, save_repro=tmp_path / "small.onnx").blockers
    assert (blocker.op, blocker.node) == ("Erf", "c")
    assert ops_of(onnx.load(tmp_path / "small.onnx")) == ["Neg", "Erf"]


def test_branches_of_two_sizes_beside_an_lstm_are_selected_by_a_size_from_data():
    body = "s = LSTM<hidden_size=1>(x, w, w) v = Reshape(s, flat) " + branches("a = Concat<axis=0>(v, v)", "b = Neg(v)")
    original, options = model("bool c, float[N,1,1] x", "float[?]", body), ranges(x=([1, 1, 1], [2, 1, 1], [4, 1, 1]))
    report = trtmend.rewrite(original, **options)
    assert report.build.status == "passed" and "If" not in ops_of(report.model)
    for taken in (True, False):
        assert_equal_on(original, report.model, {"c": taken, "x": floats(3, 1, 1)})


def test_branches_of_two_shapes_are_selected_for_standard_tensorrt():
    case = load_case("convert/if-two-dynamic-axes")
    rewritten = trtmend.rewrite(case.model, backend="tensorrt").model
    assert "If" not in ops_of(rewritten)
    for feed in case.feeds:
        assert_equal_on(case.model, rewritten, feed)
