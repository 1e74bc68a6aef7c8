"""With no flags, `check` compares, and `convert` says which flags work."""

import json
from pathlib import Path

import pytest

import trtmend
from support import parse
from trtmend_models.cases import load_case

GQA = "com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1{}>(x, x, x, {past}, {past}, last, total)"
LENGTHS = """
    n = Shape<start=1>(mask) s = Squeeze(n) total = Cast<to=6>(s)
    sums = ReduceSum<keepdims=0>(mask, one) ends = Sub(sums, one) last = Cast<to=6>(ends)
"""


def decoder(caches, nodes):
    graph = f"(float[1,seq,8] x, int64[1,whole] mask, {caches}) => (float[1,seq,8] y) <int64[1] one = {{1}}>"
    return parse(f"{graph} {{ {LENGTHS} {nodes} }}", 17, ', "com.microsoft" : 1')


MODELS = {
    "decoder": lambda: load_case("wild/decoder-flags").model,
    "strides": lambda: parse(
        "(float[N,1,H,W] x) => (float[N,1,H,W] y) <float[4] s = {1,1,12,12}>"
        "{ p = MaxPool<kernel_shape=[12,12], strides=[12,12]>(x) u = Resize(p, , s) y = Add(u, x) }"
    ),
    "long window": lambda: parse(
        "(float[N,1,T] x) => (float[N,1,?] y) { y = AveragePool<kernel_shape=[400], strides=[160]>(x) }"
    ),
    "squeezed batch": lambda: parse("(float[batch,3] x) => (float[3] y) { s = Squeeze(x) y = Relu(s) }"),
    "sliding cache": lambda: decoder(
        "float[1,1,recent,8] near, float[1,1,past,8] far",
        f"a, k, v = {GQA.format(', local_window_size=4, sliding_window_cache=1', past='near')}"
        f" b, l, w = {GQA.format('', past='far')} y = Add(a, b)",
    ),
    "fixed cache": lambda: decoder("float[1,1,200,8] room", f"y, k, v = {GQA.format('', past='room')}"),
}


def suggested(model):
    with pytest.raises(trtmend.UsageError) as refusal:
        trtmend.convert(model)
    return refusal.value.report.suggested_flags


@pytest.mark.parametrize("name", MODELS)
def test_check_compares_and_the_suggested_flags_work(name, cli):
    model = MODELS[name]()
    assert trtmend.check(model).network_comparison.status == "passed"
    assert cli("convert", model, "-o", "m.engine", "--report", "r.json").code == 2
    flags = json.loads(Path("r.json").read_text())["suggested_flags"]
    outcome = cli("convert", model, "-o", "m.engine", "--report", "r.json", *flags)
    assert outcome.code == 0 and json.loads(Path("r.json").read_text())["network_comparison"]["status"] == "passed", (
        outcome
    )


def test_the_total_length_follows_the_cache_that_grows():
    model = MODELS["sliding cache"]()
    assert "past=0:32:128" in suggested(model)
    report = trtmend.convert(model, verify=False, dims={"seq": (1, 2, 8), "past": (0, 9, 40), "recent": 4})
    assert report.bindings.inputs[1].profiles[0] == {"min": [1, 1], "opt": [1, 11], "max": [1, 48]}


def test_a_cache_of_a_fixed_length_holds_the_whole_text():
    assert "whole=1:32:128" in suggested(MODELS["fixed cache"]())


def test_a_float_input_that_sets_sizes_gets_a_range():
    model = load_case("wild/shape-from-float-size-input").model
    report = trtmend.check(model)
    assert report.ok and report.suggested_flags[-2] == "--shape-values" and "trtmend chose" in report.notes[-1]
    with pytest.raises(trtmend.ConversionError) as refusal:
        trtmend.convert(model)
    assert refusal.value.report.suggested_flags == report.suggested_flags
