"""Plugin nodes with inputs, each beside the result of the standard operator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from trtmend.rules import plugins as forms

MUL_TYPES = [np.float32, np.float16, ml_dtypes.bfloat16, np.int32, np.int64]
DATA_TYPES = [*MUL_TYPES, np.int8]
NEAREST_COORDINATES = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", "tf_half_pixel_for_nn"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

Shape = Sequence[int]


@dataclass(frozen=True)
class Case:
    name: str
    attributes: forms.Attributes
    inputs: list[np.ndarray]
    expected: np.ndarray
    shape_input: Shape | None = None
    tolerance: float = 0

    def check(self, actual: np.ndarray) -> None:
        assert (actual.dtype, actual.shape) == (self.expected.dtype, self.expected.shape)
        if self.tolerance:
            np.testing.assert_allclose(actual, self.expected, rtol=0, atol=self.tolerance)
        else:
            np.testing.assert_array_equal(actual, self.expected)


def onnx_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def random(shape: Shape, dtype: DTypeLike = np.float32, seed: int = 0) -> np.ndarray:
    """Floats in [-1, 1), and integers over their whole range, so that products wrap."""
    generator = np.random.default_rng(seed)
    if np.issubdtype(dtype, np.integer):
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return generator.uniform(-1, 1, shape).astype(dtype)


def session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def mul(left: Shape, right: Shape, dtype: DTypeLike = np.float32) -> Case:
    a, b = random(left, dtype), random(right, dtype, seed=1)
    return Case("BroadcastMul", forms.broadcast_mul_attributes(onnx_type(dtype)), [a, b], np.asarray(a * b))


def colwise(rows: int, columns: int) -> Case:
    matrix, vector = random((rows, columns, 2)), random((rows, 2), seed=1)
    product = matrix.astype(np.float64).view(np.complex128) * vector.astype(np.float64).view(np.complex128)[:, None]
    expected = product.view(np.float64).astype(np.float32)
    attributes = forms.colwise_mul_attributes(onnx.TensorProto.FLOAT)
    return Case("ColwiseMul", attributes, [matrix, vector], expected, tolerance=2.0**-22)


def expand(source: Shape, shape: Shape, dtype: DTypeLike = np.float32) -> Case:
    x = random(source, dtype)
    expected = np.broadcast_to(x, np.broadcast_shapes(source, shape))
    attributes = forms.broadcast_expand_attributes(onnx_type(dtype))
    return Case("BroadcastExpand", attributes, [x], expected, shape)


def switch(index: np.ndarray, branches: int, taken: int, shape: Shape, dtype: DTypeLike = np.float32) -> Case:
    values = [random(shape, dtype, seed) for seed in range(branches)]
    attributes = forms.switch_layer_attributes(onnx_type(dtype))
    return Case("SwitchLayer", attributes, [index, *values], values[taken])


def standard_resize(x: np.ndarray, target: Sequence[float], **attributes: Any) -> np.ndarray:
    """Resize on ONNX Runtime in float32: by `scales` if the target holds floats, else by `sizes`."""
    by_scales = isinstance(target[0], float)
    value = np.array([1, 1, *target], np.float32) if by_scales else np.array([*x.shape[:2], *target], np.int64)
    node = helper.make_node(
        "Resize", ["x", "", "target"] if by_scales else ["x", "", "", "target"], ["y"], **attributes
    )
    source, result = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph([node], "resize", [source], [result], [numpy_helper.from_array(value, "target")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    return session(model).run(None, {"x": x.astype(np.float32)})[0]


def _scales(target: Sequence[float]) -> Sequence[float] | None:
    return target if isinstance(target[0], float) else None


def nearest(shape: Shape, target: Sequence[float], dtype: DTypeLike = np.float32, **modes: Any) -> Case:
    x = random(shape, dtype)
    expected = standard_resize(x, target, mode="nearest", **modes).astype(dtype)
    attributes = forms.resize_nearest_attributes(onnx_type(dtype), scales=_scales(target), **modes)
    return Case("ResizeNearest", attributes, [x], expected, expected.shape[2:])


def antialias(source: Shape | np.ndarray, target: Sequence[float], dtype: DTypeLike = np.float32, **modes: Any) -> Case:
    x = source if isinstance(source, np.ndarray) else random(source, dtype)
    expected = standard_resize(x, target, antialias=1, **modes).astype(dtype)
    attributes = forms.resize_antialias_attributes(onnx_type(dtype), scales=_scales(target), **modes)
    # Float32 sums in another order, relative to the data's range; one last place for float16.
    tolerance = {"float32": 1e-5, "float16": 2.0**-10}[x.dtype.name]
    return Case("ResizeAntialias", attributes, [x], expected, expected.shape[2:], tolerance)


def two_of_each() -> list[list[Case]]:
    """For each plugin, nodes that differ in every way that one function has to serve."""
    return [
        [mul((2, 3, 4, 5), (3, 1, 1)), mul((4, 1), (1, 6), np.int64), mul((5, 3), (3,), np.float16)],
        [colwise(5, 7), colwise(3, 2)],
        [expand((3, 1), (2, 1, 4)), expand((2, 1, 5), (3, 5), np.int32), expand((4,), (2, 4), np.int8)],
        [
            nearest((2, 3, 10, 13), (1.7, 0.6), coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
            nearest((1, 2, 6, 5), (9, 11), np.float16),
        ],
        [
            antialias((2, 3, 20, 31), (7, 9), mode="linear"),
            antialias((1, 2, 15, 9), (0.3, 1.7), np.float16, mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1),
        ],
        [switch(np.array(2, np.int32), 4, 2, (3, 5)), switch(np.array([1]), 2, 1, (2, 3, 2), np.int64)],
    ]
