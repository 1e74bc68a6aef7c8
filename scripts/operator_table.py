"""Puts the standard's node tests through trtmend and through stock TensorRT-RTX, and prints the result by operator.

A test passes as a case does: `trtmend rewrite` exits 0, its model gives the expected outputs, stock TensorRT-RTX builds
that model, and the parsed network gives the expected outputs too. Verdicts are kept between runs.
"""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import asdict

from trtmend_models.cases import ROOT
from trtmend_models.node_tests import standard_cases
from trtmend_models.node_verdicts import PASSED, REFUSED, ROUNDED, Verdict, judge, table

VERDICTS = ROOT / "build" / "operator_table.json"
PAGE = ROOT / "docs" / "operators.md"
TABLE_MARK = "<!-- The rest of this page is written by scripts/operator_table.py. -->\n"


def load_verdicts() -> dict[str, Verdict]:
    kept = json.loads(VERDICTS.read_text()) if VERDICTS.exists() else {}
    return {name: Verdict(**fields) for name, fields in kept.items()}


def save_verdicts(verdicts: dict[str, Verdict]) -> None:
    VERDICTS.parent.mkdir(exist_ok=True)
    VERDICTS.write_text(json.dumps({name: asdict(verdict) for name, verdict in verdicts.items()}, indent=1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="judge the tests of these operators again")
    parser.add_argument("--failed", action="store_true", help="judge again only what has not passed yet")
    parser.add_argument("--write", action="store_true", help=f"put the table into {PAGE.relative_to(ROOT)}")
    arguments = parser.parse_args()
    verdicts = load_verdicts()
    try:
        for case in standard_cases(arguments.operators or None):
            earlier = verdicts.get(case.name) if arguments.failed else None
            if earlier is None or earlier.outcome != PASSED:
                verdict = verdicts[case.name] = judge(case, earlier)
                if verdict.outcome != PASSED:
                    print(f"{case.name}: {verdict.outcome}: {verdict.cause[:400]}", file=sys.stderr, flush=True)
    finally:
        save_verdicts(verdicts)
    print(table(verdicts))
    if arguments.write:
        PAGE.write_text(PAGE.read_text("utf-8").partition(TABLE_MARK)[0] + f"{TABLE_MARK}\n{table(verdicts)}", "utf-8")
    return 1 if any(verdict.outcome not in (PASSED, REFUSED, ROUNDED) for verdict in verdicts.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
