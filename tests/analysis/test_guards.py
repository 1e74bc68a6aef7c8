"""What operators demand of sizes is held against ONNX Runtime, and so is what leaves a branch."""

import itertools

import numpy as np
import pytest

import trtmend
from graphs import branches, model
from support import analysed, assert_equal_on, floats, ops_of, parse
from trtmend.analysis.demands import demands_of
from trtmend.analysis.ranges import value_at
from trtmend.model import dims
from trtmend_models.running import onnxruntime_session

CONSTANTS = """<float[1,1,4] w = {1,2,3,4}, float[3] v = {1,2,3}, float[1] o = {1}, int64[1] two = {2},
    int64[6] grow = {0,0,2,0,0,0}, int64[6] shift = {0,0,-2,0,0,1}, int64[6] rows = {1,0,0,0,0,0},
    int64[3] size = {2,1,3}, int64[2] rest = {0,-1}, int64[2] pairs = {-1,2}, int64[1,1,2] at = {0,0},
    float[2,1,1] k = {1,2}>"""
WINDOWS = ["strides=[1]", "strides=[2]", "pads=[1,1]", 'auto_pad="SAME_UPPER", strides=[2]']
PAD_MODES = ["constant", "edge", "reflect", "wrap"]
FORMS = [
    *(f"y = {op}<kernel_shape=[4], {window}>(x)" for op in ("MaxPool", "AveragePool", "LpPool") for window in WINDOWS),
    *(f"y = {op}<{window}>(x, w)" for op in ("Conv", "ConvTranspose") for window in WINDOWS),
    *(f'y = Pad<mode="{mode}">(x, {pads})' for mode in PAD_MODES for pads in ("grow", "shift", "rows")),
    *("y, a, b = Split<axis=2, num_outputs=3>(x)", "y, i = TopK(x, two)", "y = Concat<axis=2>(x, k)"),
    *("y = Reshape(x, rest)", "y = Reshape(x, pairs)", "y = Reshape(x, size)", "y = Squeeze(x, two)"),
    *("y = GlobalMaxPool(x)", "y = ArgMax<axis=2>(x)", "y = ReduceMax(x, two)", "y = Resize(x, , , size)"),
    *("y = Gather<axis=2>(x, two)", "y = GatherElements(x, at)", "y = Expand(x, size)", "y = MatMul(x, v)"),
    *("y = PRelu(x, v)", "y = LayerNormalization(x, v)", 'y = Einsum<equation="abc,c->ab">(x, v)'),
]  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_demands_are_met_just_where_onnxruntime_runs(form):
    original = parse(f"(float[N,1,T] x) => (y) {CONSTANTS} {{ {form} }}")
    graph, session = analysed(original).graph, onnxruntime_session(original)
    symbols = [next(iter(dims.atoms(dim))) for dim in graph.inputs[0].shape[::2]]
    for rows, columns in itertools.product(range(3), range(6)):
        sizes = dict(zip(symbols, (rows, columns), strict=True))
        is_met = all(value_at(requirement.holds, sizes) for requirement in demands_of(graph.nodes[-1]))
        try:
            session.run(None, {"x": floats(rows, 1, columns)})
        except Exception:
            assert not is_met, (rows, columns)
        else:
            assert is_met, (rows, columns)


def before_an_lstm(step):
    then = (
        f"{step} column = Constant<value_ints=[-1,1,1]>() u = Reshape(v, column) all, s = LSTM<hidden_size=1>(u, w, w)"
    )
    return model(
        "bool c, float[N,2] x, int64[2] k", "float[?]", branches(then + " a = Reshape(s, flat)", "b = Reshape(x, flat)")
    )


def test_an_operator_with_no_guard_stays_in_its_branch():
    original = before_an_lstm("v = ReverseSequence(x, k)")
    [blocker] = trtmend.check(original, verify=False, dims={"N": (1, 2, 4)}).blockers
    assert "ReverseSequence 'v' might fail" in blocker.action and "--set c=true|false" in blocker.action
    assert trtmend.check(original, verify=False, dims={"N": (1, 2, 4)}, fixed={"c": True})


def chosen_by(condition):
    return model(
        "float[N,12] x", "float[?,?]", f"n = Shape<end=1>(x) {condition} " + branches("a = Abs(x)", "b = Neg(x)")
    )


@pytest.mark.parametrize(
    ("condition", "proved_up_to"),
    [
        ("m = Sub(two, n) t = Concat<axis=0>(m, wide) r = Reshape(x, t) s = Shape<end=1>(r) c = Equal(s, m)", 1),
        (
            "m = Cast<to=6>(n) k = Constant<value=int32 {1000000000}>() p = Mul(m, k)"
            " q = Cast<to=7>(p) c = Less(q, zero)",
            2,
        ),
        ("k = Constant<value_int=4000000000000000000>() p = Mul(n, k) c = Less(p, zero)", 2),
    ],
)
def test_a_proof_holds_only_where_no_size_is_special_or_wraps(condition, proved_up_to):
    original = chosen_by(condition)
    wide = trtmend.rewrite(original, verify=False, dims={"N": (1, 1, 3)})
    for rows in (1, 2, 3):
        assert_equal_on(original, wide.model, {"x": floats(rows, 12)})
    narrow = trtmend.rewrite(original, verify=False, dims={"N": (1, 1, proved_up_to)})
    assert "If" in ops_of(wide.model) and "If" not in ops_of(narrow.model) and narrow.relied_on_ranges


def test_a_proof_that_needs_a_filled_input_refuses_empty_ones_later():
    original = chosen_by("t = Concat<axis=0>(flat, n) r = Reshape(x, t) s = Shape<start=1>(r) c = Equal(s, n)")
    rewritten = trtmend.rewrite(original, verify=False).model
    assert "If" not in ops_of(rewritten)
    with pytest.raises(trtmend.ConversionError):
        trtmend.convert(rewritten, dims={"N": (0, 1, 2)})
    assert "If" in ops_of(trtmend.rewrite(original, verify=False, dims={"N": (0, 1, 2)}).model)


def chained_ifs(count):
    steps = (branches(f"a = Unsqueeze(t{k}, zero)", f"b = Neg(t{k})", f"t{k + 1}", f"c{k}") for k in range(count))
    flags = ", ".join(f"bool c{k}" for k in range(count))
    return model(f"{flags}, float[2] t0", "float[?]", " ".join(steps) + f" y = Reshape(t{count}, flat)")


def test_chained_ifs_of_two_ranks_have_a_stated_limit():
    original = chained_ifs(3)
    rewritten = trtmend.rewrite(original, verify=False).model
    for flags in itertools.product((True, False), repeat=3):
        assert_equal_on(original, rewritten, {"t0": [1, 2]} | {f"c{k}": np.array(x) for k, x in enumerate(flags)})
    assert "more than 6 such Ifs" in trtmend.check(chained_ifs(12), verify=False).blockers[0].action
