"""The real detectors and voices, on feeds that random ones do not reach. `make test` leaves these out."""

import numpy as np
import pytest

import trtmend
from support import ranges
from trtmend_models.cases import load_real, real_path
from trtmend_models.matching import assert_outputs_match
from trtmend_models.running import run, run_each

pytestmark = pytest.mark.real_models

# "The birch canoe slid on the smooth planks.", by the phoneme_id_map of the voice's JSON file.
PHONEMES = [
    41, 59, 3, 15, 120, 62, 122, 32, 96, 3, 23, 59, 26, 120, 33, 122, 3, 31, 24, 120, 74, 17, 3, 54, 26, 41, 59, 3, 31,
    25, 120, 33, 122, 41, 3, 28, 24, 120, 39, 44, 23, 31, 10,
]  # fmt: skip
PAUSE, START, END = 0, 1, 2
SAMPLE_RATE = 22050


def original_and_rewritten(name):
    if not real_path(name).exists():
        pytest.skip(f"run scripts/get_models.py {name}")
    case = load_real(name)
    spans = {tensor: [shapes[point] for point in ("min", "opt", "max")] for tensor, shapes in case.shapes.items()}
    return case, trtmend.rewrite(case.model, verify=False, max_length=2048, **ranges(**spans)).model


def test_piper_speaks_a_sentence_alike_and_shows_when_it_is_too_long():
    case, rewritten = original_and_rewritten("piper_ljspeech")
    numbers = [*(number for phoneme in (START, *PHONEMES) for number in (phoneme, PAUSE)), END]
    feed = {"input": [numbers], "input_lengths": [len(numbers)], "scales": [0, 1, 0]}
    [expected], [actual] = run(case.model, feed), run(rewritten, feed)
    assert 1.5 < expected.size / SAMPLE_RATE < 4 and np.abs(expected).max() > 0.1
    np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)
    assert np.isnan(run(rewritten, feed | {"scales": [0, 20, 0]})[0]).all()


@pytest.mark.parametrize("name", ["yolo_nms", "ssdlite_ts"])
def test_detector_agrees_on_many_detections_on_ties_and_on_none(name):
    case, rewritten = original_and_rewritten(name)
    [image] = case.feeds[0].values()
    feeds = [{"x": x} for x in (image, np.zeros_like(image), np.full_like(image, np.nan))]
    expected = run_each(case.model, feeds)
    for wanted, found in zip(expected, run_each(rewritten, feeds), strict=True):
        assert_outputs_match(case, wanted, found)
    assert expected[0][0].any() and not expected[2][0].any()


def test_faster_rcnn_agrees_on_many_detections_and_on_ties():
    """Without a proposal, the original fails."""
    case, rewritten = original_and_rewritten("fasterrcnn_ts")
    [image] = case.feeds[0].values()
    for x in (image, np.zeros_like(image)):
        assert_outputs_match(case, run(case.model, {"x": x}), run(rewritten, {"x": x}))
