"""The forms that standard TensorRT refuses or misreads, and the script that counts them."""

from pathlib import Path

import onnx
import pytest

from support import parse, run_script
from trtmend_models.node_tests import standard_cases
from trtmend_models.standard_parser import FORMS, faults
from trtmend_models.standard_parser.operators import FIRST_VERSION

LINES = Path(__file__).with_name("parser_forms.txt").read_text(encoding="utf-8").splitlines()
EXAMPLES = [line.split(" | ") for line in LINES if not line.startswith("#")]
FUNCTIONS = {
    "own.Power": "Power (base, exponent) => (result) { result = Pow(base, exponent) }",
    "own.Relu": "Relu (a) => (b) { b = Neg(a) }",
}


def model_of(opset, inputs, nodes):
    header = f'<domain: "own", opset_import: ["" : {opset}]>'
    functions = " ".join(f"{header} {text}" for name, text in FUNCTIONS.items() if name in nodes)
    return parse(f"({inputs}) => (y) {{ {nodes} }} {functions}", int(opset), ', "own" : 1')


def names(model, version, **keywords):
    return {fault.form.name for fault in faults(model, version, **keywords)}


def test_every_form_has_an_example_and_a_cause():
    assert {name for name, *_ in EXAMPLES if not name.startswith("not ")} == FORMS.keys()
    assert [form.name for form in FORMS.values() if not form.cause.endswith(".")] == []


@pytest.mark.parametrize(("name", "opset", "inputs", "nodes"), EXAMPLES, ids=[name for name, *_ in EXAMPLES])
def test_example(name, opset, inputs, nodes):
    form, model = FORMS[name.removeprefix("not ")], model_of(opset, inputs, nodes)
    first = max([form.since, *(FIRST_VERSION[operator] for operator in form.operators)])
    assert (form.name in names(model, first)) == (name == form.name)
    if form.until:
        assert form.name not in names(model, (form.until[0], form.until[1] + 1))


@pytest.mark.parametrize(
    ("nodes", "may_be_negative"),
    [
        ("j = Mod(i, n)", False),
        ("j = Mod<fmod=1>(i, n)", True),
        ("j = Mod(i, i)", True),
        ("m = Max(i, zero) c = Cast<to=6>(m) d = Cast<to=7>(c) j = Transpose(d)", False),
        ("j = Min(i, n)", True),
        ("j = Clip(i, zero, n)", False),
        ("c = Less(i, zero) s = Add(n, i) j = Where(c, s, i)", False),
        ("c = GreaterOrEqual(i, zero) m = Shape(x) s = Add(i, m) j = Where(c, i, s)", False),
        ("c = Less(i, zero) s = Add(i, n) j = Where(c, i, s)", True),
        ("c = Less(i, n) s = Add(i, n) j = Where(c, s, i)", True),
        ("c = Less(i, zero) s = Where(c, n, zero) j = Add(i, s)", False),
        ("j = Add(i, n)", True),
        ("a = Abs(i) j = Sub(a, n)", True),
        ("j = Constant<value_ints=[0, -1]>()", True),
    ],
)
def test_indices_that_the_graph_keeps_from_being_negative(nodes, may_be_negative):
    constants = "zero = Constant<value_int=0>() n = Constant<value_int=2>()"
    model = model_of(19, "float[2] x, int64[2] i", f'{constants} {nodes} y = ScatterElements<reduction="add">(x, j, x)')
    assert names(model, (11, 1)) == ({"scatter-plugin-negative-indices"} if may_be_negative else set())


def test_a_dynamic_cumsum_is_judged_at_the_max_shape():
    model = model_of(19, "float[N] x", "a = Constant<value_int=0>() y = CumSum(x, a)")
    assert [names(model, (10, 7), max_shapes={"x": [size]}) for size in (1024, 1025)] == [set(), {"long-cumsum"}]


def test_a_fault_in_a_function_has_the_call_for_its_scope_unless_a_plugin_takes_over():
    model = model_of(19, "int64 n", "[call] y = own.Power(n, n)")
    assert {(fault.scope, fault.node) for fault in faults(model, (10, 6), registered=["Power"])} == {
        (("call",), "result")
    }
    assert faults(model, (10, 7), registered=["Power"]) == []


def test_the_script_counts_by_version_and_form(tmp_path):
    left_out, *others = standard_cases({"HannWindow"})
    for version in ("10.3", "10.4"):
        (tmp_path / version).mkdir()
        for case in others:
            onnx.save(case.model, tmp_path / version / f"{case.name}.onnx")
    words = "parser_faults", "--operators", "HannWindow", "--rewritten", str(tmp_path), "-v", "--versions"
    old, new = run_script(*words, "10.3"), run_script(*words, "10.4")
    assert (old.returncode, new.returncode) == (1, 0)
    assert f"{len(others)}  missing-operator (refused; HannWindow)" in old.stdout
    assert (
        f"0 of {len(others) + 1} still hold a form; trtmend refused 1\n  trtmend refused {left_out.name}" in new.stdout
    )
