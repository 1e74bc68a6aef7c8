"""How many models each tool makes TensorRT-RTX build with the original's outputs.

Needs the `peers` extra, and `scripts/get_models.py` for the real models.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx

from trtmend_models.cases import Case, case_names, load_case, load_real
from trtmend_models.matching import assert_same_outputs
from trtmend_models.node_tests import node_cases
from trtmend_models.stock_build import stock_builds

BIN = Path(sys.executable).parent
REPAIRED_MODELS = ("aa_u8_resnet18_dyn", "aa_f32_resnet18_dyn", "silero_vad", "whisper_tiny_merged")
UNHARMED_MODELS = ("cond_dyn", "squeeze_ts", "detr_dyn", "dinov2_dyn", "lraspp_ts", "minilm", "ppocr6_det", "rope_dyn")
TOOLS: dict[str, Callable[[Case], list[str]]] = {
    "polygraphy sanitize": lambda case: [
        "polygraphy",
        "surgeon",
        "sanitize",
        "--fold-constants",
        "in.onnx",
        "-o",
        "out.onnx",
    ],
    "onnxslim": lambda case: ["onnxslim", "in.onnx", "out.onnx"],
    "onnxsim": lambda case: ["onnxsim", "in.onnx", "out.onnx"],
    "trtmend": lambda case: ["trtmend", "rewrite", "in.onnx", "-o", "out.onnx", *case.arguments],
}


def passes(case: Case, result: onnx.ModelProto) -> bool:
    try:
        assert_same_outputs(case, result)
    except Exception:  # other outputs, or an invalid model
        return False
    return stock_builds(result, case.shapes)


def passes_after(tool: str, case: Case) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(case.model, Path(folder) / "in.onnx")
        program, *arguments = TOOLS[tool](case)
        run = subprocess.run([BIN / program, *arguments], cwd=folder, capture_output=True)
        result = Path(folder) / "out.onnx"
        return run.returncode == 0 and result.exists() and passes(case, onnx.load(result))


def main() -> None:
    converts = case_names("convert")
    control_flow = [name for name in converts if name.startswith(("convert/if-", "convert/switch-"))]
    sets = {
        "`onnx` node tests": iter(node_cases()),
        "Resize, Mul and Expand cases": map(load_case, sorted({*converts} - {*control_flow})),
        "If and Switch cases": map(load_case, control_flow),
        "Loop, sequence and DFT cases": map(load_case, case_names("neighbours")),
        "Real models that need repair": map(load_real, REPAIRED_MODELS),
        "Real models that need none": map(load_real, UNHARMED_MODELS),
    }
    print(f"| Set | Models | Stock | {' | '.join(TOOLS)} |\n" + "|---" * (len(TOOLS) + 3) + "|")
    for title, cases in sets.items():
        rows = {case.name: [passes(case, case.model), *(passes_after(tool, case) for tool in TOOLS)] for case in cases}
        counts = (str(sum(column)) for column in zip(*rows.values(), strict=True))
        print(f"| {title} | {len(rows)} | {' | '.join(counts)} |", flush=True)
        for name in (name for name, row in rows.items() if not row[-1]):
            print(f"trtmend fails {name}", file=sys.stderr)


if __name__ == "__main__":
    main()
