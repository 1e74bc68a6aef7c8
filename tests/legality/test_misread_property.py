"""Random nodes of the misread kinds, repaired with no verification: both the model and its network must be right."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from trtmend_models.misread_sweep import difference, parsed, reference, repaired
from trtmend_models.running import run

pytest.importorskip("tensorrt_rtx")
ACTIVATIONS = "Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu Softsign Softplus".split()  # noqa: SIM905


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def number(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def numbers(self, low, high, count):
        return [self.number(low, high) for _ in range(count)]

    def one_of(self, *choices):
        return choices[self.number(0, len(choices) - 1)]

    def maybe(self, value):
        return self.one_of(value, None)

    def floats(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def model(self, op, opset, operands, outputs=1, **attributes):
        """The first operand is fed, in a fixed or a dynamic shape; each other one is fed or is a constant."""
        names = ["" if array is None else f"in{position}" for position, array in enumerate(operands)]
        arrays = {name: array for name, array in zip(names, operands, strict=True) if name}
        feed = {name: array for name, array in arrays.items() if name == "in0" or not self.number(0, 3)}
        dynamic = {"in0": [None] * arrays["in0"].ndim} if self.number(0, 1) else {}
        if dynamic and op == "ConvTranspose":
            dynamic["in0"][1] = arrays["in0"].shape[1]
        while not names[-1]:
            names.pop()
        results = [f"out{position}" for position in range(outputs)]
        graph = helper.make_graph(
            [helper.make_node(op, names, results, **attributes)],
            op,
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(x.dtype), dynamic.get(name, x.shape)
                )
                for name, x in feed.items()
            ],
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in results],
            [numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in feed],
        )
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]), feed


def pool(draw):
    op, rank = draw.one_of("MaxPool", "AveragePool", "LpPool"), draw.number(1, 3)
    rank = max(rank, 2) if op == "LpPool" else rank
    window = draw.numbers(1, 3, rank)
    return draw.model(
        op,
        draw.one_of(19, 22) if op == "LpPool" else draw.one_of(10, 19, 22),
        [draw.floats(2, 2, *draw.numbers(3, 7, rank))],
        kernel_shape=window,
        strides=draw.numbers(1, 4, rank),
        pads=draw.maybe([draw.number(0, size - 1) for size in window * 2]),
        ceil_mode=1,
        count_include_pad=draw.maybe(1) if op == "AveragePool" else None,
    )


def transposed_convolution(draw):
    rank, groups = draw.number(1, 2), draw.number(1, 2)
    sizes, strides, mode = draw.numbers(2, 5, rank), draw.numbers(1, 3, rank), draw.number(0, 4)
    shape = [size * stride + draw.number(-1, 2) for size, stride in zip(sizes, strides, strict=True)]
    return draw.model(
        "ConvTranspose",
        draw.one_of(11, 22),
        [draw.floats(1, 2, *sizes), draw.floats(2, 2, *draw.numbers(1, 4, rank)), draw.maybe(draw.floats(2 * groups))],
        group=groups,
        strides=strides,
        dilations=draw.maybe(draw.numbers(1, 2, rank)),
        auto_pad=(None, None, "VALID", "SAME_UPPER", "SAME_LOWER")[mode],
        pads=None if mode else draw.numbers(0, 1, 2 * rank),
        output_padding=draw.maybe([draw.number(0, stride - 1) for stride in strides]),
        output_shape=draw.maybe(shape),
    )


def recurrent(draw):
    op, gates, count = draw.one_of(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction, steps = draw.one_of("forward", "reverse", "bidirectional"), draw.number(1, 4)
    passes, is_lstm = 2 if direction == "bidirectional" else 1, op == "LSTM"
    operands = [draw.floats(steps, 3, 2), draw.floats(passes, gates * 2, 2) / 2, draw.floats(passes, gates * 2, 2) / 2]
    optional = [
        draw.floats(passes, gates * 4),
        np.int32([steps, *draw.numbers(0, steps, 2)]),
        draw.floats(passes, 3, 2),
    ]
    if is_lstm:
        optional += [draw.floats(passes, 3, 2), draw.floats(passes, 6) / 4]
    names = draw.maybe([draw.one_of(*ACTIVATIONS) for _ in range(count)] * passes)
    return draw.model(
        op,
        draw.one_of(7, 14, 22),
        operands + [draw.maybe(array) for array in optional],
        outputs=3 if is_lstm else 2,
        hidden_size=2,
        direction=direction,
        activations=names,
        activation_alpha=names and draw.maybe([0.3, 0.6][: draw.number(1, 2)]),
        activation_beta=names and draw.maybe([0.4]),
        clip=draw.one_of(None, None, 0.7),
        input_forget=draw.one_of(None, None, 1) if is_lstm else None,
        linear_before_reset=draw.maybe(1) if op == "GRU" else None,
    )


def wrapping_pad(draw):
    pads = np.array(draw.numbers(-2, 3, 4))
    return draw.model("Pad", 19, [draw.floats(5, 6), pads], mode="wrap")


def log_softmax(draw):
    x = draw.floats(*draw.numbers(0, 3, draw.number(1, 3))) * draw.one_of(1, 1e3, 1e30)
    return draw.model("LogSoftmax", draw.one_of(9, 11, 13), [x], axis=draw.number(-x.ndim, x.ndim - 1))


def one_group(draw):
    x = draw.floats(2, 3, *draw.numbers(1, 3, draw.number(1, 3)))
    return draw.model("GroupNormalization", 21, [x, draw.floats(3), draw.floats(3)], num_groups=1, epsilon=0.1)


def integer_power(draw):
    dtype, shape = draw.one_of(np.int32, np.int64), draw.one_of((), (1,), (2, 1))
    bases = np.array(draw.one_of([1, -1], [3, -3, 2, 1, -1]), dtype)
    exponents = draw.rng.integers(-3, 20 if len(bases) > 2 else 200, shape)
    model, feed = draw.model("Pow", 15, [bases, np.asarray(exponents, draw.one_of(np.int32, np.int64))])
    model.graph.output[0].type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    return model, feed


def vector_product(draw):
    return draw.model("MatMul", draw.one_of(9, 13), [draw.floats(3), draw.floats(*draw.numbers(1, 2, 2), 3, 2)])


@pytest.mark.seeds(2)
@pytest.mark.parametrize(
    "family",
    [pool, transposed_convolution, recurrent, wrapping_pad, log_softmax, one_group, integer_power, vector_product],
)
def test_repaired_model_and_its_network_equal_the_original(family, seed):
    compared = 0
    for index in range(20):
        model, feed = family(Draw([seed, index]))
        if (expected := reference(model, feed)) is None:
            continue
        result, text = repaired(model), onnx.printer.to_text(model.graph)
        assert result, text
        assert not difference(expected, run(result, feed)), text
        assert not difference(expected, list(parsed(result).run(feed).values())), text
        compared += 1
    assert compared >= 8


@pytest.mark.seeds(10)
def test_batch_first_equals_time_first_transposed(seed):
    """ONNX Runtime has no batch-first kernel, and onnx.reference ignores most attributes of these operators."""
    model, feed = recurrent(Draw(seed))
    expected, swapped = run(model, feed), ("in0", "in5", "in6")
    model.opset_import[0].version = 22
    model.graph.node[0].attribute.append(helper.make_attribute("layout", 1))
    for info in (info for info in model.graph.input if info.name in swapped):
        feed[info.name] = np.ascontiguousarray(feed[info.name].swapaxes(0, 1))
        info.CopyFrom(helper.make_tensor_value_info(info.name, onnx.TensorProto.FLOAT, feed[info.name].shape))
    for tensor in (tensor for tensor in model.graph.initializer if tensor.name in swapped):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).swapaxes(0, 1), tensor.name))
    actual = parsed(repaired(model)).run(feed).values()
    assert not difference([np.moveaxis(y, -2, 0) for y in expected], list(actual))
