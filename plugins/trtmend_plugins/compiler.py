"""Compiles the kernel files with NVRTC. Needs no GPU."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from trtmend_plugins.launch import Program

KERNELS = Path(__file__).parent / "kernels"
# Resize picks its pixels by float32 arithmetic, which must round exactly as it is written.
EXACT_ARITHMETIC = ("--fmad=false", "--prec-div=true", "--ftz=false")


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a cuda.bindings call, which returns its status first."""
    status, *values = result
    if status != 0:
        raise RuntimeError(f"a CUDA call failed with {status.name}")
    return values[0] if values else None


@cache
def compile_cubin(program: Program, architecture: int) -> bytes:
    """Machine code for a compute capability, given as in 86 for 8.6."""
    options = [f"-arch=sm_{architecture}", "-std=c++17", f"-I{KERNELS}", f"-DELEMENT={program.element}"]
    options += EXACT_ARITHMETIC
    handle = checked(nvrtc.nvrtcCreateProgram((KERNELS / program.file).read_bytes(), program.file.encode(), 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), [option.encode() for option in options])
        if status != 0:
            log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(handle)))
            checked(nvrtc.nvrtcGetProgramLog(handle, log))
            raise RuntimeError(f"NVRTC cannot compile {program.file} for sm_{architecture}: {log[:-1].decode()}")
        cubin = bytearray(checked(nvrtc.nvrtcGetCUBINSize(handle)))
        checked(nvrtc.nvrtcGetCUBIN(handle, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(handle)
