"""Each speed-up is held to the plan that it gives. Their outputs are held by the examples and the fuzzer."""

import json
from pathlib import Path

import numpy as np
import pytest

import trtmend
from rule_examples import Example
from support import floats, ops_of, parse
from trtmend_models.mending import twin_of
from trtmend_models.running import run

pytest.importorskip("tensorrt_rtx")
RANGES = {"B": (1, 1, 2), "T": (1, 64, 512)}
CONSTANTS = "<float zero = {0}, float lowest = {-3.4028235e38}, float scale = {0.25}, int64[4] heads = {0, 0, 2, 16}>"
ADDED = "mask = Where(c, zero, lowest) masked = Add(s, mask) p = Softmax(masked)"
GUARDED = f"{ADDED} nan = IsNaN(p) w = Where(nan, zero, p) y = MatMul(w, v)"
PLAIN = "p = Softmax(s) y = MatMul(p, v)"


def attention(rest, lead="B,2", size=16, value_size=16):
    mask = ",".join(["B", *"1" * lead.count(","), "1", "T"])
    return parse(f"""(float[{lead},T,{size}] q, float[{lead},{size},T] k, float[{lead},T,{value_size}] v,
        bool[{mask}] c) => (float[{lead},?,?] y) {CONSTANTS} {{ s = MatMul(q, k) {rest} }}""")


def explained(model, **options):
    return trtmend.explain(model, dims=RANGES, verify=False, **options)


def assert_cheaper(model, **options):
    before, after = (explained(model, speedups=is_on, **options).cost for is_on in (False, True))
    counts = [(cost.launches, cost.waits, cost.activation_bytes) for cost in (before, after)]
    assert counts[0] != counts[1] and all(new <= old for old, new in zip(*counts, strict=True)), counts
    return before, after


@pytest.mark.parametrize(
    "model",
    [
        attention(GUARDED),
        attention(GUARDED, lead="B"),
        attention(PLAIN, size=8, value_size=8),
        attention(PLAIN, value_size=32),
        attention("masked = Where(c, s, lowest) p = Softmax(masked) w = Where(c, p, zero) y = MatMul(w, v)"),
        attention("p = Softmax(s) a = Transpose<perm=[0,1,3,2]>(p) b = Transpose<perm=[0,1,3,2]>(v) y = MatMul(b, a)"),
    ],
    ids=["guarded", "three axes", "small heads", "wider values", "masked twice", "turned"],
)
def test_an_attention_that_did_not_fuse_does(model):
    before, after = assert_cheaper(model, precision="float16")
    assert (before.fused_attention, after.fused_attention) == (0, 1)


@pytest.mark.parametrize("rest", [PLAIN, f"{ADDED} y = MatMul(p, v)"])
def test_an_attention_that_fuses_as_it_is_stays(rest):
    report = explained(attention(rest), precision="float16")
    assert (report.speedups, report.cost.fused_attention, report.explanation.unfused) == ([], 1, ())
    assert not any("may not fuse" in note for note in report.notes)


@pytest.mark.parametrize("speedups", [True, False])
def test_a_wholly_masked_row_stays_the_mean_of_the_values(speedups):
    as_input = parse("""(float[1,2,64,16] q, float[1,2,16,64] k, float[1,2,64,16] v, float[1,1,1,64] mask)
        => (float[1,2,64,16] y) <float zero = {0}> { s = MatMul(q, k) masked = Add(s, mask) p = Softmax(masked)
        nan = IsNaN(p) w = Where(nan, zero, p) y = MatMul(w, v) }""")
    feed = {"q": floats(1, 2, 64, 16), "k": floats(1, 2, 16, 64, seed=1), "v": floats(1, 2, 64, 16, seed=2)}
    masks = ({"c": np.zeros((1, 1, 1, 64), bool)}, {"mask": np.full((1, 1, 1, 64), np.finfo(np.float32).min)})
    for model, mask in zip((attention(GUARDED), as_input), masks, strict=True):
        lowered = trtmend.rewrite(model, precision="float16", speedups=speedups, verify=False).model
        [y] = run(twin_of(lowered), feed | mask)
        np.testing.assert_allclose(y, np.broadcast_to(feed["v"].mean(2, keepdims=True), y.shape), atol=2e-3)


@pytest.mark.parametrize(
    ("rest", "precision", "reason"),
    [
        (PLAIN, None, "not in 16 bits"),
        ("capped = Tanh(s) p = Softmax(capped) y = MatMul(p, v)", "float16", "Tanh"),
        ("p = Softmax(s) o = MatMul(p, v) peak = ReduceMax(p) y = Mul(o, peak)", "float16", "needed outside"),
    ],
)
def test_explain_says_why_an_attention_did_not_fuse(rest, precision, reason):
    [unfused] = explained(attention(rest), precision=precision).explanation.unfused
    assert unfused.place.op == "Softmax" and reason in unfused.reason


def test_a_node_that_stays_in_float32_is_said_to_cost_the_fusion():
    report = explained(attention(GUARDED), precision="float16", keep_fp32="Softmax")
    assert any("1 of 1 attentions may not fuse" in note and "4.2 MB" in note for note in report.notes)


