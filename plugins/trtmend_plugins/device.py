"""Loads kernels onto the GPU and launches them."""

from __future__ import annotations

import ctypes
from functools import cache

from cuda.bindings import driver

from trtmend_plugins.compiler import checked, compile_cubin
from trtmend_plugins.launch import Buffers, Launch, Program


class Kernels:
    """The entry points of a program, ready in the current CUDA context."""

    def __init__(self, program: Program) -> None:
        device = checked(driver.cuCtxGetDevice())
        attribute = driver.CUdevice_attribute
        major = checked(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))
        minor = checked(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))
        module = checked(driver.cuModuleLoadData(compile_cubin(program, 10 * major + minor)))
        # CUDA loads a function when it is first asked for, which must not happen during a launch.
        self._functions = {
            bits: checked(driver.cuModuleGetFunction(module, f"run{bits}".encode())) for bits in program.index_bits
        }

    def launch(self, launch: Launch, buffers: Buffers, stream: int) -> None:
        arguments = (ctypes.c_void_p * 2)(ctypes.addressof(buffers), ctypes.addressof(launch.params))
        function, grid, block = self._functions[launch.index_bits], (launch.blocks, 1, 1), (launch.threads, 1, 1)
        checked(driver.cuLaunchKernel(function, *grid, *block, 0, stream, ctypes.addressof(arguments), 0))


def load(program: Program) -> Kernels:
    return _load_once(program, int(checked(driver.cuCtxGetId(checked(driver.cuCtxGetCurrent())))))


@cache
def _load_once(program: Program, context_id: int) -> Kernels:
    """The context's id is only a key: a loaded module belongs to one context."""
    return Kernels(program)
