"""Wall time and peak memory of `trtmend rewrite --no-verify`, beside onnxslim in the same run.

Needs Linux, the `peers` extra, `scripts/get_models.py`, and 7 GB of free disk.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from trtmend_models.cases import REAL_MODELS, load_real

BIN = Path(sys.executable).parent
REPEATS = 3
# A child inherits its parent's peak memory, so a fresh, small Python starts each command.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def measure(program: str, *arguments: object, repeats: int = REPEATS) -> str:
    command = [sys.executable, "-c", MEASURE, BIN / program, *map(str, arguments)]
    runs = [subprocess.check_output(command).split() for _ in range(repeats)]
    seconds, megabytes = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    return f"{seconds:.2f} s, {megabytes:.0f} MB"


def chain(count: int) -> onnx.ModelProto:
    """Every fifth node is an Expand that trtmend drops."""
    nodes, x = [], "x"
    for block in range(count // 5):
        steps = [
            ("Shape", [x]),
            ("Expand", ["gain", f"{block}/0"]),
            ("Mul", [x, f"{block}/1"]),
            ("Add", [f"{block}/2", x]),
            ("Tanh", [f"{block}/3"]),
        ]
        nodes += [helper.make_node(op, inputs, [f"{block}/{step}"]) for step, (op, inputs) in enumerate(steps)]
        x = f"{block}/4"
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (("x", ["N", 8]), ("gain", [8]))
    ]
    graph = helper.make_graph(nodes, "chain", inputs, [helper.make_tensor_value_info(x, TensorProto.FLOAT, ["N", 8])])
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])


def heavy(folder: Path) -> onnx.ModelProto:
    """A uint8 product, which needs repair, and then 3 GiB of external weights."""
    side, count = 8192, 12
    with (folder / "weights.bin").open("wb") as file:
        file.truncate(count * side * side * 4)
    nodes = [
        helper.make_node("Mul", ["x", "x"], ["square"]),
        helper.make_node("Cast", ["square"], ["0"], to=TensorProto.FLOAT),
    ]
    nodes += [helper.make_node("MatMul", [str(layer), f"w{layer}"], [str(layer + 1)]) for layer in range(count)]
    weights = [
        TensorProto(
            name=f"w{layer}", data_type=TensorProto.FLOAT, dims=[side, side], data_location=TensorProto.EXTERNAL
        )
        for layer in range(count)
    ]
    for layer, weight in enumerate(weights):
        for key, value in (
            ("location", "weights.bin"),
            ("offset", layer * side * side * 4),
            ("length", side * side * 4),
        ):
            weight.external_data.add(key=key, value=str(value))
    x, y = (
        helper.make_tensor_value_info(name, dtype, [1, side])
        for name, dtype in (("x", TensorProto.UINT8), (str(count), TensorProto.FLOAT))
    )
    return helper.make_model(
        helper.make_graph(nodes, "heavy", [x], [y], weights), ir_version=9, opset_imports=[helper.make_opsetid("", 19)]
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def row(title: str, model: Path, *flags: str, with_peer: bool = True) -> None:
            ours = measure("trtmend", "rewrite", model, "-o", folder / "out.onnx", "--no-verify", *flags)
            theirs = measure("onnxslim", model, folder / "slim.onnx") if with_peer else "not run"
            print(f"| {title} | {ours} | {theirs} |", flush=True)

        print("| Work | trtmend | onnxslim |\n|---|---|---|")
        for real in ("detr_dyn", "aa_f32_resnet18_dyn", "silero_vad"):
            row(f"`{real}`", REAL_MODELS / f"{real}.onnx", *load_real(real).arguments)
        for count in (5_000, 50_000):
            (folder / "chain.onnx").write_bytes(chain(count).SerializeToString())
            row(f"A chain of {count:,} nodes", folder / "chain.onnx", with_peer=count == 5_000)
        (folder / "heavy.onnx").write_bytes(heavy(folder).SerializeToString())
        row("3 GiB of external weights", folder / "heavy.onnx", with_peer=False)
        print(f"| `--help` | {measure('trtmend', '--help', repeats=9)} | {measure('onnxslim', '--help')} |")


if __name__ == "__main__":
    main()
