"""Each formula against a network built through TensorRT's API. The expected values are worked out here."""

import math

import ml_dtypes
import numpy as np
import pytest
from networks_by_hand import Net, array, assert_gives, trt

from support import parse
from trtmend.engine.network import NetworkFault
from trtmend.engine.network.formulas import FORMULAS
from trtmend_models.running import run

INF, NAN = math.inf, math.nan
TABLE = [[1.0, 2, 3], [4, 5, 6]]
ROW = [[[[1.0, 2, 3, 4, 5]]]]


@pytest.fixture
def net():
    return Net()


def test_only_layers_that_no_cpu_can_stand_in_for_lack_a_formula():
    boundaries = {"TRIP_LIMIT", "RECURRENCE", "ITERATOR", "LOOP_OUTPUT", "ATTENTION_INPUT"}
    boundaries |= {"CONDITION", "CONDITIONAL_INPUT", "CONDITIONAL_OUTPUT"}
    lacking = trt.LayerType.__members__.keys() - FORMULAS.keys() - boundaries
    assert lacking == {"PLUGIN", "PLUGIN_V2", "PLUGIN_V3", "DIST_COLLECTIVE", "MOE"}


BINARY = {
    "SUM": [-5, 9, 4],
    "PROD": [-14, 14, 4],
    "MAX": [2, 7, 2],
    "MIN": [-7, 2, 2],
    "SUB": [-9, 5, 0],
    "DIV": [-3, 3, 1],
    "POW": [49, 49, 4],
    "FLOOR_DIV": [-4, 3, 1],
    "EQUAL": [0, 0, 1],
    "GREATER": [0, 1, 0],
    "LESS": [1, 0, 0],
}
LOGICAL = {"AND": [0, 0, 1], "OR": [0, 1, 1], "XOR": [0, 1, 0]}


@pytest.mark.parametrize("op", trt.ElementWiseOperation.__members__)
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_elementwise(net, op, dtype):
    if op in LOGICAL:
        assert_gives(net, net.binary(op, net.input([False, True, True]), net.input([False, False, True])), LOGICAL[op])
    else:
        expected = [-3.5, 3.5, 1] if (op, dtype) == ("DIV", np.float32) else BINARY[op]
        assert_gives(net, net.binary(op, net.input([-7, 7, 2], dtype), net.input([2], dtype)), expected)


def test_integer_division_is_exact_past_the_range_of_double(net):
    [y] = net.compute(net.binary("DIV", net.input([-(2**62) - 3], np.int64), net.input([2], np.int64)))
    assert y.tolist() == [-(2**61) - 1]


def test_an_integer_power_overflows_as_in_onnxruntime(net):
    x = np.int32([7, -70000, 3, 1])
    model = parse("""(int32[4] x) => (int32[4] y, int32[4] z) <int32 two = {2}, int32 many = {19}> {
        y = Pow(x, two)
        z = Pow(x, many)
    }""")
    outputs = [net.binary("POW", net.input(x), net.const([exponent])) for exponent in (2, 19)]
    assert [y.tolist() for y in net.compute(*outputs)] == [y.tolist() for y in run(model, {"x": x})]


UNARY = {
    "RECIP": ([4.0], [0.25]),
    "ABS": ([-2.0], [2]),
    "NEG": ([2.0], [-2]),
    "NOT": ([True, False], [0, 1]),
    "SIGN": ([-3.0, 0, 2], [-1, 0, 1]),
    "ROUND": ([0.5, 1.5, -2.5], [0, 2, -2]),
    "ISINF": ([-INF, NAN, 1], [1, 0, 0]),
    "ISNAN": ([-INF, NAN, 1], [0, 1, 0]),
    "ACOSH": ([2.0], [math.acosh(2)]),
}


@pytest.mark.parametrize("op", trt.UnaryOperation.__members__)
def test_unary(net, op):
    x, expected = UNARY.get(op) or ([0.3], [getattr(math, op.lower())(0.3)])
    assert_gives(net, net.unary(net.input(x), getattr(trt.UnaryOperation, op)), expected)


