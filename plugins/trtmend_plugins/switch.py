"""SwitchLayer."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence

from trtmend_plugins.launch import MAX_INPUTS, UNSIGNED_OF_WIDTH, Launch, Program, index_bits, tiled_launch
from trtmend_plugins.operation import RULED_OUT, Dim, Operation, Shapes, Tensor

MAX_BRANCHES = MAX_INPUTS - 1


class SwitchParams(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_uint64), ("last_branch", ctypes.c_uint64))


class SwitchLayer(Operation):
    """branches[index], or the last branch where there is no such index. The index stays on the device."""

    types = ("INT32", "INT64")  # of the index

    def accepts(self, input_types: Sequence[str]) -> bool:
        branches = set(input_types[1:])
        return input_types[0] in self.types and len(branches) <= 1 and branches.isdisjoint(RULED_OUT)

    def output_shape(
        self, inputs: Shapes[Dim], shape_inputs: Shapes[Dim], broadcast: Callable[[Dim, Dim], Dim]
    ) -> list[Dim]:
        self.require(1 <= len(inputs) - 1 <= MAX_BRANCHES, f"takes an index and 1 to {MAX_BRANCHES} branches")
        return list(inputs[1])

    def program(self, inputs: Sequence[Tensor]) -> Program:
        return Program("switch.cu", UNSIGNED_OF_WIDTH[int(inputs[0].itemsize)])

    def plan(self, inputs: Sequence[Tensor], output: Tensor) -> Launch:
        index, *branches = inputs
        self.require(index.size == 1, f"the index must have one element, not shape {list(index.shape)}")
        shapes = [list(branch.shape) for branch in branches]
        self.require(all(shape == list(output.shape) for shape in shapes), f"the branches differ in shape: {shapes}")
        return tiled_launch(index_bits(output.nbytes), output.nbytes, SwitchParams(output.nbytes, len(branches) - 1))
