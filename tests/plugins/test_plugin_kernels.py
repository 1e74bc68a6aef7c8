"""The kernels, through each plugin's enqueue, against NumPy and ONNX Runtime."""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import plugin_cases as cases
import pytest
from numpy.typing import DTypeLike
from plugin_calls import deployed
from plugin_cases import Case, Shape
from plugin_devices import Device, Gpu, HostKernels

from trtmend_plugins import launch

BROADCASTS = [
    ((3, 8, 24, 32), (1, 8, 1, 1)),  # one value for a whole row
    ((5, 67, 64), (64,)),  # whole packs of a repeated row
    ((3, 41, 137), (137,)),  # rows that do not start on a pack
    ((2, 53, 57, 3), (3,)),
    ((2, 53, 57, 3), (2, 53, 57, 1)),
    ((4, 33, 5, 3), (4, 1, 1, 3)),
    ((129, 1), (1, 131)),
    ((16400,), (16400,)),
    ((), (16385,)),
    ((), ()),
    ((2, 1, 3, 1, 2, 1, 3, 1), (1, 3, 1, 2, 1, 3, 1, 2)),
    ((0, 3), (1, 3)),
]


@pytest.fixture(scope="module", params=["emulated", "gpu"])
def device(request: pytest.FixtureRequest) -> Any:
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "emulated":
            patch.setattr("trtmend_plugins.device.load", HostKernels)
        yield Device() if request.param == "emulated" else Gpu()


