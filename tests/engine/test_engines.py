"""Building, with the real TensorRT-RTX. tests/machines has what depends on the machine."""

import shlex
from pathlib import Path

import pytest

import trtmend
from support import parse
from trtmend.engine import child
from trtmend.engine.drivers import ProductDriver
from trtmend.pipeline import attempts
from trtmend_models.cases import load_case

WRAPS = load_case("convert/mul-uint8-wraps").model


def test_without_a_gpu_convert_builds_and_says_what_it_did_not_do(cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    outcome = cli("convert", WRAPS, "-o", "out.engine", "--backend", "rtx")
    assert outcome.code == 0 and "needs a GPU" in outcome.out and "tensorrt_rtx" in outcome.out
    assert Path("out.engine").stat().st_size > 0
    for words in ("compare model.onnx --require-gpu", "compare model.onnx model.onnx --require-gpu"):
        assert cli(*words.split()).code == 4
    assert cli("convert", "model.onnx", "-o", "other.engine", "--target-gpu", "current").code == 4
    assert not Path("other.engine").exists()


def test_without_tensorrt_rewrite_works_and_convert_exits_4(cli, monkeypatch):
    monkeypatch.setattr(ProductDriver, "installation", staticmethod(lambda: None))
    assert "Engine build not run" in cli("rewrite", WRAPS, "-o", "out.onnx").out
    assert cli("convert", WRAPS, "-o", "out.engine").code == 4


def test_missing_ranges_are_answered_with_flags_that_work(cli):
    model = load_case("convert/resize-antialias-any-size").model
    outcome = cli("convert", model, "-o", "out.engine")
    flags = shlex.split(outcome.err[outcome.err.index("--dim") :])
    assert outcome.code == 2 and len(flags) <= 6
    assert cli("convert", model, "-o", "out.engine", *flags, "--no-verify").code == 0


def test_the_report_lists_the_bindings_with_every_profile():
    model = parse("""(float[N] x, int64[1] size, int16[2] k) => (float[?] y, int16[2] m) {
        total = ReduceSum(x)
        y = Expand(total, size)
        m = Add(k, k)
    }""")
    profiles = [{"dims": {"N": (1, 2, 4)}}, {"dims": {"N": 8}}]
    sizes = {"size": ([1], [2], [3])}
    report = trtmend.convert(
        model, profiles=profiles, shape_values=sizes, verify=False, backend="rtx", target_gpus=["8.6"]
    )
    x, size, k = report.bindings.inputs
    assert (x.dtype, x.shape) == ("float32", (-1,))
    assert x.profiles == ({"min": [1], "opt": [2], "max": [4]}, {"min": [8], "opt": [8], "max": [8]})
    assert size.holds_sizes and size.profiles == ({"min": [1], "opt": [2], "max": [3]},) * 2
    assert (k.dtype, k.shape, k.profiles) == ("int32", (2,), ())
    assert [(bound.name, bound.shape) for bound in report.bindings.outputs] == [("y", (-1,)), ("m", (2,))]
    assert report.bindings.target_gpus == ("sm86",)


def test_an_unknown_target_is_answered_with_the_known_ones():
    with pytest.raises(trtmend.UsageError, match=r"unknown target GPU 'sm90'; choose from .*sm89"):
        trtmend.convert(WRAPS, backend="rtx", target_gpus=["sm90"])


def test_an_abort_in_tensorrt_becomes_a_report(monkeypatch):
    call = child.call
    monkeypatch.setattr(
        child,
        "call",
        lambda function, *given, **more: (
            call("os:abort") if function.endswith(":build") else call(function, *given, **more)
        ),
    )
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
