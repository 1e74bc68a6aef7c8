"""Building is real. Running needs a GPU, so all but the last test put ONNX Runtime in the engine's place."""

import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import polygraphy.cuda
import pytest
from polygraphy.backend.onnxrt import OnnxrtRunner

import trtmend
from cases import case_names, load_case, onnxruntime_session
from support import parse
from trtmend.engine import backends, child, runtime
from trtmend.pipeline import attempts

WRAPS = load_case("convert/mul-uint8-wraps").model
DOUBLES = load_case("convert/mul-double-io").model


@pytest.fixture
def gpu(monkeypatch):
    return lambda found: monkeypatch.setattr(backends, "find_gpu", lambda: found)


@pytest.fixture
def engine_computing(gpu, monkeypatch):
    class Runner(OnnxrtRunner):
        engine = SimpleNamespace(is_shape_inference_io=lambda name: False)

        def infer(self, feed_dict, check_inputs=True, copy_outputs_to_host=True):
            return super().infer(feed_dict, check_inputs)

    def install(model):
        call = child.call

        def call_here(function, *arguments, kind=None):
            module, _, name = function.partition(":")
            return getattr(runtime, name)(*arguments) if module == runtime.__name__ else call(function, *arguments)

        gpu(backends.Gpu("RTX 4090", (8, 9)))
        monkeypatch.setattr(child, "call", call_here)
        monkeypatch.setattr(runtime, "_open_runner", lambda *_: Runner(onnxruntime_session(model)))
        monkeypatch.setattr(polygraphy.cuda, "DeviceArray", lambda *_: SimpleNamespace(copy_from=np.copy))

    return install


def test_without_a_gpu_convert_builds_and_says_what_it_did_not_do(cli, gpu):
    gpu(None)
    outcome = cli("convert", WRAPS, "-o", "out.engine")
    assert outcome.code == 0 and "needs a GPU" in outcome.out and "tensorrt_rtx" in outcome.out
    assert Path("out.engine").stat().st_size > 0
    for words in (
        "compare model.onnx out.engine",
        "compare model.onnx --require-gpu",
        "compare model.onnx model.onnx --require-gpu",
        "bench model.onnx",
    ):
        assert cli(*words.split()).code == 4
    assert cli("convert", "model.onnx", "-o", "other.engine", "--require-gpu").code == 4
    assert not Path("other.engine").exists()


def test_a_gpu_that_rtx_lacks_is_named_with_the_extra(cli, gpu):
    gpu(backends.Gpu("H100", (9, 0)))
    outcome = cli("convert", WRAPS, "-o", "out.engine", "--backend", "rtx")
    assert outcome.code == 0 and "H100" in outcome.out and "trtmend[tensorrt]" in outcome.out


def test_without_tensorrt_rewrite_works_and_convert_exits_4(cli, monkeypatch):
    monkeypatch.setattr(backends, "is_installed", lambda backend: False)
    assert "Engine build not run" in cli("rewrite", WRAPS, "-o", "out.onnx").out
    assert cli("convert", WRAPS, "-o", "out.engine").code == 4


def test_missing_ranges_are_answered_with_flags_that_work(cli):
    model = load_case("convert/resize-antialias-any-size").model
    outcome = cli("convert", model, "-o", "out.engine")
    flags = shlex.split(outcome.err[outcome.err.index("--dim") :])
    assert outcome.code == 2 and len(flags) <= 6
    assert cli("convert", model, "-o", "out.engine", *flags, "--no-verify").code == 0


def test_builder_settings_reach_tensorrt(cli):
    settings = ["--workspace", "1G", "--optimization-level", "1", "--tf32", "--timing-cache", "cache", "--no-verify"]
    for target in ("sm86", "8.9,12.0"):
        assert cli("convert", WRAPS, "-o", f"{target}.engine", *settings, "--target-gpu", target).code == 0
    assert Path("cache").exists() and Path("sm86.engine").read_bytes() != Path("8.9,12.0.engine").read_bytes()


def test_an_abort_in_tensorrt_becomes_a_report(monkeypatch):
    call = child.call
    monkeypatch.setattr(child, "call", lambda function, *_, kind=None: call("os:abort"))
    [blocker] = trtmend.check(parse("(float[3] x) => (float[3] y) { y = Relu(x) }")).blockers
    assert "crashed" in blocker.cause and "signal 6" in blocker.cause


def test_a_network_with_other_outputs_than_the_model_is_refused(monkeypatch):
    build = attempts.attempt

    def lose_an_output(*arguments):
        result = build(*arguments)
        result.outputs.clear()
        return result

    monkeypatch.setattr(attempts, "attempt", lose_an_output)
    assert "the network's outputs" in trtmend.check(WRAPS).error


def test_an_engine_is_fed_and_judged_in_the_types_that_it_binds(cli, engine_computing):
    engine_computing(trtmend.rewrite(DOUBLES, verify=False).model)
    assert "Engine comparison passed" in cli("convert", DOUBLES, "-o", "out.engine", "--require-gpu").out
    assert cli("compare", "model.onnx", "out.engine").code == 0


def test_a_wrong_engine_is_not_written(cli, engine_computing):
    wrong = onnx.ModelProto.FromString(WRAPS.SerializeToString())
    wrong.graph.node[0].op_type = "Add"
    engine_computing(wrong)
    assert cli("convert", WRAPS, "-o", "out.engine", "--save-onnx", "out.onnx").code == 1
    assert not list(Path().glob("out*"))


@pytest.mark.parametrize(("model", "engines"), [(WRAPS, ["trtmend"]), (DOUBLES, ["trtmend", "stock"])])
def test_bench_times_the_stock_engine_too_where_it_builds(model, engines, engine_computing):
    engine_computing(trtmend.rewrite(model, verify=False).model)
    timings = trtmend.bench(model, runs=5).timings
    assert [timing.engine for timing in timings] == engines
    assert all(timing.median_ms <= timing.p99_ms for timing in timings)


def test_every_case_runs_right_on_a_real_engine(cli):
    if reason := backends.why_cannot_run(backends.choose("auto")):
        pytest.skip(reason)
    for case in map(load_case, case_names("convert") + case_names("neighbours")):
        strict = [] if case.expected else ["--require-gpu"]
        assert cli("compare", case.model, *case.arguments, *strict).code == 0, case.name
