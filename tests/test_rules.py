import numpy as np
import pytest

import trtmend
from cases import run
from rule_examples import EXAMPLES, PLUGIN_EXAMPLES
from support import floats, mended, ops_of, rules_of
from trtmend.rules.catalogue import RULES
from trtmend.rules.plugins import BY_NAME

PLUGIN_OF = {rule.name: plugin for plugin, rules in BY_NAME.items() for rule in rules}
WITHOUT_REFERENCE = ("expand_without_minus_one",)


def options_for(model, name):
    named = {dim.dim_param for info in model.graph.input for dim in info.type.tensor_type.shape.dim}
    spans = {key: span for key, span in {"N": (1, 3, 6), "M": (4, 9, 20)}.items() if key in named}
    return {"dims": spans, "plugins": PLUGIN_OF.get(name, "none")}


def fired(report):
    made = {entry.value for node in report.model.graph.node for entry in node.metadata_props}
    return rules_of(report) | made


def test_every_rule_has_examples_and_an_equation():
    assert list(EXAMPLES) == [rule.name for rule in RULES]
    assert list(PLUGIN_EXAMPLES) == list(PLUGIN_OF)
    assert all(rule.function.__doc__ for rule in RULES)


@pytest.mark.parametrize("name", [name for name in (*EXAMPLES, *PLUGIN_EXAMPLES) if name not in WITHOUT_REFERENCE])
def test_rule_fires_and_keeps_the_outputs(name):
    model, _ = (EXAMPLES | PLUGIN_EXAMPLES)[name]
    report = mended(model, **options_for(model, name))
    assert name in fired(report)
    if name in PLUGIN_OF:
        assert PLUGIN_OF[name] in ops_of(report.model)
        assert "native forms" in report.notes[0]


@pytest.mark.parametrize("name", [*EXAMPLES, *PLUGIN_EXAMPLES])
def test_rule_leaves_its_neighbour_alone(name):
    _, model = (EXAMPLES | PLUGIN_EXAMPLES)[name]
    assert name not in fired(trtmend.rewrite(model, verify=False, **options_for(model, name)))


def test_minus_one_in_an_expand_keeps_the_size():
    report, x = trtmend.rewrite(EXAMPLES["expand_without_minus_one"][0]), floats(3, 1)
    assert (report.onnx_comparison.status, report.build.status) == ("not run", "passed")
    np.testing.assert_array_equal(run(report.model, {"x": x})[0], np.repeat(x, 4, axis=1))


def test_complex_plugin_multiplies_each_row_by_its_element():
    rewritten = trtmend.rewrite(PLUGIN_EXAMPLES["complex_mul_as_plugin"][0], plugins="all", verify=False).model
    assert "ColwiseMul" in ops_of(rewritten)
    [y] = run(rewritten, {"x": np.tile([2, -2], (2, 5, 1)), "v": [[3, -4], [0, 1]]})
    assert y[:, 0].tolist() == [[-2, -14], [2, 2]]


def test_auto_picks_no_plugin_and_says_why():
    report = trtmend.rewrite(PLUGIN_EXAMPLES["mul_as_plugin"][0], plugins="auto", verify=False)
    assert ops_of(report.model) == ["Mul"]
    assert "timed" in report.notes[0]
