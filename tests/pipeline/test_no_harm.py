import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import trtmend
from support import assert_equal_on, floats, mended, ops_of, parse
from trtmend_models.cases import CASES

REPAIRED = "square = Mul(u, u) z = Cast<to=1>(square)"


def with_a_repair(inputs, body, constants="", opset=23, imports=""):
    return parse(
        f"(uint8[4] u, {inputs}) => (float[4] z, float[2,4] y) {constants} {{ {REPAIRED} {body} }}", opset, imports
    )


def test_a_model_that_needs_nothing_keeps_its_bytes(cli):
    original = parse("(float[N,3] x) => (float[N,3] y) <float unused = {1}> { dead = Neg(x) y = Relu(x) }", 9)
    assert cli("rewrite", original, "-o", "out.onnx").code == 0
    assert Path("out.onnx").read_bytes() == Path("model.onnx").read_bytes()


def test_all_that_describes_a_model_survives():
    original = with_a_repair(
        "float[2,4] x, float[N] unused, float[4] gain", "[scale] y = Mul(x, gain)", "<float[4] gain = {1,2,3,4}>"
    )
    original.producer_name, original.model_version, original.doc_string = "exporter", 7, "about the model"
    graph = original.graph
    graph.doc_string = graph.input[1].doc_string = graph.node[-1].doc_string = graph.initializer[0].doc_string = "words"
    for holder in (original, graph, graph.node[-1], graph.output[0]):
        holder.metadata_props.add(key="key", value="value")
    rewritten = mended(original, dims={"N": 1}).model
    assert rewritten != original
    assert [entry.key for entry in rewritten.metadata_props] == ["key", "trtmend.version", "trtmend.target"]
    del rewritten.metadata_props[1:]
    for each in (original, rewritten):
        kept = (each.graph.node[-1], next(t for t in each.graph.initializer if t.name == "gain"))
        stripped = onnx.ModelProto.FromString(each.SerializeToString())
        del stripped.graph.node[:], stripped.graph.initializer[:]
        if each is original:
            expected = (kept, stripped)
    assert (kept, stripped) == expected
    assert_equal_on(original, rewritten, {"u": [1, 2, 3, 200], "x": floats(2, 4), "unused": [0], "gain": floats(4)})


@pytest.mark.parametrize("dtype", [TensorProto.INT8, TensorProto.INT4, TensorProto.FLOAT8E4M3FN])
def test_quantised_nodes_and_weights_pass_through(dtype):
    body = "q = QuantizeLinear(x, s, zero) t = Identity(q) a = DequantizeLinear(t, s, zero)"
    body += " b = DequantizeLinear(w, s) y = Add(a, b)"
    original = with_a_repair("float[2,4] x", body, "<float s = {0.5}>")
    for name, values in (("zero", 0), ("w", [1, 2, 3, 4])):
        array = np.array(values).astype(helper.tensor_dtype_to_np_dtype(dtype))
        original.graph.initializer.append(numpy_helper.from_array(array, name))
    rewritten = trtmend.rewrite(original, verify=False).model
    assert list(rewritten.graph.node)[-5:] == list(original.graph.node)[-5:]
    assert all(tensor in rewritten.graph.initializer for tensor in original.graph.initializer)


def test_a_custom_operator_passes_through_unverified():
    original = with_a_repair(
        "float[2,4] x", 'y = acme.Blur<plugin_version="1", name="\\xff">(x)', imports=', "acme" : 1'
    )
    original.graph.node[-1].attribute.add(name="sizes", type=onnx.AttributeProto.INTS)
    report = trtmend.rewrite(original)
    assert report.model.graph.node[-1] == original.graph.node[-1]
    assert {step.status for step in report.steps.values()} == {"not run"}
    with pytest.raises(trtmend.ConversionError, match="Blur"):
        trtmend.convert(original)


def test_another_plugins_function_is_not_inlined():
    original = with_a_repair("float[2,4] x", 'y = acme.Twice<plugin_namespace="acme">(x)', imports=', "acme" : 1')
    function = '<domain: "acme", opset_import: ["" : 23]> Twice <plugin_namespace> (a) => (b) { b = Add(a, a) }'
    original.functions.append(onnx.parser.parse_function(function))
    rewritten = mended(original).model
    assert "Twice" in ops_of(rewritten) and rewritten.functions == original.functions


def test_unsorted_nodes_are_accepted():
    original = with_a_repair("float[2,4] x", "y = Neg(r) r = Relu(x)")
    ops = ops_of(mended(original).model)
    assert ops.index("Relu") < ops.index("Neg")


def test_an_expand_to_a_terabyte_is_never_materialised():
    constants = "<uint8[1] one = {1}, int64[2] huge = {1048576, 1048576}>"
    original = parse(f"(float x) => (uint8[?,?] y) {constants} {{ y = Expand(one, huge) }}")
    assert trtmend.rewrite(original, verify=False).model.ByteSize() < 10_000
    with pytest.raises(trtmend.UsageError, match="1024 GiB"):
        trtmend.compare(original, original)


def test_a_resize_after_a_custom_operator_is_repaired():
    body = 'b = acme.Blur(x) y = Resize<mode="linear">(b, , s)'
    original = with_a_repair("float[2,4] x", body, "<float[2] s = {1.1, 1.2}>", imports=', "acme" : 1')
    assert "Resize" not in ops_of(trtmend.rewrite(original, verify=False).model)


def test_a_long_chain_needs_no_recursion():
    steps = " ".join(f"t{step + 1} = Add(t{step}, t0)" for step in range(1500))
    original = parse(f"(uint8[4] t0) => (uint8[4] t1500) {{ {steps} }}")
    assert_equal_on(original, trtmend.rewrite(original, verify=False).model, {"t0": np.arange(4)})


@pytest.mark.parametrize(
    "name", ["if-sample-rate-dispatch", "resize-keep-aspect-ratio", "if-two-dynamic-axes", "expand-rank-nine"]
)
def test_the_result_does_not_depend_on_hashing(name, tmp_path):
    for seed in "12":
        command = [
            sys.executable,
            "-m",
            "trtmend",
            "rewrite",
            CASES / "convert" / f"{name}.onnxtxt",
            "-o",
            tmp_path / seed,
            "--no-verify",
        ]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": seed}, capture_output=True)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


def test_an_input_that_is_also_an_output():
    report = trtmend.convert(parse("(uint16[N] x) => (uint16[N] x, uint16[N] y) { y = Add(x, x) }"), dims={"N": 2})
    assert [info.name for info in report.model.graph.output] == ["x", "y"] and "'__x'" in report.notes[0]


def test_the_defaults_of_a_functions_attributes_survive_inlining():
    body = "a = acme.Leak(x) b = acme.Outer(a) y = acme.Outer<slope=0.25>(b)"
    original = with_a_repair("float[2,4] x", body, imports=', "acme" : 1')
    head = '<domain: "acme", opset_import: ["" : 23, "acme" : 1]>'
    for text in (
        "Leak <alpha: float = 0.5> (p) => (q) { q = LeakyRelu<alpha: float = @alpha>(p) }",
        "Outer <slope> (p) => (q) { q = acme.Leak<alpha: float = @slope>(p) }",
    ):
        original.functions.append(onnx.parser.parse_function(f"{head} {text}"))
    rewritten = trtmend.rewrite(original, verify=False).model
    assert [node.attribute[0].f for node in rewritten.graph.node if node.op_type == "LeakyRelu"] == [0.5, 0.5, 0.25]
