"""Plants random faults in models, and counts how many of those that change an output `trtmend compare` catches.

A fault counts if the changed model runs on the case's own feeds, which the gate is not given, and one of its outputs is
then beyond the case's tolerance. Exits 1 on a false alarm, or if more than 1% pass.
"""

from __future__ import annotations

import argparse
import itertools
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from trtmend.model.files import Model
from trtmend.model.scratch import Scratch
from trtmend.model.types import Feed
from trtmend.verify.running.failures import CannotLoad, RunFailed
from trtmend.verify.running.runner import Runner
from trtmend_models.cases import Case, load_named, load_real, names_matching
from trtmend_models.judging import run_trtmend
from trtmend_models.mutation import Mutant, mutated

FOLDERS = ["convert", "data-sizes", "misread", "operators", "optimised", "traps"]
TRIES_FOR_A_FAULT, TARGET = 8, 0.99
VERDICTS = {0: "missed", 1: "caught", 2: "not seen"}  # by the exit code


def outputs_of(model: onnx.ModelProto, feeds: list[Feed]) -> list[Feed] | None:
    with Scratch() as scratch:
        try:
            runner = Runner(Model(model), scratch, lenient=False)
            return [runner.run(feed) for feed in feeds]
        except (CannotLoad, RunFailed):
            return None


def differs(expected: Feed, actual: Feed, case: Case) -> bool:
    for name, old in expected.items():
        new = actual.get(name)
        if new is None or (old.shape, old.dtype) != (new.shape, new.dtype):
            return True
        if old.dtype.kind == "f" and not np.allclose(new, old, 10 * case.tolerance, case.tolerance, equal_nan=True):
            return True
        if old.dtype.kind != "f" and not np.array_equal(old, new):
            return True
    return False


def proven_faults(case: Case, expected: list[Feed], count: int, seed: int) -> Iterator[Mutant]:
    rng, seen = np.random.default_rng([seed, zlib.crc32(case.name.encode())]), set()
    for mutant in filter(None, (mutated(case.model, rng) for _ in range(count * TRIES_FOR_A_FAULT))):
        actual = None if mutant.change in seen else outputs_of(mutant.model, case.feeds)
        seen.add(mutant.change)
        if actual and any(differs(old, new, case) for old, new in zip(expected, actual, strict=True)):
            yield mutant


def try_case(case: Case, count: int, seed: int, candidate: Path, tally: Counter[str]) -> None:
    flags = [word for word in case.arguments if word not in ("--fp16", "--bf16")]
    expected = outputs_of(case.model, case.feeds)
    if expected is None or {"--split-on", "--plugins"} & {*flags} or case.path is None:
        return
    right = {"unchanged": case.path}
    if run_trtmend("rewrite", case.path, "-o", candidate, "--no-verify", *flags).code == 0:
        right["rewritten"] = candidate
    for what, path in right.items():
        code = run_trtmend("compare", case.path, path, *flags).code
        tally[verdict := {0: "right models passed", 1: "false alarms"}.get(code, "right models not seen")] += 1
        if code:
            print(f"{verdict}: {case.name}, {what}", flush=True)
    for mutant in itertools.islice(proven_faults(case, expected, count, seed), count):
        onnx.save(mutant.model, candidate)
        code = run_trtmend("compare", case.path, candidate, *flags).code
        tally[verdict := VERDICTS.get(code, f"exit {code}")] += 1
        tally["faults"] += 1
        if code != 1:
            print(f"{verdict}: {case.name}, {mutant.change}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=FOLDERS, help="such as traps, real/minilm or a model's FILE.json")
    parser.add_argument("-n", "--count", type=int, default=8, help="the most faults for each model")
    parser.add_argument("--seed", type=int, default=0)
    given, tally = parser.parse_args(), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        for word in given.names:
            for case in [load_real(word)] if word.endswith(".json") else map(load_named, names_matching(word)):
                try_case(case, given.count, given.seed, Path(folder, "candidate.onnx"), tally)
    print(", ".join(f"{count} {what}" for what, count in sorted(tally.items())))
    share = 1 - tally["missed"] / max(tally["faults"], 1)
    print(f"Did not pass: {share:.1%}")
    return int(bool(tally["false alarms"]) or share < TARGET)


if __name__ == "__main__":
    sys.exit(main())
