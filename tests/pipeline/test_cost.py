"""The cost in the reports, budgets, explain, and padded outputs."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import trtmend
from support import parse
from trtmend.engine.plan import read_plan
from trtmend.model.record import Record
from trtmend_models.fuzzing import families
from trtmend_models.fuzzing.judging import FAULTS, Checks, judge
from trtmend_models.running import run

PLAIN = parse("(float[256,256] x) => (float[256,256] y) { [product] p = MatMul(x, x) [weights] y = Softmax(p) }")
DETECTOR = parse("""(float[1,40,4] boxes, float[1,2,40] scores) => (float[?,4] kept)
    <int64[1] most = {6}, float[1] iou = {0.5}, float[1] least = {0.5}, int64 last = {2}, int64 first = {0}> {
    [nms] picks = NonMaxSuppression(boxes, scores, most, iou, least) rows = Gather<axis=1>(picks, last)
    all = Gather(boxes, first) kept = Gather(all, rows) }""")
COUNTING = parse("""(float[4] x, int64 n) => (float[4] y) <bool yes = {1}> { [count] y = Loop(n, yes, x) <body =
    b (int64 i, bool c, float[4] h) => (bool d, float[4] next) { d = Identity(c) next = Sin(h) }> }""")


def test_the_installed_builder_logs_its_plan_as_we_read_it():
    report = trtmend.explain(DETECTOR)
    cost, [loop] = report.cost, report.cost.loops
    assert (cost.waits, loop.waits, loop.place.node, loop.trips) == (2, 1, "nms", 1)
    assert 0 < loop.launches < cost.launches == sum(not step.is_wait for step in report.explanation.steps)
    assert cost.activation_bytes > 0 and [wait.place.node for wait in cost.causes_of_waits] == ["nms", "nms"]
    assert any(step.after and step.read_bytes and step.written_bytes for step in report.explanation.steps)


def test_a_fused_attention_is_counted():
    attention = parse("(float16[1,2,64,64] q) => (float16[1,2,64,64] y) { y = Attention(q, q, q) }", 23)
    assert trtmend.explain(attention).cost.fused_attention == 1


def test_another_format_is_not_guessed_at():
    assert read_plan("Layer 0: kernel", "Total Activation Memory: 1\nTotal Weights Memory: 1") is None


def test_every_report_has_the_cost(cli):
    outcome = cli("check", PLAIN, "--report", "r.json", "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    cost = json.loads(Path("r.json").read_text())["cost"]
    assert cost["waits"] == 0 and cost["activation_bytes"] >= 256 * 256 * 4
    for text in (outcome.out, Path("r.md").read_text(), Path("r.html").read_text()):
        assert f"Cost: {cost['launches']} launches, 0 waits" in text
    assert ElementTree.parse("r.xml").find(".//property[@name='cost.launches']").get("value") == str(cost["launches"])


@pytest.mark.parametrize(
    ("budget", "code"),
    [("launches=9,waits=0,memory=1G", 0), ("launches=1", 5), ("memory=1k", 5), ("speed=1", 2), ("waits=few", 2)],
)
@pytest.mark.parametrize("flags", [[], ["--no-verify"]])
def test_a_budget_decides_the_exit_code(budget, code, flags, cli):
    assert cli("rewrite", PLAIN, "-o", "out.onnx", "--budget", budget, *flags).code == code
    assert Path("out.onnx").exists() == (code == 0)


def test_a_loop_counts_for_the_feed_that_makes_most_trips():
    feeds = [{"x": np.ones(4), "n": trips} for trips in (3, 50)]
    report = trtmend.check(COUNTING, inputs=feeds, budget={"launches": 40})
    assert report.exit_code == 5 and {(loop.trips, loop.most_trips) for loop in report.cost.loops} == {(3, 50)}
    assert trtmend.check(COUNTING, inputs=feeds[:1], budget={"launches": 40})


def test_the_steps_of_a_recurrent_layer_count_for_each_token():
    model = parse("(float[T,1,4] x, float[1,4,4] w) => (float[T,1,1,4] y) { [cell] y = RNN<hidden_size=4>(x, w, w) }")
    cost = trtmend.explain(model, dims={"T": (1, 20, 40)}).cost
    assert {(loop.place.node, loop.trips) for loop in cost.loops} == {("cell", 20)} and cost.run_launches > 20


def test_a_cost_that_cannot_be_read_fails_a_budget():
    report = trtmend.check(parse("(float[N] x) => (float[N] y) { y = Relu(x) }"), budget="launches=100")
    assert (report.exit_code, report.cost.status, report.cost.launches) == (5, "not run", None)


def test_explain_names_the_nodes_and_sets_stock_beside_it(cli):
    model = parse('(float[N,8] x) => (float[N,8] y) { ["<b>"] y = LogSoftmax(x) }')
    outcome = cli("explain", model, "--dim", "N=1:8:4096", "--html", "page.html")
    assert outcome.code == 0 and "LogSoftmax '<b>'" in outcome.out and "stock" in outcome.out, outcome
    assert "writes 128.0 kB" in outcome.out
    page = Path("page.html").read_text()
    assert page.count("<svg") == 2 and "<b>" not in page and "<script" not in page and "http" not in page


def test_padded_outputs_leave_no_wait_outside_the_loop():
    report = trtmend.convert(DETECTOR, pad_outputs=True)
    assert [(bound.name, bound.shape) for bound in report.bindings.outputs] == [("kept", (12, 4)), ("kept_count", (1,))]
    assert report.cost.waits == report.cost.loops[0].waits == 1
    assert report.onnx_comparison.status == report.network_comparison.status == "passed"
    assert Record.read(report.model).padded == {"kept": [0]}
    feed = {"boxes": np.ones((1, 40, 4)), "scores": np.eye(2, 40)[None]}
    assert [array.tolist() for array in run(report.model, feed)] == [[[1] * 4] * 2 + [[0] * 4] * 10, [2]]
    assert trtmend.compare(DETECTOR, report.model)


def test_a_wait_that_padding_cannot_spare_is_named(cli):
    model = parse("""(float[8] x) => (float[1,1,?] y) <int64[1] zero = {0}, float[1,1,3] w = {1, 2, 3}> {
        [find] places = NonZero(x) f = Cast<to=1>(places) row = Unsqueeze(f, zero) long = Concat<axis=2>(w, row)
        y = Conv(long, w) }""")
    outcome = cli("check", model, "--pad-outputs")
    assert outcome.code == 0 and "makes the host wait" in outcome.out and "'y_count'" in outcome.out, outcome


@pytest.mark.parametrize("family", ["data_sizes", "masked", "ragged", "selection", "suppression"])
def test_no_random_model_is_padded_wrongly(family):
    verdicts = [judge(families.sample_of(family, seed), Checks(padded=True)) for seed in range(12)]
    assert not [verdict.cause for verdict in verdicts if verdict.kind in FAULTS]
