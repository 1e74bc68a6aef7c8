"""What is built and what is run on each kind of machine, with the exit code and the message."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pretend
import pytest

import trtmend
from support import parse, run_script
from trtmend.engine import backends
from trtmend_models.cases import load_case

pytest.importorskip("tensorrt_rtx")
RELU = parse("(float[3] x) => (float[3] y) { [ResizeNearestNeighbor] y = Relu(x) }")  # no plugin
PRODUCT = parse("(float[8,8] x) => (float[8,8] y) { y = MatMul(x, x) }")
GATE = parse("(float[2,3] x, float[3] g) => (float[2,3] y) { y = Mul(x, g) }")
ADD = parse("(float[N] x) => (float[N] y) { y = Add(x, x) }")


@pytest.fixture
def machine(monkeypatch, tmp_path_factory):
    def become(**fields):
        pretended = pretend.Machine(str(tmp_path_factory.mktemp("machine")), **fields)
        pretended.enter(monkeypatch)
        return pretended

    return become


def convert(cli, model, *flags):
    outcome = cli("convert", model, "-o", "out.engine", "--report", "report.json", *flags)
    report = json.loads(Path("report.json").read_text())
    assert Path("out.engine").exists() == (outcome.code == 0)
    return outcome, report, report["engine_comparison"]


@pytest.mark.parametrize(
    ("fields", "runtime", "targets"),
    [
        ({"capability": "8.9"}, "TensorRT-RTX 1.", ["sm80", "sm86", "sm89", "sm120"]),
        ({"capability": "7.5"}, "TensorRT-RTX 1.", ["sm75"]),
        ({"capability": "9.0", "standard": "11.4.0", "has_nvrtc": False}, "TensorRT 11.4", ["sm90"]),
        ({"cuda": 12, "standard": "10.16.1", "standard_cuda": 12}, "TensorRT 10.16", ["sm89"]),
    ],
    ids=["8.9", "7.5", "9.0 with standard and no NVRTC", "CUDA 12 wheels"],
)
def test_the_engine_is_built_for_the_card_and_compared(cli, machine, fields, runtime, targets):
    here = machine(**fields)
    outcome, report, comparison = convert(cli, RELU, "--require-gpu")
    assert (outcome.code, comparison["status"]) == (0, "passed")
    assert report["bindings"]["runtime"].startswith(runtime) and report["bindings"]["target_gpus"] == targets
    assert len(here.events("run")) == comparison["feeds"] > 0
    [cudart] = here.events("cudart")
    assert ("cu13" in cudart["path"]) == (here.cuda == 13)


@pytest.mark.parametrize(
    ("fields", "model", "flags", "words"),
    [
        ({"capability": ""}, RELU, [], ["needs a GPU", "CUDA_ERROR_NO_DEVICE"]),
        ({"capability": "9.0"}, RELU, [], ["compute capability 9.0", "pip install 'trtmend[tensorrt]'"]),
        ({"cuda": 12}, RELU, [], ["driver is for CUDA 12.2", "pip install 'trtmend[cuda12]'"]),
        ({}, RELU, ["--target-gpu", "12.0"], ["it is for sm120", "--target-gpu sm89"]),
        ({"fault": "no memory"}, RELU, [], ["out of memory"]),
        ({"capability": "7.5"}, PRODUCT, [], ["FP32 GEMM", "--fp16", "trtmend[tensorrt]"]),
    ],
    ids=["no GPU", "9.0", "CUDA 12 driver", "another target", "no memory", "float32 on 7.5"],
)
def test_an_engine_that_cannot_run_here_is_kept(cli, machine, fields, model, flags, words):
    here = machine(**fields)
    outcome, _, comparison = convert(cli, model, *flags)
    assert (outcome.code, comparison["status"], here.events("run")) == (0, "not run", [])
    assert [word for word in words if word not in outcome.out] == []
    if not here.fault and model is RELU:
        assert cli("convert", model, "-o", "other.engine", "--require-gpu", *flags).code == 4


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"standard": "11.4.0", "fault": "null builder"}, "CUDA initialization failure with error: 35"),
        (
            {"standard": "11.4.0", "standard_cuda": 13, "cuda": 12},
            "tensorrt-cu13-libs && pip install 'trtmend[cuda12]'",
        ),
        ({"standard": "8.6.2", "capability": "8.7", "cuda": 12}, "8.6.2 is older than 10.3: sudo apt install"),
    ],
    ids=["null builder", "wheels newer than the driver", "JetPack 6.0"],
)
def test_a_tensorrt_that_cannot_build_is_exit_4_and_blames_no_node(cli, machine, fields, words):
    machine(**fields)
    outcome, report, _ = convert(cli, RELU)
    assert outcome.code == 4 and words in outcome.err and report["findings"] == []


def test_jetpack_6_runs_native_forms_without_tensorrt_rtx(cli, machine, monkeypatch):
    here = machine(capability="8.7", cuda=12, standard="10.3.0")
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    outcome, report, comparison = convert(cli, GATE, "--plugins", "all")
    assert (outcome.code, comparison["status"], backends.choose("auto").version) == (0, "passed", (10, 3))
    assert "takes no plugins" in outcome.out and not any(build["plugins"] for build in here.events("build"))
    assert report["bindings"]["target_gpus"] == ["sm87"]


def test_a_merged_decoder_keeps_its_if_from_tensorrt_10_11(machine):
    case = load_case("convert/if-two-dynamic-axes")
    codes = {}
    for version, cuda in (("10.10.0", 12), ("10.11.0", 0)):
        machine(standard=version, standard_cuda=cuda)
        codes[version] = {found.code for found in trtmend.rewrite(case.model, verify=False).findings}
    assert "if-shapes" in codes["10.10.0"] - codes["10.11.0"]


def test_without_a_gpu_rtx_tries_the_model_for_standard_tensorrt(cli, machine):
    here = machine(capability="", standard="11.4.0")
    report = trtmend.check(RELU)
    assert report.build.status == "passed" and "TensorRT-RTX" in report.build.message and here.events("build")
    only_standard = trtmend.check(parse("(float[4] x) => (int64[1,?] y) { y = NonZero(x) }"))
    assert only_standard and only_standard.build.status == "not run" and not only_standard.findings
    outcome = cli("convert", RELU, "-o", "out.engine")
    assert outcome.code == 4 and "--backend rtx" in outcome.err
    machine(capability="", standard="11.4.0", fault="refuses all")
    assert [blocker.op for blocker in trtmend.check(RELU).blockers] == ["Relu"]


def test_an_engine_with_plugins_runs_and_a_failed_build_drops_them(cli, machine):
    here = machine(standard="11.4.0")
    _, _, comparison = convert(cli, GATE, "--plugins", "all")
    assert comparison["status"] == "passed" and [build["plugins"] for build in here.events("build")] == [True]
    here = machine(standard="11.4.0", fault="refuses plugins")
    outcome, _, _ = convert(cli, GATE, "--plugins", "all", "--no-verify")
    assert "no plugin nodes" in outcome.out and [build["plugins"] for build in here.events("build")] == [True, False]


@pytest.mark.parametrize(("fault", "words"), [("wrong outputs", "'y'"), ("abort", "crashed")])
def test_a_wrong_engine_is_not_written(cli, machine, fault, words):
    machine(fault=fault)
    outcome, _, _ = convert(cli, RELU, "--save-onnx", "out.onnx")
    assert outcome.code == 1 and words in outcome.err and not list(Path().glob("out*"))


def test_builder_settings_reach_tensorrt(cli, machine):
    here = machine(capability="")
    convert(cli, RELU, "--no-verify")
    flags = ["--workspace", "64M", "--optimization-level", "1", "--tf32", "--timing-cache", "cache"]
    convert(cli, RELU, "--no-verify", *flags, "--target-gpu", "8.9,sm_120")
    plain, given = here.events("build")
    assert (plain["tf32"], plain["level"], plain["targets"]) == (False, 3, []) and plain["workspace"] != 64 << 20
    assert (given["tf32"], given["level"], given["workspace"]) == (True, 1, 64 << 20)
    assert given["targets"] == ["SM89", "SM120"] and Path("cache").exists()


def test_each_profile_is_built_verified_and_timed(cli, machine):
    here = machine()
    flags = "--profile 0 --dim N=8:16:32 --profile 1 --dim N=1:1:2"
    _, report, comparison = convert(cli, ADD, *flags.split())
    assert [profile["max"] for profile in report["bindings"]["inputs"][0]["profiles"]] == [[32], [2]]
    assert comparison["status"] == "passed" and {run["profile"] for run in here.events("run")} == {0, 1}
    timings = trtmend.bench("out.engine", runs=3).timings
    assert [timing.engine for timing in timings] == ["out.engine (profile 0)", "out.engine (profile 1)"]


def test_bench_times_the_gpu_alone_with_specialised_kernels(machine):
    here = machine()
    model = parse("(bfloat16[N] x, float[M] e) => (bfloat16[N] y, float[M] z) { y = Add(x, x) z = Relu(e) }")
    timings = trtmend.bench(model, runs=3, dims={"N": 4, "M": (0, 0, 2)}, verify=False).timings
    assert [(timing.engine, timing.median_ms) for timing in timings] == [("trtmend", 0.25), ("stock", 0.25)]
    assert {context["kernels"] for context in here.events("context")} == {"EAGER"}


def test_a_cache_that_is_updated_in_place_is_compared_and_timed(cli, machine):
    machine()
    text = """(float[2,2,5,4] cache, float[2,2,3,4] rows) => (float[2,2,5,4] y) <int64[2] at = {1, 2}> {
        y = TensorScatter(cache, rows, at)
    }"""
    outcome, _, comparison = convert(cli, parse(text, 24))
    assert (outcome.code, comparison["status"]) == (0, "passed")
    assert [timing.median_ms for timing in trtmend.bench("out.engine", runs=3).timings] == [0.25]


def test_an_engine_runs_on_a_tensorrt_that_knows_no_aliases(cli, machine):
    machine(standard="10.14.1")
    outcome, report, comparison = convert(cli, RELU)
    assert (outcome.code, report["bindings"]["runtime"], comparison["status"]) == (0, "TensorRT 10.14.1", "passed")


def test_run_writes_the_outputs_or_names_the_input(cli, machine):
    machine()
    convert(cli, ADD, "--dim", "N=1:2:4", "--no-verify")
    np.savez("in.npz", x=np.float32([1, 2, 3]))
    assert cli("run", "out.engine", "--inputs", "in.npz", "-o", "out.npz").code == 0
    assert np.load("out.npz")["y"].tolist() == [2, 4, 6]
    np.save("long.npy", np.zeros(5))
    outcome = cli("run", "out.engine", "--inputs", "long.npy", "-o", "never.npz")
    assert outcome.code == 2 and "input 'x' is outside the range [1] to [4]" in outcome.err
    assert cli("run", "out.engine", "--inputs", "in.npz", "-o", "in.npz").code == 2
    assert cli("bench", "out.engine", "--fp16").code == 2 and not Path("never.npz").exists()


def test_without_a_gpu_nothing_runs_and_doctor_exits_0(cli, machine):
    machine(capability="")
    convert(cli, RELU, "--no-verify")
    for words in ("run out.engine -o out.npz", "bench out.engine", "bench model.onnx", "compare model.onnx out.engine"):
        assert cli(*words.split()).code == 4
    assert cli("run", "missing.engine", "-o", "out.npz").code == 2
    outcome = cli("doctor")
    assert outcome.code == 0 and "yes  Build with TensorRT-RTX" in outcome.out and "no   Run with" in outcome.out


@pytest.mark.parametrize(
    ("fields", "lines"),
    [
        ({"cuda": 12}, ["for CUDA 12.2", "no   Run with TensorRT-RTX", "pip install 'trtmend[cuda12]'"]),
        ({"capability": "9.0", "standard": "11.4.0"}, ["--backend tensorrt", "yes  Run the plugin kernels"]),
    ],
)
def test_doctor_gives_the_command_that_mends(cli, machine, fields, lines):
    machine(**fields)
    outcome = cli("doctor")
    assert outcome.code == 0 and [line for line in lines if line not in outcome.out] == []


def test_the_gpu_report_holds_each_engine_against_its_original(machine):
    def assert_reports(code, row, *more):
        done = run_script("gpu_report", "--only", "engines", "convert/mul-double-io", *more)
        assert done.returncode == code and row in done.stdout + done.stderr, done

    machine(capability="")
    assert_reports(4, "needs an NVIDIA GPU")
    machine()
    assert_reports(0, "| TensorRT-RTX | All cases | passed | 1 of 1 equal")
    assert_reports(0, "| TensorRT-RTX | All cases | not run | 0 of 1", "--minutes", "0")
    machine(fault="wrong outputs")
    assert_reports(1, "| TensorRT-RTX | convert/mul-double-io | failed |")


def test_doctor_outlives_an_onnx_runtime_that_crashes_on_import(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("import os; os.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = subprocess.run([sys.executable, "-m", "trtmend", "doctor"], capture_output=True, text=True)
    assert done.returncode == 0 and "ONNX Runtime cannot be imported" in done.stdout, done


def test_the_gpu_report_runs_each_probe_as_an_engine_and_names_a_disagreement(machine):
    """The pretended engine computes with ONNX Runtime, so it reads rightly what TensorRT-RTX is stated to misread."""
    here = machine()
    done = run_script("gpu_report", "--only", "conformance", "trilu-default", "rms-normalization")
    assert done.returncode == 1 and len(here.events("run")) == 2
    assert "trilu-default | failed | stated as missing; the engine gives the right results" in done.stdout
    assert "it agrees with 1 of 2 facts" in done.stdout


REPEATED_RUNS = """
import sys, numpy as np, trtmend
with trtmend.load(sys.argv[1]) as engine:
    for value, length in enumerate([2, 2, 2, 3, 3, 2]):
        assert engine(x=np.full(length, value, np.float32))["y"].tolist()[-1] == eval(sys.argv[2])
