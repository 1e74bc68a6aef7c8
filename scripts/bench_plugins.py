"""Checks each plugin's output, and times its enqueue beside PyTorch and a device copy.

Times are device times under CUDA graph replay. Needs a GPU, PyTorch with CUDA, and trtmend's dev extra: the plugins
are called through TensorRT's lean runtime, with no engine. Exits 1 if an output is wrong, and 4 without a GPU.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from cuda.bindings import runtime

import trtmend_plugins

CALLS_IN_GRAPH = 10
REPLAYS = 20
TYPE_NAMES = {"torch.float32": "FLOAT", "torch.float16": "HALF", "torch.int32": "INT32"}


@dataclass(frozen=True)
class Target:
    rival: str
    speed: float  # the plugin's speed over the rival's


MEMORY_SPEED = Target("copy", 0.9)
TWICE_EAGER = Target("eager", 2.0)
AS_FAST_AS_EAGER = Target("eager", 1.0)


@dataclass(frozen=True)
class Work:
    plugin: str
    title: str
    inputs: list[Any]
    eager: Callable[..., Any]
    target: Target
    fields: dict[str, Any] = field(default_factory=dict)
    tolerance: float = 0
    reference: Callable[..., Any] | None = None  # where PyTorch's own result is not the one promised

    @property
    def bytes_read(self) -> int:
        read = self.inputs[:2] if self.plugin == "SwitchLayer" else self.inputs
        return sum(tensor.nbytes for tensor in read)


def workloads(torch: Any) -> Iterator[Work]:
    """Made one at a time, so that the GPU holds the tensors of only a few."""
    rand = partial(torch.rand, device="cuda")
    interpolate = torch.nn.functional.interpolate

    def mul(left: list[int], right: list[int], target: Target, dtype: Any = torch.float32) -> Work:
        inputs = [rand(left, dtype=dtype), rand(right, dtype=dtype)]
        return Work("BroadcastMul", f"{left} * {right}, {dtype}", inputs, torch.mul, target)

    def colwise(rows: int, columns: int, target: Target) -> Work:
        def eager(matrix: Any, vector: Any) -> Any:
            return torch.view_as_real(torch.view_as_complex(matrix) * torch.view_as_complex(vector)[:, None])

        inputs = [rand(rows, columns, 2), rand(rows, 2)]
        return Work("ColwiseMul", f"{rows} by {columns}", inputs, eager, target, tolerance=2.0**-22)

    def expand(source: list[int], shape: list[int], target: Target) -> Work:
        return Work(
            "BroadcastExpand", f"{source} to {shape}", [rand(source)], lambda x: x.expand(shape).contiguous(), target
        )

    def nearest(shape: list[int], scale: float, target: Target, dtype: Any = torch.float32) -> Work:
        def by_float32_division(x: Any) -> Any:
            for axis in (2, 3):
                pixels = np.arange(int(shape[axis] * scale), dtype=np.float32) / np.float32(scale)
                x = x.index_select(axis, torch.as_tensor(pixels.astype(np.int64), device=x.device))
            return x

        eager = partial(interpolate, scale_factor=scale, mode="nearest")
        asymmetric_floor = {"coordinate_mode": 2, "nearest_mode": 2, "scales": [scale, scale]}
        title, inputs = f"{shape} by {scale}, {dtype}", [rand(shape, dtype=dtype)]
        return Work("ResizeNearest", title, inputs, eager, target, asymmetric_floor, reference=by_float32_division)

    def antialias(shape: list[int], mode: str, target: Target) -> Work:
        def eager(x: Any) -> Any:
            return interpolate(x, size=(224, 224), mode=mode, antialias=True)

        title, inputs = f"{shape} to 224, {mode}", [rand(shape)]
        as_pytorch = {"cubic": int(mode == "bicubic"), "cubic_coeff_a": -0.5, "exclude_outside": 1}
        return Work("ResizeAntialias", title, inputs, eager, target, as_pytorch, tolerance=1e-4)

    def switch(shape: list[int], target: Target) -> Work:
        inputs = [torch.ones((), dtype=torch.int32, device="cuda"), rand(shape), rand(shape)]
        return Work("SwitchLayer", f"one of two {shape}", inputs, lambda i, a, b: torch.where(i == 0, a, b), target)

    yield mul([1, 64, 1, 1], [1, 64, 240, 320], AS_FAST_AS_EAGER)
    yield mul([1, 64, 1, 1], [16, 64, 240, 320], MEMORY_SPEED)
    yield mul([1, 64, 1, 1], [16, 64, 240, 320], MEMORY_SPEED, torch.float16)
    yield mul([8, 1080, 1920, 3], [3], AS_FAST_AS_EAGER)
    yield mul([8, 1080, 1920, 3], [8, 1080, 1920, 1], AS_FAST_AS_EAGER)
    yield mul([8191, 4099], [4099], AS_FAST_AS_EAGER)
    yield colwise(4096, 4096, MEMORY_SPEED)
    yield colwise(5_000_000, 3, AS_FAST_AS_EAGER)
    yield expand([1, 64, 1, 320], [16, 64, 240, 320], MEMORY_SPEED)
    yield expand([8, 1080, 1920, 1], [8, 1080, 1920, 3], AS_FAST_AS_EAGER)
    yield nearest([8, 64, 240, 320], 2.0, MEMORY_SPEED)
    yield nearest([8, 64, 240, 320], 2.0, MEMORY_SPEED, torch.float16)
    yield nearest([8, 64, 241, 323], 1.7, AS_FAST_AS_EAGER)
    yield antialias([16, 3, 1080, 1920], "bilinear", TWICE_EAGER)
    yield antialias([16, 3, 1080, 1920], "bicubic", TWICE_EAGER)
    yield antialias([16, 3, 1079, 1917], "bilinear", AS_FAST_AS_EAGER)
    yield switch([16, 64, 240, 320], MEMORY_SPEED)


def prepare_plugin(torch: Any, trt: Any, work: Work, output: Any) -> Callable[[], None]:
    """A call that enqueues the plugin on PyTorch's current stream."""
    creator = trt.get_plugin_registry().get_creator(work.plugin, "1", "trtmend")
    fields = [
        trt.PluginField(each.name, np.array(work.fields[each.name], each.type.name.lower(), ndmin=1), each.type)
        for each in creator.field_names
        if each.name in work.fields
    ]
    plugin = creator.create_plugin(work.plugin, trt.PluginFieldCollection(fields), trt.TensorRTPhase.RUNTIME)

    def describe(tensor: Any) -> Any:
        description = trt.PluginTensorDesc()
        description.dims = trt.Dims(tuple(tensor.shape))
        description.type = getattr(trt.DataType, TYPE_NAMES[str(tensor.dtype)])
        return description

    descriptions = [describe(tensor) for tensor in work.inputs], [describe(output)]
    addresses = [tensor.data_ptr() for tensor in work.inputs], [output.data_ptr()]
    plugin.on_shape_change(*descriptions)
    return lambda: plugin.enqueue(*descriptions, *addresses, 0, torch.cuda.current_stream().cuda_stream)


