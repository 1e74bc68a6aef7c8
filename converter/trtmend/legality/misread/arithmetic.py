"""Operators that the parser spells out in a formula of its own, which is not the standard's."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from trtmend.analysis.spans import is_exact_integer, is_power_of_two, magnitude_of
from trtmend.analysis.values import integers, is_given
from trtmend.legality.misread.forms import misread
from trtmend.legality.problem import Code, Context
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.graph import Node, Tensor
from trtmend.targets import readings

LOG_SOFTMAX = Code("misread-log-softmax")
LONG_HALF_SUM = Code("misread-log-sum-exp")
PLAIN_LOG_SUM_EXP = Code("misread-exponentials")
IDLE_REDUCTION = Code("misread-reduction")
CLIP_BOUNDS = Code("misread-clip")
HALF_MEAN = Code("misread-mean")
INTEGER_POWER = Code("misread-pow")
FLOAT_REMAINDER = Code("misread-mod")
EMPTY_MEAN = Code("misread-empty-mean")
VECTOR_PRODUCT = Code("misread-matmul")
IGNORED_ADDEND = Code("misread-gemm")
ONE_GROUP = Code("misread-group-normalization")

_BOUNDED = ("Tanh", "Sigmoid", "Softmax")
_LARGEST_HALF = int(np.finfo(np.float16).max)


@misread(LOG_SOFTMAX, "LogSoftmax", unless=readings.LOG_SOFTMAX)
def log_of_softmax(node: Node, context: Context) -> str | None:
    source = node.inputs[0].producer
    if node.inputs[0].dtype == types.FLOAT and source and source.kind in _BOUNDED:
        return None
    return "TensorRT's parser takes the logarithm of a Softmax, which is -inf wherever that rounds to 0"


@misread(LONG_HALF_SUM, "ReduceLogSumExp", unless=readings.LONG_HALF_SUM)
def long_sum_in_half(node: Node, context: Context) -> str | None:
    x = node.inputs[0]
    if x.dtype != types.FLOAT16:
        return None
    if x.shape is not None:
        count = dims.product(x.shape[axis] for axis in integers(node, 1, "axes") or range(len(x.shape)))
        if context.ranges.at_least(_LARGEST_HALF, count):
            return None
    return f"TensorRT's parser keeps the sum in float16, which more than {_LARGEST_HALF} elements can overflow"


@misread(PLAIN_LOG_SUM_EXP, "ReduceLogSumExp", unless=readings.LOG_SUM_EXP)
def plain_sum_of_exponentials(node: Node, context: Context) -> str | None:
    if node.inputs[0].dtype in types.INTEGERS:
        return None
    return f"the parser of {context.backend} ignores its axes input, and lets the exponentials overflow"


@misread(IDLE_REDUCTION, "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare", unless=readings.IDLE_REDUCTION)
def reduction_over_no_axis(node: Node, context: Context) -> str | None:
    axes = node.input(1)
    if node.attrs.get("noop_with_empty_axes") == 1 and (axes is None or axes.shape == (0,)):
        return "with no axis to reduce, TensorRT's parser skips the operator's elementwise steps too"
    return None


@misread(CLIP_BOUNDS, "Clip", unless=readings.CROSSED_CLIP_BOUNDS)
def constant_bounds(node: Node, context: Context) -> str | None:
    low, high = (_bound(node, position, name) for position, name in ((1, "min"), (2, "max")))
    dtype = node.inputs[0].dtype
    if dtype == types.INT8 and any(bound is not None and bound < 0 for bound in (low, high)):
        return "TensorRT's parser reads a negative int8 bound wrongly"
    if dtype in types.FLOATS | {types.INT8} and low is not None and high is not None and low > high:
        return "where min is above max, TensorRT gives min, and ONNX gives max"
    return None


def _bound(node: Node, position: int, attribute: str) -> float | None:
    operand = node.input(position)
    if operand is None:
        return node.attrs.get(attribute)
    return None if operand.constant is None or operand.constant.size != 1 else operand.constant.item()


@misread(HALF_MEAN, "Mean", unless=readings.HALF_MEAN)
def mean_of_halves(node: Node, context: Context) -> str | None:
    if node.inputs[0].dtype in (types.FLOAT16, types.BFLOAT16):
        return "TensorRT's parser writes the factor 1/n as a float32, and reads half of its bits as a 16-bit float"
    return None


@misread(INTEGER_POWER, "Pow", unless=readings.EXACT_INTEGER_POWER)
def integer_power(node: Node, context: Context) -> str | None:
    base, exponent = node.inputs
    is_whole = exponent.dtype in types.INTEGERS or (exponent.constant is not None and not (exponent.constant % 1).any())
    if base.dtype in (types.INT32, types.INT64) and exponent.dtype != base.dtype and is_whole:
        return "where the exponent has another type, TensorRT's parser raises an integer to it in float32"
    return None


@misread(FLOAT_REMAINDER, "Mod", unless=readings.FLOAT_REMAINDER)
def rounded_remainder(node: Node, context: Context) -> str | None:
    x, y = node.inputs
    if not node.attrs.get("fmod") or x.dtype not in types.FLOATS:
        return None
    ranges, largest = context.ranges, float(ml_dtypes.finfo(types.to_numpy(x.dtype)).max)
    if is_power_of_two(y) and magnitude_of(x, ranges) <= largest * float(np.abs(np.asarray(y.constant)).min()):
        return None
    if x.dtype == types.FLOAT and is_exact_integer(x, ranges) and is_exact_integer(y, ranges):
        return None
    return "TensorRT's parser computes x - trunc(x / y) * y, whose rounding can make it wrong by a whole y"


@misread(EMPTY_MEAN, "ReduceMean", unless=readings.EMPTY_MEAN)
def mean_of_nothing(node: Node, context: Context) -> str | None:
    shape, axes = node.inputs[0].shape, reduced_axes(node)
    if shape is None or axes is None or not any(_may_be_zero(shape[axis], context) for axis in axes):
        return None
    return "the mean of no elements is NaN in TensorRT, and 0 in ONNX Runtime"


def reduced_axes(node: Node) -> list[int] | None:
    axes = integers(node, 1, "axes") if is_given(node, 1, "axes") else []
    rank = node.inputs[0].rank or 0
    if axes is None or any(not -rank <= axis < rank for axis in axes):
        return None
    return axes or ([] if node.attrs.get("noop_with_empty_axes") else list(range(rank)))


def _may_be_zero(length: Dim, context: Context) -> bool:
    return not context.ranges.at_least(length, 1) and not context.ranges.shows_at_least(length, 1)


def _may_be_infinite(tensor: Tensor) -> bool:
    return tensor.dtype in types.FLOATS and (tensor.constant is None or not np.isfinite(tensor.constant).all())


@misread(VECTOR_PRODUCT, "MatMul", unless=readings.VECTOR_PRODUCT)
def vector_times_batch(node: Node, context: Context) -> str | None:
    vector, matrices = node.inputs
    if vector.rank == 1 and any(size != 1 for size in (matrices.shape or ())[:-2]):
        return "after multiplying a vector by a batch of matrices, TensorRT's parser drops the wrong axis"
    return None


@misread(IGNORED_ADDEND, "Gemm", unless=readings.IGNORED_ADDEND)
def addend_times_zero(node: Node, context: Context) -> str | None:
    addend = node.input(2)
    if addend and node.attrs.get("beta") == 0 and _may_be_infinite(addend):
        return "with beta=0, TensorRT still adds 0 * C, which is NaN where C is not finite"
    return None


@misread(ONE_GROUP, "GroupNormalization", unless=readings.ONE_GROUP)
def one_group(node: Node, context: Context) -> str | None:
    if node.attrs.get("num_groups") == 1 and (node.inputs[0].shape or ())[1:2] != (1,):
        return "with one group, TensorRT's parser makes the layer of an InstanceNormalization, which has one a channel"
    return None
