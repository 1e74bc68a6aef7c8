import numpy as np
import onnx
import pytest

import trtmend
from cases import CASES, load_case, run
from support import floats, mended, parse
from trtmend.model.files import Model
from trtmend.rules.precision import simulated

LOW_TYPES = {"float16": onnx.TensorProto.FLOAT16, "bfloat16": onnx.TensorProto.BFLOAT16}
NETWORK = parse("""(float[1,1,1,W] x) => (float[1,1,1,?] y) <float[4] s = {1,1,1,1.7}, float[1,1,1,1] w = {0.7}> {
    r = Resize<mode="linear">(x, , s) y = Conv(r, w) }""")


@pytest.mark.parametrize("precision", LOW_TYPES)
def test_weights_are_lowered_while_the_interface_and_coordinates_are_not(precision):
    report = mended(NETWORK, precision=precision, dims={"W": (2, 64, 4000)})
    graph = report.model.graph
    assert (list(graph.input), list(graph.output)) == (list(NETWORK.graph.input), list(NETWORK.graph.output))
    assert next(tensor.data_type for tensor in graph.initializer if tensor.name == "w") == LOW_TYPES[precision]
    assert report.onnx_comparison.outputs[0].max_abs_error > 1e-4
    # A coordinate near 4000 would be off by whole pixels in either type, and the error then near 1.
    feed = {"x": floats(1, 1, 1, 4000)}
    assert np.abs(run(simulated(Model(report.model)).proto, feed)[0] - run(NETWORK, feed)[0]).max() < 0.03
    assert trtmend.compare(NETWORK, report.model, dims={"W": (2, 64, 4000)})


@pytest.mark.parametrize("precision", LOW_TYPES)
@pytest.mark.parametrize(
    "name", ["if-lstm-in-branch", "if-resize-by-orientation", "resize-crop-and-resize", "mul-uint8-wraps"]
)
def test_cases_convert_at_low_precision(name, precision, cli):
    case = load_case(f"convert/{name}")
    flag = {"float16": "--fp16", "bfloat16": "--bf16"}[precision]
    assert cli("convert", case.model, "-o", "out.engine", "--save-onnx", "out.onnx", flag, *case.arguments).code == 0
    onnx.checker.check_model("out.onnx", full_check=True)


def test_overflow_in_float16_fails_the_gate():
    with pytest.raises(trtmend.MismatchError):
        trtmend.rewrite(load_case("convert/mul-add-fused-cancellation").model, precision="float16")


def test_an_operator_that_tensorrt_lacks_in_bfloat16_stays_in_float32():
    body = "h = HardSwish(x) y = ConvTranspose(h, w)"
    assert mended(
        parse(f"(float[1,1,4,4] x) => (float[1,1,4,4] y) <float[1,1,1,1] w = {{2}}> {{ {body} }}"), precision="bfloat16"
    )


def test_the_flag_selects_the_tolerance_for_a_candidate_made_elsewhere():
    candidate = trtmend.rewrite(NETWORK, precision="float16", verify=False).model
    del candidate.metadata_props[:]
    assert trtmend.compare(NETWORK, candidate, precision="float16")


@pytest.mark.parametrize("precision", LOW_TYPES)
def test_plugin_nodes_keep_their_types(precision):
    body = 'r = Resize<mode="linear", antialias=1>(x, , , s) t = Tanh(r) m = Mul(t, g) y = Neg(m)'
    constants = "<int64[4] s = {1,1,4,4}, float[4] g = {1,2,3,4}>"
    original = parse(f"(float[1,1,9,9] x) => (float[1,1,4,4] y) {constants} {{ {body} }}")
    assert len(mended(original, precision=precision, plugins="all").model.functions) == 2
    image = CASES.parent / "preprocess.onnxtxt"
    assert mended(image, precision=precision, plugins="all", shapes={"image": [1, 3, 50, 60]}).model.functions
