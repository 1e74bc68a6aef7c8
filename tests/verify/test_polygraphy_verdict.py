"""Our verdict inside a Polygraphy script, and our feeds and results inside its commands."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator, IterationResult, RunResults

import trtmend
from support import floats, parse
from trtmend.polygraphy import compare_func

# Rounding on the large offset moves the result by more than the plain tolerance.
OFFSET = "(float[64,64] x) => (float[64,64] y) <float far = {10000}, float k = {1.05}> { @ }"
ORIGINAL, RIGHT, WRONG = (
    parse(OFFSET.replace("@", nodes))
    for nodes in ("t = Sin(x) a = Add(t, far) y = Sub(a, far)", "y = Sin(x)", "t = Sin(x) y = Mul(t, k)")
)
LOADER = [{"x": floats(64, 64, seed=seed)} for seed in range(2)]


def passes(candidate, verdict, loader):
    runners = [OnnxrtRunner(SessionFromOnnx(model.SerializeToString())) for model in (ORIGINAL, candidate)]
    return bool(Comparator.compare_accuracy(Comparator.run(runners, data_loader=loader), compare_func=verdict))


@pytest.mark.parametrize(
    ("loader", "options"), [(None, {}), (LOADER, {"inputs": LOADER}), (LOADER, {})], ids=["default", "told", "not told"]
)
def test_given_the_model_its_rounding_is_measured(loader, options):
    verdict = compare_func(model=ORIGINAL, **options)
    assert [passes(candidate, verdict, loader) for candidate in (RIGHT, WRONG)] == [True, False]


def test_without_the_model_it_is_not():
    assert [passes(candidate, compare_func(), LOADER) for candidate in (ORIGINAL, RIGHT)] == [True, False]


@pytest.mark.parametrize(
    ("expected", "actual", "agrees"),
    [
        (np.float32([1, np.nan]), np.float32([1.0005, np.nan]), True),
        (np.float32([1, np.nan]), np.float32([1, 0]), False),
        (np.float32([1e-6, 2e-6]), np.float32([2e-6, 1e-6]), False),
        (np.float32([1, 2]), np.float16([1, 2]), False),
        (np.int64([2**53, 1]), np.int64([2**53 + 1, 1]), False),
    ],
)
def test_the_plain_verdict(expected, actual, agrees):
    assert bool(compare_func()(IterationResult({"y": expected}), IterationResult({"y": actual}))["y"]) == agrees
    assert not compare_func()(IterationResult({"y": expected}), IterationResult({}))["y"]


def test_the_gate_goes_through_the_comparator(monkeypatch):
    calls, compare = [], Comparator.compare_accuracy
    monkeypatch.setattr(Comparator, "compare_accuracy", lambda *a, **k: calls.append(a) or compare(*a, **k))
    assert trtmend.compare(ORIGINAL, RIGHT).onnx_comparison.feeds == len(calls) > 0


def test_polygraphy_reads_the_saved_outputs(cli):
    def polygraphy(*words):
        return subprocess.run([Path(sys.executable).with_name("polygraphy"), *words], capture_output=True, text=True)

    original, candidate = (parse(f"(float[N,3] x) => (float[N,3] y) {{ y = {op}(x, x) }}") for op in ("Add", "Sum"))
    assert cli("compare", original, candidate, "--save-outputs", "out.json", "--save-inputs", "in.json").code == 0
    assert list(RunResults.load("out.json").keys()) == ["original", "model"]
    assert polygraphy("inspect", "data", "out.json").returncode == 0
    done = polygraphy("run", "model.onnx", "--onnxrt", "--load-inputs", "in.json", "--load-outputs", "out.json")
    assert done.returncode == 0 and "Pass Rate: 100" in done.stdout, done.stdout
