"""Runs all that needs a GPU, as far as this machine allows, and prints one table.

Exits 1 if anything is wrong, and 4 without a GPU, which only --only conformance does without.
A missed speed target is shown, and is no failure.
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from pathlib import Path
from xml.etree import ElementTree

from trtmend.engine import doctor
from trtmend.engine.device import Driver, find_driver
from trtmend.engine.drivers import DRIVERS
from trtmend.results import FAILED, NOT_RUN, PASSED
from trtmend.targets import FACTS, Target
from trtmend_models.cases import CASES, ROOT, Case, case_names, load_case
from trtmend_models.conformance import load_probes, verdict_on

NOT_CONVERTED = ("gate", "odd", "refuse")
TESTS = {
    "Kernels against their references": ["tests/plugins/test_plugin_kernels.py", "-k", "gpu"],
    "Plugins inside an engine": ["tests/plugins/test_plugin_engine.py"],
    "load, run and bench": ["tests/engine/test_on_a_gpu.py"],
}
PARTS = ("tests", "speed", "conformance", "engines")
SECONDS_FOR_A_STEP = 100


@dataclass(frozen=True)
class Row:
    part: str
    subject: str
    result: str
    detail: str = ""

    def __str__(self) -> str:
        return "| " + " | ".join(" ".join(cell.replace("|", "/").split())[:300] for cell in astuple(self)) + " |"


def python(*words: object, until: float) -> subprocess.CompletedProcess[str] | None:
    """None if the time runs out."""
    if (seconds := until - time.monotonic()) <= 0:
        return None
    try:
        command = [sys.executable, *map(str, words)]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return None


def last_words(done: subprocess.CompletedProcess[str]) -> str:
    return f"exit {done.returncode}: " + " ".join((done.stderr or done.stdout).strip().splitlines()[-2:])


def test_rows(folder: Path, deadline: float) -> Iterator[Row]:
    for number, (subject, words) in enumerate(TESTS.items()):
        results, until = folder / f"{number}.xml", min(deadline, time.monotonic() + SECONDS_FOR_A_STEP)
        done = python("-m", "pytest", "-q", f"--junitxml={results}", *words, until=until)
        if done is None:
            yield Row("Tests", subject, NOT_RUN, "out of time")
        elif not results.exists():
            yield Row("Tests", subject, FAILED, last_words(done))
        else:
            yield _test_row(subject, list(ElementTree.parse(results).iter("testcase")))


def _test_row(subject: str, tests: list[ElementTree.Element]) -> Row:
    failed = [test.attrib["name"] for test in tests if any(child.tag in ("failure", "error") for child in test)]
    skipped = [child.attrib["message"] for test in tests for child in test.iter("skipped")]
    passed = len(tests) - len(failed) - len(skipped)
    detail = "; ".join([f"{passed} of {len(tests)}", *failed, *dict.fromkeys(skipped)])
    return Row("Tests", subject, FAILED if failed else PASSED if passed else NOT_RUN, detail)


def speed_rows(deadline: float) -> Iterator[Row]:
    if not all(map(importlib.util.find_spec, ("torch", "tensorrt_lean_bindings"))):
        yield Row("Speed", "All kernels", NOT_RUN, "needs PyTorch and the lean runtime: the extras gpu and dev")
        return
    done = python("scripts/bench_plugins.py", "--json", until=min(deadline, time.monotonic() + SECONDS_FOR_A_STEP))
    if done is None:
        yield Row("Speed", "All kernels", NOT_RUN, "out of time")
        return
    yield from (Row("Speed", **json.loads(line)) for line in done.stdout.splitlines() if line.startswith("{"))
    if done.returncode:
        yield Row("Speed", "All kernels", NOT_RUN if done.returncode == 4 else FAILED, last_words(done))


def _overall(counts: Counter[str]) -> str:
    return FAILED if counts[FAILED] else PASSED if counts[PASSED] else NOT_RUN


def conformance_rows(names: list[str], deadline: float) -> Iterator[Row]:
    probes = [probe for name, probe in load_probes().items() if name in names or not names]
    for driver in (each.installed() for each in reversed(DRIVERS)):
        target = driver.target
        if obstacle := driver.build_obstacle():
            yield Row("Conformance", target.title, NOT_RUN, str(obstacle))
            continue
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as threads:
            rows = list(threads.map(functools.partial(_fact_row, target, deadline), probes))
        yield from (row for row in rows if row.result != PASSED)
        counts = Counter(row.result for row in rows)
        yield Row("Conformance", str(target), _overall(counts), f"it agrees with {counts[PASSED]} of {len(rows)} facts")


def _fact_row(target: Target, deadline: float, probe: Case) -> Row:
    if time.monotonic() > deadline:
        return Row("Conformance", f"{target}: {probe.name}", NOT_RUN, "out of time")
    verdict = verdict_on(probe, target)
    return Row("Conformance", f"{target}: {probe.name}", verdict.status, str(verdict))


def engine_rows(names: list[str], folder: Path, deadline: float) -> Iterator[Row]:
    folders = sorted(path.name for path in CASES.iterdir() if path.is_dir() and path.name not in NOT_CONVERTED)
    names, usable = names or [name for folder in folders for name in case_names(folder)], []
    for driver in (each.installed() for each in reversed(DRIVERS)):
        backend = driver.target
        if obstacle := driver.run_obstacle():
            yield Row(backend.title, "All cases", NOT_RUN, str(obstacle))
        else:
            usable.append(backend)
    jobs = [(backend, name) for name in names for backend in usable]  # so that both get their share of the time
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as threads:
        rows = list(threads.map(lambda job: _engine_row(*job, folder, deadline), jobs))
    for backend in usable:
        own = [row for row in rows if row.part == backend.title]
        late = [row for row in own if row.detail == "out of time"]
        yield from (row for row in own if row.result != PASSED and row not in late)
        counts = Counter(row.result for row in own)
        detail = f"{counts[PASSED]} of {len(own)} equal their originals; {len(late)} were out of time"
        yield Row(backend.title, "All cases", _overall(counts), detail)


def _engine_row(backend: Target, name: str, folder: Path, deadline: float) -> Row:
    case, stem = load_case(name), folder / f"{backend.name}-{name.replace('/', '-')}"
    flags = ["-o", f"{stem}.engine", "--report", f"{stem}.json", "--backend", backend.name, *case.arguments]
    done = python("-m", "trtmend", "convert", case.path, *flags, until=deadline)
    if done is None:
        return Row(backend.title, name, NOT_RUN, "out of time")
    if done.returncode:
        return Row(
            backend.title, name, NOT_RUN if case.may_refuse and done.returncode == 3 else FAILED, last_words(done)
        )
    report = json.loads(Path(f"{stem}.json").read_text(encoding="utf-8"))
    comparisons = [part["engine_comparison"] for part in report["variants"] or [report]]
    worst = next((each for each in comparisons if each["status"] != PASSED), comparisons[0])
    return Row(backend.title, name, worst["status"], worst["message"])


def extras_for(driver: Driver) -> str:
    if driver.gpu and driver.gpu.is_jetson:  # whose TensorRT and PyTorch are not on the package index
        return "dev,cuda12" if driver.cuda < (13,) else "dev"
    return "dev,gpu,cuda12" if driver.cuda < (13,) else "dev,gpu,tensorrt,plugins"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="as convert/mul-double-io, or facts, as swish; by default, all")
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--minutes", type=float, default=9.5, help="what is not done by then is shown as not run")
    parser.add_argument("--extras", action="store_true", help="print the extras to install for this machine, and stop")
    given = parser.parse_args()
    deadline, driver = time.monotonic() + 60 * given.minutes, find_driver()
    if driver.gpu is None and (given.only != "conformance" or given.extras):
        print(f"This needs an NVIDIA GPU, and none was found: {driver.problem}.", file=sys.stderr)
        return 4
    if given.extras:
        print(extras_for(driver))
        return 0

    print("; ".join(f"{name}: {found}" for name, found in doctor.inventory().items()))
    print("\n| Part | Subject | Result | Detail |\n|---|---|---|---|")
    facts, cases = ([name for name in given.cases if (name in FACTS) == wanted] for wanted in (True, False))
    has_failed = False
    with tempfile.TemporaryDirectory() as scratch:
        parts = (
            test_rows(Path(scratch), deadline),
            speed_rows(deadline),
            conformance_rows(facts, deadline),
            engine_rows(cases, Path(scratch), deadline),
        )
        for part, rows in zip(PARTS, parts, strict=True):
            for row in rows if given.only in (None, part) else ():
                print(row, flush=True)
                has_failed |= row.result == FAILED
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
