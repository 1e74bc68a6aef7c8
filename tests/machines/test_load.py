"""`trtmend.load`, in this process, on a pretended GPU."""

import json
import re
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import polygraphy.cuda.cuda
import pretend
import pretend_cuda
import pretend_tensorrt
import pytest

import trtmend
from support import parse
from trtmend.engine import runner, timing
from trtmend.engine.session import Session
from trtmend.targets import Target
from trtmend_models.cases import ROOT

pytest.importorskip("tensorrt_rtx")
ADD = "(float[N] x, float[N] b) => (float[N] y) { y = Add(x, b) }"
CACHES = """(float[1,1,4,1] k, float[1,1,4,1] v, float[1,1,1,1] row, int64[1] at)
    => (float[1,1,4,1] next_k, float[1,1,4,1] next_v) {
    next_k = TensorScatter(k, row, at)
    negated = Neg(row)
    next_v = TensorScatter(v, negated, at)
}"""


@pytest.fixture(scope="module", autouse=True)
def here(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        machine = pretend.Machine(str(tmp_path_factory.mktemp("machine")))
        machine.enter(patch)
        pretend.install(machine, patch.setattr)
        patch.setattr(polygraphy.cuda.cuda, "G_CUDA", None)
        yield machine
    runner.cuda_runtime.cache_clear()


def loaded(text, opset=19, **options):
    return trtmend.load(trtmend.convert(parse(text, opset), verify=False, backend="rtx", **options).engine)


def test_sizes_vary_and_each_result_is_the_callers_own():
    with loaded(ADD, dims={"N": (0, 2, 4)}) as engine:
        results = [engine(x=np.arange(n, dtype=np.float32), b=np.ones(2 * n)[::2])["y"] for n in (2, 4, 0, 1)]
        assert engine({"x": [1], "b": [2.5]})["y"].tolist() == [3.5]
    assert [result.tolist() for result in results] == [[1, 2], [1, 2, 3, 4], [], [1]]
    assert [(bound.name, bound.dtype, bound.shape) for bound in engine.outputs] == [("y", "float32", (-1,))]


def test_closing_frees_the_gpu():
    before = set(pretend_cuda.blocks)
    with loaded(ADD, dims={"N": 2}) as engine:
        engine(x=[1, 2], b=[3, 4])
        assert set(pretend_cuda.blocks) > before
    assert set(pretend_cuda.blocks) == before
    with pytest.raises(trtmend.UsageError, match="closed"):
        engine(x=[1, 2], b=[3, 4])


@pytest.mark.parametrize(
    ("feed", "words"),
    [
        ({"x": [1] * 5, "b": [1] * 5}, r"shape \[5\] of input 'x' is outside the range \[1\] to \[4\]"),
        ({"x": [[1]], "b": [1]}, r"input 'x' has the shape \[-1\], not \[1, 1\]"),
        ({"x": [1]}, "input 'b' is missing"),
        ({"x": [1], "b": [1], "c": [1]}, "no input 'c'"),
        ({"x": ["1"], "b": [1]}, "input 'x' must hold real numbers"),
        ({"x": [1, 2], "b": [1, 2, 3]}, "failed on these inputs: Shape Error"),
    ],
)
def test_a_wrong_input_is_named_and_the_engine_goes_on(feed, words):
    with loaded(ADD, dims={"N": (1, 2, 4)}) as engine:
        with pytest.raises(trtmend.UsageError, match=words):
            engine(feed)
        assert engine(x=[1], b=[2])["y"].tolist() == [3]


def test_changed_types_go_in_and_come_out_as_in_the_model():
    text = "(double[2] x, int16[2] k) => (double[2] y, int16[2] m) { y = Mul(x, x) m = Add(k, k) }"
    with loaded(text) as engine:
        outputs = engine(x=np.float64([2, 3]), k=np.int16([-4, 5]))
        with pytest.raises(trtmend.UsageError, match="values of input 'k' do not fit"):
            engine(x=[2, 3], k=[0.5, 1])
    assert {name: (array.dtype, array.tolist()) for name, array in outputs.items()} == {
        "y": (np.float64, [4, 9]),
        "m": (np.int16, [-8, 10]),
    }


def test_bfloat16_scalars_and_an_input_that_is_returned():
    with loaded("(bfloat16 x, bool[1] f) => (bfloat16 y, bool[1] f) { y = Add(x, x) }") as engine:
        outputs = engine(x=ml_dtypes.bfloat16(1.5), f=[True])
    assert (outputs["y"].dtype, outputs["y"].tolist(), outputs["f"].tolist()) == (ml_dtypes.bfloat16, 3, [True])


def test_an_input_that_holds_sizes_stays_on_the_host_and_in_its_range(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", pretend_cuda.cupy)
    text = "(float[1] x, int64[1] size) => (float[?] y) { y = Expand(x, size) }"
    with loaded(text, shape_values={"size": ([1], [2], [4])}) as engine:
        assert engine(x=[7], size=[3])["y"].tolist() == [7, 7, 7]
        assert engine(x=[7], size=pretend_cuda.cupy.asarray(np.int64([2])))["y"].tolist() == [7, 7]
        with pytest.raises(trtmend.UsageError, match=r"value \[5\] of input 'size' is outside"):
            engine(x=[7], size=[5])


@pytest.mark.parametrize(
    ("shapes", "words"),
    [({"x": [-2]}, "outside the range"), ({"x": [2**50]}, "outside the range"), ({"n": [1, 2]}, "has the shape")],
)
def test_bench_makes_inputs_only_within_the_profile(shapes, words):
    model = parse("""(float[N] x, int64 n) => (int64[?] y, float[N] z) <int64 one = {1}> {
        y = Range(one, n, one)
        z = Relu(x)
    }""")
    ranges = {"dims": {"N": (1, 2, 4)}, "shape_values": {"n": (2, 3, 4)}}
    session = Session(Target.named("rtx"), trtmend.convert(model, verify=False, backend="rtx", **ranges).engine, "it")
    assert session.run(timing.typical_feed(session, 0, {}))["y"].tolist() == [1, 2]
    with pytest.raises(trtmend.UsageError, match=words):
        timing.typical_feed(session, 0, shapes)
    session.close()


def test_a_size_computed_from_data():
    with loaded("(float[4] x) => (int64[1,?] y) { y = NonZero(x) }") as engine:
        assert [engine(x=x)["y"].tolist() for x in ([0, 1, 0, 2], [0] * 4, [1] * 4)] == [[[1, 3]], [[]], [[0, 1, 2, 3]]]


def test_a_padded_output_comes_back_with_the_rows_that_count():
    with loaded("(float[4] x) => (int64[1,?] y) { y = NonZero(x) }", pad_outputs=True) as engine:
        assert [bound.shape for bound in engine.outputs] == [(1, 4), (1,)]
        assert {name: y.tolist() for name, y in engine(x=np.array([0, 2, 0, 3], np.float32)).items()} == {"y": [[1, 3]]}


def test_with_a_gpu_the_plan_comes_from_the_inspector():
    cost = trtmend.convert(parse(ADD), dims={"N": 4}, verify=False).cost
    assert cost.launches == pretend_tensorrt.INSPECTED_STEPS


def test_the_profile_with_the_nearest_opt_is_picked(here):
    profiles = [{"dims": {"N": (1, 16, 32)}}, {"dims": {"N": (1, 1, 2)}}]
    with loaded(ADD, profiles=profiles) as engine:
        for length in (16, 1, 3, 2):
            assert engine(x=np.ones(length), b=np.ones(length))["y"].tolist() == [2] * length
        with pytest.raises(trtmend.UsageError, match=r"no profile fits: in 0, .* input 'x'"):
            engine(x=np.ones(33), b=np.ones(33))
    assert [run["profile"] for run in here.events("run")[-4:]] == [0, 1, 0, 1]


def test_arrays_on_the_gpu_are_not_copied_unless_tensorrt_cannot_take_them(here, monkeypatch):
    cupy = pretend_cuda.cupy
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    x = cupy.asarray(np.float32([1, 2, 3, 4]))
    with loaded(ADD, dims={"N": (0, 2, 4)}) as engine:
        y = engine(x=x, b=np.ones(4))["y"]
        assert isinstance(y, cupy.ndarray) and here.events("run")[-1]["addresses"]["x"] == x.data.ptr
        assert engine(x=y, b=y)["y"].tolist() == [4, 6, 8, 10] and y.tolist() == [2, 3, 4, 5]
        assert engine(x=x[1:3], b=x[::2])["y"].tolist() == [3, 6]
        assert engine(x=x[:0], b=cupy.asarray(np.float64([])))["y"].tolist() == []
        x.device.id = 1
        with pytest.raises(trtmend.UsageError, match="input 'x' is on GPU 1"):
            engine(x=x, b=y)


@pytest.mark.parametrize("library", ["numpy", "cupy", "torch"])
def test_a_cache_that_the_engine_updates_in_place_comes_back_as_a_new_array(library, here, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", pretend_cuda.cupy)
    asarray = pytest.importorskip(library).asarray
    empty, row = asarray(np.zeros((1, 1, 4, 1), np.float32)), asarray(np.full((1, 1, 1, 1), 7, np.float32))
    with loaded(CACHES, opset=24) as engine:
        first = engine(k=empty, v=empty, row=row, at=[0])
        second = engine(k=first["next_k"], v=first["next_v"], row=row, at=[2])
    addresses = here.events("run")[-1]["addresses"]
    assert (addresses["next_k"], addresses["next_v"]) == (addresses["k"], addresses["v"])
    arrays = [empty, *first.values(), *second.values()]
    assert {(type(array), tuple(array.shape)) for array in arrays} == {(type(empty), (1, 1, 4, 1))}
    expected = [[0, 0, 0, 0], [7, 0, 0, 0], [-7, 0, 0, 0], [7, 0, 7, 0], [-7, 0, -7, 0]]
    assert [np.ravel(array.tolist()).tolist() for array in arrays] == expected
    if library == "cupy":  # what the engine only reads is still not copied
        assert addresses["row"] == row.data.ptr


def test_an_engine_that_updates_a_cache_in_place_is_timed_and_leaves_the_feed_alone(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", pretend_cuda.cupy)
    session = Session(Target.named("rtx"), trtmend.convert(parse(CACHES, 24), verify=False, backend="rtx").engine, "it")
    feed = timing.typical_feed(session, 0, {})
    on_gpu = {name: pretend_cuda.cupy.asarray(array) for name, array in feed.items()}
    for given in (feed, on_gpu):
        assert timing.seconds_of_runs(session, given, 2) == [pretend_cuda.RUN_MILLISECONDS / 1000] * 2
    session.close()
    assert all(on_gpu[name].tolist() == feed[name].tolist() for name in feed)


def test_a_manifest_picks_the_engine_by_the_flag(tmp_path):
    model = parse("(float[2] x, bool f) => (float[2] y) { n = Neg(x) y = Where(f, x, n) }")
    trtmend.convert(model, tmp_path / "m.engine", split_on="f", verify=False, backend="rtx")
    for name in ("m.manifest.json", "m.engine"):
        with trtmend.load(tmp_path / name) as engine:
            assert [engine(x=[1, 2], f=flag)["y"].tolist() for flag in (True, np.array(False))] == [[1, 2], [-1, -2]]
            with pytest.raises(trtmend.UsageError, match="input 'f' is missing"):
                engine(x=[1, 2])


def test_a_released_manifest_loads_and_is_timed(tmp_path):
    released = ROOT / "tests" / "released" / "4dc12a0"
    manifest = shutil.copy(released / "engines.manifest.json", tmp_path)
    for rate in (8000, 16000):  # an engine is bound to its TensorRT, so these are built from the released models
        trtmend.convert(released / f"split.{rate}.onnx", tmp_path / f"engines.{rate}.engine", verify=False)
    with trtmend.load(manifest, backend="rtx") as engine:
        assert engine({"x": [1, -2], "rate": 8000})["y"].tolist() == [1, 0]
        assert engine(x=[1, -2], rate=16000)["y"].tolist() == [-1, 2]
        assert [bound.name for bound in (*engine.inputs, *engine.outputs)] == ["x", "y"]
    [timed] = trtmend.bench(tmp_path / "engines.8000.engine", runs=2).to_dict()["timings"]
    assert set(json.loads((released / "surface.json").read_text())["timing"].split()) <= timed.keys()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.engine", "text", "cannot load 'a.engine'"),
        ("a.json", "[]", "not a manifest"),
        ("a.json", json.dumps({"format": "trtmend-split", "version": 2, "variants": [0]}), "newer trtmend"),
    ],
)
def test_a_file_that_is_no_engine(tmp_path, name, content, words):
    (tmp_path / name).write_text(content)
    with pytest.raises(trtmend.UsageError, match=words):
        trtmend.load(tmp_path / name, backend="rtx")


def test_the_manuals_examples_that_need_a_gpu(tmp_path, monkeypatch, here):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "cupy", pretend_cuda.cupy)
    dims = {"batch": (1, 1, 4), "height": (16, 64, 128), "width": (16, 64, 128)}
    trtmend.convert(ROOT / "models/preprocess.onnxtxt", "model.engine", dims=dims, verify=False, backend="rtx")
    before = len(here.events("run"))
    for example in re.findall(r"```py\n(.*?)```", (ROOT / "docs/engines.md").read_text(), re.DOTALL):
        exec(example, {})
    assert len(here.events("run")) == before + 2


def test_pytorch_tensors_give_pytorch_tensors():
    torch = pytest.importorskip("torch")
    with loaded("(bfloat16[N,2] x) => (bfloat16[N,2] y) { y = Add(x, x) }", dims={"N": (0, 2, 4)}) as engine:
        y = engine(x=torch.tensor([[1.0, 2], [3, 4]], requires_grad=True).T)["y"]
        assert (y.dtype, y.tolist()) == (torch.bfloat16, [[2, 6], [4, 8]])
        assert engine(x=y[:0])["y"].shape == (0, 2)


def test_loading_imports_neither_onnx_runtime_nor_the_rewriter():
    script = "import sys, trtmend, polygraphy.backend.trt; trtmend.load; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "trtmend.engine.session" in modules
    assert [name for name in modules if name.startswith(("onnx", "trtmend.rules", "trtmend.rewriting"))] == []
