"""CPU time and peak memory of the rewritten detectors and voices on ONNX Runtime, beside their originals.

Needs Linux and `scripts/get_models.py`. Each model runs on one thread, in a process of its own.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from trtmend_models.cases import load_real, real_path
from trtmend_models.mending import repaired_for

MODELS = ("yolo_nms", "ssdlite_ts", "fasterrcnn_ts", "maskrcnn_ts", "piper_ljspeech", "moe_where")
MAX_LENGTH = 2048
# VmHWM, unlike getrusage, does not count the memory of the parent.
MEASURE = """
import statistics, sys, time, numpy, onnxruntime
settings = onnxruntime.SessionOptions()
settings.intra_op_num_threads, settings.log_severity_level = 1, 3
session, feed = onnxruntime.InferenceSession(sys.argv[1], settings), dict(numpy.load(sys.argv[2]))
times = []
while len(times) < 4 or sum(times) < 1:
    start = time.process_time()
    session.run(None, feed)
    times.append(time.process_time() - start)
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(statistics.median(times[1:]) * 1000, int(peak) / 1024)
"""


def measure(model: Path, feed: Path) -> list[float]:
    """Milliseconds and megabytes."""
    return [float(word) for word in subprocess.check_output([sys.executable, "-c", MEASURE, model, feed]).split()]


def compared(name: str, folder: Path) -> str:
    case = load_real(name)
    ranges = {
        f"{point}_shapes": {tensor: shapes[point] for tensor, shapes in case.shapes.items()}
        for point in ("min", "opt", "max")
    }
    mended = repaired_for("rtx", case.model, **ranges, max_length=MAX_LENGTH)
    onnx.save(mended.model.with_weights(), folder / "model.onnx")
    np.savez(folder / "feed.npz", allow_pickle=False, **case.feeds[0])
    before, after = (measure(model, folder / "feed.npz") for model in (real_path(name), folder / "model.onnx"))
    cells = [
        f"{old:.{digits}f} | {new:.{digits}f} | {new / old:.2f}"
        for old, new, digits in zip(before, after, (2, 0), strict=True)
    ]
    return f"| `{name}` | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=MODELS, metavar="MODEL")
    names = parser.parse_args().names
    print("| Model | Original, ms | Rewritten, ms | Ratio | Original, MB | Rewritten, MB | Ratio |")
    print("|---|---|---|---|---|---|---|")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            print(compared(name, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
