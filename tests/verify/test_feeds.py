"""Which feeds are tried, and that trying them always ends."""

import os
import signal
import threading
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from polygraphy.logger import G_LOGGER

import trtmend
from support import floats, parse
from trtmend.model.files import Model
from trtmend.model.record import Record
from trtmend.model.scratch import Scratch
from trtmend.model.source import Source
from trtmend.options import Options
from trtmend.verify import gate
from trtmend.verify.feeds import shelf, sizing
from trtmend.verify.running import runner as running
from trtmend.verify.running.runner import Runner
from trtmend_models.cases import load_case

RELU = parse("(float[N,3] x) => (float[N,3] y) { y = Relu(x) }")
ENDLESS = load_case("traps/loop-endless-on-negatives").model


def feeds_for(model, **options):
    """Those on which the original runs, and all that is known of them."""
    with Scratch() as scratch:
        tried = gate.Gate(Source(Model(model)), None, Record(), Options(**options), scratch).trials
        return [trial.feed() for trial in tried.runs], tried


DECODER = """(float[batch,seq] x, float[batch,past] cache, float[batch,total] gate) => (float[?,?] y)
    { all = Concat<axis=1>(cache, x) @ }"""
SEEN, HIDDEN = "y = Mul(all, gate)", "both = SequenceConstruct(all, gate) y = ConcatFromSequence<axis=0>(both)"


@pytest.mark.parametrize("use", [SEEN, HIDDEN], ids=["known to analysis", "found by trial"])
@pytest.mark.parametrize(
    "dims",
    [
        {},
        {"batch": (1, 1, 2), "seq": (1, 1, 32), "past": (1, 32, 96), "total": (2, 33, 128)},
        {"batch": (1, 1, 2), "seq": (1, 1, 32), "past": (1, 32, 96), "total": "seq+past"},
    ],
)
def test_related_sizes_are_found_or_given(use, dims):
    feeds, tried = feeds_for(parse(DECODER.replace("@", use)), dims=dims)
    assert len({feed["gate"].shape for feed in feeds}) >= 4
    assert any("total=seq+past" in note for note in tried.notes) == (use == HIDDEN and dims.get("total") != "seq+past")


@pytest.mark.parametrize("lengths", ["int32[B] last, int32 total", "int64[B,T] mask"])
def test_the_lengths_of_a_cache_fit_its_shape(lengths):
    from_mask = """sums = ReduceSum<keepdims=0>(mask, axes) less = Sub(sums, one) last = Cast<to=6>(less)
        shape = Shape(mask) length = Gather(shape, one) total = Cast<to=6>(length)"""
    graph = f"""(float[B,S,32] q, float[B,S,16] k, float[B,S,16] v, float[B,1,P,16] pk, float[B,1,P,16] pv, {lengths})
        => (float[B,S,32] y, float[B,1,?,16] nk, float[B,1,?,16] nv) <int64[1] axes = {{1}}, int64 one = {{1}}> {{
        {from_mask if "mask" in lengths else ""}
        y, nk, nv = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(q, k, v, pk, pv, last, total) }}"""
    dims = {"B": (1, 1, 2), "S": (1, 1, 8), "P": (0, 5, 20)} | ({"T": (1, 6, 28)} if "mask" in lengths else {})
    feeds, tried = feeds_for(parse(graph, extra_imports=', "com.microsoft" : 1'), dims=dims)
    for feed in feeds:
        total = feed["q"].shape[1] + feed["pk"].shape[2]
        assert np.all(feed["mask"].sum(axis=1) == total if "mask" in feed else feed["last"] + 1 == feed["total"])
    assert {(2, 1), (1, 8), (2, 8)} <= {feed["q"].shape[:2] for feed in feeds} and not tried.impossible


def test_an_index_that_a_network_computes_does_not_limit_its_inputs():
    graph = """(int64[N] ids) => (float[N] y) <float[6] table = {-1, 1, -1, 1, -1, 1}, float[2] two = {3, 4},
        float zero = {0}> { e = Gather(table, ids) c = Greater(e, zero) i = Cast<to=7>(c) y = Gather(two, i) }"""
    assert feeds_for(parse(graph))[1].input_ranges["ids"] == [0, 5]


def test_lengths_stay_within_their_rows():
    graph = """(float[N,T] x, int64[N] n) => (float[N,T] y) <int64 zero = {0}, int64 one = {1}, int64[1] axes = {1}> {
        shape = Shape(x) t = Gather(shape, one) places = Range(zero, t, one) column = Unsqueeze(n, axes)
        counts = Less(places, column) weights = Cast<to=1>(counts) y = Mul(x, weights) }"""
    feeds, _ = feeds_for(parse(graph), dims={"N": (1, 4, 8), "T": (1, 20, 50)})
    assert all(1 <= feed["n"].min() <= feed["n"].max() == feed["x"].shape[1] for feed in feeds)
    assert any(feed["n"].min() < feed["n"].max() for feed in feeds)


