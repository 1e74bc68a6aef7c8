"""What rules are written with."""

import numpy as np
import onnx
import pytest

import trtmend
from support import assert_equal_on, floats, ops_of, parse
from trtmend.legality.domains import CUSTOM_OPERATOR
from trtmend.model import types
from trtmend.rewriting.lowering import lowering
from trtmend_models.running import run

RELU = parse("(float[N,4] x) => (float[N,4] y) { y = Relu(x) }", 11)


def rewritten_by(function, original=RELU):
    return trtmend.rewrite(original, rules=[trtmend.rule("Relu")(function)], backend="tensorrt", verify=False).model


def custom(call, outputs="float[2] y"):
    return parse(f"(float[2] x) => ({outputs}) {{ {call} }}", extra_imports=', "acme" : 1')


@lowering("acme::Affine", fixes=[CUSTOM_OPERATOR])
def affine(b, x, bias=None, *, gain, offset=0.0):
    """Affine(x, bias) = gain · x + offset + bias"""
    y = x * gain + offset
    return y if bias is None else y + bias


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda b, x: x + b.dim(x, 0), "one type, not float and int64"),
        (lambda b, x: b.op("Relu6", x), "no operator Relu6"),
        (lambda b, x: b.op("Elu", x, alfa=1.0), "alfa"),
        (lambda b, x: b.op("Add", x), "1 inputs"),
        (lambda b, x: (b.dim(x, 0) * 0.5).cast(types.FLOAT), "no whole number"),
        (lambda b, x: x > 0, "gives bool for 'y', which is float"),
    ],
)
def test_an_invalid_node_names_its_rule(body, words):
    def careless(site):
        return body(site.b, *site.inputs)

    with pytest.raises(trtmend.ConversionError, match=f"careless.*{words}"):
        rewritten_by(careless)


def test_python_floats_are_never_double():
    def halve(site):
        assert site.b.constant(0.5).dtype == site.b.constant([0.5]).dtype == types.FLOAT
        return site.b.op("Mul", site.b.op("Max", *site.inputs, 0), 0.5) * site.b.where(site.b.constant(True), 2.0, 1)

    assert_equal_on(RELU, rewritten_by(halve), {"x": floats(3, 4)})


def test_a_misspelt_code_is_an_error():
    with pytest.raises(ValueError, match="missing-operater"):
        trtmend.rule("Relu", fixes=["missing-operater"])


def test_a_reshape_keeps_a_length_of_zero_in_an_old_opset():
    def swap_twice(site):
        b, [x] = site.b, site.inputs
        return b.maximum(b.reshape(b.reshape(x, b.dims(x)[::-1]), b.dims(x)), 0)

    assert_equal_on(RELU, rewritten_by(swap_twice), {"x": floats(0, 4)})


def test_a_lowering_takes_inputs_and_attributes_of_any_domain():
    original = custom("a = acme.Affine<gain=2.0>(x) y = acme.Affine<gain=3.0, offset=1.0>(a, x)")
    report = trtmend.rewrite(original, rules=[affine])
    assert report.build.status == "passed" and [entry.domain for entry in report.model.opset_import] == [""]
    assert run(report.model, {"x": [1, 2]})[0].tolist() == [8, 15]


@pytest.mark.parametrize(
    "model",
    [
        custom("y = acme.Affine(x)"),
        custom("y = acme.Affine<gain=2.0, clip=1.0>(x)"),
        custom("y = acme.Affine<gain=2.0>(x, x, x)"),
        custom("y, z = acme.Affine<gain=2.0>(x)", "float[2] y, float[2] z"),
    ],
    ids=["missing attribute", "unknown attribute", "further input", "further output"],
)
def test_a_lowering_drops_nothing_in_silence(model):
    assert ops_of(trtmend.rewrite(model, rules=[affine], verify=False).model) == ["Affine"]


@pytest.mark.parametrize("call", ["com.microsoft.SampleOp(x)", "ai.onnx.ml.SVMRegressor(x)"])
def test_an_operator_of_a_known_domain_that_stays_is_a_blocker(call):
    imports = ', "com.microsoft" : 1, "ai.onnx.ml" : 3'
    report = trtmend.check(parse(f"(float[2,2] x) => (float[2,2] y) {{ y = {call} }}", 17, imports), verify=False)
    assert report.exit_code == 3 and report.blockers[0].code == "missing-operator" and report.blockers[0].action


IMAGE = "float[2,4,3,5] x"
OLD_FORMS = [
    (9, "y = Slice<starts=[1], ends=[3], axes=[3]>(x)"),
    (9, "y, i = TopK<k=2, axis=1>(x)"),
    (9, "y = Pad<pads=[0,0,1,0,0,0,0,2], value=0.5>(x)"),
    (9, "y = Clip<max=0.5>(x)"),
    (10, "y = Dropout<ratio=0.3>(x)"),
    (11, "y = Softmax(x)"),
    (11, "y = LogSoftmax<axis=2>(x)"),
    (11, "y = Hardmax<axis=-1>(x)"),
    (11, "u = Unsqueeze<axes=[0, -1]>(x) y = Squeeze<axes=[5]>(u)"),
    (11, "s = ReduceSum<axes=[1], keepdims=0>(x) y = ReduceL2<axes=[-1]>(s)"),
    (11, "a, y = Split<axis=1, split=[1,3]>(x)"),
    (13, "a, y = Split<axis=1>(x)"),
    (13, "y = RoiAlign<output_height=2, output_width=2, sampling_ratio=2>(x, box, image)"),
    (13, "y = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1, count_include_pad=1>(x)"),
    (16, 'y = GridSample<mode="bicubic">(x, grid)'),
    (16, "y = GridSample(x, grid)"),
    (17, "u = Unsqueeze(x, last) y = DFT(u)"),
    (18, "y = GroupNormalization<num_groups=2>(x, pair, pair)"),
    (11, "y = If(c) <then_branch = t () => (a) { a = Softmax(x) }, else_branch = e () => (b) { b = Neg(x) }>"),
]


@pytest.mark.parametrize("newer", [13, 18, 21])
@pytest.mark.parametrize(("opset", "body"), OLD_FORMS)
def test_a_model_is_raised_with_its_meaning(opset, body, newer):
    def raising(site):
        site.b.need_opset(newer)
        return site.b.maximum(*site.inputs, 0)

    constants = """<float[1,4] box = {0.3, 0.2, 3.5, 1.9}, int64[1] image = {1}, int64[1] last = {-1},
        float[2,1,1,2] grid = {0.3, -0.4, 0.8, 0.1}, float[2] pair = {0.5, -2}>"""
    original = parse(f"({IMAGE}, bool c) => (float[?,?,?,?] z, y) {constants} {{ z = Relu(x) {body} }}", opset)
    original.graph.output[1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    raised = rewritten_by(raising, original)
    assert raised.opset_import[0].version >= max(opset, newer)
    assert_equal_on(original, raised, {"x": floats(2, 4, 3, 5), "c": np.array(True)}, atol=1e-5)


def test_a_newer_operator_raises_the_model_by_itself():
    raised = rewritten_by(lambda site: site.b.op("Gelu", *site.inputs))
    onnx.checker.check_model(raised, full_check=True)
    assert raised.opset_import[0].version == 20