# At -1 and 2, with alpha 0.25 and beta 0.5.
ACTIVATIONS = {
    "RELU": [0, 2],
    "SIGMOID": [0.26894142, 0.88079708],
    "TANH": [-0.76159416, 0.96402758],
    "LEAKY_RELU": [-0.25, 2],
    "ELU": [-0.15803014, 2],
    "SELU": [-0.07901507, 1],
    "SOFTSIGN": [-1 / 2, 2 / 3],
    "SOFTPLUS": [0.11851925, 0.32831542],
    "CLIP": [0.25, 0.5],
    "HARD_SIGMOID": [0.25, 1],
    "SCALED_TANH": [-0.11552929, 0.19039854],
    "THRESHOLDED_RELU": [0, 2],
    "GELU_ERF": [-0.15865525, 1.95449974],
    "GELU_TANH": [-0.15880801, 1.95459769],
}


@pytest.mark.parametrize("kind", trt.ActivationType.__members__)
def test_activation(net, kind):
    y = net.activation(net.input([-1.0, 2]), getattr(trt.ActivationType, kind), alpha=0.25, beta=0.5)
    assert_gives(net, y, ACTIVATIONS[kind])


def test_parametric_relu(net):
    assert_gives(net, net.parametric_relu(net.input([[-2.0, 3], [4, -5]]), net.const([[0.5, 2]])), [[-1, 3], [4, -10]])


@pytest.mark.parametrize(
    ("mode", "shift", "scale", "power", "expected"),
    [
        ("UNIFORM", [1.0], [2.0], [2.0], [9, 25, 49, 81]),
        ("CHANNEL", [1.0, 2], [2.0, 3], None, [3, 5, 11, 14]),
        ("ELEMENTWISE", None, [1.0, 2, 3, 4], None, [1, 4, 9, 16]),
    ],
)
def test_scale(net, mode, shift, scale, power, expected):
    weights = [net.weights(values) if values else trt.Weights() for values in (shift, scale, power)]
    y = net.scale_nd(net.input([[[[1.0, 2]], [[3, 4]]]]), getattr(trt.ScaleMode, mode), *weights, 1)
    assert_gives(net, y, np.reshape(expected, (1, 2, 1, 2)))


@pytest.mark.parametrize(
    ("a", "op0", "b", "op1", "expected"),
    [
        (TABLE, "NONE", TABLE, "TRANSPOSE", [[14, 32], [32, 77]]),
        (TABLE, "TRANSPOSE", [[1.0], [10]], "NONE", [[41], [52], [63]]),
        ([1.0, 10], "VECTOR", TABLE, "NONE", [41, 52, 63]),
        (TABLE, "NONE", [1.0, 0, -1], "VECTOR", [-2, -2]),
        (TABLE, "VECTOR", TABLE, "VECTOR", [14, 77]),
    ],
)
def test_matrix_multiply(net, a, op0, b, op1, expected):
    op0, op1 = getattr(trt.MatrixOperation, op0), getattr(trt.MatrixOperation, op1)
    assert_gives(net, net.matrix_multiply(net.input(a), op0, net.input(b), op1), expected)


def test_einsum(net):
    assert_gives(net, net.einsum([net.input(TABLE), net.input([1.0, 10])], "ij,i->j"), [41, 52, 63])


@pytest.mark.parametrize(
    ("op", "expected", "of_nothing"),
    [("SUM", [6, 15], 0), ("PROD", [6, 120], 1), ("MAX", [3, 6], -INF), ("MIN", [1, 4], INF), ("AVG", [2, 5], NAN)],
)
def test_reduce(net, op, expected, of_nothing):
    op = getattr(trt.ReduceOperation, op)
    outputs = [net.reduce(net.input(TABLE), op, 0b10, False), net.reduce(net.input(np.zeros(0, "f")), op, 1, True)]
    assert_gives(net, outputs, expected, [of_nothing])


