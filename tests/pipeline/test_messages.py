import pytest

import trtmend
from support import parse
from trtmend.engine.jobs import BuildResult
from trtmend.pipeline import attempts
from trtmend.pipeline.diagnosis import failure_text

BUILDER = "IBuilder::buildSerializedNetwork: Error Code "
MESSAGES = {
    '(p == 1 || p == 2) && "Only L1 and " "L2 are supported."': "Only L1 and L2 are supported.",
    "Assertion failed: creator && version(creator) == Version::kV3: failed to load it.": "failed to load it.",
    "Internal Error: MyelinCheckException: operand.h:454: CHECK(is_tensor()) failed. ": (
        "its internal check `is_tensor()` fails"
    ),
    f"{BUILDER}1: Myelin ([graph.h:12: attach] MyelinCheckException: ops.cpp:59: CHECK(op->ok()) failed. No kernel."
    "  (See https://example.com/page for more.) In compileGraph at /_src/codeGenerator.cpp:2012)": "No kernel.",
    f"{BUILDER}4: API Usage Error (Profile 0 (the first) is wrong. In validate at /_src/network.cpp:4081)": (
        "Profile 0 (the first) is wrong."
    ),
    "Invalid Node - y\nITensor::getDimensions: Error Code 3: API Usage Error (Shapes differ In f at /_src/a.cpp:1)"
    "\n[checkMacros.cpp::catchCudaError::250] Error Code 1: Cuda Runtime (cudaError 35)": "Shapes differ",
    "false": "it gives no reason",
}


@pytest.mark.parametrize("message", MESSAGES, ids=MESSAGES.values())
def test_only_the_words_for_people_stay(message):
    assert failure_text(BuildResult(errors=[message])) == MESSAGES[message]


def test_an_operator_that_the_parser_lacks_is_named():
    assert failure_text(BuildResult(parse_errors=[("", "Det", "false")])) == "its parser has no Det"


def test_save_repro_is_advised_only_when_it_was_not_given(monkeypatch, tmp_path):
    monkeypatch.setattr(attempts, "attempt", lambda *_: BuildResult(errors=["no"]))
    model = parse("(float[3] x) => (float[3] y) { y = Relu(x) }")
    assert "--save-repro" in trtmend.check(model).error
    given = trtmend.check(model, save_repro=tmp_path / "small.onnx")
    assert "--save-repro" not in given.error and "small.onnx" in given.error and (tmp_path / "small.onnx").exists()
