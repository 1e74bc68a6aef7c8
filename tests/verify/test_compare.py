import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from polygraphy.json import save_json

import trtmend
from graphs import branches, loop, model
from support import floats, parse
from trtmend.model.record import Record
from trtmend_models.planted_faults import FAULTS, trtmend_catches, trtmend_catches_in_float16

RELU = parse("(float[N,3] x) => (float[N,3] y) { y = Relu(x) }")
ABS = parse("(float[N,3] x) => (float[N,3] y) { y = Abs(x) }")


def offset(amount, dtype="float"):
    signature = f"({dtype}[8] x) => ({dtype}[8] y, {dtype}[8] z)"
    return parse(f"{signature} <{dtype} k = {{{amount}}}> {{ y = Add(x, k) z = Identity(x) }}")


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_planted_fault_is_caught_and_its_absence_is_not(fault):
    original, candidate = fault.models()
    assert trtmend_catches(original, candidate)
    assert trtmend_catches(original, candidate, precision="float16")
    assert trtmend_catches_in_float16(original, candidate)
    assert not trtmend_catches(original, fault.models()[0])


def test_figures_for_an_output():
    candidate = parse("(float[2,2] x) => (float[2,2] y) <float[2,2] k = {0, 0, 0.5, 0}> { y = Add(x, k) }")
    original = parse("(float[2,2] x) => (float[2,2] y) { y = Identity(x) }")
    [output] = trtmend.compare(original, candidate, inputs={"x": [[1, 0], [2, 0]]}).onnx_comparison.outputs
    assert (output.max_abs_error, output.position, output.max_rel_error, output.mismatch_share) == (
        0.5,
        (1, 0),
        0.25,
        0.25,
    )
    assert output.cosine_similarity == pytest.approx(6 / np.sqrt(5 * 7.25))


def test_nan_and_infinity_pass_only_in_the_same_places():
    log = parse("(float[4] x) => (float[4] y) { y = Log(x) }")
    negated = parse("(float[4] x) => (float[4] y) { l = Log(x) y = Abs(l) }")
    feed = {"x": [-1, 0, np.inf, 2]}
    assert trtmend.compare(log, parse(onnx.printer.to_text(log.graph).partition(" ")[2]), inputs=feed)
    assert trtmend.compare(log, negated, inputs=feed).onnx_comparison.outputs[0].position == (1,)


def test_tolerances_apply_to_all_outputs_or_to_one(cli):
    assert cli("compare", offset(0), offset(0.01)).code == 1
    assert cli("compare", offset(0), offset(0.01), "--atol", "0.02").code == 0
    assert cli("compare", offset(0), offset(0.01), "--atol", "z:0.02").code == 1
    assert cli("compare", offset(0), offset(0.01), "--atol", "1e-6", "y:0.02").code == 0
    assert cli("compare", offset(0), offset(0.01), "--atol", "w:0.02").code == 2
    assert cli("compare", offset(0, "int32"), offset(1, "int32"), "--atol", "5").code == 1


def test_rounding_noise_widens_the_tolerance_but_hides_no_fault():
    def cancelling(body):
        constants = "<float k = {20000}, float j = {19999}, float off = {0.05}>"
        return parse(f"(float[64] x) => (float[64] y) {constants} {{ {body} }}")

    original = cancelling("a = Mul(x, k) b = Mul(x, j) y = Sub(a, b)")
    report = trtmend.compare(original, cancelling("y = Identity(x)"), value_ranges={"x": (0.5, 1)})
    assert report and report.onnx_comparison.outputs[0].noise > 1e-4
    assert not trtmend.compare(original, cancelling("y = Add(x, off)"), value_ranges={"x": (0.5, 1)})


def test_a_jump_at_a_threshold_is_not_taken_for_noise():
    def step(height):
        constants = f"<float h = {{0.5}}, float k = {{{height}}}, float z = {{0}}>"
        return parse(f"(float[4] x) => (float[4] y) {constants} {{ c = GreaterOrEqual(x, h) y = Where(c, k, z) }}")

    assert not trtmend.compare(step(1), step(1.5), inputs={"x": [0.5] * 4})


def test_only_recorded_type_changes_pass():
    original = parse("(uint16[4] x) => (uint16[4] y) { y = Identity(x) }")
    rewritten = trtmend.rewrite(original, verify=False).model
    assert trtmend.compare(original, rewritten)
    del rewritten.metadata_props[:]
    assert "type is int32" in trtmend.compare(original, rewritten).error

    halved = parse("(float[N,3] x) => (float16[N,3] y) { r = Relu(x) y = Cast<to=10>(r) }")
    Record(types={"y": {"from": "float", "to": "float16"}}).write(halved)
    assert not trtmend.compare(RELU, halved)


def test_a_candidate_that_is_invalid_or_fails_is_a_difference():
    assert "cannot be loaded" in trtmend.compare(RELU, parse("(float[N,3] x) => (float[N,3] y) { y = Not(x) }")).error
    fixed_batch = parse("(float[N,3] x) => (float[N,3] y) <int64[2] s = {1,3}> { r = Relu(x) y = Reshape(r, s) }")
    assert "fails where the original runs" in trtmend.compare(RELU, fixed_batch, dims={"N": (1, 1, 2)}).error


