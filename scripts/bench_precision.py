"""The time of `trtmend convert --fp16` beside that of plain `convert`, and the share that it lowers.

Needs Linux, and `scripts/get_models.py detr_dyn dinov2_dyn minilm`.
"""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

from bench_rewrite import measure
from trtmend_models.cases import REAL_MODELS, load_real


def main() -> None:
    print("| Model | `convert` | `convert --fp16` | Multiply-adds in float16 |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        for name in sys.argv[1:] or ("detr_dyn", "dinov2_dyn", "minilm"):
            words = ["convert", REAL_MODELS / f"{name}.onnx", "-o", Path(folder) / "engine", *load_real(name).arguments]
            plain = measure("trtmend", *words, repeats=1)
            half = measure("trtmend", *words, "--fp16", "--report", report, repeats=1)
            share = json.loads(report.read_text())["precision"]["share"]
            print(f"| `{name}` | {plain} | {half} | {share:.1%} |", flush=True)


if __name__ == "__main__":
    main()
