"""The two places where the tests run a kernel: the CPU, by way of host_cuda.cpp, and a GPU."""

from __future__ import annotations

import ctypes
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from plugin_calls import deployed, describe
from plugin_cases import Case
from plugin_gpu import gpu_copies, require_gpu, runtime

from trtmend_plugins.compiler import KERNELS, checked
from trtmend_plugins.launch import Buffers, Launch, Program

GUARD_BYTES = 256
UNTOUCHED = 0xA5


@cache
def _host_library(program: Program) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        command = shlex.split("g++ -std=c++17 -Og -shared -fPIC -ffp-contract=off -fno-strict-aliasing")
        command += ["-fsanitize=alignment,bounds", "-fno-sanitize-recover=all", *os.getenv("CXXFLAGS", "").split()]
        command += [f'-DKERNEL_FILE="{KERNELS / program.file}"', f"-DELEMENT={program.element}"]
        subprocess.run([*command, Path(__file__).with_name("host_cuda.cpp"), "-o", f"{folder}/kernel.so"], check=True)
        return ctypes.CDLL(f"{folder}/kernel.so")


class HostKernels:
    """Takes the place of trtmend_plugins.device.Kernels."""

    def __init__(self, program: Program) -> None:
        self._library = _host_library(program)
        self._barriers = "__syncthreads" in (KERNELS / program.file).read_text()

    def blocks(self, launch: Launch) -> Iterable[int]:
        return range(launch.blocks)

    def launch(self, launch: Launch, buffers: Buffers, stream: int) -> None:
        assert ctypes.sizeof(buffers) == ctypes.c_size_t.in_dll(self._library, "buffers_size").value
        assert ctypes.sizeof(launch.params) == ctypes.c_size_t.in_dll(self._library, "params_size").value
        arguments = self._library[f"run{launch.index_bits}"], ctypes.byref(buffers), ctypes.byref(launch.params)
        for block in self.blocks(launch):
            self._library.run_block(*arguments, block, launch.threads, self._barriers)


class Device:
    def mirror(self, buffers: Sequence[np.ndarray]) -> AbstractContextManager[list[int]]:
        """The addresses at which a kernel finds the buffers. What it writes is in them afterwards."""
        return nullcontext([buffer.ctypes.data for buffer in buffers])

    def execute(self, plugin: Any, *arguments: Any) -> None:
        plugin.enqueue(*arguments, 0, 0)

    def run(self, case: Case, shifted: Iterable[int] = (), plugin: Any = None) -> np.ndarray:
        """`shifted` names the tensors, the output last, that start one element past an aligned address."""
        tensors = [*case.inputs, case.expected]
        offsets = [GUARD_BYTES + tensor.itemsize * (i in shifted) for i, tensor in enumerate(tensors)]
        # An input ends where its allocation does, so that a sanitiser sees a read past its end.
        buffers = [np.full(offset + t.nbytes, UNTOUCHED, np.uint8) for offset, t in zip(offsets, tensors, strict=True)]
        for buffer, offset, tensor in zip(buffers, offsets, case.inputs, strict=False):
            buffer[offset:] = np.frombuffer(tensor.tobytes(), np.uint8)
        buffers[-1] = np.pad(buffers[-1], (0, GUARD_BYTES), constant_values=UNTOUCHED)

        plugin = plugin or deployed(case.name, case.attributes)
        *inputs, output = (describe(tensor.shape, tensor.dtype) for tensor in tensors)
        with self.mirror(buffers) as starts:
            assert all(start % 16 == 0 for start in starts)
            *sources, target = (start + offset for start, offset in zip(starts, offsets, strict=True))
            plugin.on_shape_change(inputs, [output])
            self.execute(plugin, inputs, [output], sources, [target])

        before, result, after = np.split(buffers[-1], [offsets[-1], offsets[-1] + case.expected.nbytes])
        assert set(before) == set(after) == {UNTOUCHED}, "the kernel wrote outside its output"
        return result.view(case.expected.dtype).reshape(case.expected.shape)

    def check(self, case: Case, shifted: Iterable[int] = ()) -> None:
        case.check(self.run(case, shifted))


class Gpu(Device):
    def __init__(self) -> None:
        require_gpu()

    def mirror(self, buffers: Sequence[np.ndarray]) -> AbstractContextManager[list[int]]:
        return gpu_copies(buffers)

    def execute(self, plugin: Any, *arguments: Any) -> None:
        """Under graph capture, which fails if enqueue allocates, synchronises or uses the default stream."""
        stream = checked(runtime.cudaStreamCreate())
        checked(runtime.cudaStreamBeginCapture(stream, runtime.cudaStreamCaptureMode.cudaStreamCaptureModeGlobal))
        plugin.enqueue(*arguments, 0, int(stream))
        graph = checked(runtime.cudaGraphInstantiate(checked(runtime.cudaStreamEndCapture(stream)), 0))
        checked(runtime.cudaGraphLaunch(graph, stream))
        checked(runtime.cudaStreamSynchronize(stream))
        checked(runtime.cudaGraphExecDestroy(graph))
        checked(runtime.cudaStreamDestroy(stream))
