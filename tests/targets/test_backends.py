"""What --backend accepts, and what happens where that TensorRT is not installed."""

import json
from pathlib import Path

import onnx
import pytest

import trtmend
from support import ops_of, parse, run_script
from trtmend.engine import backends
from trtmend.targets import FACTS, Target

SAMPLING = parse(
    '(float[1,2,4,4] x, float[1,3,3,2] g) => (float[1,2,3,3] y) { y = GridSample<mode="linear">(x, g) }', 20
)
POWER = parse("(float[3] x) => (float[3] y) <int32 n = {3}> { y = Pow(x, n) }")


@pytest.mark.parametrize(
    ("typed", "label"),
    [
        ("tensorrt-10.3", "tensorrt-10.3"),
        (" TensorRT-10.3.0.30", "tensorrt-10.3"),
        ("tensorrt 10.10", "tensorrt-10.10"),
        ("tensorrt-11", "tensorrt-11.0"),
        ("tensorrt_rtx-1.5", "rtx-1.5"),
    ],
)
def test_a_version_is_read_as_people_type_it(typed, label):
    assert backends.choose(typed).label == label


@pytest.mark.parametrize(
    ("typed", "words"), [("tensorrt-8.6", "TensorRT 10.3"), ("rtx-1.0", "RTX 1.4"), ("trt-10", "tensorrt-10.3")]
)
def test_an_old_or_unknown_one_exits_2(cli, typed, words):
    outcome = cli("check", POWER, "--backend", typed)
    assert outcome.code == 2 and words in outcome.err
    with pytest.raises(trtmend.UsageError, match=words):
        trtmend.check(POWER, backend=typed)


def test_a_newer_one_is_taken_as_the_newest_with_a_note():
    newer, newest = Target.named("tensorrt-99.0"), Target.named("tensorrt-11.2")
    assert all(newer.has(fact) == newest.has(fact) for fact in FACTS.values())
    assert "newer than any" in trtmend.check(POWER, backend="tensorrt-99.0", verify=False).notes[0]


def test_the_version_decides_the_repair():
    models = [trtmend.rewrite(POWER, backend=f"tensorrt-{v}", verify=False).model for v in ("10.7", "10.8")]
    assert models[0].graph.initializer[0].data_type == onnx.TensorProto.FLOAT and models[1] == POWER


@pytest.mark.parametrize("backend", ["tensorrt-10.3", "rtx-1.5"])
def test_rewrite_says_what_stood_in_and_convert_exits_4(cli, backend):
    pytest.importorskip("tensorrt_rtx")
    here = backends.choose("rtx")
    outcome = cli("rewrite", SAMPLING, "-o", "out.onnx", "--backend", backend, "--report", "report.json")
    assert outcome.code == 0 and f"{here} stood in for {Target.named(backend)}" in outcome.out
    report, model = json.loads(Path("report.json").read_text()), onnx.load("out.onnx")
    assert (report["target"], report["stand_in"], report["trtmend_version"]) == (
        backend,
        here.label,
        trtmend.__version__,
    )
    assert {entry.key: entry.value for entry in model.metadata_props} == {
        "trtmend.version": trtmend.__version__,
        "trtmend.target": backend,
    }
    assert ops_of(model) == ["GridSample"] and not model.graph.node[0].attribute

    outcome = cli("convert", SAMPLING, "-o", "out.engine", "--backend", backend)
    assert outcome.code == 4 and "not installed" in outcome.err and not Path("out.engine").exists()


def test_the_table_of_versions_is_current():
    assert run_script("target_table", "--check").returncode == 0
