"""A batch that varies, from a model that has its traced one."""

import itertools

import numpy as np
import pytest

import trtmend
from support import floats, parse, ranges
from trtmend_models.running import run

W = "float[4,4] w = {1,2,0,-1,0,1,3,1,-2,0,1,1,1,-1,0,2}"
# The constants and nodes of a model from x, of [1, 6, 4], to y.
APART = {
    "heads": (
        "int64[4] a = {1,6,2,2}, int64[3] b = {2,6,2}, int64[4] c = {1,2,6,2}, int64[3] d = {1,6,4}",
        "h = Reshape(x, a) t = Transpose<perm=[0,2,1,3]>(h) q = Reshape(t, b) k = Transpose<perm=[0,2,1]>(q)"
        " s = MatMul(q, k) p = Softmax(s) o = MatMul(p, q) u = Reshape(o, c) v = Transpose<perm=[0,2,1,3]>(u)"
        " y = Reshape(v, d)",
    ),
    "rows": (
        f"{W}, int64[2] a = {{6,4}}, int64[3] b = {{1,-1,4}}",
        "r = Reshape(x, a) m = Gemm(r, w) y = Reshape(m, b)",
    ),
    "time first": (
        f"{W}, int64[2] a = {{6,4}}, int64[3] b = {{6,1,4}}",
        "t = Transpose<perm=[1,0,2]>(x) r = Reshape(t, a) m = MatMul(r, w) u = Reshape(m, b)"
        " y = Transpose<perm=[1,0,2]>(u)",
    ),
    "class token": ("float[1,1,4] token = {1,2,3,4}", "c = Concat<axis=1>(token, x) y = CumSum(c, one)"),
    "squeezed": (
        "int64[1] zero = {0}",
        "s = Squeeze(x, zero) t = Transpose(s) m = MatMul(s, t) y = Unsqueeze(m, zero)",
    ),
    "own picks": (
        "int64 zero = {0}, int64[1] first = {0}",
        "s = Gather(x, zero) m = ArgMax<axis=0, keepdims=0>(s) g = Gather(s, m) y = Unsqueeze(g, first)",
    ),
}


def model_of(constants, nodes, batch="1", result="?,?,?"):
    return parse(f"(float[{batch},6,4] x) => (float[{result}] y) <int64 one = {{1}}, {constants}> {{ {nodes} }}", 17)


def up_to(most):
    return ranges(x=((1, 6, 4), (2, 6, 4), (most, 6, 4)))


@pytest.mark.parametrize(("name", "declared"), [*itertools.product(APART, "1"), ("heads", "B")])
def test_each_sample_gives_what_it_gives_alone(name, declared):
    model = model_of(*APART[name], batch=declared)
    report = trtmend.rewrite(model, verify=False, **up_to(5))
    assert report.batch_axes == {"x": 0}
    for batch in (1, 2, 3, 5):
        x = floats(batch, 6, 4, seed=batch)
        alone = np.concatenate([run(model, {"x": sample[None]})[0] for sample in x])
        np.testing.assert_allclose(run(report.model, {"x": x})[0], alone, atol=1e-5)


def test_the_gate_holds_the_engine_against_single_samples():
    report = trtmend.convert(model_of(*APART["heads"]), dims={"batch": (1, 2, 4)})
    assert (report.onnx_comparison.status, report.network_comparison.status) == ("passed", "passed")
    assert "each sample alone" in " ".join(report.onnx_comparison.notes)
    assert report.bindings.inputs[0].shape == (-1, 6, 4)


def test_a_traced_batch_of_two_is_followed():
    model = model_of(
        "int64[2] a = {12,4}, int64[3] b = {2,6,4}", "r = Reshape(x, a) s = Softmax(r) y = Reshape(s, b)", "2"
    )
    x = floats(3, 6, 4)
    expected = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    np.testing.assert_allclose(run(trtmend.rewrite(model, **up_to(3)).model, {"x": x})[0], expected, atol=1e-6)


@pytest.mark.parametrize("node", ["y = Softmax<axis=0>(x)", "m = ReduceMean<axes=[0]>(x) y = Sub(x, m)"])
def test_mixed_samples_are_refused_with_their_node(node):
    with pytest.raises(trtmend.ConversionError, match=r"Softmax|ReduceMean") as refusal:
        trtmend.rewrite(model_of("int64 zero = {0}", node, "2"), **up_to(4))
    assert [found.code for found in refusal.value.report.findings] == ["fixed-batch"]


def test_a_range_that_reaches_ignored_samples_is_refused():
    model = model_of(
        "int64 zero = {0}, int64[1] first = {0}",
        "a = Gather(x, zero) b = Gather(x, one) c = Unsqueeze(a, first) d = Unsqueeze(b, first)"
        " y = Concat<axis=0>(c, d)",
        "B",
    )
    with pytest.raises(trtmend.ConversionError, match="at most 2") as refusal:
        trtmend.rewrite(model, dims={"B": (2, 2, 4)})
    assert [found.code for found in refusal.value.report.findings] == ["traced-batch"]
    assert trtmend.rewrite(model, dims={"B": 2}).ok
