"""Sizes computed from data: what analysis knows, what TensorRT-RTX builds, and what a bound means."""

import numpy as np
import onnx
import pytest

import trtmend
from support import analysed, assert_equal_on, floats, mended, ops_of, parse, ranges
from trtmend.analysis.data_sizes import count_sizes
from trtmend.engine.network.evaluation import Program
from trtmend.engine.network.reading import parse as parse_network
from trtmend.model import dims
from trtmend.model.record import Record
from trtmend_models.fuzzing import families
from trtmend_models.fuzzing.judging import FAULTS, REFUSED, UNFORESEEN, Checks, judge
from trtmend_models.matching import assert_same_outputs
from trtmend_models.mending import repaired_for
from trtmend_models.node_tests import standard_cases
from trtmend_models.running import run
from trtmend_models.stock_build import stock_refusal


def tensors_of(model):
    graph = analysed(model).graph
    return {tensor.name: tensor for node in graph.walk() for tensor in node.outputs}


def repaired(model, backend="rtx", **options):
    result = repaired_for(backend, model, **options)
    assert not [finding for finding in result.findings if finding.status == "blocked"]
    return result


def test_two_nonzeros_of_one_mask_have_one_count_that_the_mask_bounds():
    found = tensors_of(
        parse("""(float[6,4] x, bool[24] other) => (int64[2,?] a) <float zero = {0}, int64 one = {1}> {
            m = Greater(x, zero)  a = NonZero(m)  numbers = Cast<to=6>(m)  b = NonZero(numbers)  c = NonZero(other)
            lengths = Shape(a)  count = Gather(lengths, one)  rank = Shape<end=1>(a) }""")
    )
    count = found["a"].shape[1]
    [symbol] = dims.symbols(count)
    assert count == found["b"].shape[1] != found["c"].shape[1]
    assert (symbol.defined_by, dims.bounds(count)) == (found["m"], (0, 24))
    assert [source.name for source in found["count"].sources] == ["x"] and not found["rank"].sources


@pytest.mark.parametrize(
    ("steps", "most"),
    [
        ("s = Sigmoid(x)  t = Mul(s, ten)  u = ReduceSum<keepdims=0>(t)", 50),
        ("s = Clip(x, , ten)  t = Ceil(s)  u = ReduceMax<keepdims=0>(t)", 10),
        ("s = Tanh(x)  t = Sub(ten, s)  u = ReduceMin<keepdims=0>(t)", 11),
        ("u = ArgMax<keepdims=0>(x)", 5),
        ("s = Exp(x)  u = ReduceSum<keepdims=0>(s)", np.inf),
        ("s = Sigmoid(x)  t = Div(ten, s)  u = ReduceMax<keepdims=0>(t)", np.inf),
        ("s = Clip(x, , ten)  t = Mul(s, s)  u = ReduceMax<keepdims=0>(t)", np.inf),
    ],
)
def test_a_length_has_the_bound_that_the_graph_gives(steps, most):
    graph = "(float[5] x) => (int64[?] y) <float ten = {10}, int64 zero = {0}, int64 one = {1}>"
    [length] = tensors_of(parse(f"{graph} {{ {steps}  n = Cast<to=7>(u)  y = Range(zero, n, one) }}"))["y"].shape
    assert dims.follows_data(length) and dims.bounds(length) == (0, most)


@pytest.mark.parametrize(("between", "builds"), [("Identity(n)", False), ("CumSum(n, axis)", True)])
def test_a_cumsum_of_one_element_hides_a_float_input_from_the_builder(between, builds):
    """All of this rests on that, and no document says it."""
    model = parse(f"""(float[8] x, float[1] length) => (float[?] y) <int64[1] zero = {{0}}, int64 axis = {{0}}> {{
        n = Cast<to=7>(length)  end = {between}  y = Slice(x, zero, end, zero) }}""")
    assert (stock_refusal(model, {}) is None) == builds


def speech(use="y = Cast<to=1>(frames)", outputs="float[?] y"):
    """The length is the sum of the durations, and nothing bounds it."""
    return parse(f"""(float[N] durations) => ({outputs})
        <int64 zero = {{0}}, int64 one = {{1}}, int64[1] first = {{0}}, int64[1] two = {{2}}> {{
        whole = Ceil(durations)  total = ReduceSum<keepdims=0>(whole)  n = Cast<to=7>(total)
        ns = Unsqueeze(n, first)  frames = Range(zero, n, one)  {use} }}""")


SPEECH_RANGES = ranges(durations=([1], [2], [4]))