@pytest.mark.parametrize(
    ("exclusive", "reverse", "expected"),
    [(False, False, [1, 3, 6]), (True, False, [0, 1, 3]), (False, True, [6, 5, 3]), (True, True, [5, 3, 0])],
)
def test_cumulative(net, exclusive, reverse, expected):
    y = net.cumulative(net.input([[1, 2, 3]]), net.const(1), trt.CumulativeOperation.SUM, exclusive, reverse)
    assert_gives(net, y, [expected])


def test_softmax(net):
    assert_gives(net, net.softmax(net.input([[0.0, 200], [math.log(3), 200]]), axes=1), [[0.25, 0.5], [0.75, 0.5]])


def test_ragged_softmax(net):
    y = net.ragged_softmax(net.input([[[1.0, 1, 9], [5, 6, 7]]]), net.input([[[2], [1]]]))
    assert_gives(net, y, [[[0.5, 0.5, 0], [1, 0, 0]]])


def test_normalization_over_axes(net):
    y = net.normalization(net.input([[1.0, 7], [0, 0]]), net.const([[5.0, 10]]), net.const([[0.0, 1]]), 2, epsilon=16)
    assert_gives(net, y, [[-3, 7], [0, 1]])


@pytest.mark.parametrize(("version", "scale"), [("normalization", [1.0, 2]), ("normalization_v2", [1.0, 1, 2, 2])])
def test_normalization_in_groups(net, version, scale):
    x, scale = net.input([[[1.0], [3], [20], [10]]]), array(scale).reshape(1, -1, 1)
    y = getattr(net, version)(x, net.const(scale), net.const(0 * scale), 0b100, num_groups=2, epsilon=1e-12)
    assert_gives(net, y, [[[-1], [1], [2], [-2]]])


def test_local_response(net):
    y = net.lrn(net.input(array([1.0, 2, 3]).reshape(1, 3, 1, 1)), 3, 3.0, 1.0, 1.0)
    assert_gives(net, y, np.reshape([1 / 6, 2 / 15, 3 / 14], (1, 3, 1, 1)))


def test_top_k(net):
    x = net.input([[3.0, 9, 1, 9]])
    largest = net.topk(x, trt.TopKOperation.MAX, 1, 2, inputs={1: net.const(3)})
    smallest = net.topk(x, trt.TopKOperation.MIN, 1, 2)
    assert_gives(net, largest + smallest, [[9, 9, 3]], [[1, 3, 0]], [[1]], [[2]])


def test_top_k_past_its_limit_at_run_time_is_a_fault(net):
    outputs = net.topk(net.input(np.zeros((1, 4000), "f")), trt.TopKOperation.MAX, 1, 2, inputs={1: net.input(3841)})
    with pytest.raises(NetworkFault, match="takes 3841 of 4000"):
        net.compute(*outputs)


def test_non_maximum_suppression_orders_by_score_across_classes(net):
    boxes = net.input([[[0.0, 0, 2, 2], [0, 0, 2, 1.8], [5, 5, 6, 6]]])
    scores = net.input([[[0.9, 0.0], [0.8, 0.7], [0.6, 0.1]]])
    outputs = net.nms(boxes, scores, net.const(5), inputs={3: net.const(0.5), 4: net.const(0.2)})
    assert_gives(net, outputs, [[0, 0, 0], [0, 1, 1], [0, 0, 2]], 3)


def test_cast_identity_shape_and_non_zero(net):
    x = net.input([[-1.7, 0], [0.4, 2.9]], dynamic=True)
    outputs = [net.cast(x, trt.int32), net.cast(x, trt.bool), net.identity(x), net.shape(x), net.non_zero(x)]
    assert_gives(net, outputs, [[-1, 0], [0, 2]], [[1, 0], [1, 1]], net.feed["x0"], [2, 2], [[0, 1, 1], [0, 0, 1]])


