"""The CPU time and peak memory of `trtmend convert`, beside a stock build in the same run, over all their processes."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import helper, numpy_helper

from trtmend_models import stock_build
from trtmend_models.cases import Case, load_real

RESIDUAL = "residual"
LAYERS, WIDTH = 48, 2048


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float

    def beside(self, other: Cost) -> str:
        time_ratio, memory_ratio = self.seconds / other.seconds, self.megabytes / other.megabytes
        return f"{self.seconds:.1f} s ({time_ratio:.1f}x), {self.megabytes:.0f} MB ({memory_ratio:.2f}x)"


def cost_of(command: Sequence[object], given: str = "") -> Cost:
    before, peak = os.times(), 0
    process = psutil.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
    process.stdin.write(given)
    process.stdin.close()
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"exit {process.returncode}: {' '.join(map(str, command))[:200]}")
    return Cost(sum(os.times()[2:4]) - sum(before[2:4]), peak / 2**20)


def stock_cost(path: Path, case: Case, folder: Path) -> Cost:
    """Of the repaired model, where stock TensorRT refuses the original."""
    if case.path and stock_build.stock_refusal(case.model, case.shapes):
        fixed = folder / "fixed.onnx"
        cost_of([sys.executable, "-m", "trtmend", "rewrite", path, "-o", fixed, "--no-verify", *case.arguments])
        path = fixed
    request = {"model": str(path), "shapes": case.shapes, "log": str(folder / "log")}
    return cost_of([sys.executable, stock_build.__file__], json.dumps(request) + "\n")


def save_residual(path: Path, is_external: bool) -> None:
    """768 MB of weights, and a LogSoftmax to repair."""
    rng, nodes, weights = np.random.default_rng(0), [], []
    for layer in range(LAYERS):
        values = rng.standard_normal((WIDTH, WIDTH), np.float32) * np.float32(0.1 / WIDTH**0.5)
        weights.append(numpy_helper.from_array(values, f"w{layer}"))
        nodes.append(helper.make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"m{layer}"]))
        nodes.append(helper.make_node("Add", [f"x{layer}", f"m{layer}"], [f"x{layer + 1}"]))
    nodes.append(helper.make_node("LogSoftmax", [f"x{LAYERS}"], ["y"]))
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [8, WIDTH]) for name in ("x0", "y"))
    graph = helper.make_graph(nodes, RESIDUAL, [x], [y], weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, path, save_as_external_data=is_external, location=f"{path.name}.data")


def print_row(title: str, path: Path, stock: Cost, flags: list[str], folder: Path, with_fp16: bool) -> None:
    command = [sys.executable, "-m", "trtmend", "convert", path, "-o", folder / "out.engine", *flags]
    cells = [cost_of([*command, *more]).beside(stock) for more in [[], ["--fp16"]][: 1 + with_fp16]]
    print(f"| {title} | {stock.seconds:.1f} s, {stock.megabytes:.0f} MB | {' | '.join(cells)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help=f"real models, a FILE.json that describes one, or '{RESIDUAL}'")
    parser.add_argument("--fp16", action="store_true", help="convert to float16 as well")
    given = parser.parse_args()
    print("| Model | Stock build | `convert` |" + " `convert --fp16` |" * given.fp16)
    print("|---|---|---|" + "---|" * given.fp16)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for model in given.names:
            if model != RESIDUAL:
                case = load_real(model)
                assert case.path
                print_row(case.name, case.path, stock_cost(case.path, case, folder), case.arguments, folder, given.fp16)
                continue
            for place, is_external in (("inside", False), ("beside", True)):
                path = folder / f"{place}.onnx"
                save_residual(path, is_external)
                stock = stock_cost(path, Case(RESIDUAL, onnx.ModelProto(), []), folder)
                print_row(f"{LAYERS} MatMuls, weights {place} the file", path, stock, [], folder, given.fp16)
    return 0


if __name__ == "__main__":
    sys.exit(main())
