"""The lowerings that work in tiles, at sizes that reach each of their levels, and what their engines cost."""

import numpy as np
import onnx
import pytest

import trtmend
from support import assert_equal_on, floats, ops_of, parse
from trtmend.rules.data_sizes import tiles
from trtmend.rules.transformers import blocks
from trtmend_models.cases import case_names, load_case
from trtmend_models.fuzzing import families
from trtmend_models.fuzzing.judging import FAULTS, Checks, judge
from trtmend_models.judging import assert_keeps_its_budget
from trtmend_models.matching import assert_same_outputs
from trtmend_models.mending import repaired_for
from trtmend_models.running import run

RNG = np.random.default_rng(0)


def lowered(model, backend="rtx", **options):
    return repaired_for(backend, model, **options).model.with_weights()


@pytest.mark.parametrize("name", case_names("cost"))
def test_case_keeps_its_budget(name, cli, tmp_path):
    case = load_case(name)
    assert cli("rewrite", case.model, "-o", "out.onnx", *case.arguments).code == 0
    assert_same_outputs(case, onnx.load("out.onnx"))
    assert_keeps_its_budget(case, tmp_path)


@pytest.mark.parametrize("most", [None, 5000, 130_000, 260_000, 5_000_000])
def test_a_sort_is_stable_at_every_level_and_length(most):
    original = parse("(int64[N] x) => (int64[?] y, int64[?] first, int64[N] back) { y, first, back = Unique(x) }")
    rewritten = lowered(original, dims={"N": (0, 1, most)} if most else {})
    values = np.array([np.iinfo(np.int64).min, np.iinfo(np.int64).max, *range(-40, 40)])
    for length in (0, 1, 33, 3840, 3841, min(most or 260_000, 260_000)):
        assert_equal_on(original, rewritten, {"x": RNG.choice(values, length)})


@pytest.mark.parametrize("order", [np.sort, lambda x: np.sort(x)[:, ::-1], np.round])
def test_top_k_of_sorted_and_of_tied_rows(order):
    original = parse("(float[2,50000] x) => (float[?,?] y, int64[?,?] i) <int64[1] k = {9000}> { y, i = TopK(x, k) }")
    assert_equal_on(original, lowered(original), {"x": order(floats(2, 50000))})


def test_rows_are_ordered_by_each_column():
    original = parse("(int64[N,W] x) => (int64[?,W] y, int64[?] first) { y, first = Unique<axis=0>(x) }")
    assert_equal_on(original, lowered(original, dims={"N": (1, 9, 5000)}), {"x": RNG.integers(0, 3, (5000, 9))})


@pytest.mark.parametrize("reduction", ["add", "max", "mul"])
def test_a_scatter_of_long_runs_keeps_a_nan_in_its_own(reduction):
    original = parse(f"""(float[3000,2] x, int64[E,1] i, float[E,2] u) => (float[3000,2] y)
        {{ y = ScatterND<reduction="{reduction}">(x, i, u) }}""")
    rewritten = lowered(original, dims={"E": (0, 9, 40_000)})
    for count in (0, 1, 40_000):
        targets = np.where(RNG.random(count) < 0.7, RNG.choice([5, 2999], count), RNG.integers(-3000, 3000, count))
        updates = RNG.choice([-1.0, 1.0], (count, 2))
        updates[-1:], targets[-1:] = np.nan, 6
        feed = {"x": RNG.integers(-4, 4, (3000, 2)), "i": targets[:, None], "u": updates}
        if reduction == "max":  # which NaN it keeps, ONNX Runtime leaves to the order of the updates
            feed["u"] = np.nan_to_num(updates)
        assert_equal_on(original, rewritten, feed)


def test_a_scatter_into_a_few_bins_needs_no_sort():
    original = parse("""(float[10] x, int64[100000] i, float[100000] u) => (float[10] y)
        { y = ScatterElements<reduction="add">(x, i, u) }""")
    assert trtmend.check(original, verify=False, budget="launches=6,waits=0")


def suppression(classes, count, limit):
    return parse(f"""(float[2,{count},4] boxes, float[2,{classes},{count}] scores) => (int64[?,3] y)
        <int64[1] most = {{{limit}}}, float[1] iou = {{0.3}}, float[1] least = {{0.1}}>
        {{ y = NonMaxSuppression(boxes, scores, most, iou, least) }}""")


@pytest.mark.parametrize("pairs", [0, 1 << 30], ids=["against the picks", "against all"])
@pytest.mark.parametrize("limit", [5, 100, 1000])
def test_suppression_over_many_tiles_with_ties_and_chains(pairs, limit, monkeypatch):
    monkeypatch.setattr(tiles, "TILES", (32,))
    monkeypatch.setattr(tiles, "MAX_PAIRS_WITH_ALL", pairs)
    original, corners = suppression(3, 300, limit), RNG.integers(0, 24, (300, 2))
    chain = np.arange(300)[:, None] * [1, 0, 1, 0] + [0, 0, 3, 1]
    boxes = np.stack([np.hstack([corners, corners + RNG.integers(0, 8, (300, 2))]), chain])
    scores = np.stack([RNG.integers(0, 9, (3, 300)) / 8, np.tile(np.linspace(1, 0, 300), (3, 1))])
    assert_equal_on(original, lowered(original), {"boxes": boxes, "scores": scores})


@pytest.mark.parametrize(("classes", "is_native"), [(3, True), (80, False)])
def test_standard_tensorrt_keeps_its_layer_where_few_boxes_can_pass(classes, is_native):
    assert ("NonMaxSuppression" in ops_of(lowered(suppression(classes, 1000, 9), "tensorrt-10.3"))) == is_native


@pytest.mark.parametrize("length", [1024, 1000, 1021, 1 << 19, "N"])
@pytest.mark.parametrize(("parts", "attributes"), [(1, "onesided=1"), (2, "inverse=1")])
def test_a_long_transform_of_any_length_has_small_tables(length, parts, attributes):
    original = parse(f"(float[2,{length},{parts}] x) => (float[2,?,2] y) {{ y = DFT<axis=1, {attributes}>(x) }}")
    rewritten, count = (
        lowered(original, dims={"N": (1, 9, 900)} if length == "N" else {}),
        777 if length == "N" else length,
    )
    x = floats(2, count, parts)
    expected = np.fft.rfft(x[..., 0].astype(float)) if parts == 1 else np.fft.ifft(x.astype(float) @ [1, 1j])
    found = run(rewritten, {"x": x})[0] @ [1, 1j]
    assert np.abs(found - expected).max() < 1e-5 * np.abs(expected).max()
    assert rewritten.ByteSize() < (1 << 20) + 24 * count


def test_attention_by_blocks_of_queries_in_every_form(monkeypatch):
    for name, value in {"MAX_SCORES_AT_ONCE": 0, "SCORES_OF_A_BLOCK": 1, "MIN_ROWS": 2}.items():
        monkeypatch.setattr(blocks, name, value)
    verdicts = [judge(families.sample_of("attention", seed), Checks()) for seed in range(30)]
    assert not [verdict.cause for verdict in verdicts if verdict.kind in FAULTS]
    assert any("Loop" in ops_of(verdict.rewritten) for verdict in verdicts if verdict.rewritten)
