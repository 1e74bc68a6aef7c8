"""Pasted trtexec lines, files that are not what a flag says, and streams that cannot be written."""

import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from support import parse

MODEL = parse("(float[N,3] x) => (float[N,3] y) { y = Relu(x) }")
SHAPES = ["--minShapes=x:1x3", "--optShapes=x:2x3", "--maxShapes=x:4x3"]


@pytest.fixture
def saved(cli):
    onnx.save(MODEL, "m.onnx")


@pytest.mark.parametrize(
    "line",
    [
        "convert --onnx=m.onnx --saveEngine=m.engine --noTF32 --memPoolSize=workspace:512",
        "trtexec --onnx m.onnx --saveEngine m.engine --skipInference --stronglyTyped --inputIOFormats=fp32:chw",
        "convert m.onnx -o=m.engine --computeCapabilities=86,89 --warmUp=500",
    ],
)
def test_a_trtexec_line_builds_the_engine(line, cli, saved):
    outcome = cli(*line.split(), *SHAPES)
    assert outcome.code == 0 and Path("m.engine").exists(), outcome


@pytest.mark.parametrize(
    ("flag", "advice"),
    [("--int8", "Q/DQ"), ("--useDLACore=0", "trtmend rewrite"), ("--loadInputs=x:a.bin", "--inputs")],
)
def test_a_flag_of_trtexec_with_no_meaning_says_what_to_use(flag, advice, cli, saved):
    outcome = cli("convert", "--onnx=m.onnx", "--saveEngine=m.engine", flag)
    assert outcome.code == 2 and advice in outcome.err, outcome


def test_only_a_timing_cache_is_replaced_by_one(cli, saved):
    Path("notes.txt").write_text("mine")
    words = ["convert", "m.onnx", "-o", "m.engine", "--no-verify", *SHAPES, "--timing-cache"]
    assert cli(*words, "notes.txt").code == 2 and Path("notes.txt").read_text() == "mine"
    assert [cli(*words, "cache").code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-", ">/dev/full 2>&1", "| true"])
def test_output_that_cannot_be_printed_changes_neither_the_exit_code_nor_the_reports(redirection, cli, saved):
    line = f'set -o pipefail; "$0" -m trtmend check m.onnx --no-verify --report r.json {redirection}'
    assert subprocess.run(["bash", "-c", line, sys.executable]).returncode == 0
    assert json.loads(Path("r.json").read_text())["ok"]