def microseconds(torch: Any, call: Callable[[], object]) -> float:
    call()  # whatever it compiles, it must do so before the capture
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_IN_GRAPH):
            call()
    graph.replay()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    events[0].record()
    for event in events[1:]:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return 1000 * statistics.median(map(torch.cuda.Event.elapsed_time, events, events[1:])) / CALLS_IN_GRAPH


def measure(torch: Any, trt: Any, work: Work, compiled: bool) -> tuple[int, dict[str, float]]:
    """The bytes that the plugin moves, and the microseconds of each rival."""
    expected = (work.reference or work.eager)(*work.inputs)
    output = torch.full(expected.shape, float("nan"), dtype=expected.dtype, device=expected.device)
    enqueue = prepare_plugin(torch, trt, work, output)
    enqueue()
    torch.testing.assert_close(output, expected, rtol=0, atol=work.tolerance)

    # A copy reads and writes each byte, so half as many make the same traffic.
    source, copy = (output.new_empty((work.bytes_read + output.nbytes) // 2, dtype=torch.uint8) for _ in range(2))
    calls: dict[str, Callable[[], object]] = {
        "plugin": enqueue,
        "eager": partial(work.eager, *work.inputs),
        "copy": partial(copy.copy_, source),
    }
    if compiled:
        torch.compiler.reset()
        calls["compiled"] = partial(torch.compile(lambda *inputs: work.eager(*inputs), dynamic=False), *work.inputs)
    return 2 * source.nbytes, {name: microseconds(torch, call) for name, call in calls.items()}


def judged(torch: Any, trt: Any, work: Work, compiled: bool) -> dict[str, str]:
    subject = f"{work.plugin}, {work.title}"
    try:
        traffic, times = measure(torch, trt, work, compiled)
    except AssertionError as difference:
        return {"subject": subject, "result": "failed", "detail": f"wrong output: {difference}"}
    speed = times[work.target.rival] / times["plugin"]
    rates = ", ".join(f"{name} {traffic / time / 1000:.0f}" for name, time in times.items())
    detail = f"{times['plugin']:.1f} us; GB/s: {rates}; {speed:.2f} of {work.target.rival}, target {work.target.speed}"
    return {"subject": subject, "result": "met" if speed >= work.target.speed else "missed", "detail": detail}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plugins", nargs="*", help="the plugins to measure; all by default")
    parser.add_argument("--compile", action="store_true", help="time torch.compile too, which takes minutes")
    parser.add_argument("--json", action="store_true", help="one object for each line")
    given = parser.parse_args()
    chosen = given.plugins
    status, count = runtime.cudaGetDeviceCount()
    if status != 0 or count == 0:
        print(f"The benchmark needs an NVIDIA GPU, and CUDA found none ({status.name}).", file=sys.stderr)
        return 4

    import tensorrt_lean_bindings as trt
    import torch

    trtmend_plugins.register(trt)
    for name in chosen:
        if trt.get_plugin_registry().get_creator(name, "1", "trtmend") is None:
            parser.error(f"there is no plugin {name}")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; median device time")
    wrong = False
    for work in workloads(torch):
        if not chosen or work.plugin in chosen:
            row = judged(torch, trt, work, given.compile)
            print(json.dumps(row) if given.json else ": ".join(row.values()), flush=True)
            wrong |= row["result"] == "failed"
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
