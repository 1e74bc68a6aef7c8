"""The formulas of NVIDIA's plugins against the standard's operators, where the two agree, and their contracts."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from trtmend.engine.network.formulas import plugins
from trtmend.engine.network.formulas.registry import OutOfContract
from trtmend_models.running import run


def model_of(op, operands, **attributes):
    feed = {f"x{index}": array for index, array in enumerate(operands)}
    types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in feed.items()}
    inputs = [helper.make_tensor_value_info(name, types[name], array.shape) for name, array in feed.items()]
    output = helper.make_tensor_value_info("y", types["x0"], None)
    graph = helper.make_graph([helper.make_node(op, list(feed), ["y"], **attributes)], op, inputs, [output])
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)]), feed


def standard(op, *operands, **attributes):
    return run(*model_of(op, operands, **attributes))[0]


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


@pytest.mark.seeds(16)
def test_scatter_elements(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 5, rng.integers(1, 5))
    axis, reduction = int(rng.integers(-len(shape), len(shape))), ("add", "mul", "min", "max")[seed % 4]
    sizes = shape.copy()
    sizes[axis] = rng.integers(0, 7)
    dtype = rng.choice([np.float32, np.int32, np.int64])
    x, updates = rng.uniform(-4, 4, shape).astype(dtype), rng.uniform(-4, 4, sizes).astype(dtype)
    operands = x, rng.integers(0, shape[axis], sizes), updates
    expected = standard("ScatterElements", *operands, axis=axis, reduction=reduction)
    np.testing.assert_allclose(plugins.scatter_elements(*operands, axis=axis, reduction=reduction), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("indices", "words"),
    [
        (np.int32([0]), "int32, not int64"),
        (np.int64([3]), "index 3 makes it write outside"),
        (np.int64([0, 1]), "updates"),
    ],
)
def test_scatter_elements_outside_its_contract(indices, words):
    with pytest.raises(OutOfContract, match=words):
        plugins.scatter_elements(np.zeros(3), indices, np.ones(1), axis=0, reduction="add")


@pytest.mark.seeds(16)
def test_roi_align(seed):
    rng = np.random.default_rng(seed)
    half_pixel, averages, ratio = bool(seed & 1), bool(seed & 2), int(rng.integers(0, 4)) if seed & 4 else 0
    (height, width), scale = rng.integers(1, 5, 2).tolist(), float(rng.uniform(0.3, 1.5))
    corners = rng.uniform(-4, 10, (6, 2))
    boxes = np.hstack([corners, corners + rng.uniform(0.1, 9, (6, 2))]).astype(np.float32)
    operands = normal(rng, 2, 3, 7, 9), boxes, rng.integers(0, 2, 6)
    shared = {"sampling_ratio": ratio, "spatial_scale": scale}
    expected = standard(
        "RoiAlign",
        *operands,
        coordinate_transformation_mode="half_pixel" if half_pixel else "output_half_pixel",
        mode="avg" if averages else "max",
        output_height=height,
        output_width=width,
        **shared,
    )
    actual = plugins.roi_align(
        *operands, half_pixel=half_pixel, averages=averages, output_size=(height, width), **shared
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def pooled(boxes, images):
    settings = {"half_pixel": True, "averages": True, "output_size": (1, 1), "sampling_ratio": 0, "spatial_scale": 1}
    return plugins.roi_align(np.ones((1, 1, 4, 4), "f"), np.float32(boxes).reshape(-1, 4), np.int32(images), **settings)


def test_roi_align_of_no_boxes_an_empty_box_and_a_missing_image():
    assert pooled([], []).shape == (0, 1, 1, 1)
    np.testing.assert_equal(pooled([[1, 1, 3, 3], [1, 1, 3, 1]], [0, 0]).ravel(), [1, np.nan])
    with pytest.raises(OutOfContract, match="batch index"):
        pooled([[1, 1, 3, 3]], [1])


@pytest.mark.seeds(3)
def test_instance_normalization(seed):
    rng = np.random.default_rng(seed)
    x, scales, bias = normal(rng, 2, 3, *rng.integers(2, 5, 1 + seed % 3)), normal(rng, 3), normal(rng, 3)
    expected = standard("InstanceNormalization", x, scales, bias, epsilon=0.01)
    actual = plugins.instance_normalization(x, epsilon=0.01, scales=scales, bias=bias)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.seeds(8)
def test_deform_conv_with_its_axes_swapped(seed):
    rng = np.random.default_rng(seed)
    group, offset_group = rng.integers(1, 3, 2).tolist()
    window, strides, dilations = rng.integers(1, 3, (3, 2))
    pads, image = rng.integers(0, 2, 2), np.array([4, 5])
    size = (image + 2 * pads - dilations * (window - 1) - 1) // strides + 1
    x, weights, bias = normal(rng, 2, 4, *image), normal(rng, 2, 4 // group, *window), normal(rng, 2)
    taps = offset_group * window.prod()
    offsets, mask = 2 * normal(rng, 2, 2 * taps, *size), normal(rng, 2, taps, *size)
    lists = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": 2 * pads.tolist()}
    model, feed = model_of(
        "DeformConv", (x, weights, offsets, bias, mask), group=group, offset_group=offset_group, **lists
    )
    [expected] = ReferenceEvaluator(model).run(None, feed)
    swapped = {"stride": tuple(strides[::-1]), "padding": tuple(pads[::-1]), "dilation": tuple(dilations[::-1])}
    actual = plugins.deform_conv(x, offsets, mask, weights, bias, group=group, deformable_group=offset_group, **swapped)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_deform_conv_whose_swapped_padding_gives_another_size():
    x, offsets, weights = np.ones((1, 1, 3, 5), "f"), np.zeros((1, 2, 5, 5), "f"), np.ones((1, 1, 1, 1), "f")
    settings = {"stride": (1, 1), "padding": (1, 0), "dilation": (1, 1), "group": 1, "deformable_group": 1}
    with pytest.raises(OutOfContract, match=r"computes \[3, 7\] pixels for an output of \[5, 5\]"):
        plugins.deform_conv(x, offsets, offsets, weights, **settings)
