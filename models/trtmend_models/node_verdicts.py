"""What trtmend and stock TensorRT-RTX make of each of the standard's node tests, and the table of that by operator."""

from __future__ import annotations

import json
import tempfile
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx

from trtmend_models.cases import Case
from trtmend_models.judging import assert_converts, network_outputs
from trtmend_models.matching import assert_outputs_match
from trtmend_models.node_tests import operator_of
from trtmend_models.running import expected_outputs, outputs_of
from trtmend_models.stock_build import stock_refusal

PASSED = "passed"
REFUSED = "refused"
UNFORESEEN = "refused only by the build"
WITHHELD = "withheld by verification"
ROUNDED = "beyond the tolerance by rounding alone"
UNCHECKED = "handed back with its network not compared"
WRONG = "handed back wrong"
BROKEN = "ended in an error"


@dataclass(frozen=True)
class Verdict:
    operator: str
    stock: bool
    outcome: str
    cause: str = ""


def assert_network_is_right(case: Case, path: Path) -> None:
    assert_outputs_match(case, expected_outputs(case)[0], network_outputs(path, case.feeds[0]))


def differs_by_rounding(case: Case, path: Path) -> bool:
    """By at most two steps of the output's type at its largest value, as two right implementations may."""
    model, [expected] = onnx.load(path), expected_outputs(case)
    if stock_refusal(model, {}) or not all("float" in output.dtype.name for output in expected):
        return False
    for outputs in (*outputs_of(case, model), network_outputs(path, case.feeds[0])):
        for wanted, found in zip(expected, outputs, strict=True):
            exact = wanted.astype(np.float64)
            allowed = 2 * float(ml_dtypes.finfo(wanted.dtype).eps) * np.abs(exact[np.isfinite(exact)]).max(initial=0)
            if found.shape != wanted.shape or not np.allclose(found.astype(np.float64), exact, rtol=0, atol=allowed):
                return False
    return True


def stock_is_right(case: Case, source: Path) -> bool:
    try:
        assert stock_refusal(case.model, {}) is None
        assert_network_is_right(case, source)
    except Exception:  # refused, other outputs, or a network that breaks its layers' contracts
        return False
    return True


def failure_of(case: Case, source: Path) -> str | None:
    try:
        assert_converts(case, source, source.parent)
        assert_network_is_right(case, source.with_name("out.onnx"))
    except AssertionError as error:
        return str(error)
    return None


def outcome_of(case: Case, source: Path) -> tuple[str, str]:
    failure = failure_of(case, source)
    if failure is None:
        return PASSED, ""
    if failure.startswith(("exit 130", "exit 143")):  # trtmend took a signal that was meant for this script
        raise KeyboardInterrupt
    if failure.startswith("exit 3"):
        findings = json.loads(source.with_name("report.json").read_text())["findings"]
        foreseen = [f for f in findings if f["status"] == "blocked" and f["code"] != "build-failure"]
        return (REFUSED, f"{foreseen[0]['cause']}. {foreseen[0]['action']}") if foreseen else (UNFORESEEN, failure)
    if failure.startswith("exit"):
        return WITHHELD if failure.startswith("exit 1:") else BROKEN, failure
    if failure.startswith("network:"):
        return UNCHECKED, failure
    return ROUNDED if differs_by_rounding(case, source.with_name("out.onnx")) else WRONG, failure


def judge(case: Case, earlier: Verdict | None) -> Verdict:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        source = Path(folder) / "model.onnx"
        onnx.save(case.model, source)
        stock = earlier.stock if earlier else stock_is_right(case, source)
        try:
            outcome, cause = outcome_of(case, source)
        except Exception as error:  # one test must not cost the others
            outcome, cause = BROKEN, repr(error)
    return Verdict(operator_of(case.model), stock, outcome, " ".join(cause.split()))


def table(verdicts: dict[str, Verdict]) -> str:
    """The operators that stock TensorRT-RTX gets wholly right, and trtmend too, share one paragraph."""
    by_operator = defaultdict(list)
    for verdict in verdicts.values():
        by_operator[verdict.operator].append(verdict)
    plain = sorted(op for op, own in by_operator.items() if all(v.stock and v.outcome == PASSED for v in own))
    rows = [_row(op, own, _causes(own)) for op, own in sorted(by_operator.items()) if op not in plain]
    others = [verdict for op in plain for verdict in by_operator[op]]
    outcomes = Counter(verdict.outcome for verdict in verdicts.values() if verdict.outcome != PASSED)
    summary = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
    lines = ["| Operator | Tests | Stock | trtmend | The rest |", "|---|--:|--:|--:|---|"]
    lines += [_row("**All**", list(verdicts.values()), summary), *rows, _row(f"{len(plain)} others", others, "")]
    return "\n".join([*lines, "", f"The others pass with or without trtmend: {', '.join(plain)}.", ""])


def _row(title: str, verdicts: list[Verdict], remark: str) -> str:
    stock, passed = sum(v.stock for v in verdicts), sum(v.outcome == PASSED for v in verdicts)
    return f"| {title} | {len(verdicts):,} | {stock:,} | {passed:,} | {remark} |"


def _causes(verdicts: list[Verdict]) -> str:
    counts = Counter((v.outcome, v.cause if v.outcome == REFUSED else "") for v in verdicts if v.outcome != PASSED)
    entries = (
        f"{count} {outcome}: {cause}" if cause else f"{count} {outcome}." for (outcome, cause), count in counts.items()
    )
    return " ".join(entries).replace("|", "\\|")