@pytest.mark.parametrize(("shut", "counts"), [("-3e38", True), ("-inf", False)])
def test_an_all_zero_mask_counts_only_if_the_original_survives_it(shut, counts):
    graph = f"""(float[2,6] x, bool[2,6] mask) => (float[2,6] y) <float shut = {{{shut}}}>
        {{ scores = Where(mask, x, shut) y = Softmax(scores) }}"""
    feeds, tried = feeds_for(parse(graph))
    assert any(not feed["mask"].any() for feed in feeds) == counts and not tried.failures


def test_masks_are_padded_on_either_side():
    graph = "(float[2,6] x, int64[2,6] mask) => (float[2,6] y) { f = Cast<to=1>(mask) y = Mul(x, f) }"
    ends = {(row[0], row[-1]) for feed in feeds_for(parse(graph))[0] for row in feed["mask"].tolist()}
    assert ends == {(1, 1), (1, 0), (0, 1), (0, 0)}


@pytest.mark.parametrize(("test", "finds"), [("IsNaN(t)", np.isnan), ("IsInf(t)", np.isinf), ("Less(t, t)", None)])
def test_what_is_no_number_is_fed_only_where_the_model_tests_for_it(test, finds):
    graph = f"(float[4,4] x) => (float[4,4] y) <float z = {{0}}> {{ t = Neg(x) m = {test} y = Where(m, z, x) }}"
    values = np.stack([feed["x"] for feed in feeds_for(parse(graph))[0]])
    assert finds(values).any() if finds else np.isfinite(values).all()


@pytest.mark.parametrize(("scale", "is_fed"), [(255, True), (2, False)])
def test_a_lower_precision_gets_pixels_only_if_the_model_scales_them(scale, is_fed):
    graph = f"(float[1,3,8,8] x) => (float[1,3,8,8] y) <float k = {{{scale}}}> {{ y = Div(x, k) }}"
    assert (trtmend.check(parse(graph), precision="float16").onnx_comparison.input_ranges["x"][1] > 200) == is_fed


def test_a_default_is_given_and_left_out_but_tensorrt_takes_it_as_a_constant():
    original = parse("(float[8] x, float heat) => (float[8] y) <float heat = {2}> { y = Div(x, heat) }")
    assert {"heat" in feed for feed in feeds_for(original)[0]} == {True, False}
    assert trtmend.check(original).network_comparison.status == "passed"


@pytest.mark.parametrize(("options", "most"), [({}, 100), ({"max_length": 250}, 250)])
def test_a_trip_count_is_fed_up_to_its_bound(options, most):
    assert feeds_for(load_case("gate/trip-cap").model, **options)[1].input_ranges["steps"] == [1, most]


def test_a_scatter_with_a_reduction_gets_negative_indices():
    graph = '(float[5] x, int64[40] i, float[40] u) => (float[5] y) { y = ScatterElements<reduction="add">(x, i, u) }'
    assert feeds_for(parse(graph))[1].input_ranges["i"] == [-5, 4]


@pytest.mark.parametrize("seed", range(4))
def test_a_branch_three_deep_is_reached(seed):
    assert feeds_for(load_case("convert/if-nested-outer-scope").model, seed=seed)[1].coverage.unreached == ()


def test_a_detector_is_fed_none_many_and_ties():
    graph = """(float[1,200,4] boxes, float[1,1,200] logits) => (int64[?,3] y)
        <int64 most = {200}, float overlap = {0.9}, float least = {0.9}>
        { scores = Sigmoid(logits) y = NonMaxSuppression(boxes, scores, most, overlap, least) }"""
    feeds, tried = feeds_for(parse(graph))
    counts = [len(trial.expected()["y"]) for trial in tried.runs]
    assert min(counts) == 0 and max(counts) > 150
    assert any(1 < len(np.unique(feed["logits"])) < 20 for feed in feeds)


def test_boxes_are_fed_that_overlap():
    graph = """(float[1,6,4] boxes) => (int64[?,3] y) <float[1,1,6] scores = {6, 5, 4, 3, 2, 1}, int64 most = {2},
        float overlap = {@}> { y = NonMaxSuppression(boxes, scores, most, overlap) }"""
    assert not trtmend.compare(*(parse(graph.replace("@", overlap)) for overlap in ("0.4", "0.9")))


def test_each_profile_is_fed_and_nothing_between():
    profiles = [{"dims": {"N": (1, 2, 3)}}, {"dims": {"N": (100, 110, 120)}}]
    batches = {len(feed["x"]) for feed in feeds_for(RELU, profiles=profiles)[0]}
    assert {1, 2, 3, 100, 110, 120} <= batches and not batches & set(range(4, 100))


def test_ranges_on_which_the_original_always_fails_are_refused():
    graph = "(float[N,C,4,4] x) => (float[?,?,?,?] y) { y = DepthToSpace<blocksize=2>(x) }"
    with pytest.raises(trtmend.ConversionError):
        trtmend.rewrite(parse(graph), dims={"N": (1, 2, 3), "C": 7})
    assert feeds_for(parse(graph), dims={"N": (1, 2, 3), "C": 7})[1].impossible[0] == "min"


