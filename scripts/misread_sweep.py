"""Looks for models that TensorRT's parser misreads, among variants of the standard's node tests. Nothing is built.

Each variant is repaired with no verification, parsed, computed on the CPU and held against ONNX Runtime.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter, defaultdict

import numpy as np

from trtmend.engine import child
from trtmend_models.misread_sweep import CRASHED, MISREAD, REFUSED, VERDICTS, base_variant, is_varied
from trtmend_models.misread_variants import variants
from trtmend_models.node_tests import operator_of, standard_cases


def judged_apart(function: str, *arguments: object) -> tuple[str, str]:
    """In a child process, since ONNX Runtime and the parser both crash on some variants."""
    try:
        return child.call(f"trtmend_models.misread_sweep:{function}", *arguments, kind="sweep")
    except child.Crashed as crash:
        return CRASHED, str(crash)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="all, if none is named")
    parser.add_argument("--stock", action="store_true", help="parse each model as it is")
    parser.add_argument("--bases", type=int, default=3, help="tests to vary for each operator")
    parser.add_argument("--mixtures", type=int, default=8, help="combinations of changes for each of those")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    by_operator = defaultdict(list)
    for case in standard_cases(arguments.operators or None):
        by_operator[operator_of(case.model)].append(case)

    counts: dict[str, Counter[str]] = {"node tests": Counter(), "variants": Counter()}

    def record(group: str, label: str, verdict: str, reason: str) -> None:
        counts[group][verdict] += 1
        if verdict in (MISREAD, CRASHED):
            print(f"{label}: {reason}", flush=True)

    for cases in by_operator.values():
        rng, bases = np.random.default_rng(arguments.seed), []
        for case in cases:
            verdict, reason = judged_apart(
                "judge", case.model, case.feeds[0], (case.expected or [])[0], arguments.stock
            )
            record("node tests", case.name, verdict, reason)
            if verdict != REFUSED and is_varied(case):
                bases.append(case)
        for index in rng.permutation(len(bases))[: arguments.bases]:
            for variant in variants(base_variant(bases[index]), arguments.mixtures, rng):
                record("variants", variant.label, *judged_apart("judge_variant", variant, arguments.stock))
    for group, count in counts.items():
        print(f"{group}: " + ", ".join(f"{count[verdict]} {verdict}" for verdict in VERDICTS))
    return int(any(count[MISREAD] for count in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
