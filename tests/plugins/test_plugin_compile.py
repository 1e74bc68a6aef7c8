"""NVRTC compiles every kernel to machine code, with no GPU."""

from __future__ import annotations

import pytest

pytest.importorskip("cuda.bindings")

from trtmend_plugins.adapter import OPERATIONS
from trtmend_plugins.compiler import KERNELS, compile_cubin
from trtmend_plugins.launch import Program
from trtmend_plugins.operation import Tensor

ITEM_SIZES = {"FLOAT": 4, "HALF": 2, "BF16": 2, "INT8": 1, "INT32": 4, "INT64": 8}
PROGRAMS = list(
    dict.fromkeys(each().program([Tensor(kind, ITEM_SIZES[kind], ())]) for each in OPERATIONS for kind in each.types)
)


def test_the_plugins_use_every_kernel_file() -> None:
    assert {program.file for program in PROGRAMS} == {path.name for path in KERNELS.glob("*.cu")}


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: f"{program.file}-{program.element}")
def test_it_compiles_once_and_has_its_entry_points(program: Program) -> None:
    cubin = compile_cubin(program, 86)
    assert cubin.startswith(b"\x7fELF")
    assert all(f"run{bits}\0".encode() in cubin for bits in program.index_bits)
    assert compile_cubin(program, 86) is cubin


def test_bfloat16_compiles_for_a_gpu_without_its_instructions() -> None:
    assert compile_cubin(Program("multiply.cu", "BFloat16"), 75).startswith(b"\x7fELF")


def test_a_failure_quotes_the_compiler() -> None:
    with pytest.raises(RuntimeError, match=r"expand\.cu.*Quaternion"):
        compile_cubin(Program("expand.cu", "Quaternion"), 86)