def test_a_max_shape_that_does_not_fit_is_scaled_down_and_reported(monkeypatch):
    monkeypatch.setattr(shelf, "MEMORY_BYTES", 0)
    monkeypatch.setattr(sizing, "MAX_TENSOR_BYTES", 1 << 16)
    model = parse("(float[N,H,W] x) => (float[N,H,W] y) { y = Relu(x) }")
    dims = {"N": (1, 1, 64), "H": (4, 4, 64), "W": (4, 4, 64)}
    feeds, tried = feeds_for(model, dims=dims)
    assert max(feed["x"].nbytes for feed in feeds) <= 1 << 16
    assert np.max([feed["x"].shape for feed in feeds], axis=0).tolist() == [64, 64, 64]
    assert "The max shapes were scaled down" in tried.notes[0]
    assert not trtmend.compare(model, parse("(float[N,H,W] x) => (float[N,H,W] y) { y = Abs(x) }"), dims=dims)


def test_a_feed_on_which_the_original_never_ends_is_dropped():
    feeds, tried = feeds_for(ENDLESS, inputs=[{"x": [-1]}, {"x": [0.3]}])
    assert (len(feeds), len(tried.failures)) == (1, 1) and "has not ended after 10,000 trips" in tried.notes[0]


def test_a_loop_with_a_count_of_its_own_is_left_to_finish():
    graph = """(float x) => (float y) <int64 n = {30000}, bool go = {1}, float one = {1}>
        { y = Loop(n, go, x) <body = b (int64 i, bool c, float a) => (bool d, float o)
        { d = Identity(c) o = Add(a, one) }> }"""
    assert feeds_for(parse(graph), inputs={"x": 0})[1].runs[0].expected()["y"] == 30_000


def test_a_limit_in_seconds_gives_no_verdict(monkeypatch):
    monkeypatch.setattr(running, "MOST_TRIPS", 2**60)
    monkeypatch.setattr(running, "SECONDS", 2.0)
    with pytest.raises(trtmend.UsageError, match="did not end within 2 s") as refusal:
        trtmend.compare(ENDLESS, ENDLESS, inputs=[{"x": [0.3]}, {"x": [-1]}])
    assert refusal.value.report.onnx_comparison.status == "not run"


def test_a_crash_of_onnx_runtime_drops_that_feed():
    case = load_case("odd/ort-abort-unique")
    result = trtmend.compare(case.model, case.model).onnx_comparison
    assert result.status == "passed" and result.dropped_feeds and any("crashed" in note for note in result.notes)


@pytest.fixture
def interruptible():
    """A job in the background starts with SIGINT ignored."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize("trusted", [True, False], ids=["ONNX Runtime", "onnx.reference"])
def test_a_run_ends_on_a_signal(trusted, interruptible):
    with Scratch() as scratch:
        runner = Runner(Model(ENDLESS), scratch, trusted=trusted, patience=2**40)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            runner.run({"x": np.float32([-1])})
        assert runner.run({"x": np.float32([3])})["y"] == 12


def test_calls_from_threads_leave_nothing_muted():
    cubic = parse(
        """(float[4,4,4] x) => (float[8,8,8] y) <float[3] s = {2, 2, 2}> { y = Resize<mode="cubic">(x, , s) }"""
    )
    assert trtmend.compare(cubic, cubic).onnx_comparison.reference == "onnx.reference"
    before = list(warnings.filters), G_LOGGER.module_severity.get()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: trtmend.compare(cubic, cubic), range(8)))
    assert (warnings.filters, G_LOGGER.module_severity.get()) == before


def save_foreign_member(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x", "not an array")


def save_damaged(path):
    np.savez_compressed(path, x=floats(50, 3))
    content = Path(path).read_bytes()
    Path(path).write_bytes(content[:100] + bytes(60) + content[160:])


@pytest.mark.parametrize(
    "save",
    [
        save_foreign_member,
        save_damaged,
        np.savez,
        lambda path: Path(path).write_bytes(b""),
        lambda path: np.savez(path, x=np.array([["a", "b", "c"]])),
        lambda path: np.savez(path, x=np.zeros((1, 3), complex)),
        lambda path: np.savez(path, x=np.zeros((1, 3), [("a", "f4"), ("b", "f4")])),
        lambda path: np.savez(path, x=np.zeros((1, 3), "datetime64[s]")),
    ],
)
def test_an_odd_file_of_inputs_is_a_usage_error(cli, save):
    save("odd.npz")
    assert cli("compare", RELU, RELU, "--inputs", "odd.npz").code == 2


def test_inputs_in_another_byte_order_and_layout_are_read(cli):
    np.savez("feed.npz", x=np.asfortranarray(floats(2, 3)).astype(">f4"))
    assert cli("compare", RELU, RELU, "--inputs", "feed.npz").code == 0
