"""Random Resizes against ONNX Runtime, or onnx.reference for the forms that it rejects."""

import contextlib
import random
from unittest import mock

import numpy as np
import pytest
from onnx import helper, numpy_helper, version_converter
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import op_resize
from onnxruntime.capi import onnxruntime_pybind11_state as errors

import trtmend
from trtmend_models.running import run, with_tensorrt_resize
from trtmend_models.stock_build import stock_builds

REJECTIONS = (errors.Fail, errors.InvalidArgument, errors.NotImplemented, errors.RuntimeException)
MAPPINGS = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", "tf_crop_and_resize"]
FACTORS = [0.3, 0.5, 0.6, 0.75, 1, 1.1, 1.25, 1.5, 1.7, 2, 2.3, 3, 10 / 3]
LAYOUTS = [(4, [2, 3])] * 5 + [(4, [1, 2]), (4, [3]), (4, [1]), (4, [0, 2])]
LAYOUTS += [(5, [2, 3, 4]), (5, [1, 2, 3]), (3, [2]), (3, [0, 1]), (2, [0, 1]), (1, [0])]  # fmt: skip


def random_attributes(rng, opset):
    mode = rng.choice(["nearest", "linear"] + ["cubic"] * (opset > 10))
    if opset == 10:
        return {"mode": mode}
    mappings = (
        MAPPINGS
        + ["half_pixel_symmetric"] * 2 * (opset >= 19)
        + ["tf_half_pixel_for_nn"] * (opset == 11 and mode == "nearest")
    )
    attributes = {"mode": mode, "coordinate_transformation_mode": rng.choice(mappings), "extrapolation_value": 7.0}
    if mode == "nearest":
        attributes["nearest_mode"] = rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    elif opset >= 18:
        attributes["antialias"] = rng.randint(0, 1)
    if mode == "cubic" or attributes.get("antialias"):
        attributes |= {"cubic_coeff_a": rng.choice([-0.75, -0.5]), "exclude_outside": rng.randint(0, 1)}
    return attributes


def random_resize(rng):
    opset = rng.choice([10, 11, 13, 18, 19, 19, 19])
    attributes = random_attributes(rng, opset)
    rank, axes = rng.choice(LAYOUTS)
    dtype = np.dtype(rng.choice(["float32"] * 4 + ["float16", "uint8", "int32"]))
    dynamic = rng.random() < 0.5
    shapes = [[rng.randint(4, 24 if rank < 5 else 9) if axis in axes else 2 for axis in range(rank)] for _ in range(4)]
    shapes = shapes if dynamic else shapes[:1]
    listed = list(range(rank))
    if opset >= 18 and rng.random() < 0.5:
        listed = attributes["axes"] = rng.sample(axes, len(axes))

    constants = {"empty": np.zeros(0, np.float32)}
    unused = "empty" if opset < 13 else ""
    inputs = ["x", unused, unused, ""]
    if opset == 10 or rng.random() < 0.5:
        constants["scales"] = np.array([rng.choice(FACTORS) if axis in axes else 1 for axis in listed], np.float32)
        inputs = ["x", "scales"] if opset == 10 else ["x", unused, "scales"]
    else:
        constants["sizes"] = np.array(
            [rng.randint(1, 30 if rank < 5 else 12) if axis in axes else 2 for axis in listed]
        )
        inputs[3] = "sizes"
        if "axes" in attributes and min(constants["sizes"]) > 6:
            attributes["keep_aspect_ratio_policy"] = rng.choice(["stretch", "not_larger", "not_smaller"])
    if attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        starts = [rng.uniform(-0.2, 0.5) if axis in axes else 0 for axis in listed]
        ends = [rng.uniform(0.5, 1.2) if axis in axes else 1 for axis in listed]
        constants["box"], inputs[1] = np.array(starts + ends, np.float32), "box"

    element = helper.np_dtype_to_tensor_dtype(dtype)
    declared = [f"d{axis}" if dynamic and axis in axes else size for axis, size in enumerate(shapes[0])]
    graph = helper.make_graph(
        [helper.make_node("Resize", inputs, ["y"], **attributes)],
        "resize",
        [helper.make_tensor_value_info("x", element, declared)],
        [helper.make_tensor_value_info("y", element, [None] * rank)],
        [numpy_helper.from_array(array, name) for name, array in constants.items() if name in inputs],
    )
    return (
        helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", opset)]),
        attributes,
        dtype,
        shapes,
    )


def leaves_image_with_channels_last(model, attributes):
    """ONNX Runtime's filtering code then extrapolates the wrong pixels."""
    box = next((numpy_helper.to_array(t).reshape(2, -1) for t in model.graph.initializer if t.name == "box"), None)
    if box is None or len(model.graph.input[0].type.tensor_type.shape.dim) != 4:
        return False
    cropped = {axis for axis, start in zip(attributes.get("axes", range(4)), box[0], strict=True) if start != 0}
    is_filtered = attributes.get("antialias") or attributes["mode"] == "cubic"
    return is_filtered and 1 in cropped and 3 not in cropped and (box.min() < 0 or box.max() > 1)


def rounded_coordinates(*given, compute=op_resize._compute_x_ori, **named):
    coordinates, *rest = compute(*given, **named)
    return coordinates.round(12), *rest


def reference(model, attributes, x):
    if not leaves_image_with_channels_last(model, attributes):
        with contextlib.suppress(*REJECTIONS):
            return run(model, {"x": x})[0]
    if model.opset_import[0].version == 10:
        model = version_converter.convert_version(model, 11)
        model.graph.node[-1].attribute.append(helper.make_attribute("coordinate_transformation_mode", "asymmetric"))
    # onnx.reference picks the wrong neighbours a rounding error off a whole number.
    with mock.patch.object(op_resize, "_compute_x_ori", rounded_coordinates):
        return ReferenceEvaluator(model).run(None, {"x": x})[0]


@pytest.mark.seeds(300)
def test_random_resize_equals_the_reference(seed):
    model, attributes, dtype, shapes = random_resize(random.Random(seed))
    rewritten = trtmend.rewrite(model, verify=False).model
    is_nearest = attributes["mode"] == "nearest"
    for shape in shapes:
        rng = np.random.default_rng(seed)
        top = 2**31 - 1 if is_nearest and dtype == np.int32 else 255
        x = (rng.uniform(-1, 1, shape) if dtype.kind == "f" else rng.integers(0, top, shape, endpoint=True)).astype(
            dtype
        )
        expected = reference(model, attributes, x)
        as_built = with_tensorrt_resize(rewritten)
        actual = reference(as_built, attributes, x) if rewritten == model else run(as_built, {"x": x})[0]
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        tolerance = 0 if is_nearest else {"float32": 1e-4, "float16": 4e-3}.get(dtype.name, 1)
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), atol=tolerance, rtol=0)
    if seed % 5 == 0 or seed >= 300:
        span = {"min": np.min(shapes, 0).tolist(), "opt": shapes[0], "max": np.max(shapes, 0).tolist()}
        assert stock_builds(rewritten, {"x": span})
