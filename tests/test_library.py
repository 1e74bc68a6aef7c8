import os
import subprocess
import sys
from types import SimpleNamespace

import onnx
import pytest

import trtmend
from support import ops_of, parse, rules_of
from trtmend.model.record import Record
from trtmend.testing import assert_converts
from trtmend_models.cases import load_case

WRAPS = load_case("convert/mul-uint8-wraps").model
REFUSED = load_case("refuse/if-output-rank-differs").model


@pytest.mark.parametrize("verb", ["check", "rewrite", "convert", "compare"])
def test_verbs_print_nothing_and_leave_their_argument_alone(verb, capfd):
    before = WRAPS.SerializeToString()
    report = getattr(trtmend, verb)(WRAPS)
    assert report.ok and isinstance(report, trtmend.Report)
    assert WRAPS.SerializeToString() == before
    assert capfd.readouterr() == ("", "")


def test_an_exported_program_is_taken_by_its_model_proto():
    assert trtmend.rewrite(SimpleNamespace(model_proto=WRAPS), verify=False).findings
    with pytest.raises(trtmend.UsageError, match="not int"):
        trtmend.check(3)


def test_check_returns_its_verdict_and_convert_raises_it():
    assert not trtmend.check(REFUSED) and trtmend.check(REFUSED).model is None
    with pytest.raises(trtmend.ConversionError) as refusal:
        trtmend.convert(REFUSED)
    assert [blocker.op for blocker in refusal.value.report.blockers] == ["If"]


def test_assert_converts_fails_readably():
    assert assert_converts(WRAPS).engine
    with pytest.raises(AssertionError, match=r"(?s)If 'y'.*--split-on flatten"):
        assert_converts(REFUSED)
    with pytest.raises(AssertionError, match="could not be compared"):
        assert_converts(load_case("convert/mul-legacy-axis").model)


def test_a_wrong_rule_of_the_users_is_caught_and_named(tmp_path):
    @trtmend.rule("Softsign")
    def sloppy_softsign(site):
        [x] = site.inputs
        return x / (x + 1)

    original = parse("(float[8] x) => (float[8] y) { a = Neg(x) b = Softsign(a) y = Tanh(b) }")
    with pytest.raises(trtmend.MismatchError) as mismatch:
        trtmend.rewrite(original, tmp_path / "out.onnx", rules=[sloppy_softsign])
    divergence = mismatch.value.report.onnx_comparison.divergence
    assert (divergence.tensor, divergence.rule) == ("b", "sloppy_softsign")
    assert not list(tmp_path.iterdir())


def test_a_rule_of_the_users_can_remove_a_blocker():
    @trtmend.rule("com.microsoft::SampleOp")
    def times_one(site):
        return site.inputs[0] * 1.0

    original = parse("(float[1,1] x) => (float[1,1] y) { y = com.microsoft.SampleOp(x) }", 19, ', "com.microsoft" : 1')
    assert not trtmend.check(original)
    report = trtmend.rewrite(original, rules=[times_one])
    assert (ops_of(report.model), rules_of(report)) == (["Mul"], {"times_one"})


def test_rules_that_undo_each_other_still_end():
    def ping(site):
        return site.b.op("Relu", *site.inputs)

    def pong(site):
        return ping(site)

    original = parse("(float[8] x) => (float[8] y) { y = Relu(x) }")
    rules = [trtmend.rule("Relu")(ping), trtmend.rule("Relu")(pong)]
    assert ops_of(trtmend.rewrite(original, rules=rules, verify=False).model) == ["Relu"]


def test_the_polygraphy_loader_gives_a_network_that_builds(tmp_path):
    onnx.save(WRAPS, tmp_path / "model.onnx")
    program = """
from polygraphy.backend.onnx import OnnxFromPath
from polygraphy.backend.trt import engine_bytes_from_network
from trtmend.polygraphy import NetworkFromMendedOnnx
assert bytes(engine_bytes_from_network(NetworkFromMendedOnnx(OnnxFromPath("model.onnx"))))
"""
    environment = os.environ | {"POLYGRAPHY_USE_TENSORRT_RTX": "1"}
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment).returncode == 0


def test_version_1_of_the_metadata_opens():
    model = onnx.ModelProto()
    stored = """{"version": 1, "types": {"y": {"from": "double", "to": "float"}}, "fixed": {"k": [true]},
        "ranges": {"x": {"min": [1], "opt": [2], "max": [3]}}, "precision": "float16"}"""
    model.metadata_props.add(key="trtmend", value=stored)
    record = Record.read(model)
    assert (record.types["y"]["to"], record.fixed, record.ranges["x"]["max"]) == ("float", {"k": [True]}, [3])
    model.metadata_props[0].value = '{"version": 99}'
    with pytest.raises(trtmend.UsageError, match="newer"):
        Record.read(model)


def test_the_library_writes_every_report_also_of_a_refusal(tmp_path):
    paths = {name: tmp_path / name for name in ("report", "junit", "markdown", "html")}
    with pytest.raises(trtmend.ConversionError):
        trtmend.convert(REFUSED, **paths)
    assert all("different ranks" in path.read_text() for path in paths.values())


@pytest.mark.parametrize(("given", "meant"), [("dim", "dims"), ("fp16", "precision"), ("juint", "junit")])
def test_an_unknown_keyword_names_the_nearest(given, meant):
    with pytest.raises(trtmend.UsageError, match=f"'{given}'.*'{meant}'"):
        trtmend.check(WRAPS, **{given: True})
