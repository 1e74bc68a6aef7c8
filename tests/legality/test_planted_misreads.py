"""Each misread form is planted by letting its example through unrepaired. The network comparison must catch it."""

import json
from pathlib import Path

import pytest

from rule_examples import Example
from trtmend.legality.misread import forms
from trtmend.pipeline import mend
from trtmend.rules.catalogue import RULES

pytest.importorskip("tensorrt_rtx")
CODES = {form.code for form in forms.FORMS}
MISREADS = [rule for rule in RULES if rule.fixes and rule.fixes[0] in CODES]
# Those that only standard TensorRT makes are planted on its stand-in, in `machines/test_standard.py`.
REPAIRS = [rule for rule in MISREADS if not Example(rule.name, "fires").standard_version]
every_repair = pytest.mark.parametrize("rule", REPAIRS, ids=lambda rule: rule.name)


def test_every_misread_form_has_a_rule():
    assert {code for rule in RULES for code in rule.fixes} >= CODES


@every_repair
def test_the_network_comparison_catches_the_unrepaired_form(rule, cli):
    example = Example(rule.name, "fires")
    outcome = cli("compare", example.model, example.model, "--network", "--report", "report.json", *example.flags)
    assert outcome.code == 1, outcome
    assert json.loads(Path("report.json").read_text())["network_comparison"]["status"] == "failed"


@every_repair
def test_a_form_that_legality_misses_is_not_handed_back(rule, cli, monkeypatch):
    forms_of = forms._forms_of
    monkeypatch.setattr(forms, "_forms_of", lambda op: [form for form in forms_of(op) if form.code not in rule.fixes])
    example = Example(rule.name, "fires")
    outcome = cli("rewrite", example.model, "-o", "out.onnx", *example.flags)
    assert outcome.code == 1 or "in the network, but" in outcome.err, outcome  # a wrong shape shows before any run
    assert not Path("out.onnx").exists()


@every_repair
def test_a_form_without_its_rule_is_refused(rule, cli, monkeypatch):
    monkeypatch.setattr(mend, "RULES", tuple(other for other in RULES if other is not rule))
    example = Example(rule.name, "fires")
    assert cli("rewrite", example.model, "-o", "out.onnx", "--no-verify", *example.flags).code == 3
