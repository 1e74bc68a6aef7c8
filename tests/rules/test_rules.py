"""Each rule has two models in `examples/`: one on which it fires, and a near miss that stays."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import trtmend
from rule_examples import EXAMPLES, Example
from support import floats, ops_of
from trtmend.model import storage
from trtmend.rewriting.journal import Journal
from trtmend.rules.catalogue import RULES, SPEEDUPS
from trtmend.rules.plugins.rules import BY_NAME
from trtmend_models.running import run
from trtmend_models.standard_parser import faults
from trtmend_models.stock_build import stock_refusal

ALL_RULES = [*RULES, *SPEEDUPS, *(rule for rules in BY_NAME.values() for rule in rules)]
every_rule = pytest.mark.parametrize("rule", ALL_RULES, ids=lambda rule: rule.name)


@pytest.fixture
def fired(monkeypatch):
    """The problems that each rule was applied to, by its name."""
    found, replaced = {}, Journal.replaced

    def record(journal, node, rule, problems, *rest):
        found.setdefault(rule.name, []).extend(problem for problem in problems if problem.code in rule.fixes)
        replaced(journal, node, rule, problems, *rest)

    monkeypatch.setattr(Journal, "replaced", record)
    return found


def test_every_rule_has_an_equation_and_every_example_a_rule():
    assert all(rule.function.__doc__ for rule in ALL_RULES)
    assert sorted(path.name.split(".")[0] for path in EXAMPLES.glob("*.fires.*")) == sorted(r.name for r in ALL_RULES)


@every_rule
def test_rule_fires_and_keeps_the_outputs(rule, cli, fired):
    example = Example(rule.name, "fires")
    outcome = cli("rewrite", example.model, "-o", "out.onnx", "--report", "report.json", *example.flags)
    assert outcome.code == 0 and rule.name in fired, outcome
    onnx.checker.check_model("out.onnx")
    report = json.loads(Path("report.json").read_text())
    compared = "not run" if "no reference" in example.remarks else "passed"
    built = report["build"]["status"] if "tensorrt" in " ".join(example.flags) else "passed"  # that one needs a GPU
    assert (report["build"]["status"], report["onnx_comparison"]["status"]) == (built, compared), outcome.out
    assert report["network_comparison"]["status"] in ("passed", "not run"), outcome.out
    assert "first build failed" not in outcome.out

    is_refusal = rule.fixes and not all(problem.miscomputes for problem in fired[rule.name])
    if example.standard_version:
        assert faults(example.model, example.standard_version)
        assert faults(onnx.load("out.onnx"), example.standard_version) == []
    elif is_refusal and "stock builds" not in example.remarks:
        assert stock_refusal(example.model, example.shapes)


@every_rule
def test_rule_leaves_its_near_miss_alone(rule, cli, fired):
    example = Example(rule.name, "stays")
    kinds = {"::".join(filter(None, [node.domain, node.op_type])) for node in storage.nodes_in(example.model)}
    kinds |= {f"*::{op}" for op in ops_of(example.model)}
    assert not kinds.isdisjoint(rule.ops or ops_of(Example(rule.name, "fires").model))
    outcome = cli("check", example.model, "--no-verify", *example.flags)
    assert outcome.code in (0, 3) and rule.name not in fired, outcome


def test_minus_one_in_an_expand_keeps_the_size():
    report, x = trtmend.rewrite(Example("expand_without_minus_one", "fires").model), floats(3, 1)
    assert (report.onnx_comparison.status, report.build.status) == ("not run", "passed")
    np.testing.assert_array_equal(run(report.model, {"x": x})[0], np.repeat(x, 4, axis=1))


def test_complex_plugin_multiplies_each_row_by_its_element():
    rewritten = trtmend.rewrite(Example("complex_mul_as_plugin", "fires").model, plugins="all", verify=False).model
    assert "ColwiseMul" in ops_of(rewritten)
    [y] = run(rewritten, {"x": np.tile([2, -2], (2, 5, 1)), "v": [[3, -4], [0, 1]]})
    assert y[:, 0].tolist() == [[-2, -14], [2, 2]]
