"""These skip unless `scripts/get_models.py` has fetched the model. `make test` leaves them out."""

import numpy as np
import pytest

import trtmend
from trtmend.engine.network import ParsedNetwork
from trtmend_models.cases import load_real, real_path
from trtmend_models.running import run_each

pytestmark = pytest.mark.real_models

# With their tokens in MiniLM's vocabulary.
SENTENCES = {
    "A man is eating food.": [1037, 2158, 2003, 5983, 2833, 1012],
    "A man is eating a piece of bread.": [1037, 2158, 2003, 5983, 1037, 3538, 1997, 7852, 1012],
    "A man is riding a horse.": [1037, 2158, 2003, 5559, 1037, 3586, 1012],
    "A woman is playing the violin.": [1037, 2450, 2003, 2652, 1996, 6710, 1012],
    "The train leaves at nine.": [1996, 3345, 3727, 2012, 3157, 1012],
    "When does the train depart?": [2043, 2515, 1996, 3345, 18280, 1029],
    "Stock prices fell sharply today.": [4518, 7597, 3062, 9249, 2651, 1012],
}
FIRST_TOKEN, LAST_TOKEN = 101, 102


def rewritten(name, target):
    if not real_path(name).exists():
        pytest.skip(f"run scripts/get_models.py {name}")
    case = load_real(name)
    shapes = {f"{point}_shapes": {key: s[point] for key, s in case.shapes.items()} for point in ("min", "opt", "max")}
    return case, trtmend.rewrite(case.path, target, verify=False, **shapes)


def feed_of(tokens):
    ids = np.array([[FIRST_TOKEN, *tokens, LAST_TOKEN]])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def ranking(states):
    """For each sentence, all of them from the most alike to the least."""
    embeddings = np.array([tokens[0].mean(0) for [tokens] in states])
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    return np.argsort(-embeddings @ embeddings.T)


@pytest.mark.parametrize("name", ["minilm_quantized", "minilm_q4"])
def test_minilm_ranks_sentences_as_its_original_does(name, tmp_path):
    case, report = rewritten(name, tmp_path / "out.onnx")
    feeds = [feed_of(tokens) for tokens in SENTENCES.values()]
    expected = ranking(run_each(case.model, feeds))
    assert (expected[0, 1], expected[4, 1]) == (1, 5)
    np.testing.assert_array_equal(ranking(run_each(report.model, feeds)), expected)
    with ParsedNetwork(tmp_path / "out.onnx", "rtx") as network:
        parsed = ranking([list(network.run(feed).values()) for feed in feeds])
    np.testing.assert_array_equal(parsed, expected)


@pytest.mark.parametrize("name", ["resnet18_qdq", "resnet18_qop"])
def test_resnet_keeps_integer_form(name, tmp_path):
    assert rewritten(name, tmp_path / "out.onnx")[1].integer_share >= 0.95