@pytest.mark.parametrize(("dtype", "large"), [(np.float16, 2048), (ml_dtypes.bfloat16, 256)])
def test_a_16_bit_layer_sums_in_float32_and_rounds_its_result(net, dtype, large):
    x = net.input([large, 1, 1], dtype)
    outputs = [net.binary("SUM", x, net.const([1, 2, 3], dtype)), net.reduce(x, trt.ReduceOperation.SUM, 1, False)]
    assert_gives(net, outputs, [large, 3, 4], large + 2)


def test_fill(net):
    steps = {0: net.const([2, 3]), 1: net.const(1), 2: net.const([10, -1])}
    static = net.fill([3], trt.FillOperation.LINSPACE, trt.float32, alpha=0.5, beta=2.0)
    dynamic = net.fill([1, 1], trt.FillOperation.LINSPACE, trt.int32, inputs=steps)
    assert_gives(net, [static, dynamic], [0.5, 2.5, 4.5], [[1, 0, -1], [11, 10, 9]])


@pytest.mark.parametrize(("kind", "mean", "deviation"), [("RANDOM_UNIFORM", 3.5, 3 / 12**0.5), ("RANDOM_NORMAL", 2, 5)])
def test_random_fill(net, kind, mean, deviation):
    [y] = net.compute(net.fill([40000], getattr(trt.FillOperation, kind), trt.float32, alpha=2.0, beta=5.0))
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.1)


def test_shuffle(net):
    x = net.input(TABLE)
    both = net.shuffle(x, first_transpose=(1, 0), reshape_dims=(2, -1), second_transpose=(1, 0))
    copied = net.shuffle(x, inputs={1: net.const([0, 1, -1])})
    empty = net.shuffle(net.input(np.zeros((2, 0), "f")), reshape_dims=(0, 5), zero_is_placeholder=False)
    assert_gives(net, [both, copied, empty], [[1, 5], [4, 3], [2, 6]], [[[1, 2, 3]], [[4, 5, 6]]], np.zeros((0, 5)))


def test_squeeze_unsqueeze_concatenation_select_and_padding(net):
    x = net.input([[1.0, 2]])
    outputs = [
        net.squeeze(x, net.const([0])),
        net.unsqueeze(x, net.const([-1])),
        net.concatenation([x, net.const([[3.0]])], axis=1),
        net.select(net.input([[True], [False]]), x, net.const([[0.0]])),
        net.padding_nd(net.input(ROW), (0, 1), (0, -2)),
    ]
    assert_gives(net, outputs, [1, 2], [[[1], [2]]], [[1, 2, 3]], [[1, 2], [0, 0]], [[[[0, 1, 2, 3]]]])


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("WRAP", [2, 3, 1, 2, 3, 1, 2, 3]),
        ("CLAMP", [1, 1, 1, 2, 3, 3, 3, 3]),
        ("REFLECT", [3, 2, 1, 2, 3, 2, 1, 2]),
        ("FILL", [9, 9, 1, 2, 3, 9, 9, 9]),
    ],
)
def test_slice_beyond_the_bounds(net, mode, expected):
    filler = {4: net.const(9)} if mode == "FILL" else {}
    y = net.slice(net.input([1, 2, 3]), [-2], [8], [1], mode=getattr(trt.SampleMode, mode), inputs=filler)
    assert_gives(net, y, expected)


def test_slice_backwards_repeated_and_on_chosen_axes(net):
    x = net.input(TABLE)
    chosen = net.slice(x, [0], [1], [2], inputs={2: net.input([2]), 5: net.const([1])})
    assert_gives(net, [net.slice(x, [1, 2], [3, 2], [0, -2]), chosen], [[6, 4]] * 3, [[1, 3], [4, 6]])


def test_reverse_sequence(net):
    y = net.reverse_sequence(net.input(TABLE), net.input([2, 3]), batch_axis=0, sequence_axis=1)
    assert_gives(net, y, [[2, 1, 3], [6, 5, 4]])


