"""Builds models as they are on TensorRT-RTX, with default settings.

TensorRT may abort, so it runs in a worker: this file as a script, which answers each line of JSON with another.
"""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx

Shapes = dict[str, dict[str, list[int]]]


def stock_refusal(model: onnx.ModelProto, shapes: Shapes) -> str | None:
    """TensorRT-RTX's message, or None if it builds the model."""
    with tempfile.TemporaryDirectory() as folder:
        path, log = Path(folder) / "model.onnx", Path(folder) / "log"
        path.write_bytes(model.SerializeToString())
        log.touch()
        answer = _ask({"model": str(path), "shapes": shapes, "log": str(log)})
        if answer is None:
            return None
        lines = [line for line in log.read_text(errors="replace").splitlines() if "CUDA driver" not in line]
        return "\n".join([*lines, answer]).strip()


def stock_builds(model: onnx.ModelProto, shapes: Shapes) -> bool:
    return stock_refusal(model, shapes) is None


def _ask(request: dict[str, object]) -> str | None:
    worker, line = _worker(), ""
    assert worker.stdout
    try:
        print(json.dumps(request), file=worker.stdin, flush=True)
        line = worker.stdout.readline()
    finally:
        if not line:  # it died, or we were interrupted and its late answer would go to the next caller
            _stop(worker)
            _worker.cache_clear()
    return json.loads(line) if line else f"TensorRT ended its process with status {worker.returncode}"


@cache
def _worker() -> subprocess.Popen[str]:
    worker = subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(_stop, worker)
    assert worker.stdout
    if not worker.stdout.readline():
        raise RuntimeError("TensorRT-RTX did not start")
    return worker


def _stop(worker: subprocess.Popen[str]) -> None:
    with worker:
        worker.kill()


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    import tensorrt_rtx as trt

    logger = trt.Logger(trt.Logger.ERROR)

    def build(path: str, shapes: Shapes) -> str | None:
        builder = trt.Builder(logger)
        network = builder.create_network(0)
        parser = trt.OnnxParser(network, logger)
        if not parser.parse_from_file(path):
            os.ftruncate(2, 0)  # the log repeats these errors at length
            return "\n".join(
                [*(str(parser.get_error(index)) for index in range(parser.num_errors)), "It does not parse"]
            )
        profile, config = builder.create_optimization_profile(), builder.create_builder_config()
        for tensor in map(network.get_input, range(network.num_inputs)):
            if tensor.is_shape_tensor and tensor.name in shapes:
                profile.set_shape_input(tensor.name, **shapes[tensor.name])
            elif -1 in tuple(tensor.shape):
                profile.set_shape(tensor.name, **shapes[tensor.name])
        config.add_optimization_profile(profile)
        return "It does not build" if builder.build_serialized_network(network, config) is None else None

    print("ready", file=answers)
    for request in map(json.loads, sys.stdin):
        with open(request["log"], "a") as log:
            for descriptor in (1, 2):  # where TensorRT logs, and where an abort leaves its last words
                os.dup2(log.fileno(), descriptor)
        try:
            answer = build(request["model"], request["shapes"])
        except Exception as error:  # such as a dynamic input with no shapes
            answer = f"{type(error).__name__}: {error}"
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    _serve()