def test_a_missing_bound_is_asked_for_and_then_recorded(cli, tmp_path):
    outcome = cli("rewrite", speech(), "-o", "out.onnx")
    assert outcome.code == 2 and "--max-length N" in outcome.err and "'frames'" in outcome.err
    assert not (tmp_path / "out.onnx").exists()
    assert cli("convert", speech(), "-o", "out.engine", "--dim", "N=1:2:4").code == 0, "TensorRT builds it as it is"
    assert cli("rewrite", speech(), "-o", "out.onnx", "--max-length", "framez:9").code == 2

    outcome = cli("rewrite", speech(), "-o", "out.onnx", "--dim", "N=1:2:4", "--max-length", "frames:9")
    assert outcome.code == 0 and "at most 9" in outcome.out
    assert Record.read(onnx.load("out.onnx")).max_lengths == {"frames": 9}
    assert cli("rewrite", "out.onnx", "-o", "twice.onnx", "--no-verify", "--dim", "N=1:2:4").code == 0
    assert (tmp_path / "twice.onnx").read_bytes() == (tmp_path / "out.onnx").read_bytes()


@pytest.mark.parametrize(
    ("use", "fits", "too_long"),
    [
        ("y = Cast<to=1>(frames)", [4, 4], [4, 5]),
        ("y = Cast<to=1>(frames)", [0, 0], [4, 1e9]),
        ("y = ConstantOfShape(ns)", [4, 4], [4, 5]),
        ("y = Expand(total, ns)", [4, 4], [4, 5]),
        ("y = Tile(whole, ns)", [1, 3], [2, 3]),
        ("pads = Concat<axis=0>(ns, ns)  y = Pad(whole, pads)", [1, 2], [2, 2]),
        ("pads = Concat<axis=0>(ns, two)  y = Pad(whole, pads)", [1, 3], [2, 30]),
        ("y = Resize(whole, , , ns)", [4, 4], [4, 5]),
        ("steps = Cast<to=1>(frames)  y = ReduceSum(steps)", [4, 4], [4, 5]),
    ],
)
def test_going_past_the_bound_shows(use, fits, too_long, tmp_path):
    original = speech(use)
    model = repaired(original, max_length=8, **SPEECH_RANGES).model.proto
    assert_equal_on(original, model, {"durations": fits})
    onnx.save(model, tmp_path / "model.onnx")
    feed = {"durations": np.array(too_long, np.float32)}
    network = Program(parse_network(str(tmp_path / "model.onnx"), "rtx"))
    for [y] in (run(model, feed), network.run(feed).values()):
        assert y.size and np.isnan(y).all()


def test_going_past_the_bound_shows_in_integers_or_is_refused():
    model = repaired(speech("", "int64[?] frames"), max_length=8).model.proto
    assert run(model, {"durations": [3]})[0].tolist() == [0, 1, 2]
    assert set(run(model, {"durations": [9]})[0]) == {np.iinfo(np.int64).min}
    with pytest.raises(trtmend.ConversionError, match="no output could show"):
        repaired(speech("y = Less(frames, one)", "bool[?] y"), max_length=8)


def test_a_branch_that_is_not_taken_cannot_go_past_the_bound():
    model = parse("""(float[N] x, bool c) => (float[?] y) {
        total = ReduceSum(x)  n = Cast<to=7>(total)
        y = If(c) <then_branch = t () => (float[?] a) { a = Expand(total, n) },
                   else_branch = e () => (float[?] b) { b = Neg(x) }> }""")
    rewritten = repaired(model, max_length=8).model.proto
    for x, c in [([3], True), ([50], False), ([-5], False)]:
        assert_equal_on(model, rewritten, {"x": x, "c": c})
    assert np.isnan(run(rewritten, {"x": [50], "c": True})[0]).all()


def test_one_value_that_sets_two_sizes_counts_once():
    model = speech("steps = Cast<to=1>(frames)  totals = Expand(total, ns)  y = Concat<axis=0>(steps, totals)")
    report = mended(model, max_length=64, **SPEECH_RANGES)
    assert report.data_sizes == ops_of(report.model).count("CumSum") == 1


def test_scales_from_a_float_input_need_a_bound_or_a_value():
    model = parse("""(float[1,1,4,6] x, float[1] ratio) => (float[1,1,?,?] y) <float[2] ones = {1, 1}> {
        scales = Concat<axis=0>(ones, ratio, ratio)  y = Resize<mode="linear">(x, , scales) }""")
    with pytest.raises(trtmend.ConversionError) as refusal:
        trtmend.rewrite(model)
    [blocker] = refusal.value.report.blockers
    assert "--set ratio=" in blocker.action and "--max-length" in blocker.action
    rewritten = mended(model, max_length=32, value_ranges={"ratio": (0.5, 3)}).model
    assert_equal_on(model, rewritten, {"x": floats(1, 1, 4, 6), "ratio": [1.7]}, atol=1e-5)