def test_an_original_that_always_fails_asks_for_inputs(cli):
    picky = parse("(float[N] x) => (float[7,143] y) <int64[2] s = {7,143}> { m = NonZero(x) y = Reshape(x, s) }")
    outcome = cli("compare", picky, picky, "--shapes", "x:5")
    assert outcome.code == 2 and "--inputs" in outcome.err


def test_a_model_that_gives_only_nan_is_not_passed():
    hopeless = parse("(float[4] x) => (float[4] y) { z = Sub(x, x) y = Div(z, z) }")
    assert [step.status for step in trtmend.rewrite(hopeless).comparisons] == ["not run"] * 3


def test_indices_stay_valid():
    table = "<float[5] table = {1,2,3,4,5}, int64 two = {2}>"
    lookup = parse(f"(int64[N] ids) => (float[N] y) {table} {{ shifted = Add(ids, two) y = Gather(table, shifted) }}")
    assert trtmend.compare(lookup, lookup, dims={"N": (1, 50, 99)}).onnx_comparison.dropped_feeds == 0


def test_coverage_counts_branches_in_loops_and_names_the_unreached():
    inner = "c = Equal(k, three) " + branches("a = Relu(h)", "b = Neg(h)", "next")
    covered = model("int64 k, float[2] x", "float[?]", loop(inner))
    assert trtmend.compare(covered, covered).onnx_comparison.coverage.reached == 2
    never = model("float[1] x", "float[1]", "c = Less(x, x) " + branches("a = Relu(x)", "b = Neg(x)"))
    assert trtmend.compare(never, never).onnx_comparison.coverage.unreached == ("then_branch of If 'y'",)


def test_val_range_limits_the_values(cli):
    assert cli("compare", RELU, ABS).code == 1
    assert cli("compare", RELU, ABS, "--val-range", "[0,1]").code == 0
    assert cli("compare", RELU, ABS, "--val-range", "[-1,0]", "x:[0.5,", "2]").code == 0


def save_npy_folder(x):
    Path("data").mkdir()
    np.save("data/x.npy", x)


def save_test_data_set(x):
    Path("data/test_data_set_0").mkdir(parents=True)
    onnx.save_tensor(numpy_helper.from_array(x), "data/test_data_set_0/input_0.pb")


@pytest.mark.parametrize(
    ("path", "save"),
    [
        ("data.npz", lambda x: np.savez("data.npz", x=x)),
        ("data.npz", lambda x: np.savez_compressed("data.npz", x.astype(np.float64))),
        ("data.json", lambda x: save_json([{"x": x}], "data.json")),
        ("data", save_npy_folder),
        ("data", save_test_data_set),
        ("data/test_data_set_0", save_test_data_set),
    ],
)
@pytest.mark.parametrize(("sign", "code"), [(1, 0), (-1, 1)])
def test_the_users_inputs_are_the_only_ones(cli, path, save, sign, code):
    save(sign * np.abs(floats(2, 3)))
    assert cli("compare", RELU, ABS, "--inputs", path).code == code


@pytest.mark.parametrize(
    ("content", "cause"),
    [({"z": floats(2, 3)}, "not an input"), ({"x": floats(3)}, "shape"), ({"x": np.array([None])}, "cannot read")],
)
def test_unusable_inputs_are_named(cli, content, cause):
    np.savez("data.npz", **content)
    outcome = cli("compare", RELU, ABS, "--inputs", "data.npz")
    assert outcome.code == 2 and cause in outcome.err


def test_the_saved_feed_replays_the_failure(cli):
    assert cli("compare", RELU, ABS, "--dim", "N=1:2:4", "--report", "first.json").code == 1
    first = json.loads(Path("first.json").read_text())["onnx_comparison"]
    assert cli(*shlex.split(first["replay"])[1:]).code == 1
    again = json.loads(Path("first.json").read_text())["onnx_comparison"]
    assert (again["feeds"], again["outputs"][0]["max_abs_error"]) == (1, first["outputs"][0]["max_abs_error"])


def test_the_same_seed_gives_the_same_feeds():
    errors = [trtmend.compare(RELU, ABS, seed=seed).onnx_comparison.outputs[0].max_abs_error for seed in (1, 1, 2)]
    assert errors[0] == errors[1] != errors[2]


def test_the_allowance_for_integer_pixels_does_not_excuse_a_wrong_mask():
    def mask(level):
        constants = f"<int64[2] s = {{40, 40}}, uint8 level = {{{level}}}>"
        body = 'r = Resize<mode="linear">(x, , , s) y = Greater(r, level)'
        return parse(f"(uint8[30,30] x) => (bool[40,40] y) {constants} {{ {body} }}")

    assert trtmend.compare(mask(128), trtmend.rewrite(mask(128), verify=False).model)
    assert not trtmend.compare(mask(128), mask(135))
