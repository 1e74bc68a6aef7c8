"""What the pretended machines of tests/machines cannot show. `make gpu` runs these, and every case."""

from pathlib import Path

import numpy as np
import pytest

import trtmend
from support import parse
from trtmend.engine import backends

ADD = parse("(float[N] x, double[1] b) => (float[N] y, double[1] c) { y = Add(x, x) c = Mul(b, b) }")
PROFILES = [{"dims": {"N": (4, 64, 128)}}, {"dims": {"N": (0, 1, 3)}}]


@pytest.fixture(scope="module")
def engine_file(tmp_path_factory):
    if reason := backends.why_cannot_run(backends.choose("auto")):
        pytest.skip(reason)
    path = tmp_path_factory.mktemp("gpu") / "add.engine"
    trtmend.convert(ADD, path, profiles=PROFILES, require_gpu=True)
    return path


def test_numpy_arrays_in_each_profile(engine_file):
    with trtmend.load(engine_file) as engine:
        for length in (64, 1, 128, 0, 3):
            outputs = engine(x=np.arange(length, dtype=np.float32), b=[3.0])
            assert outputs["y"].tolist() == list(range(0, 2 * length, 2))
            assert (outputs["c"].dtype, outputs["c"].tolist()) == (np.float64, [9])


def test_pytorch_tensors_on_a_side_stream(engine_file):
    torch = pytest.importorskip("torch")
    with trtmend.load(engine_file) as engine, torch.cuda.stream(torch.cuda.Stream()):
        x = torch.arange(9.0, device="cuda")[1:]
        y = engine(x=engine(x=x, b=[3.0])["y"], b=[3.0])["y"]
        assert y.is_cuda and y.tolist() == (4 * x).tolist()


def test_cupy_arrays(engine_file):
    cupy = pytest.importorskip("cupy")
    with trtmend.load(engine_file) as engine:
        y = engine(x=cupy.arange(8, dtype="float32"), b=[3.0])["y"]
    assert isinstance(y, cupy.ndarray) and y.tolist() == list(range(0, 16, 2))


@pytest.mark.usefixtures("engine_file")  # which skips without a GPU
def test_a_cache_on_the_gpu_is_left_unchanged():
    torch = pytest.importorskip("torch")
    text = """(float[1,1,4,8] cache, float[1,1,1,8] row, int64[1] at) => (float[1,1,4,8] y) {
        y = TensorScatter(cache, row, at)
    }"""
    cache = torch.zeros(1, 1, 4, 8, device="cuda")
    with trtmend.load(trtmend.convert(parse(text, 24), verify=False).engine) as engine:
        y = engine(cache=cache, row=torch.ones(1, 1, 1, 8, device="cuda"), at=[2])["y"]
    assert y.is_cuda and y[0, 0, :, 0].tolist() == [0, 0, 1, 0] and not cache.any()


def test_run_and_bench(engine_file, cli):
    np.savez("in.npz", x=np.float32([1, 2]), b=[3.0])
    assert cli("run", engine_file, "--inputs", "in.npz", "-o", "out.npz").code == 0
    assert np.load(Path("out.npz"))["y"].tolist() == [2, 4]
    assert [timing.median_ms > 0 for timing in trtmend.bench(engine_file, runs=5).timings] == [True, True]
