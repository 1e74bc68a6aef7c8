"""Loops in the forms that TorchScript writes. The fuzzer's family `loops` holds their combinations."""

import numpy as np
import pytest

import trtmend
from graphs import loop, model
from support import assert_equal_on, floats, mended, ops_of, parse, rules_of
from trtmend_models.running import run

CONSTANTS = """<int64 forever = {9223372036854775807}, int64 zero = {0}, int64 one = {1}, bool yes = {1}, bool no = {0},
    float half = {0.5}, float small = {0.01}, int64 most = {400}>"""
HALVE = "next = Mul(h, half) size = ReduceL1<keepdims=0>(next) done = Less(size, small)"
APPEND = "longer = SequenceInsert(items, next) later = Add(k, one) more = Less(later, most)"
BREAK = """on, k2, items2 = If(done) <
    then_branch = t () => (a, b, c) { a = Identity(no) b = Identity(k) c = Identity(items) },
    else_branch = e () => (more, later, longer) { %s }>"""


def while_loop(step):
    return parse(f"""(float[N] x) => (float[?,?] y) {CONSTANTS} {{
        first = SequenceConstruct(x)
        last, count, all = Loop(forever, yes, x, zero, first) <body = l (
            int64 i, bool go, float[?] h, int64 k, seq(float[?]) items) => (on, next, k2, items2) {{ {HALVE} {step} }}>
        y = ConcatFromSequence<axis=0, new_axis=1>(all) }}""")


def test_a_long_loop_that_breaks_before_it_appends_stays_a_loop():
    original = while_loop(BREAK % APPEND)
    report = mended(original, dims={"N": (1, 2, 4)})
    assert "Loop" in ops_of(report.model) and report.network_comparison.status == "passed"
    for x, rows in (([0.001], 1), ([1, 1], 8), ([np.inf], 401)):
        assert len(run(report.model, {"x": x})[0]) == rows
        assert_equal_on(original, report.model, {"x": x})


def test_tensorflow_carries_its_limits_and_counts_twice():
    original = parse("""(float[N,3] x) => (float[?,3] y)
        <int64 forever = {9223372036854775807}, int32 endless = {2147483647}, int32 zero = {0}, int32 one = {1}> {
        s = Shape(x) t = Cast<to=6>(s) n = Gather(t, zero) go = Less(zero, n) h0 = Gather(x, zero)
        a, b, c, d, y = Loop(forever, go, zero, endless, zero, h0) <body = l (
            int64 i, bool ok, int32 count, int32 most, int32 time, float[3] h) => (on, count2, most2, time2, h2, row) {
            item = Gather(x, time) sum = Add(h, item) h2 = Tanh(sum) row = Identity(h2)
            count2 = Add(count, one) most2 = Identity(most) time2 = Add(time, one)
            allowed = Less(count2, most) unfinished = Less(time2, n) on = And(allowed, unfinished) }> }""")
    report = mended(original, dims={"N": (1, 3, 9)})
    assert rules_of(report) == {"count_trips"} and report.network_comparison.status == "passed"


def test_a_loop_with_no_bound_asks_for_one_and_shows_an_excess():
    original = while_loop("on = Not(done) k2 = Identity(k) items2 = SequenceInsert(items, next)")
    [blocker] = trtmend.check(original, verify=False, dims={"N": 1}).blockers
    assert blocker.code == "loop-limit" and "--max-length" in blocker.action
    rewritten = trtmend.rewrite(original, verify=False, dims={"N": 1}, max_length=7).model
    assert_equal_on(original, rewritten, {"x": [1]})
    assert np.isnan(run(rewritten, {"x": [2]})[0]).all()


def test_the_advice_for_a_trip_count_from_an_input_works():
    original = model("float[2] x, int64 n", "float[?]", loop("m = ReduceMax(h) next = Concat<axis=0>(m, h)", trips="n"))
    [blocker] = trtmend.check(original, verify=False).blockers
    assert "--set n=VALUE" in blocker.action
    assert_equal_on(original, mended(original, fixed={"n": 3}).model, {"x": [1, 2], "n": 3})


@pytest.mark.parametrize(("seed", "is_unrolled"), [("", True), ("<seed=1.0>", False)])
def test_a_seeded_random_operator_is_not_copied(seed, is_unrolled):
    original = model("float[2] x", "float[?]", loop(f"r = RandomUniformLike{seed}(h) next = Concat<axis=0>(r, h)"))
    report = trtmend.check(original, verify=False)
    assert ("unroll_loop" in rules_of(report)) == is_unrolled
    assert is_unrolled or "the same numbers" in report.blockers[0].action


def test_a_slice_that_may_leave_its_axis_is_no_gather():
    step = "a = Unsqueeze(i, zero) z = Add(a, two) part = Slice(x, a, z, zero) s = ReduceSum(part) next = Add(h, s)"
    original = model("float[N] x", "float[?]", "n = Size(x) " + loop(step, trips="n"))
    report = trtmend.rewrite(original, verify=False, dims={"N": (1, 2, 4)})
    assert rules_of(report) == {"unroll_to_the_bound"}
    for length in (1, 3, 4):
        assert_equal_on(original, report.model, {"x": floats(length)})


def test_a_scan_with_no_state():
    original = parse("""(float[N,3] x) => (float[3,?] y) {
        y = Scan(x) <num_scan_inputs=1, scan_output_axes=[-1],
            body = b (float[3] row) => (float[3] r) { r = Neg(row) }> }""")
    assert mended(original, dims={"N": (1, 2, 4)}).network_comparison.status == "passed"
