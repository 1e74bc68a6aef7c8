"""A BitCast is exact, or refused where the bits of a NaN are data."""

import numpy as np
import pytest

import trtmend
from support import assert_equal_on, parse
from trtmend_models.mending import repaired_for

PACKED = """(int32[4] ids, float[4] x) => (int32[8] y)
    { f = BitCast<to=1>(ids) both = Concat<axis=0>(f, x) y = BitCast<to=6>(both) }"""
BRANCH = "If(c) <then_branch = a () => (float[4] p) { p = Neg(x) }, else_branch = b () => (float[4] q) { q = Exp(x) }>"


@pytest.mark.parametrize(
    ("graph", "ranges"),
    [
        (PACKED, {}),
        (PACKED, {"ids": (-1, 9), "x": (0, 1)}),
        (PACKED, {"ids": (0, 9)}),
        ("(uint32[4] colour) => (float[4] y) { y = BitCast<to=1>(colour) }", {}),
        ("(float[4] x) => (int32[4] y) { y = BitCast<to=6>(x) }", {}),
        (f"(float[4] x, bool c) => (int32[4] y) {{ f = {BRANCH} y = BitCast<to=6>(f) }}", {}),
        (
            """(float[4] x) => (int32[5] y) <int32[1] none = {-1}>
            { f = BitCast<to=1>(none) both = Concat<axis=0>(f, x) y = BitCast<to=6>(both) }""",
            {"x": (0, 1)},
        ),
    ],
)
def test_bits_that_may_be_a_nan_are_refused(graph, ranges):
    findings = repaired_for("rtx", parse(graph, 26), value_ranges=ranges).findings
    blocked = [finding.action for finding in findings if finding.status == "blocked"]
    assert blocked and all("NaN" in action for action in blocked)


def test_stated_ranges_let_packed_integers_through_exactly():
    original = parse(PACKED, 26)
    report = trtmend.rewrite(original, verify=False, value_ranges={"ids": (0, 2**30), "x": (-9, 9)})
    assert_equal_on(original, report.model, {"ids": [0, 1, 2**23, 2**30], "x": [-9, -0.0, 1e-42, 0.1]})


def test_floats_that_are_computed_with_need_no_range():
    original = parse(
        """(float[4] x) => (float[4] y) <int32 magic = {1597463007}, int32 two = {2}>
        { square = Mul(x, x) bits = BitCast<to=6>(square) half = Div(bits, two) guess = Sub(magic, half)
          root = BitCast<to=1>(guess) y = Mul(root, x) }""",
        26,
    )
    assert_equal_on(original, trtmend.rewrite(original, verify=False).model, {"x": [-3, 0, 0.5, np.nan]})


def test_the_gate_fails_a_candidate_that_changes_the_bits_of_a_nan():
    candidate = """(int32[4] ids, float[4] x) => (int32[8] y) <int32 zero = {0}, int32 quiet = {2143289344}>
        { is_nan = Less(ids, zero) kept = Where(is_nan, quiet, ids)
          f = BitCast<to=1>(kept) both = Concat<axis=0>(f, x) y = BitCast<to=6>(both) }"""
    report = trtmend.compare(parse(PACKED, 26), parse(candidate, 26), value_ranges={"ids": (-9, 9)})
    assert report.onnx_comparison.status == "failed"