@pytest.mark.parametrize(
    ("mode", "indices", "settings", "expected"),
    [
        ("DEFAULT", [2, -3], {"axis": 1}, [[3, 1], [6, 4]]),
        ("DEFAULT", [[2], [0]], {"axis": 1, "num_elementwise_dims": 1}, [[3], [4]]),
        ("ELEMENT", [[1, 0]], {"axis": 0}, [[4, 2]]),
        ("ND", [[1, 2], [0, 1]], {}, [6, 2]),
        ("ND", [[1], [2]], {"num_elementwise_dims": 1}, [2, 6]),
    ],
)
def test_gather(net, mode, indices, settings, expected):
    y = net.gather_v2(net.input(TABLE), net.input(indices), getattr(trt.GatherMode, mode), **settings)
    assert_gives(net, y, expected)


def test_scatter_and_one_hot(net):
    x = net.input(TABLE)
    outputs = [
        net.scatter(x, net.input([[2], [0]]), net.input([[8.0], [9]]), trt.ScatterMode.ELEMENT, axis=1),
        net.scatter(x, net.input([[1]]), net.input([[7.0, 8, 9]]), trt.ScatterMode.ND),
        net.one_hot(net.input([1, 0, 5]), net.const([-1.0, 1]), net.const(2), 0),
    ]
    assert_gives(net, outputs, [[1, 2, 8], [9, 5, 6]], [[1, 2, 3], [7, 8, 9]], [[-1, 1, -1], [1, -1, -1]])


def test_different_writes_to_one_element_leave_it_undefined(net):
    indices, updates = net.input([[0], [0], [1], [1]]), net.input([7.0, 8, 9, 9])
    assert_gives(net, net.scatter(net.input([1.0, 2, 3]), indices, updates, trt.ScatterMode.ND), [NAN, 9, 3])


@pytest.mark.parametrize(
    "layer",
    [
        lambda net, x: net.gather(x, net.input([3]), 1),
        lambda net, x: net.scatter(x, net.input([[2]]), net.input([[7.0, 8, 9]]), trt.ScatterMode.ND),
        lambda net, x: net.slice(x, [0, 0], [2, 2], [1, 1], inputs={1: net.input([0, 2])}),
        lambda net, x: net.shuffle(x, inputs={1: net.input([4, 2])}),
        lambda net, x: net.binary("SUM", x, net.input([[1.0, 2]], dynamic=True)),
    ],
)
def test_an_index_or_a_size_that_does_not_fit_is_a_fault(net, layer):
    with pytest.raises(NetworkFault):
        net.compute(layer(net, net.input(TABLE)))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [121, 132, 143, 154]),
        ({"dilation_nd": (1, 2), "pre_padding": (0, 1)}, [120, 131, 142, 153]),
        ({"stride_nd": (1, 2), "padding_mode": trt.PaddingMode.EXPLICIT_ROUND_UP}, [121, 143, 105]),
        ({"stride_nd": (1, 2), "padding_mode": trt.PaddingMode.SAME_UPPER}, [121, 143, 105]),
        ({"stride_nd": (1, 2), "padding_mode": trt.PaddingMode.SAME_LOWER}, [110, 132, 154]),
    ],
)
def test_convolution(net, settings, expected):
    y = net.convolution_nd(net.input(ROW), 1, (1, 2), net.weights([1.0, 10]), net.weights([100.0]), **settings)
    assert_gives(net, y, [[[expected]]])


