import re
import signal
import tempfile
from dataclasses import dataclass

import onnx
import onnxruntime
import pytest

from trtmend.cli import main

_NEED_CURRENT_ONNXRUNTIME = (
    r"test_nearest_(picks|draws)|test_random_resize|downsample_scales_\w+_align_corners|outputs\[stft_by_frames"
    r"|uint32-M(in|ax)|uint64-(Div|Mod)"
)


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=1, help="Run this many times as many seeds in the property tests.")


def pytest_collection_modifyitems(items):
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32):  # Python 3.10 gets no newer one
        for item in items:
            if re.search(_NEED_CURRENT_ONNXRUNTIME, item.name):
                item.add_marker(pytest.mark.skip(reason="ONNX Runtime computes this otherwise before 1.32"))


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("seeds"):
        metafunc.parametrize("seed", range(marker.args[0] * metafunc.config.getoption("seeds")))


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder. A model among the words is saved there first."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path.parent))
    handler = signal.getsignal(signal.SIGTERM)

    def call(*words):
        names = iter(("model.onnx", "candidate.onnx"))
        arguments = []
        for word in words:
            arguments.append(next(names) if isinstance(word, onnx.ModelProto) else str(word))
            if isinstance(word, onnx.ModelProto):
                onnx.save(word, arguments[-1])
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        return Outcome(stop.value.code, *capfd.readouterr())

    yield call
    signal.signal(signal.SIGTERM, handler)
