"""Tensors on both sides of 2**31 and 2**32 elements. They are sparse files, and only the last blocks are run."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable

import numpy as np
import plugin_cases as cases
import pytest
from numpy.typing import DTypeLike
from plugin_calls import deployed, describe
from plugin_cases import Case
from plugin_devices import HostKernels

from trtmend_plugins.launch import MAX_32_BIT_COUNT, Divisor, Launch

pytestmark = pytest.mark.parametrize("count", [MAX_32_BIT_COUNT, 2**31 + 2**16, 2**32 + 2**16])


class LastBlocks(HostKernels):
    def blocks(self, launch: Launch) -> Iterable[int]:
        return range(launch.blocks - 4, launch.blocks)


@pytest.fixture(autouse=True)
def run_only_the_last_blocks(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("trtmend_plugins.device.load", LastBlocks)


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)


def ending_in(tail: np.ndarray, length: int) -> np.ndarray:
    array = zeros((length, *tail.shape[1:]), tail.dtype)
    array[-len(tail) :] = tail
    return array


def check_tail(case: Case, inputs: list[np.ndarray], length: int) -> None:
    """The large inputs end in the case's, so the large output must end in the case's too."""
    output = zeros((length, *case.expected.shape[1:]), case.expected.dtype)
    descriptions = [[describe(tensor.shape, tensor.dtype) for tensor in side] for side in (inputs, [output])]
    plugin = deployed(case.name, case.attributes)
    plugin.on_shape_change(*descriptions)
    plugin.enqueue(*descriptions, [tensor.ctypes.data for tensor in inputs], [output.ctypes.data], 0, 0)
    case.check(output[-len(case.expected) :])


def test_division_is_exact_up_to_the_count(count: int) -> None:
    bits = 32 if count <= MAX_32_BIT_COUNT else 64
    for value in [1, 2, 3, 7, 641, 2**16, 2**16 + 1, count // 2 + 1, count - 1, count]:
        divisor = Divisor.of(value, bits)
        assert divisor.multiplier < 2**bits
        for n in [0, value - 1, value, count // value * value - 1, count, 2 ** (bits - 1) - 1]:
            assert ((n * divisor.multiplier >> bits) + n) % 2**bits >> divisor.shift == n // value


def test_mul(count: int) -> None:
    case = cases.mul((100, 3), (100, 1), np.float16)
    check_tail(case, [ending_in(tensor, count // 3) for tensor in case.inputs], count // 3)


def test_colwise_mul(count: int) -> None:
    case = cases.colwise(20, 77)
    check_tail(case, [ending_in(tensor, count // 77) for tensor in case.inputs], count // 77)


def test_expand(count: int) -> None:
    case = cases.expand((10, 1, 3), (10, 7, 3), np.int8)
    check_tail(case, [ending_in(case.inputs[0], count // 21)], count // 21)


def test_switch(count: int) -> None:
    case = cases.switch(np.array(1, np.int32), 2, 1, (999,), np.int8)
    check_tail(case, [case.inputs[0], *(ending_in(tensor, count) for tensor in case.inputs[1:])], count)


def test_nearest(count: int) -> None:
    case = cases.nearest((2, 1, 16, 16), (15, 17), np.float16)
    check_tail(case, [ending_in(case.inputs[0], count // 256)], count // 256)


def test_antialias(count: int) -> None:
    case = cases.antialias((2, 1, 8, 32), (7, 37), np.float16, mode="linear")
    check_tail(case, [ending_in(case.inputs[0], count // 256)], count // 256)