def test_grouped_heads_of_an_attention_operator_fuse_once_lowered():
    model = parse(
        """(float[B,4,T,16] q, float[B,2,T,16] k, float[B,2,T,16] v, bool[B,1,T,T] c) => (float[B,4,T,16] y) {
        y = Attention<is_causal=1>(q, k, v, c) }""",
        23,
    )
    assert explained(model, precision="float16").cost.fused_attention == 1


def test_merged_projections_spare_launches():
    def layer(x, y):
        projected = " ".join(
            f"{y}{n} = MatMul({x}, w{n}) {y}{n}b = Add({y}{n}, bias) {y}{n}h = Reshape({y}{n}b, heads)"
            f" {y}{n}t = Transpose<perm={order}>({y}{n}h)"
            for n, order in enumerate(([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
        )
        return f"""{projected} {y}s = MatMul({y}0t, {y}1t) {y}p = Softmax({y}s) {y}o = MatMul({y}p, {y}2t)
            {y}r = Transpose<perm=[0,2,1,3]>({y}o) {y}j = Reshape({y}r, joined) {y}m = MatMul({y}j, w3)
            {y}a = Add({y}m, {x}) {y}n = LayerNormalization({y}a, bias, bias) {y}f = MatMul({y}n, w0) {y}g = Relu({y}f)
            {y}k = MatMul({y}g, w1) {y}l = Add({y}k, {y}n) {y} = LayerNormalization({y}l, bias, bias)"""

    weights = ", ".join(f"float[32,32] w{n} = {{{str(floats(1024, seed=n).tolist())[1:-1]}}}" for n in range(4))
    model = parse(f"""(float[B,T,32] x) => (float[B,T,32] z) <{weights}, float[32] bias = {{{",".join(["0.5"] * 32)}}},
        int64[4] heads = {{0, 0, 2, 16}}, int64[3] joined = {{0, 0, 32}}> {{ {layer("x", "y")} {layer("y", "z")} }}""")
    assert_cheaper(model, precision="float16")


@pytest.mark.parametrize("repeat", ["Expand", "Tile"])
@pytest.mark.parametrize("readers", ["y = MatMul(x, e)", "p = Mul(x, e) q = MatMul(p, w) y = Add(q, e)"])
def test_what_is_repeated_only_for_broadcasting_is_not_written_out(repeat, readers):
    model = parse(f"""(float[B,8,64,64] x, float[B,1,64,64] a, float[64,64] w, float[T] unused) => (float[B,8,64,64] y)
        <int64[4] wide = {{1, 8, 1, 1}}> {{ e = {repeat}(a, wide) {readers} }}""")
    assert_cheaper(model)


def test_a_model_that_only_gains_needs_no_repair_and_can_be_left_unchanged(cli):
    example = Example("drop_expand", "fires")
    outcome = cli("rewrite", example.model, "-o", "out.onnx", "--report", "report.json", *example.flags)
    report = json.loads(Path("report.json").read_text())
    assert "no node needs repair; 1 speed-up" in outcome.out and report["findings"] == []
    assert [found["rule"] for found in report["speedups"]] == ["drop_expand"]
    assert report["onnx_comparison"]["status"] == "passed"
    assert cli("rewrite", example.model, "-o", "same.onnx", "--no-speedups", *example.flags).code == 0
    assert Path("same.onnx").read_bytes() == example.model.SerializeToString()


def resize(side):
    return parse(f"""(float[1,3,{side},{side}] x) => (float[1,3,128,128] y) <int64[4] sizes = {{1, 3, 128, 128}}> {{
        y = Resize<mode="linear", antialias=1>(x, , , sizes) }}""")


def switch(count):
    names = [f"a{number}" for number in range(count)]
    return parse(f"""({", ".join(f"float[256,64] {name}" for name in names)}, int64 i) => (float[256,64] y) {{
        all = SequenceConstruct({", ".join(names)}) y = SequenceAt(all, i) }}""")


@pytest.mark.parametrize(
    ("model", "elements", "picked"),
    [
        (resize(256), 3 * (256**2 + 128**2), ["ResizeAntialias"]),
        (resize(160), 3 * (160**2 + 128**2), []),
        (switch(5), 2 * 256 * 64, ["SwitchLayer"]),
        (switch(4), 2 * 256 * 64, []),
        (parse("(float[64,256] x, float[256] b) => (float[64,256] y) { y = Mul(x, b) }"), 2 * 64 * 256, []),
    ],
)
def test_auto_picks_a_kernel_where_the_native_form_moves_three_times_the_bytes(model, elements, picked):
    moved = sum(step.read_bytes + step.written_bytes for step in trtmend.explain(model).explanation.steps)
    report = trtmend.rewrite(model, plugins="auto", verify=False)
    assert (moved >= 3 * 4 * elements) == bool(picked)
    assert [op for op in ops_of(report.model) if op in ("ResizeAntialias", "SwitchLayer", "BroadcastMul")] == picked
    assert "estimate" in report.notes[0]
