"""A slice of the fuzzer, and proof that it would see a fault."""

import pytest

import trtmend
from support import ops_of
from trtmend_models.fuzzing import families
from trtmend_models.fuzzing.judging import DIFFERS, EQUAL, FAULTS, Checks, judge
from trtmend_models.fuzzing.shrinking import shrink
from trtmend_models.fuzzing.writer import Writer

SEEDS = 15
MISREAD = ("extremes", "windows")  # their faults show only in the parsed network


@pytest.mark.parametrize("family", families.NAMES)
def test_no_random_model_is_rewritten_wrongly(family, request):
    seeds = range(SEEDS * request.config.getoption("seeds"))
    checks = Checks(network=family in MISREAD)
    verdicts = {seed: judge(families.sample_of(family, seed), checks) for seed in seeds}
    assert not {seed: verdict.cause for seed, verdict in verdicts.items() if verdict.kind in FAULTS}
    assert any(verdict.kind == EQUAL for verdict in verdicts.values())


def test_a_seed_always_gives_the_same_sample():
    assert families.sample_of("control_flow", 3).model == families.sample_of("control_flow", 3).model


def test_a_wrong_rule_is_found_and_its_model_shrunk():
    @trtmend.rule("Abs", reason="a planted fault")
    def drop_abs(site):
        return site.inputs[0]

    g = Writer("planted")
    g.options["rules"] = [drop_abs]
    x = g.op("Tanh", g.input("float32", [g.dim(1, 4)]))
    g.output(g.op("Neg", g.choose(g.input(bool, []), lambda: g.op("Abs", x), lambda: g.op("Sin", x))))
    sample = g.sample()
    verdict = judge(sample, Checks())
    assert verdict.kind == DIFFERS
    small, _ = shrink(sample, verdict, Checks())
    assert set(ops_of(small.model)) - {"Identity"} == {"Abs"}
