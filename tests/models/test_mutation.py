"""The script that plants random faults."""

import numpy as np

from support import run_script
from trtmend_models.cases import load_case
from trtmend_models.mutation import mutated


def test_each_kind_of_fault_changes_a_copy():
    model, rng = load_case("operators/loop-greedy-decode-until-end").model, np.random.default_rng(0)
    before = model.SerializeToString()
    mutants = [mutated(model, rng) for _ in range(30)]
    assert {mutant.kind for mutant in mutants} == {"operator", "attribute", "constant", "axis", "branch"}
    assert all(mutant.model != model for mutant in mutants) and model.SerializeToString() == before


def test_the_script_counts_faults_and_right_models():
    done = run_script("mutations", "operators/loop-greedy-decode-until-end", "traps/cast-saturate")
    assert done.returncode == 0 and "4 right models passed" in done.stdout and "100.0%" in done.stdout, done