"""


@pytest.mark.parametrize(
    ("op", "expected", "fault", "replays"),
    [("Neg(x)", "-value", "", 3), ("Neg(x)", "-value", "no capture", 0), ("CumSum(x, axis)", "value * length", "", 0)],
)
def test_runs_of_one_shape_are_replayed_unless_the_engine_waits_or_capture_fails(machine, op, expected, fault, replays):
    here = machine(standard="10.13.3", fault=fault)
    model = parse(f"(float[N] x) => (float[N] y) <int64 axis = {{0}}> {{ y = {op} }}")
    trtmend.convert(model, engine := Path(here.folder, "m.engine"), dims={"N": (1, 2, 3)}, verify=False)
    subprocess.run([sys.executable, "-c", REPEATED_RUNS, engine, expected], cwd=here.folder, check=True)
    assert len(here.events("replay")) == replays


@pytest.mark.parametrize(("op", "strategy"), [("Neg(x)", "WHOLE_GRAPH_CAPTURE"), ("CumSum(x, axis)", "DISABLED")])
def test_rtx_is_asked_to_replay_an_engine_that_does_not_wait(machine, op, strategy):
    here = machine()
    trtmend.bench(parse(f"(float[2] x) => (float[2] y) <int64 axis = {{0}}> {{ y = {op} }}"), runs=2, verify=False)
    assert {context["graphs"] for context in here.events("context")} == {strategy}