def test_grouped_convolution_with_its_kernel_as_an_input(net):
    x, kernel = net.input([[[[1.0]], [[2]]]]), net.input(array([1.0, 2, 3, 4]).reshape(4, 1, 1, 1))
    y = net.convolution_nd(x, 4, (1, 1), trt.Weights(), trt.Weights(), num_groups=2, inputs={1: kernel})
    assert_gives(net, y, np.reshape([1, 2, 6, 8], (1, 4, 1, 1)))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [1, 10, 102, 20, 200]),
        ({"pre_padding": (0, 2)}, [102, 20, 200]),
        ({"padding_mode": trt.PaddingMode.SAME_UPPER}, [1, 10, 102, 20]),
        ({"padding_mode": trt.PaddingMode.SAME_LOWER}, [10, 102, 20, 200]),
    ],
)
def test_deconvolution(net, settings, expected):
    kernel, bias = net.weights([1.0, 10, 100]), net.weights([0.5])
    y = net.deconvolution_nd(net.input([[[[1.0, 2]]]]), 1, (1, 3), kernel, bias, stride_nd=(1, 2), **settings)
    assert_gives(net, y, np.add([[[expected]]], 0.5))


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("MAX", {}, [2, 5]),
        ("AVERAGE", {}, [1.5, 4]),
        ("AVERAGE", {"average_count_excludes_padding": False}, [1, 4]),
        ("AVERAGE", {"pre_padding": (0, 0), "padding_mode": trt.PaddingMode.EXPLICIT_ROUND_UP}, [2, 4.5]),
        ("MAX_AVERAGE_BLEND", {"blend_factor": 0.25}, [1.875, 4.75]),
    ],
)
def test_pooling(net, kind, settings, expected):
    settings = {"stride_nd": (1, 3), "pre_padding": (0, 1), **settings}
    assert_gives(
        net, net.pooling_nd(net.input(ROW), getattr(trt.PoolingType, kind), (1, 3), **settings), [[[expected]]]
    )


@pytest.mark.parametrize(
    ("mode", "coordinates", "settings", "expected"),
    [
        ("NEAREST", "ASYMMETRIC", {"nearest_rounding": trt.ResizeRoundMode.FLOOR}, [0, 0, 8, 8]),
        ("NEAREST", "ASYMMETRIC", {"nearest_rounding": trt.ResizeRoundMode.HALF_UP}, [0, 8, 8, 8]),
        ("NEAREST", "ASYMMETRIC", {"nearest_rounding": trt.ResizeRoundMode.HALF_DOWN}, [0, 0, 8, 8]),
        ("NEAREST", "HALF_PIXEL", {"nearest_rounding": trt.ResizeRoundMode.CEIL}, [0, 8, 8, 8]),
        ("LINEAR", "HALF_PIXEL", {}, [0, 2, 6, 8]),
        ("LINEAR", "HALF_PIXEL", {}, [4]),
        ("LINEAR", "HALF_PIXEL", {"selector_for_single_pixel": trt.ResizeSelector.UPPER}, [0]),
        ("LINEAR", "ALIGN_CORNERS", {}, [0, 2, 4, 6, 8]),
        ("CUBIC", "ASYMMETRIC", {"cubic_coeff": -0.5}, [0, 4, 8, 8.5]),
        ("CUBIC", "ASYMMETRIC", {"cubic_coeff": -0.5, "exclude_outside": True}, [0, 4, 8, 9]),
    ],
)
def test_resize(net, mode, coordinates, settings, expected):
    y = net.resize(
        net.input([[0.0, 8]]),
        shape=(1, len(expected)),
        resize_mode=getattr(trt.InterpolationMode, mode),
        coordinate_transformation=getattr(trt.ResizeCoordinateTransformation, coordinates),
        **settings,
    )
    assert_gives(net, y, [expected])


def test_resize_by_scales_maps_by_the_ratio_of_the_lengths(net):
    y = net.resize(net.input([[0.0, 3]]), scales=[1, 1.9], resize_mode=trt.InterpolationMode.LINEAR)
    assert_gives(net, y, [[0, 2, 3]])


@pytest.mark.parametrize(("border", "outside"), [("FILL", 0), ("CLAMP", 5), ("REFLECT", 3)])
def test_grid_sample(net, border, outside):
    grid = net.input([[[[-0.25, 0], [2, 0]]]])
    settings = {"interpolation_mode": trt.InterpolationMode.LINEAR, "sample_mode": getattr(trt.SampleMode, border)}
    assert_gives(net, net.grid_sample(net.input(ROW), grid, align_corners=True, **settings), [[[[2.5, outside]]]])


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [(trt.int8, [2, 4, -128]), (trt.int4, [2, 4, -8]), (trt.fp8, [2.5, 3.5, -448]), (trt.fp4, [2, 4, -6])],
)
def test_quantize_rounds_to_even_and_saturates(net, dtype, expected):
    steps = net.quantize(net.input([[5.0, 7, -2000]]), net.const(2.0), dtype)
    assert_gives(net, net.dequantize(steps, net.const(1.0), trt.float32), [expected])


