import math

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import trtmend
from support import assert_equal_on, ops_of, parse
from trtmend_models.cases import load_case
from trtmend_models.running import run, run_each
from trtmend_models.stock_build import stock_builds

SCALED = parse("""(float[H] x) => (int64[1] y) <double k = {0.7}> {
    n = Shape(x) d = Cast<to=11>(n) m = Mul(d, k) f = Floor(m) y = Cast<to=7>(f) }""")


def test_a_size_is_exact_at_every_length_of_its_range():
    report = trtmend.rewrite(SCALED, dims={"H": (1, 64, 4096)}, verify=False)
    found = run_each(report.model, [{"x": np.zeros(length)} for length in range(1, 4097)])
    assert [y.item() for [y] in found] == [math.floor(length * 0.7) for length in range(1, 4097)]
    assert report.relied_on_ranges


def test_a_corrected_size_builds_as_a_shape():
    rewritten = trtmend.rewrite(load_case("traps/double-size").model, dims={"H": (16, 64, 4096)}, verify=False).model
    assert stock_builds(rewritten, {"x": {"min": [1, 1, 16, 8], "opt": [1, 1, 64, 8], "max": [1, 1, 4096, 8]}})


def test_a_size_that_needs_too_many_corrections_asks_for_a_range():
    with pytest.raises(trtmend.ConversionError, match="narrower shape ranges"):
        trtmend.rewrite(SCALED, verify=False)


def test_timestamps_keep_their_difference():
    rewritten = trtmend.rewrite(load_case("traps/double-timestamps").model, verify=False).model
    assert run(rewritten, {"t": [1_700_000_000_030], "t0": [1_700_000_000_000]})[0].tolist() == [30]


def test_whole_numbers_past_2_to_the_53_are_rounded_as_doubles_are():
    original = parse("(int64[N] x) => (int64[N] y) { d = Cast<to=11>(x) y = Cast<to=7>(d) }")
    feed = {
        "x": np.array([sign * ((1 << bits) + step) for sign in (1, -1) for bits in (53, 54, 60) for step in range(400)])
    }
    assert_equal_on(original, trtmend.rewrite(original, verify=False).model, feed)


ROTARY = parse("""(float[T] x) => (float[T,4] y) <int64 zero = {0}, int64 one = {1}, double[2] f = {1.0, 0.316227766}> {
    s = Shape(x) n = Gather(s, zero) p = Range(zero, n, one) d = Cast<to=11>(p) a = Einsum<equation="i,j->ij">(d, f)
    both = Concat<axis=1>(a, a) c = Cos(both) y = Cast<to=1>(c) }""")


def test_tables_of_positions_are_exact_at_any_length():
    rewritten = trtmend.rewrite(ROTARY, dims={"T": (1, 64, 32768)}, verify=False).model
    assert_equal_on(ROTARY, rewritten, {"x": np.zeros(32768)})
    assert "Cos" not in ops_of(rewritten)


def test_a_table_of_positions_with_no_range_asks_for_one():
    assert "shape ranges" in trtmend.check(ROTARY, verify=False).error


DIFFERENCE = parse("(double[3] a, double[3] b) => (double[3] y) { d = Sub(a, b) y = Exp(d) }")


def test_a_difference_of_doubles_is_refused_where_it_happens():
    [blocker] = trtmend.check(DIFFERENCE, verify=False).blockers
    assert (blocker.op, blocker.code) == ("Sub", "inexact-double")
    assert "--val-range" in blocker.action and "--narrow-doubles" in blocker.action


@pytest.mark.parametrize(("span", "is_enough"), [((-4, 4), True), ((1.7e9, 1.8e9), False)])
def test_a_stated_range_decides_whether_float32_is_enough(span, is_enough):
    assert trtmend.check(DIFFERENCE, value_ranges={"": span}, verify=False).ok == is_enough


def test_an_accepted_loss_passes_the_gate(cli):
    outcome = cli("convert", load_case("defaults/int-double-hour").model, "-o", "out.engine", "--narrow-doubles")
    assert outcome.code == 0 and "as --narrow-doubles allows" in outcome.out, outcome


@pytest.mark.parametrize(("factor", "is_enough"), [(1.7, True), (0.01, False)], ids=["selu", "overflows first"])
def test_expm1_of_a_float_times_a_constant(factor, is_enough):
    model = parse(
        f"""(float[N] x) => (float[N] y) <float k = {{{factor}}}> {{ like = CastLike(k, x) factor = Cast<to=11>(like)
        d = Cast<to=11>(x) e = Expm1(d) p = Mul(factor, e) y = Cast<to=1>(p) }}""",
        29,
    )
    report = trtmend.check(model, verify=False)
    assert report.ok == is_enough
    if is_enough:
        x = np.float32([-1e30, -20, -0.5, -1e-20, 0, 1e-7, 0.4999, 0.5, 3, 80])
        with np.errstate(over="ignore"):  # in the series, where it is not used
            [y] = ReferenceEvaluator(trtmend.rewrite(model, verify=False).model).run(None, {"x": x})
        np.testing.assert_allclose(y, np.float32(factor) * np.expm1(x.astype(np.float64)), rtol=1e-6)


def test_no_double_at_all_loses_nothing():
    model = parse("""(float[2,0] x) => (float[2] y) <int64[1] last = {1}> {
        d = Cast<to=11>(x) e = Exp(d) s = ReduceSum<keepdims=0>(e, last) y = Cast<to=1>(s) }""")
    assert_equal_on(model, trtmend.rewrite(model, verify=False).model, {"x": np.zeros((2, 0))})
