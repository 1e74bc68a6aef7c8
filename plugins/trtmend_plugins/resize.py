"""ResizeNearest and ResizeAntialias, over the last two axes of [N, C, H, W]."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

from numpy import float32

from trtmend_plugins.launch import PACK_BYTES, UNSIGNED_OF_WIDTH, Divisor, Launch, Program, ceil_div, index_bits
from trtmend_plugins.operation import Dim, Operation, Shapes, Tensor

# These repeat the constants of the two kernel files.
THREADS = 128
STRIP_ROWS = 8
TILE_ROWS = 4
THREAD_COLUMNS = 4

# For round_prefer_floor, round_prefer_ceil, floor and ceil: the largest fraction that still rounds down.
# ONNX Runtime counts a fraction within 1e-6 of a half as a tie; these are the float32 values at those bounds.
ROUND_UP_ABOVE = (0.5 + 16 * 2.0**-24, 0.5 - 34 * 2.0**-25, 1.0, 0.0)

ANTIALIAS_ELEMENTS = {"FLOAT": "float", "HALF": "Half"}


class CoordinateMode(IntEnum):
    HALF_PIXEL = 0
    PYTORCH_HALF_PIXEL = 1
    ASYMMETRIC = 2
    ALIGN_CORNERS = 3
    TF_HALF_PIXEL_FOR_NN = 4
    HALF_PIXEL_SYMMETRIC = 5


class AxisMap(ctypes.Structure):
    """coordinate = (position + before) * numerator / denominator + after"""

    _fields_ = (
        ("input_length", ctypes.c_int),
        ("output_length", ctypes.c_int),
        ("before", ctypes.c_float),
        ("numerator", ctypes.c_float),
        ("denominator", ctypes.c_float),
        ("after", ctypes.c_float),
    )


class FilterAxis(ctypes.Structure):
    _fields_ = (("map", AxisMap), ("radius", ctypes.c_float), ("squeeze", ctypes.c_float))


class NearestParams(ctypes.Structure):
    _fields_ = (
        ("threads", ctypes.c_uint64),
        ("threads_per_row", Divisor),
        ("strips_per_plane", Divisor),
        ("rows", AxisMap),
        ("columns", AxisMap),
        ("round_up_above", ctypes.c_float),
    )


class AntialiasParams(ctypes.Structure):
    _fields_ = (
        ("tiles_per_row", Divisor),
        ("tiles_per_column", Divisor),
        ("rows", FilterAxis),
        ("columns", FilterAxis),
        ("tile_columns", ctypes.c_int),
        ("cubic", ctypes.c_int),
        ("exclude_outside", ctypes.c_int),
        ("cubic_coeff_a", ctypes.c_float),
    )


@dataclass(frozen=True)
class ResizedAxis:
    input_length: int
    output_length: int
    scale: float32

    @property
    def keeps_length(self) -> bool:
        return self.input_length == self.output_length

    def identity(self) -> AxisMap:
        return AxisMap(self.input_length, self.output_length, 0, 1, 1, 0)

    def mapped(self, mode: int) -> AxisMap:
        lengths = self.input_length, self.output_length
        match mode:
            case CoordinateMode.PYTORCH_HALF_PIXEL | CoordinateMode.ALIGN_CORNERS if self.output_length == 1:
                return AxisMap(*lengths, 0, 0, 1, 0)
            case CoordinateMode.ALIGN_CORNERS:
                return AxisMap(*lengths, 0, float32(self.input_length) - 1, float32(self.output_length) - 1, 0)
            case CoordinateMode.ASYMMETRIC:
                return AxisMap(*lengths, 0, 1, self.scale, 0)
            case CoordinateMode.TF_HALF_PIXEL_FOR_NN:
                return AxisMap(*lengths, 0.5, 1, self.scale, 0)
            case CoordinateMode.HALF_PIXEL_SYMMETRIC:
                covered = float32(self.output_length) / (self.scale * float32(self.input_length))
                return AxisMap(*lengths, 0.5, 1, self.scale, self.input_length / 2 * (1 - float(covered)) - 0.5)
            case _:
                return AxisMap(*lengths, 0.5, 1, self.scale, -0.5)


@dataclass(frozen=True)
class Resize(Operation):
    max_side: ClassVar[int]

    coordinate_mode: int = 0
    scales: tuple[float, ...] = (0.0, 0.0)  # 0 stands for the output length over the input length

    def __post_init__(self) -> None:
        self.require(0 <= self.coordinate_mode < len(CoordinateMode), f"no coordinate_mode {self.coordinate_mode}")
        self.require(
            len(self.scales) == 2 and all(0 <= scale < math.inf for scale in self.scales),
            f"scales must be two finite numbers, none negative, not {list(self.scales)}",
        )

    def output_shape(
        self, inputs: Shapes[Dim], shape_inputs: Shapes[Dim], broadcast: Callable[[Dim, Dim], Dim]
    ) -> list[Dim]:
        self.require(
            [len(shape) for shape in inputs] == [4] and [len(values) for values in shape_inputs] == [2],
            "takes a tensor [N, C, H, W] and a shape input that holds the output's height and width",
        )
        return [*inputs[0][:2], *shape_inputs[0]]

    def resized_axes(self, image: Tensor, output: Tensor) -> list[ResizedAxis]:
        axes = []
        for source, target, given in zip(image.shape[2:], output.shape[2:], self.scales, strict=True):
            self.require(source > 0, "cannot make pixels from an empty image")
            self.require(max(source, target) <= self.max_side, f"a side may have at most {self.max_side} pixels")
            if given:
                excess = float(float32(given) * float32(source)) - target
                self.require(-0.5 <= excess < 1, f"scale {given:g} does not turn {source} pixels into {target}")
            axes.append(ResizedAxis(source, target, float32(given) if given else float32(target) / float32(source)))
        return axes


@dataclass(frozen=True)
class ResizeNearest(Resize):
    """Nearest Resize that picks ONNX Runtime's pixel."""

    types = ("FLOAT", "HALF")
    max_side = 2**30

    nearest_mode: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(0 <= self.nearest_mode < len(ROUND_UP_ABOVE), f"no nearest_mode {self.nearest_mode}")
        self.require(
            self.coordinate_mode != CoordinateMode.HALF_PIXEL_SYMMETRIC,
            "half_pixel_symmetric needs float64 to pick ONNX Runtime's pixel",
        )

    def program(self, inputs: Sequence[Tensor]) -> Program:
        return Program("resize_nearest.cu", UNSIGNED_OF_WIDTH[int(inputs[0].itemsize)])

    def plan(self, inputs: Sequence[Tensor], output: Tensor) -> Launch:
        (image,) = inputs
        # ONNX Runtime copies an axis of scale 1, and an image that keeps its shape, whatever the modes say.
        rows, columns = (
            axis.identity() if axis.scale == 1 or image.shape == output.shape else axis.mapped(self.coordinate_mode)
            for axis in self.resized_axes(image, output)
        )
        threads_per_row = ceil_div(columns.output_length, PACK_BYTES // int(output.itemsize))
        strips_per_plane = ceil_div(rows.output_length, STRIP_ROWS)
        threads = math.prod(output.shape[:2]) * strips_per_plane * threads_per_row
        bits = index_bits(image.size, output.size)
        params = NearestParams(
            threads,
            Divisor.of(threads_per_row, bits),
            Divisor.of(strips_per_plane, bits),
            rows,
            columns,
            ROUND_UP_ABOVE[self.nearest_mode],
        )
        return Launch(bits, ceil_div(threads, THREADS), THREADS, params)


@dataclass(frozen=True)
class ResizeAntialias(Resize):
    """Antialiased linear or cubic Resize, summed in float32."""

    types = tuple(ANTIALIAS_ELEMENTS)
    max_side = 2**23  # beyond it float32 cannot hold the centre of a pixel

    cubic: int = 0
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0

    def program(self, inputs: Sequence[Tensor]) -> Program:
        return Program("resize_antialias.cu", ANTIALIAS_ELEMENTS[inputs[0].type], index_bits=(64,))

    def plan(self, inputs: Sequence[Tensor], output: Tensor) -> Launch:
        rows, columns = map(self._filter_axis, self.resized_axes(inputs[0], output))
        tile_columns = _tile_columns(columns)
        tiles_per_row = ceil_div(columns.map.output_length, tile_columns)
        tiles_per_column = ceil_div(rows.map.output_length, TILE_ROWS)
        params = AntialiasParams(
            Divisor.of(tiles_per_row, 32),
            Divisor.of(tiles_per_column, 32),
            rows,
            columns,
            tile_columns,
            self.cubic,
            self.exclude_outside,
            self.cubic_coeff_a,
        )
        return Launch(64, math.prod(output.shape[:2]) * tiles_per_column * tiles_per_row, THREADS, params)

    def _filter_axis(self, axis: ResizedAxis) -> FilterAxis:
        radius = 2 if self.cubic else 1
        # ONNX Runtime copies an axis that keeps its length, whatever its scale.
        if axis.keeps_length:
            return FilterAxis(axis.identity(), radius, 1)
        stretch = max(float32(1) / axis.scale, float32(1))
        return FilterAxis(axis.mapped(self.coordinate_mode), radius * stretch, float32(1) / stretch)


def _tile_columns(columns: FilterAxis) -> int:
    """The width of equal tiles whose input fits one chunk, unless the windows are too wide for that to pay."""
    chunk = THREADS * THREAD_COLUMNS
    window = 2 * columns.radius + THREAD_COLUMNS
    room = chunk - window if window <= chunk / 2 else 4 * window
    widest = min(int(room * columns.squeeze) + 1, THREADS)
    return ceil_div(columns.map.output_length, ceil_div(columns.map.output_length, widest))
