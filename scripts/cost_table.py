"""Launches, waits and activation memory of real models: as they are, and after onnxslim, onnxsim and trtmend.

Needs the `peers` extra, and `scripts/get_models.py`. Each loop counts once. Nothing is verified here.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from trtmend_models.cases import Case, load_real, real_names
from trtmend_models.plans import Counts, stock_plan

BIN = Path(sys.executable).parent
PEERS = ("onnxslim", "onnxsim")
LOWERING = {"--fp16", "--bf16"}


def counts_after(case: Case, *command: object) -> Counts | None:
    """The command is given the name of its output last."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "out.onnx"
        subprocess.run([*map(str, command), result], capture_output=True)
        return counts_of(result, case) if result.exists() else None


def counts_of(path: Path, case: Case) -> Counts | None:
    plan = stock_plan(path, case)
    return Counts.of(plan) if plan else None


def cell(counts: Counts | None) -> str:
    return f"{counts.launches} / {counts.waits} / {counts.activation_bytes / 1e6:.1f}" if counts else "no build"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=real_names(), metavar="NAME", help="or the path of a description")
    print(f"| Model | Stock | {' | '.join(PEERS)} | trtmend |\n|---|---|---|---|---|")
    beside_stock = []
    for case in map(load_real, parser.parse_args().names):
        assert case.path
        stock = counts_of(case.path, case)
        others = [counts_after(case, BIN / peer, case.path) for peer in PEERS]
        own = counts_after(
            case, sys.executable, "-m", "trtmend", "rewrite", case.path, "--no-verify", *case.arguments, "-o"
        )
        lowered = " ".join(["", *LOWERING.intersection(case.flags)])
        print(f"| `{case.name}{lowered}` | {' | '.join(map(cell, [stock, *others, own]))} |", flush=True)
        if stock and not lowered:
            beside_stock.append((stock, [*others, own]))
    print(f"\nOf the {len(beside_stock)} that stock builds, with no lower precision:")
    for position, tool in enumerate([*PEERS, "trtmend"]):
        pairs = [(stock, results[position]) for stock, results in beside_stock]
        no_dearer = [(stock, own) for stock, own in pairs if own and own.is_no_dearer_than(stock)]
        cheaper = sum(own != stock for stock, own in no_dearer)
        print(f"{tool}: {cheaper} cheaper, {len(no_dearer) - cheaper} the same, {len(pairs) - len(no_dearer)} not")


if __name__ == "__main__":
    main()
