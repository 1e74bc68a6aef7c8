"""The judge in trtmend_models must fail what is wrong, or the cases show nothing."""

import numpy as np
import onnx.parser
import pytest

from trtmend_models.cases import Case, case_names, load_case
from trtmend_models.matching import assert_outputs_match, assert_weights_as_asked
from trtmend_models.node_tests import operator_of, standard_cases
from trtmend_models.running import outputs_of
from trtmend_models.stock_build import stock_refusal

WAVE = np.sin(np.arange(4096) / 5)


def model_of(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> g {text}')


@pytest.mark.parametrize(
    ("keys", "wanted", "right", "wrong"),
    [
        ({}, [1.0, np.nan], [1.001, np.nan], [1.002, np.nan]),
        ({}, [2**60], [2**60], [2**60 + 1]),
        ({}, [1], [1], [[1]]),
        ({"off_by_one": True}, np.uint8([0, 9]), np.uint8([1, 8]), np.uint8([255, 9])),
        ({"cosine": 0.75}, [1, 2, 3, 4], [1, 2, 3, 0], [1, 2, 0, 0]),
        ({"cosine": 0.99}, WAVE, WAVE + 0.05, WAVE * np.nan),
        ({"cosine": 0.99, "by_spectrum": True}, WAVE, -WAVE, WAVE**3 - WAVE),
    ],
)
def test_each_measure_tells_right_from_wrong(keys, wanted, right, wrong):
    case = Case("case", onnx.ModelProto(), [], **keys)
    assert_outputs_match(case, [wanted], [right])
    with pytest.raises(AssertionError):
        assert_outputs_match(case, [wanted], [wrong])


def test_weights_must_shrink_as_asked():
    single = model_of("() => (float[4] y) <float[4] w = {1,2,3,4}> { y = Identity(w) }")
    small = model_of("() => (int8[4] y) <int8[4] w = {1,2,3,4}> { y = Identity(w) }")
    assert_weights_as_asked(Case("case", single, [], half_share=0.5, max_growth=1), small)
    with pytest.raises(AssertionError, match="left float32"):
        assert_weights_as_asked(Case("case", single, [], half_share=0.5), single)
    with pytest.raises(AssertionError, match="grew"):
        assert_weights_as_asked(Case("case", small, [], max_growth=1), single)


@pytest.mark.parametrize("name", [name for name in case_names("gate") if name != "gate/random-operator"])
def test_the_feeds_show_the_fault_of_each_candidate(name):
    case = load_case(name)
    (original, *_), (faulty, *_) = outputs_of(case, case.model), outputs_of(case, case.candidate)
    assert not all(map(np.array_equal, original, faulty))


def test_stock_builds_go_on_after_a_refusal_and_a_crash():
    assert "3840" in stock_refusal(load_case("operators/topk-4000-proposals").model, {})
    assert "ended its process" in stock_refusal(load_case("optimised/microsoft-multi-head-attention").model, {})
    assert stock_refusal(model_of("(float[4] x) => (float[4] y) { y = Relu(x) }"), {}) is None


def test_standard_cases_have_one_input_at_most():
    inputs = {
        operator_of(case.model): len(case.model.graph.input) for case in standard_cases({"Range", "Scan", "TopK"})
    }
    assert inputs == {"Range": 0, "Scan": 1, "TopK": 1}
