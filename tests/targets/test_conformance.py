"""The installed TensorRT-RTX agrees with each fact, and each fact's probe is repaired for every target."""

import re
from pathlib import Path

import numpy as np
import pytest

import trtmend
from trtmend.engine import backends
from trtmend.targets import FACTS, Fact, Target, control, forms, machines, operators, quantised, readings
from trtmend.targets.fact import NEVER, observed
from trtmend_models.conformance import load_probes, verdict_on
from trtmend_models.running import outputs_of
from trtmend_models.standard_parser import faults

PROBES = load_probes()
every_probe = pytest.mark.parametrize("probe", PROBES.values(), ids=PROBES)


def test_every_fact_has_a_probe_and_a_use():
    assert PROBES.keys() == FACTS.keys()
    source = " ".join(path.read_text(encoding="utf-8") for path in Path(trtmend.__file__).parent.rglob("*.py"))
    modules = control, forms, machines, operators, quantised, readings
    names = {name for module in modules for name, value in vars(module).items() if isinstance(value, Fact)}
    assert len(names) == len(FACTS)
    assert [name for name in names if len(re.findall(rf"\b{name}\b", source)) < 2] == []


@every_probe
def test_the_installed_rtx_agrees(probe):
    pytest.importorskip("tensorrt_rtx")
    verdict = verdict_on(probe, backends.choose("rtx"))
    assert verdict.status == "passed", verdict


@pytest.mark.parametrize(("name", "wrong"), [("swish", NEVER), ("non-zero", ()), ("trilu-default", ())])
def test_a_wrong_fact_is_found_out(monkeypatch, name, wrong):
    pytest.importorskip("tensorrt_rtx")
    monkeypatch.setitem(vars(FACTS[name]), "rtx", observed(wrong))
    assert verdict_on(PROBES[name], backends.choose("rtx")).status == "failed"


@every_probe
def test_a_probe_is_repaired_for_each_target_with_verification_off(probe):
    [[expected]] = outputs_of(probe, probe.model)
    ranges = {
        f"{point}_shapes": {name: span[point] for name, span in probe.shapes.items()} for point in ("min", "opt", "max")
    }
    for target in map(Target.named, ("tensorrt-10.3", "tensorrt-10.7", "tensorrt-11.1", "rtx-1.4", "rtx-1.7")):
        model = trtmend.rewrite(probe.model, backend=target.label, verify=False, **ranges).model
        assert target.name == "rtx" or faults(model, target.version) == [], target
        [[actual]] = outputs_of(probe, model)
        tolerance = {"float16": 5e-3, "bfloat16": 4e-2}.get(expected.dtype.name, 1e-4)
        np.testing.assert_allclose(
            actual.astype(float), expected.astype(float), tolerance, tolerance, strict=True, err_msg=str(target)
        )
