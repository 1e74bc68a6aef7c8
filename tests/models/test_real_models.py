"""These skip unless `scripts/get_models.py` has fetched the model. `make test` leaves them out."""

import json

import numpy as np
import onnx
import pytest

from trtmend_models.cases import REAL_MODELS, ROOT, load_real, real_path
from trtmend_models.judging import judge
from trtmend_models.running import onnxruntime_session, run
from trtmend_models.stock_build import stock_builds

pytestmark = pytest.mark.real_models


def real(name):
    if not real_path(name).exists():
        pytest.skip(f"run scripts/get_models.py {name}")
    return load_real(name)


def rewritten(cli, case, *flags):
    assert cli("rewrite", REAL_MODELS / f"{case.name}.onnx", "-o", "out.onnx", *case.arguments, *flags).code == 0
    return None if flags else onnx.load("out.onnx")


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "models" / "real").glob("*.json")))
def test_model_converts(name):
    judge(real(name))


def voice(rate, seconds):
    """A buzz shaped into a vowel, with a moving pitch, in bursts with noise between them."""
    time = np.arange(rate * seconds) / rate
    pitch = 120 + 25 * np.sin(2 * np.pi * 2.3 * time)
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    formants = (550 + 200 * np.sin(2 * np.pi * 4 * time), 1400 + 400 * np.cos(2 * np.pi * 3 * time), 2500)
    vowel = sum(
        np.sin(k * phase) / k / (1 + ((k * pitch - centre) / 90) ** 2) for k in range(1, 26) for centre in formants
    )
    noise = np.random.default_rng(0).normal(0, 0.003, time.size)
    return (vowel * (time % 2 < 1.2) + noise).astype(np.float32)


@pytest.mark.parametrize(("rate", "chunk", "context"), [(16000, 512, 64), (8000, 256, 32)])
def test_silero_streams_the_same_probabilities(cli, rate, chunk, context):
    case, audio = real("silero_vad"), voice(rate, 8)
    traces = []
    for session in map(onnxruntime_session, (case.model, rewritten(cli, case))):
        state, trace = np.zeros((2, 1, 128), np.float32), []
        for start in range(context, audio.size - chunk, chunk):
            window = audio[None, start - context : start + chunk]
            probability, state = session.run(None, {"input": window, "state": state, "sr": np.array(rate)})
            trace.append(probability.item())
        traces.append(trace)
    assert min(traces[0]) < 0.1 and max(traces[0]) > 0.5
    assert traces[0] == traces[1]


def test_whisper_splits_into_two_models_that_build(cli, tmp_path):
    case = real("whisper_tiny_merged")
    rewritten(cli, case, "--split-on", "use_cache_branch")
    for variant in json.loads((tmp_path / "out.manifest.json").read_text())["variants"]:
        model = onnx.load(variant["file"])
        assert stock_builds(model, case.shapes)
        [feed, *_] = [feed for feed in case.feeds if feed["use_cache_branch"].item() == variant["value"]]
        for expected, actual in zip(run(case.model, feed), run(model, feed), strict=True):
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", ["aa_u8_resnet18_dyn", "aa_f32_resnet18_dyn"])
def test_a_half_pixel_shift_shows_through_a_whole_network(name, cli):
    case, shifted = real(name), real(name).model
    resize = next(node for node in shifted.graph.node if node.op_type == "Resize")
    next(entry for entry in resize.attribute if entry.name == "coordinate_transformation_mode").s = b"asymmetric"
    assert cli("compare", case.model, shifted, *case.arguments).code == 1