def test_routing_has_no_size_from_data_and_runs_each_expert_once_on_each_token():
    model = parse("""(float[N,4] x, bool[2,N] routed) => (float[N,4] y)
        <int64[1] second = {1}, float[4,4] w = {1, 2, 3, 4, 5, 6, 7, 8, 8, 7, 6, 5, 4, 3, 2, 1}> {
        found = NonZero(routed)  places = Transpose(found)  tokens = Gather<axis=1>(places, second)
        rows = GatherND(x, tokens)  logs = Log(rows)  expert = Gemm(logs, w)
        y = ScatterND<reduction="add">(x, tokens, expert) }""")
    result = repaired(model)
    [product] = [node for node in result.graph.nodes if node.op == "Gemm"]
    assert count_sizes(result.graph) == 0 and product.outputs[0].shape == result.graph.inputs[0].shape
    feed = {"x": [[1, 2, 3, 4], [-1, 0, 1, 2], [2, 2, 2, 2]], "routed": [[1, 0, 1], [0, 0, 1]]}
    assert_equal_on(model, result.model.proto, feed, atol=1e-4)


@pytest.mark.parametrize("x", [0, 3])
def test_nonzero_of_a_scalar_follows_onnxruntime(x):
    model = parse("(float x) => (int64[?,?] y) { y = NonZero(x) }")
    assert_equal_on(model, repaired(model).model.proto, {"x": x})


def suppression(boxes, classes=1, then="y = Identity(picks)"):
    return parse(f"""(float[1,{boxes},4] boxes, float[1,{classes},{boxes}] scores) => (int64[?,3] y)
        <int64[1] all = {{9223372036854775807}}, float[1] iou = {{0.5}}, int64[1] zero = {{0}}, int64[1] ten = {{10}}>
        {{ picks = NonMaxSuppression(boxes, scores, all, iou)  {then} }}""")


def test_suppression_never_compares_all_boxes_with_all():
    model = suppression(8400, then="y = Slice(picks, zero, ten, zero)")
    result = repaired(model)
    sizes = [dims.product(tensor.shape) for node in result.graph.walk() for tensor in node.outputs]
    assert max(dims.bounds(size)[1] for size in sizes) <= 1024 * 8400
    assert_equal_on(model, result.model.proto, {"boxes": floats(1, 8400, 4), "scores": floats(1, 1, 8400)})


@pytest.mark.parametrize(("boxes", "classes", "is_native"), [(5000, 1, True), (5001, 1, False), (20, 2, True)])
def test_standard_tensorrt_keeps_its_nms_layer_where_that_is_right(boxes, classes, is_native):
    model = suppression(boxes, classes, "y = Slice(picks, zero, ten, zero)")
    rewritten = repaired(model, "tensorrt-10.7").model.proto
    assert ("NonMaxSuppression" in ops_of(rewritten)) == is_native
    assert_equal_on(model, rewritten, {"boxes": floats(1, boxes, 4), "scores": floats(1, classes, boxes)})


def test_standard_tensorrt_needs_no_bound():
    model = speech()
    assert repaired(model, "tensorrt-10.7").model.proto is model


@pytest.mark.parametrize("height", [1, 5, 64, 70])
def test_the_largest_element_of_a_map_resized_to_each_box(height):
    """As Keypoint R-CNN finds its points."""
    model = parse("""(float[N,2,1,4,4] maps, int64[N,2] sizes) => (int64[N,2] y)
        <bool yes = {1}, int64 first = {0}, int64[2] planes = {2, 1}, int64[2] flat = {2, -1}, int64[1] zero = {0},
         int64[1] one = {1}, int64[0,2] none = {}> {
        lengths = Shape(maps)  trips = Gather(lengths, first)
        y = Loop(trips, yes, none) <body = step (int64 i, bool on, int64[?,2] done) => (bool go, int64[?,2] more) {
            go = Identity(on)  map = Gather(maps, i)  size = Gather(sizes, i)  target = Concat<axis=0>(planes, size)
            large = Resize(map, , , target)  rows = Squeeze(large, one)  pixels = Reshape(rows, flat)
            best = ArgMax<axis=1, keepdims=0>(pixels)  row = Unsqueeze(best, zero)  more = Concat<axis=0>(done, row)
        }> }""")
    feed = {"maps": floats(3, 2, 1, 4, 4), "sizes": [[height, 130], [3, 2], [height, height]]}
    result = repaired(model)
    assert count_sizes(result.graph) == 0
    assert_equal_on(model, result.model.proto, feed)


OPERATORS = {"NonZero", "Compress", "Unique", "NonMaxSuppression", "RoiAlign", "DeformConv"}


@pytest.mark.parametrize("case", standard_cases(OPERATORS), ids=lambda case: case.name)
def test_node_test_of_the_standard(case):
    rewritten = repaired(case.model).model.proto
    assert OPERATORS.isdisjoint(ops_of(rewritten))
    assert_same_outputs(case, rewritten)


@pytest.mark.seeds(4)
@pytest.mark.parametrize("family", ["suppression", "selection", "regions", "masked", "data_sizes"])
def test_random_models_build_and_their_networks_agree_with_onnxruntime(family, seed):
    verdict = judge(families.sample_of(family, 1000 + seed), Checks(build=True, network=True))
    assert verdict.kind not in (*FAULTS, REFUSED, UNFORESEEN), verdict.cause
