import json
import shlex
from pathlib import Path

import pytest

import trtmend
from support import ops_of, parse

DECODER = """(float[seq] x, float[past] cache, float[total] mask) => (float[?] y)
    { all = Concat<axis=0>(cache, x) y = Mul(all, mask) }"""
BY_LENGTH = """(float[N] x) => (float[N] y) <int64 five = {5}> { n = Size(x) c = Less(n, five)
    y = If(c) <then_branch = t () => (a) { a = Relu(x) }, else_branch = e () => (b) { b = Neg(x) }> }"""


def test_a_related_size_takes_its_range_from_its_formula(cli):
    dims = ["--dim", "seq=1:2:8", "--dim", "past=0:16:64", "--dim", "total = seq + past"]
    assert cli("convert", parse(DECODER), "-o", "out.engine", *dims, "--report", "r.json").code == 0
    report = json.loads(Path("r.json").read_text())
    assert report["bindings"]["inputs"][2]["profiles"] == [{"min": [1], "opt": [18], "max": [72]}]
    assert (report["onnx_comparison"]["dropped_feeds"], report["network_comparison"]["status"]) == (0, "passed")


@pytest.mark.parametrize(("formula", "words"), [("seq+pats", "seq+pats"), ("total+1", "not sums themselves")])
def test_a_formula_that_cannot_be_read_is_named(cli, formula, words):
    outcome = cli("check", parse(DECODER), "--dim", f"total={formula}")
    assert outcome.code == 2 and words in outcome.err


def test_a_rewrite_holds_for_every_profile():
    short, long = {"dims": {"N": (1, 2, 4)}}, {"shapes": {"x": [9]}}
    assert "If" not in ops_of(trtmend.rewrite(parse(BY_LENGTH), profiles=[short], verify=False).model)
    assert "If" in ops_of(trtmend.rewrite(parse(BY_LENGTH), profiles=[short, long], verify=False).model)


def test_profiles_are_spelt_as_in_trtexec(cli):
    words = ["--profile=1", "--shapes=x:9", "--profile", "0", "--minShapes=x:1", "--maxShapes", "x:4"]
    assert cli("convert", *words, parse(BY_LENGTH), "-o", "out.engine", "--report", "r.json").code == 0
    [bound] = json.loads(Path("r.json").read_text())["bindings"]["inputs"]
    assert [(profile["min"], profile["max"]) for profile in bound["profiles"]] == [([1], [4]), ([9], [9])]
    assert "numbered 0" in cli("check", "model.onnx", "--profile=1", "--shapes=x:9").err


def test_the_flags_that_are_offered_for_a_decoder_work(cli):
    model = parse("""(int64[B,seq] ids, float[B,past] cache, int64[B,total] mask) => (float[?,?] y) {
        new = Cast<to=1>(ids) all = Concat<axis=1>(cache, new) m = Cast<to=1>(mask) y = Mul(all, m) }""")
    error = cli("convert", model, "-o", "out.engine").err
    flags = shlex.split(error[error.index("--dim") :])
    assert len(flags) == 6 and cli("convert", model, "-o", "out.engine", *flags).code == 0
