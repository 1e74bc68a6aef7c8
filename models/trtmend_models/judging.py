"""Judges what trtmend does with a case, as models/README.md says for its folder."""

from __future__ import annotations

import contextlib
import io
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from trtmend.cli import main as trtmend_main
from trtmend.engine.network.evaluation import Program
from trtmend.engine.network.reading import parse
from trtmend_models.cases import Case, Feed, input_types
from trtmend_models.matching import assert_outputs_match, assert_same_outputs, assert_weights_as_asked
from trtmend_models.running import expected_outputs
from trtmend_models.stock_build import stock_refusal

RECURRENT_OPS = ("LSTM", "GRU", "RNN")
MEMORY_LIMIT = 6_000_000 * 1024


@dataclass(frozen=True)
class Outcome:
    code: int
    printed: str

    def __str__(self) -> str:
        return f"exit {self.code}: {self.printed}"


def run_trtmend(*words: object) -> Outcome:
    """In this process, so an error that would be a traceback is raised."""
    printed, code = io.StringIO(), 0
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        try:
            trtmend_main([str(word) for word in words])
        except SystemExit as stop:
            code = int(stop.code or 0)
    return Outcome(code, printed.getvalue())


def run_trtmend_in_limited_memory(*words: object) -> Outcome:
    """In a process of its own, since one odd case has shapes that would fill the machine."""
    program = (
        f"import resource; resource.setrlimit(resource.RLIMIT_AS, ({MEMORY_LIMIT}, {MEMORY_LIMIT}));"
        "from trtmend.cli import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", program, *map(str, words)], capture_output=True, text=True)
    return Outcome(done.returncode, done.stdout + done.stderr)


def assert_converts(case: Case, source: Path, folder: Path) -> None:
    target, report_file = folder / "out.onnx", folder / "report.json"
    outcome = run_trtmend("rewrite", source, "-o", target, "--report", report_file, *case.arguments)
    if case.may_refuse and outcome.code == 3:
        assert not target.exists(), "refused, but wrote a model"
        assert json.loads(report_file.read_text())["findings"], "refused with no cause"
        return
    assert outcome.code == 0, str(outcome)
    rewritten = onnx.load(target)
    assert_same_outputs(case, rewritten)
    assert_weights_as_asked(case, rewritten)
    refusal = stock_refusal(rewritten, case.profile)
    assert refusal is None, f"stock TensorRT-RTX refuses the result: {refusal}"
    network = json.loads(report_file.read_text())["network_comparison"]
    # Some node tests have an output that no input changes. It was compared and equal, but shows the gate nothing.
    is_constant = bool(case.expected) and network["message"].startswith("no fault could have shown")
    assert network["status"] == "passed" or is_constant, f"network: {network}"
    if case.budget:
        assert_keeps_its_budget(case, folder)
    for feed, expected in (
        zip(case.feeds, expected_outputs(case), strict=True) if case.name.startswith("defaults/") else ()
    ):
        assert_outputs_match(case, expected, network_outputs(target, feed))


def assert_keeps_its_budget(case: Case, folder: Path) -> None:
    """On its first feed. A budget counts the trips of Loop nodes, and a recurrent layer once."""
    np.savez(folder / "feed.npz", allow_pickle=False, **case.feeds[0])
    words = ["--inputs", folder / "feed.npz", "--report", folder / "cost.json", "--no-verify"]
    shapes = case.arguments[: len(case.arguments) - len(case.flags)]
    outcome = run_trtmend("explain", folder / "out.onnx", *shapes, *words)
    assert outcome.code == 0, str(outcome)
    cost = json.loads((folder / "cost.json").read_text())["cost"]
    has_loop_node = any(not loop["place"] or loop["place"]["op"] not in RECURRENT_OPS for loop in cost["loops"])
    spent = {what: cost[f"run_{what}" if has_loop_node else what] for what in ("launches", "waits")}
    spent |= {"activation_mb": cost["activation_bytes"] / 2**20, "weights_mb": cost["weight_bytes"] / 2**20}
    assert cost["fused_attention"] >= case.budget.get("fused_attention", 0), cost
    assert all(spent[what] <= most for what, most in case.budget.items() if what in spent), (
        f"{spent}, not {case.budget}"
    )


def network_outputs(path: Path, feed: Feed) -> list[np.ndarray]:
    """On a case's own inputs, which trtmend's comparison does not see."""
    model = onnx.load(path)
    dtypes = {name: dtype for name, dtype in input_types(model).items() if name in feed}
    outputs = Program(parse(path, "rtx"), may_collide=("",)).run({n: feed[n].astype(dtypes[n]) for n in dtypes})
    return [outputs[info.name] for info in model.graph.output]


def assert_called_invalid(case: Case, source: Path, folder: Path) -> None:
    outcome = run_trtmend("check", source, *case.arguments)
    assert outcome.code in (0, 3) and "invalid ONNX" in outcome.printed, str(outcome)
    assert "standard TensorRT" not in outcome.printed, str(outcome)


def assert_refused(case: Case, source: Path, folder: Path) -> None:
    engine = folder / "out.engine"
    outcome = run_trtmend("convert", source, "-o", engine, "--backend", "rtx", *case.arguments)
    assert outcome.code == 3, str(outcome)
    assert all(word in outcome.printed for word in case.names), f"not all of {case.names} in {outcome}"
    assert not engine.exists(), "refused, but wrote an engine"


def assert_candidate_is_judged_rightly(case: Case, source: Path, folder: Path) -> None:
    assert case.candidate, "the case has no candidate"
    onnx.save(case.candidate, folder / "candidate.onnx")
    outcome = run_trtmend("compare", source, folder / "candidate.onnx", *case.arguments)
    assert outcome.code in ((0, 2) if "/right-" in case.name else (1, 2)), str(outcome)


def assert_ends_cleanly(case: Case, source: Path, folder: Path) -> None:
    for words in (["check", source], ["rewrite", source, "-o", folder / "out.onnx"], ["compare", source, source]):
        outcome = run_trtmend_in_limited_memory(*words, *case.arguments)
        assert outcome.code in (0, 2, 3, 4) and "Traceback" not in outcome.printed, f"{words[0]}: {outcome}"


JUDGES = {
    "invalid": assert_called_invalid,
    "refuse": assert_refused,
    "gate": assert_candidate_is_judged_rightly,
    "odd": assert_ends_cleanly,
}


def judge(case: Case) -> None:
    """Raises, with the reason, unless trtmend does with the case what its folder asks."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = case.path or folder / "model.onnx"
        if case.path is None:
            onnx.save(case.model, source)
        JUDGES.get(case.name.partition("/")[0], assert_converts)(case, source, folder)
