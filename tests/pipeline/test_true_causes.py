"""What is said, and not said, when a model cannot be taken as it is."""

import json

import numpy as np
import onnx
import pytest

import trtmend
from support import parse
from trtmend.model.record import Record
from trtmend_models.cases import load_case
from trtmend_models.running import run

INVALID = {
    "MaxPool": "(float[1,3,8] x) => (float[1,3,?] y) { y = MaxPool<kernel_shape=[2,2]>(x) }",
    "Add": "(float[2,3] x) => (float[2,3] y) <float[4] w = {1,2,3,4}> { y = Add(x, w) }",
    "Mul": "(float[2] x) => (float[2] y) <int64[2] w = {1,2}> { y = Mul(x, w) }",
    "Tile": "(float[2,2] x) => (float[?,?] y) <int64[2,2] r = {1,2,3,4}> { y = Tile(x, r) }",
    "Sqrt": "(bool[2] x) => (bool[2] y) { y = Sqrt(x) }",
    "DepthToSpace": "(float[4,2,2] x) => (float[?,?,?] y) { y = DepthToSpace<blocksize=2>(x) }",
}


@pytest.mark.parametrize("op", INVALID)
def test_an_invalid_model_is_called_invalid(op, cli):
    outcome = cli("check", parse(INVALID[op]))
    assert outcome.code == 3 and f"{op} 'y': the model is invalid ONNX here" in outcome.err, outcome
    assert "TensorRT" not in outcome.out + outcome.err


def test_a_refusal_gives_one_reason_once(cli):
    model = parse("""(float[9] x, int64 n) => (float[?,?] y) <bool yes = {1}, int64[1] zero = {0}> {
        y = Loop(n, yes) <body = b (int64 i, bool c) => (bool d, float[?] part) {
            d = Identity(c) end = Unsqueeze(i, zero) part = Slice(x, zero, end) }> }""")
    outcome = cli("check", model)
    assert outcome.code == 3 and (outcome.out + outcome.err).count("Not repaired, because") == 1, outcome
    assert ", and its" not in outcome.out


@pytest.mark.parametrize("verify", [True, False])
def test_what_stock_tensorrt_builds_is_not_refused(verify):
    model = load_case("defaults/expand-pad-mask-from-max-length").model
    assert trtmend.check(model, dims={"N": (1, 2, 4), "T": (2, 8, 16)}, verify=verify)


def names_of(info):
    return [dim.dim_param for dim in info.type.tensor_type.shape.dim]


def test_axes_of_one_name_get_their_own_and_inputs_still_share_them():
    model = parse("(float[d,d] x, float[d,d] m) => (float[d,d] y) { y = Mul(x, m) }")
    report = trtmend.rewrite(model, dims={"d": (1, 4, 8)})
    assert [names_of(info) for info in report.model.graph.input] == [["d", "d_2"]] * 2
    assert Record.read(report.model).renamed == report.renamed_axes == {"x": [None, "d"], "m": [None, "d"]}
    assert run(report.model, {"x": np.ones((2, 5)), "m": np.ones((2, 5))})[0].shape == (2, 5)
    assert trtmend.convert(report.model, dims={"d": (1, 4, 8)}).bindings.inputs[0].profiles[0]["max"] == [8, 8]
    assert names_of(model.graph.input[0]) == ["d", "d"]


def test_axes_that_the_graph_needs_equal_keep_their_name():
    report = trtmend.rewrite(parse("(float[n,n,n] x) => (float[?,?,?] y) { y = MatMul(x, x) }"), dims={"n": (1, 4, 8)})
    assert names_of(report.model.graph.input[0]) == ["n_2", "n", "n"]


@pytest.mark.parametrize(
    "fields",
    [
        {"types": 3},
        {"types": {"x": {}}},
        {"types": {"x": {"from": "nothing", "to": "float"}}},
        {"ranges": {"x": {"min": [1]}}},
        {"ranges": {"x": {"min": [1], "opt": [], "max": ["a"]}}},
        {"precision": "float3"},
        {"nonempty": 7},
        {"max_lengths": []},
        {"fixed": [1]},
    ],
    ids=json.dumps,
)
def test_broken_metadata_is_bad_input(fields, cli):
    model = parse("(float[N] x) => (float[N] y) { y = Relu(x) }")
    onnx.helper.set_model_props(model, {"trtmend": json.dumps({"version": 2, **fields})})
    outcome = cli("check", model)
    assert outcome.code == 2 and "metadata is damaged" in outcome.err, outcome


@pytest.mark.parametrize(
    "fields",
    [{"input": []}, {"version": "1"}, {"variants": [3]}, {"variants": [{"value": [], "file": "a"}]}],
    ids=json.dumps,
)
def test_a_broken_manifest_is_bad_input(fields, tmp_path):
    whole = {"format": "trtmend-split", "version": 1, "input": "on", "variants": [{"value": True, "file": "a.engine"}]}
    (tmp_path / "m.manifest.json").write_text(json.dumps(whole | fields))
    with pytest.raises(trtmend.UsageError, match="not a manifest"):
        trtmend.load(tmp_path / "m.manifest.json")
