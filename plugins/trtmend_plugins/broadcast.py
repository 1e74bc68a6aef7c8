"""BroadcastMul, ColwiseMul and BroadcastExpand, which read their operands through kernels/broadcast.cuh."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from itertools import groupby, zip_longest

from trtmend_plugins.launch import UNSIGNED_OF_WIDTH, Divisor, Launch, Program, index_bits, tiled_launch
from trtmend_plugins.operation import Dim, Operation, Shapes, Tensor

MAX_RANK = 8
MULTIPLY_ELEMENTS = {"FLOAT": "float", "HALF": "Half", "BF16": "BFloat16", "INT32": "u32", "INT64": "u64"}


class Axis(ctypes.Structure):
    _fields_ = (("extent", Divisor), ("stride", ctypes.c_uint64))


class Layout(ctypes.Structure):
    _fields_ = (("axes", Axis * MAX_RANK), ("rank", ctypes.c_int), ("dense", ctypes.c_int))


class MultiplyParams(ctypes.Structure):
    _fields_ = (("count", ctypes.c_uint64), ("left", Layout), ("right", Layout))


class ExpandParams(ctypes.Structure):
    _fields_ = (("count", ctypes.c_uint64), ("source", Layout))


def merged_layout(operand: Sequence[int], output: Sequence[int], bits: int) -> Layout:
    """Merges each run of axes along which the operand is repeated, and each run along which it is not."""
    pairs = list(zip_longest(reversed(operand), reversed(output), fillvalue=1))
    if any(own not in (1, extent) for own, extent in pairs):
        raise ValueError(f"shape {list(operand)} does not broadcast to {list(output)}")

    axes, stride = [], 1
    for repeated, run in groupby((pair for pair in pairs if pair[1] != 1), key=lambda pair: pair[0] == 1):
        extent = math.prod(extent for _, extent in run)
        axes.append(Axis(Divisor.of(extent, bits), 0 if repeated else stride))
        stride *= 1 if repeated else extent
    axes += [Axis(Divisor.of(1, bits), 0)] * (2 - len(axes))
    return Layout(tuple(axes), len(axes), stride == math.prod(output))


def broadcast_shapes(left: Sequence[Dim], right: Sequence[Dim], broadcast: Callable[[Dim, Dim], Dim]) -> list[Dim]:
    shorter, longer = sorted((list(left), list(right)), key=len)
    extra = len(longer) - len(shorter)
    return [*longer[:extra], *map(broadcast, longer[extra:], shorter)]


def multiply_launch(left: Sequence[int], right: Sequence[int], output: Sequence[int], output_bytes: int) -> Launch:
    count = math.prod(output)
    bits = index_bits(count)
    params = MultiplyParams(count, merged_layout(left, output, bits), merged_layout(right, output, bits))
    return tiled_launch(bits, output_bytes, params)


class BroadcastMul(Operation):
    """a * b under NumPy broadcasting."""

    types = tuple(MULTIPLY_ELEMENTS)

    def output_shape(
        self, inputs: Shapes[Dim], shape_inputs: Shapes[Dim], broadcast: Callable[[Dim, Dim], Dim]
    ) -> list[Dim]:
        self.require(len(inputs) == 2, "takes two inputs")
        return broadcast_shapes(inputs[0], inputs[1], broadcast)

    def program(self, inputs: Sequence[Tensor]) -> Program:
        return Program("multiply.cu", MULTIPLY_ELEMENTS[inputs[0].type])

    def plan(self, inputs: Sequence[Tensor], output: Tensor) -> Launch:
        left, right = inputs
        return multiply_launch(left.shape, right.shape, output.shape, output.nbytes)


class ColwiseMul(Operation):
    """matrix[i, j] * vector[i], where a trailing axis of 2 holds the real and imaginary parts."""

    types = ("FLOAT",)

    def output_shape(
        self, inputs: Shapes[Dim], shape_inputs: Shapes[Dim], broadcast: Callable[[Dim, Dim], Dim]
    ) -> list[Dim]:
        self.require([len(shape) for shape in inputs] == [3, 2], "takes a matrix [m, n, 2] and a vector [m, 2]")
        return list(inputs[0])

    def program(self, inputs: Sequence[Tensor]) -> Program:
        return Program("multiply.cu", "Complex")

    def plan(self, inputs: Sequence[Tensor], output: Tensor) -> Launch:
        matrix, vector = (tensor.shape for tensor in inputs)
        self.require(
            matrix[2:] == (2,) and vector == (matrix[0], 2),
            f"takes a matrix [m, n, 2] and a vector [m, 2], not {list(matrix)} and {list(vector)}",
        )
        return multiply_launch(matrix[:2], (matrix[0], 1), matrix[:2], output.nbytes)


class BroadcastExpand(Operation):
    """ONNX's Expand: x broadcast against a shape input."""

    types = ("FLOAT", "HALF", "BF16", "INT8", "INT32", "INT64")

    def output_shape(
        self, inputs: Shapes[Dim], shape_inputs: Shapes[Dim], broadcast: Callable[[Dim, Dim], Dim]
    ) -> list[Dim]:
        self.require(len(inputs) == len(shape_inputs) == 1, "takes one tensor and one shape input")
        return broadcast_shapes(inputs[0], shape_inputs[0], broadcast)

    def program(self, inputs: Sequence[Tensor]) -> Program:
        return Program("expand.cu", UNSIGNED_OF_WIDTH[int(inputs[0].itemsize)])

    def plan(self, inputs: Sequence[Tensor], output: Tensor) -> Launch:
        bits = index_bits(output.size)
        params = ExpandParams(output.size, merged_layout(inputs[0].shape, output.shape, bits))
        return tiled_launch(bits, output.nbytes, params)
