"""Child process: runs and times engines through Polygraphy's TensorRT runner."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any

import numpy as np

from trtmend.engine.backends import TITLES
from trtmend.engine.build import load_tensorrt
from trtmend.engine.jobs import model_name
from trtmend.errors import UsageError
from trtmend.model.types import Feed
from trtmend.options import PLUGINS

WARM_UP_SECONDS = 0.2


def _open_runner(backend: str, engine: Path) -> Any:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    # Polygraphy reads both of these once, and does not look for libcudart where the CUDA 13 wheel puts it.
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(backend == "rtx"))
    search_path = "PATH" if os.name == "nt" else "LD_LIBRARY_PATH"
    folder = Path(load_nvidia_dynamic_lib("cudart").abs_path or "").parent
    os.environ[search_path] = os.pathsep.join([str(folder), os.environ.get(search_path, "")])
    from polygraphy.backend.trt import TrtRunner, engine_from_bytes
    from polygraphy.exception import PolygraphyException

    content = engine.read_bytes()
    load_tensorrt(backend, uses_plugins=any(name.encode() in content for name in PLUGINS))
    try:
        return TrtRunner(engine_from_bytes(content))
    except PolygraphyException:
        raise UsageError(
            f"{TITLES[backend]} cannot load '{engine}': it is no engine, or is for another runtime or GPU"
        ) from None


def _bound(runner: Any, feed: Feed) -> Feed:
    """The feed in the types that the engine binds, which are wider where TensorRT lacks the model's."""
    metadata = runner.get_input_metadata(use_numpy_dtypes=False)
    return {
        name: np.asarray(feed[model_name(name, feed)], order="C").astype(entry.dtype.numpy(), copy=False)
        for name, entry in metadata.items()
    }


def run(backend: str, engine: Path, feeds: list[Feed]) -> list[Feed | str]:
    """The outputs for each feed, or why there are none."""
    results: list[Feed | str] = []
    with _open_runner(backend, engine) as runner:
        from polygraphy.exception import PolygraphyException

        for feed in feeds:
            try:
                # The runner reuses its buffers.
                results.append({name: np.array(output) for name, output in runner.infer(_bound(runner, feed)).items()})
            except KeyError as name:
                results.append(f"it has an input {name} that the model does not have")
            except PolygraphyException as error:
                results.append(str(error))
    return results


def measure(backend: str, engine: Path, feed: Feed, runs: int) -> list[float]:
    """Seconds for each run, from launch to completion, with inputs and outputs staying on the GPU."""
    with _open_runner(backend, engine) as runner:
        from polygraphy.cuda import DeviceArray

        inputs = {
            name: array
            if runner.engine.is_shape_inference_io(name)
            else DeviceArray(array.shape, array.dtype).copy_from(array)
            for name, array in _bound(runner, feed).items()
        }

        def once() -> float:
            runner.infer(inputs, check_inputs=False, copy_outputs_to_host=False)
            return float(runner.last_inference_time())

        once()  # TensorRT-RTX compiles its kernels here
        warm_until = time.monotonic() + WARM_UP_SECONDS
        while time.monotonic() < warm_until:
            once()
        return [once() for _ in range(runs)]