@pytest.fixture(params=["32-bit", "64-bit"])
def either_index_width(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    if request.param == "64-bit":
        monkeypatch.setattr(launch, "MAX_32_BIT_COUNT", 0)


def check_at_each_alignment(device: Device, case: Case) -> None:
    tensors = range(len(case.inputs) + 1)
    for shifted in [(), *((i,) for i in tensors), tensors]:
        device.check(case, shifted)


@pytest.mark.usefixtures("either_index_width")
@pytest.mark.parametrize("dtype", cases.MUL_TYPES)
def test_mul(device: Device, dtype: DTypeLike) -> None:
    for left, right in BROADCASTS:
        check_at_each_alignment(device, cases.mul(left, right, dtype))
        device.check(cases.mul(right, left, dtype))


def test_mul_of_random_shapes(device: Device) -> None:
    generator = np.random.default_rng(0)
    for _ in range(200):
        shape = generator.choice([1, 2, 3, 4, 5, 8], generator.integers(1, 7))
        left, right = (np.where(generator.random(len(shape)) < 0.4, 1, shape).tolist() for _ in range(2))
        device.check(cases.mul(left, right[generator.integers(len(shape)) :]))


@pytest.mark.parametrize("dtype", cases.MUL_TYPES[1:3])
def test_mul_rounds_every_16_bit_float_correctly(device: Device, dtype: DTypeLike) -> None:
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    factors = np.array([[1.5], [0.3], [-0.0]], dtype)
    with np.errstate(all="ignore"):
        case = replace(cases.mul((), (), dtype), inputs=[every, factors], expected=every * factors)
        np.testing.assert_array_equal(device.run(case).astype(np.float32), case.expected.astype(np.float32))


@pytest.mark.usefixtures("either_index_width")
def test_colwise_mul(device: Device) -> None:
    for rows, columns in [(64, 96), (67, 131), (3000, 1), (1, 2500), (900, 3), (1, 1), (0, 4), (4, 0)]:
        check_at_each_alignment(device, cases.colwise(rows, columns))


@pytest.mark.usefixtures("either_index_width")
@pytest.mark.parametrize("dtype", cases.DATA_TYPES)
def test_expand(device: Device, dtype: DTypeLike) -> None:
    for shape, source in BROADCASTS:
        check_at_each_alignment(device, cases.expand(source, shape, dtype))


@pytest.mark.usefixtures("either_index_width")
@pytest.mark.parametrize("dtype", cases.DATA_TYPES)
def test_switch(device: Device, dtype: DTypeLike) -> None:
    for shape in [(), (0, 2), (7,), (16384,), (33, 1001)]:
        check_at_each_alignment(device, cases.switch(np.array(1, np.int32), 3, 1, shape, dtype))


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_switch_takes_the_last_branch_for_an_index_out_of_range(device: Device, index_type: Any) -> None:
    for index in range(32):
        device.check(cases.switch(np.array([index], index_type), 32, index, (5,)))
    limits = np.iinfo(index_type)
    for index in [-1, -2, -3, 3, 33, limits.min, limits.max, limits.max // 2 + 1]:
        device.check(cases.switch(np.array([index], index_type), 3, 2, (5,)))


@pytest.mark.usefixtures("either_index_width")
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_nearest_shapes(device: Device, dtype: DTypeLike) -> None:
    for shape, target in [
        ((2, 3, 20, 24), (2.0, 2.0)),
        ((2, 3, 21, 23), (1.7, 1.7)),
        ((1, 2, 50, 70), (0.3, 0.5)),
        ((3, 50, 2, 2), (3, 3)),
        ((1, 1, 1, 1), (9, 1031)),
        ((1, 2, 9, 11), (1, 1)),
        ((1, 2, 9, 11), (0.1, 1.0)),
    ]:
        check_at_each_alignment(device, cases.nearest(shape, target, dtype))


@pytest.mark.parametrize("coordinates", cases.NEAREST_COORDINATES)
def test_nearest_picks_the_pixel_of_onnx_runtime(device: Device, coordinates: str) -> None:
    # Ties, near ties, single pixels, and the axes that ONNX Runtime copies.
    targets = [(1.7, 1.7), (0.6, 0.7), (1.2, 3.0), (1.0, 2.5), (1.01, 1.001), (1.01, 1.1), (0.1, 0.002)]
    targets += [(1, 1), (14, 500), (14, 333), (6, 750), (9, 1000), (21, 70), (49, 499)]
    for rounding, target in product(cases.ROUNDINGS, targets):
        modes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
        device.check(cases.nearest((1, 1, 14, 500), target, **modes))


@pytest.mark.parametrize("rounding", cases.ROUNDINGS[:2])
def test_nearest_draws_the_edge_of_a_tie_where_onnx_runtime_does(device: Device, rounding: str) -> None:
    # The coordinate of pixel 1 goes through the float32 values on both sides of a half.
    for step in [*range(-36, -28), *range(14, 20)]:
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        for scale in (2 + step * 2.0**-23, 2 + step * 2.0**-22):
            device.check(cases.nearest((1, 1, 2, 2), (1.0, scale), **modes))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialias_shapes(device: Device, mode: str, dtype: DTypeLike) -> None:
    shapes: list[tuple[Shape, Any]] = [
        ((2, 2, 54, 96), (11, 13)),
        ((1, 1, 23, 1920), (5, 224)),  # several tiles in a row
        ((1, 2, 17, 601), (0.4, 0.3)),
        ((1, 1, 3, 1300), (2, 2)),  # a window wider than a chunk
        ((1, 1, 3, 1101), (1, 5)),
        ((1, 1, 400, 8), (3, 3)),  # a window taller than a chunk
        ((1, 1, 300, 520), (1, 1)),
        ((1, 1, 3, 70), (10, 300)),
        ((1, 3, 1, 1), (5, 3)),
        ((1, 1, 9, 3), (0.1, 1.0)),
    ]
    for (shape, target), shifted in product(shapes, [(), (0, 1)]):
        device.check(cases.antialias(shape, target, dtype, mode=mode), shifted)


@pytest.mark.parametrize("coordinates", [*cases.NEAREST_COORDINATES, "half_pixel_symmetric"])
def test_antialias_modes(device: Device, coordinates: str) -> None:
    filters = [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "cubic_coeff_a": -0.5}]
    targets = [(5, 8), (1, 30), (13, 1), (0.35, 0.7), (1.7, 1.01), (1.05, 0.5)]
    for modes, exclude, target in product(filters, (0, 1), targets):
        modes = modes | {"coordinate_transformation_mode": coordinates, "exclude_outside": exclude}
        device.check(cases.antialias((1, 1, 13, 22), target, **modes))


def test_antialias_keeps_a_nan_to_the_windows_that_hold_it(device: Device) -> None:
    image = cases.random((1, 1, 40, 40))
    image[0, 0, 9, 22] = np.nan
    case = cases.antialias(image, (10, 10), mode="linear")
    assert np.isnan(case.expected).sum() == 4
    device.check(case)


def test_one_plugin_serves_changing_shapes(device: Device) -> None:
    plugin = deployed("BroadcastMul", {})
    for left, right in BROADCASTS:
        case = cases.mul(left, right)
        case.check(device.run(case, plugin=plugin))
