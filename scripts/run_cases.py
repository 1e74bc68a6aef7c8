"""Puts cases and real models through trtmend, and judges each as models/README.md says for its folder."""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import onnx

from cases import (
    CASES,
    Case,
    assert_same_outputs,
    assert_weights_as_asked,
    case_names,
    load_case,
    load_real,
    real_names,
)
from stock_build import stock_refusal
from trtmend.cli import main as trtmend_main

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
    refusal = stock_refusal(rewritten, case.shapes)
    assert refusal is None, f"stock TensorRT-RTX refuses the result: {refusal}"
    network = json.loads(report_file.read_text())["network_comparison"]
    # Some node tests have an output that no input changes. It was compared and equal, but shows the gate nothing.
    is_constant = bool(case.expected) and network["message"].startswith("no fault could have shown")
    assert network["status"] == "passed" or is_constant, f"network: {network}"


def assert_refused(case: Case, source: Path, folder: Path) -> None:
    engine = folder / "out.engine"
    outcome = run_trtmend("convert", source, "-o", engine, "--backend", "rtx", *case.arguments)
    assert outcome.code == 3, str(outcome)
    assert all(word in outcome.printed for word in case.names), f"not all of {case.names} in {outcome}"
    assert not engine.exists(), "refused, but wrote an engine"


def assert_candidate_does_not_pass(case: Case, source: Path, folder: Path) -> None:
    assert case.candidate, "the case has no candidate"
    onnx.save(case.candidate, folder / "candidate.onnx")
    outcome = run_trtmend("compare", source, folder / "candidate.onnx", *case.flags)
    assert outcome.code in (1, 2), str(outcome)


def assert_ends_cleanly(case: Case, source: Path, folder: Path) -> None:
    for words in (["check", source], ["rewrite", source, "-o", folder / "out.onnx"], ["compare", source, source]):
        outcome = run_trtmend_in_limited_memory(*words, *case.arguments)
        assert outcome.code in (0, 2, 3, 4) and "Traceback" not in outcome.printed, f"{words[0]}: {outcome}"


JUDGES = {"refuse": assert_refused, "gate": assert_candidate_does_not_pass, "odd": assert_ends_cleanly}


def judge(case: Case) -> None:
    """Raises, with the reason, unless trtmend does with the case what its folder asks."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = case.path or folder / "model.onnx"
        if case.path is None:
            onnx.save(case.model, source)
        JUDGES.get(case.name.partition("/")[0], assert_converts)(case, source, folder)


def load(name: str) -> Case:
    return load_real(name.removeprefix("real/")) if name.startswith("real/") else load_case(name)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="+", metavar="NAME_OR_FOLDER", help="such as traps, real, dft-400 or real/minilm"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="print each reason in full")
    arguments = parser.parse_args()
    known = [name for folder in sorted(CASES.iterdir()) for name in case_names(folder.name)]
    known += [f"real/{name}" for name in real_names()]
    chosen = []
    for word in arguments.names:
        if not (matches := [name for name in known if word.rstrip("/") in (name, *name.split("/"))]):
            parser.error(f"no such case or folder: {word}")
        chosen += matches

    passed = 0
    for name in chosen:
        start, verdict, reason = time.perf_counter(), "pass", ""
        try:
            judge(load(name))
            passed += 1
        except Exception as error:  # one case must not cost the others
            verdict, reason = "FAIL", str(error) if isinstance(error, AssertionError) else repr(error)
        if not arguments.verbose:
            reason = " ".join(reason.split())[:200]
        print(f"{verdict} {name} ({time.perf_counter() - start:.1f} s) {reason}".rstrip(), flush=True)
    print(f"{passed} of {len(chosen)} passed")
    return 0 if passed == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
