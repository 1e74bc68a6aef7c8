import math

import numpy as np
import pytest

import trtmend
from support import parse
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


def test_a_finding_says_that_float_is_not_exact():
    original = parse("(float[3] x) => (float[3] y) { d = Cast<to=11>(x) s = Sqrt(d) y = Cast<to=1>(s) }")
    findings = trtmend.rewrite(original, verify=False).findings
    assert "not exact" in next(finding.action for finding in findings if finding.op == "Sqrt")
