"""The description of a kernel launch, and the twins of the structures in kernels/common.cuh and tile.cuh."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

MAX_INPUTS = 33
PACK_BYTES = 16
TILE_THREADS = 256
TILE_BYTES = TILE_THREADS * 4 * PACK_BYTES
MAX_BLOCKS = 2**31 - 1
# Divisor needs the top bit clear, and the last tile counts past the end of its tensor.
MAX_32_BIT_COUNT = 2**31 - TILE_BYTES

UNSIGNED_OF_WIDTH = {1: "u8", 2: "u16", 4: "u32", 8: "u64"}


class Buffers(ctypes.Structure):
    _fields_ = (("output", ctypes.c_void_p), ("inputs", ctypes.c_void_p * MAX_INPUTS))


class Divisor(ctypes.Structure):
    _fields_ = (("value", ctypes.c_uint64), ("multiplier", ctypes.c_uint64), ("shift", ctypes.c_uint64))

    @classmethod
    def of(cls, value: int, bits: int) -> Divisor:
        """Granlund and Montgomery's round-up method: n // value == ((n * multiplier >> bits) + n) >> shift."""
        shift = (value - 1).bit_length()
        return cls(value, (((1 << shift) - value) << bits) // value + 1, shift)


@dataclass(frozen=True)
class Program:
    """A kernel file compiled for one element type. It serves every shape and alignment."""

    file: str
    element: str
    index_bits: tuple[int, ...] = (32, 64)


@dataclass(frozen=True)
class Launch:
    index_bits: int
    blocks: int
    threads: int
    params: ctypes.Structure

    def __post_init__(self) -> None:
        if self.blocks > MAX_BLOCKS:
            raise ValueError(f"the tensor needs {self.blocks} blocks, more than a CUDA grid holds")


def index_bits(*counts: int) -> int:
    return 32 if max(counts) <= MAX_32_BIT_COUNT else 64


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def tiled_launch(bits: int, output_bytes: int, params: ctypes.Structure) -> Launch:
    return Launch(bits, ceil_div(output_bytes, TILE_BYTES), TILE_THREADS, params)