def test_dequantize_by_axis_and_by_block(net):
    by_axis = net.dequantize(net.const([[1, 2], [3, 4]], np.int8), net.const([1.0, 10]), trt.float32, axis=0)
    packed = array([0x21, 0x8F], np.uint8)
    nibbles = net.constant((4, 1), trt.Weights(trt.int4, packed.ctypes.data, 4))
    by_block = net.dequantize(nibbles, net.const([[1.0], [10]]), trt.float32, axis=0)
    assert_gives(net, [by_axis, by_block], [[1, 2], [30, 40]], [[1], [2], [-10], [-80]])


def test_dynamic_quantize(net):
    x = net.input([[12.0, 5, *[0] * 14, -3, 1, *[0] * 14]])
    steps, scales = net.dynamic_quantize(x, 1, 16, trt.fp4, trt.fp8, inputs={1: net.const(0.5)})
    outputs = [net.dequantize(tensor, net.const(1.0), trt.float32) for tensor in (steps, scales)]
    assert_gives(net, outputs, [[6, 2, *[0] * 14, -6, 2, *[0] * 14]], [[4, 1]])


@pytest.mark.parametrize(
    ("kind", "mask", "expected"),
    [
        ("NONE", None, [[29.6 / 6.2] * 2, [4, 4]]),
        ("UPPER_LEFT", None, [[0, 3], [0, 2]]),
        ("LOWER_RIGHT", None, [[3, 29.6 / 6.2], [2, 4]]),
        ("NONE", [[True, False, True], [False, True, False]], [[5.5, 4], [4, 4]]),
        ("NONE", [[0, -INF, 0], [-INF, 0, -INF]], [[5.5, 4], [4, 4]]),
    ],
)
def test_attention(net, kind, mask, expected):
    # Two query heads share one key head. The first weighs the values 1 : 3 : 2.2, the second equally.
    query, value = net.input([[[[1.0], [1]], [[0], [0]]]]), net.input([[[[0.0], [4], [8]]]])
    key = net.input(np.log(array([[[[1.0], [3], [2.2]]]])))
    attention = net.definition.add_attention(query, key, value, trt.AttentionNormalizationOp.SOFTMAX, False)
    attention.causal_kind = getattr(trt.CausalMaskKind, kind)
    if mask:
        attention.mask = net.input([[mask]])
    assert_gives(net, attention.get_output(0), np.reshape(expected, (1, 2, 2, 1)))


@pytest.mark.parametrize(("interleaved", "expected"), [(False, [-3, 2, 1, 4, 5, 6]), (True, [-2, 1, 3, 4, 5, 6])])
def test_rotary_embedding(net, interleaved, expected):
    cos, sin = net.const([[1.0, 1], [0, 1]]), net.const([[0.0, 0], [1, 0]])  # position 1 turns the first pair by 90°
    x, positions = net.input([[[[1.0, 2, 3, 4, 5, 6]]]]), net.input([[1]], np.int64)
    assert_gives(net, net.rotary_embedding(x, cos, sin, interleaved, 4, inputs={3: positions}), [[[expected]]])


def test_cache_update(net):
    cache, update = net.input(np.zeros((2, 1, 3, 1), "f")), net.input(array([1.0, 2]).reshape(2, 1, 1, 1))
    y = net.kv_cache_update(cache, update, net.input([2, 0]), trt.KVCacheMode.LINEAR)
    assert_gives(net, y, np.reshape([0, 0, 1, 2, 0, 0], (2, 1, 3, 1)))
