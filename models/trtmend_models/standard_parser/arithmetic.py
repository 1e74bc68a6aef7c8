"""Elementwise operators, products, reductions and normalisations."""

from __future__ import annotations

from onnx import TensorProto

from trtmend_models.standard_parser.form import misread, refused, slow
from trtmend_models.standard_parser.nodes import FLOATS, HALVES, INDICES, Node, Value

_REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSum ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
_LONGEST_SCAN = 1024
_GREATEST_K = 3840


def _einsum_terms(node: Node) -> list[str]:
    return node.get("equation").replace(" ", "").partition("->")[0].split(",")


def _is_less_its_greatest(value: Value) -> bool:
    subtrahend = value.producer.input(1).producer if value.producer and value.producer.op == "Sub" else None
    return subtrahend is not None and subtrahend.op == "ReduceMax"


@refused("Pow", "elementwiseCheck", until=(10, 7))
def pow_integer_exponent(node: Node) -> object:
    """The exponent must be a float."""
    return node.input(1).type in INDICES


@refused("Pow", "elementwiseCheck; the changelog", until=(10, 11))
def pow_integer_base(node: Node) -> object:
    """The base must be a float."""
    return node.x.type in INDICES


@refused("Pow")
def pow_mixed_floats(node: Node) -> object:
    """Base and exponent of two float types go into one layer with no cast."""
    base, exponent = node.x.type, node.input(1).type
    return base in FLOATS and exponent in FLOATS and base != exponent and (base in HALVES or exponent in HALVES)


@refused("Relu", "activationHelper")
def relu_int32(node: Node) -> object:
    """No activation takes int32."""
    return node.x.type == TensorProto.INT32


@refused("Einsum Erf Gemm MatMul PRelu ReduceL2 ReduceLogSum ReduceLogSumExp", "importer; unaryHelper; NvInfer.h")
def integer_operand(node: Node) -> object:
    """Its layers take only floats."""
    return node.x.type in INDICES


@refused("GlobalLpPool HardSwish LpNormalization LpPool Mish Shrink")
def bfloat16_operand(node: Node) -> object:
    """Its importer does not take bfloat16."""
    return node.x.type == TensorProto.BFLOAT16


@refused("InstanceNormalization", until=(10, 6))
def instance_normalization_bfloat16(node: Node) -> object:
    """Its importer does not take bfloat16."""
    return node.x.type == TensorProto.BFLOAT16


@refused("Gemm")
def gemm_not_2d(node: Node) -> object:
    """Both operands must be matrices."""
    return {node.x.rank, node.input(1).rank} - {None, 2}


@refused("Gemm")
def gemm_16_bit_factor(node: Node) -> object:
    """alpha and beta become float32 constants beside 16-bit operands."""
    has_factor = node.get("alpha", 1) != 1 or (node.has_input(2) and node.get("beta", 1) != 1)
    return has_factor and node.x.type in HALVES


@refused("Celu MeanVarianceNormalization")
def float32_constant_beside_16_bit(node: Node) -> object:
    """The importer's own constants are float32, beside a 16-bit operand."""
    return node.x.type in HALVES


@refused("IsInf")
def is_inf_16_bit_one_sign(node: Node) -> object:
    """The sign is found by comparing a 16-bit operand with a float32 zero."""
    return node.x.type in HALVES and not (node.get("detect_negative", 1) and node.get("detect_positive", 1))


@misread("Mean")
def mean_16_bit(node: Node) -> object:
    """The sum is multiplied by half the bits of a float32."""
    return node.x.type in HALVES


@refused("Mod")
def mod_without_fmod(node: Node) -> object:
    """Floats and int8 need fmod=1."""
    return node.x.type in (*FLOATS, TensorProto.INT8) and not node.get("fmod")


@refused("Clip")
def clip_int8_computed(node: Node) -> object:
    """int8 is not taken where a bound is computed, or left out by an empty name."""
    return node.x.type == TensorProto.INT8 and any(not bound or bound.weights is None for bound in node.inputs[1:])


@misread("Clip", "getSingleValueAsFloat")
def clip_int8_constant(node: Node) -> object:
    """An int8 bound is read as 0."""
    is_activation = all(bound and bound.weights is not None for bound in node.inputs[1:])
    return node.x.type == TensorProto.INT8 and is_activation and any(node.numbers(1) + node.numbers(2))


@misread("Clip", "importer; NvInfer.h")
def clip_min_above_max(node: Node) -> object:
    """The activation gives min, where the standard gives max."""
    low, high = node.numbers(1), node.numbers(2)
    return node.x.type in FLOATS and low and high and low > high


@refused("Dropout")
def dropout_in_training(node: Node) -> object:
    """training_mode must be false, and an initializer."""
    return node.is_computed(2) or any(node.numbers(2))


@misread("LogSoftmax")
def log_softmax(node: Node) -> object:
    """It is the Log of a Softmax, which is -inf below about -104."""
    return True


@misread("MatMul")
def vector_times_batch(node: Node) -> object:
    """The first axis is dropped from the result, not the vector's."""
    return node.x.rank == 1 and any(size != 1 for size in (node.input(1).shape or ())[:-2])


@refused("Einsum", "checker")
def einsum_upper_case(node: Node) -> object:
    """Labels must be in lower case."""
    return any(map(str.isupper, node.get("equation")))


@refused("Einsum", "NvInfer.h; the changelog", until=(10, 11))
def einsum_diagonal(node: Node) -> object:
    """A label may not stand twice in one operand."""
    labels = [term.replace(".", "") for term in _einsum_terms(node)]
    return any(len(set(term)) < len(term) for term in labels)


@refused("Einsum", "replaceEllipsis; the changelog", until=(10, 11))
def einsum_broadcast(node: Node) -> object:
    """A label, and an ellipsis, must stand for the same sizes in every operand."""
    ranks, sizes = set(), {}
    for index, term in enumerate(_einsum_terms(node)):
        shape = node.input(index).shape
        if shape is None:
            return False
        before, ellipsis, after = term.partition("...")
        hidden = len(shape) - len(before) - len(after)
        if ellipsis:
            ranks.add(hidden)
        for label, size in zip([*before, *range(hidden), *after], shape, strict=False):
            if isinstance(size, int):
                sizes.setdefault(label, set()).add(size)
    return len(ranks) > 1 or any(len(found) > 1 for found in sizes.values())


@refused(_REDUCTIONS, "reduceTensor")
def reduce_computed_axes(node: Node) -> object:
    """The axes must be an initializer."""
    return node.is_computed(1)


@refused("ReduceMax ReduceMin", "reduceTensor")
def reduce_bool(node: Node) -> object:
    """The layer does not take bool."""
    return node.x.type == TensorProto.BOOL


@misread("ReduceL1 ReduceL2 ReduceLogSum ReduceSumSquare", "IsReduceNoOp")
def reduce_over_no_axes(node: Node) -> object:
    """With noop_with_empty_axes and no axes, it returns its input."""
    return node.get("noop_with_empty_axes") == 1 and len(node.inputs) == 1


@misread("ReduceLogSumExp")
def log_sum_exp_axes_input(node: Node) -> object:
    """The axes input is dropped, so it reduces over all axes, or with noop_with_empty_axes over none."""
    if node.is_computed(1):
        return True
    axes = node.numbers(1)
    return axes and (len(axes) != node.x.rank or node.get("noop_with_empty_axes") == 1)


@misread("ReduceLogSumExp")
def log_sum_exp_overflow(node: Node) -> object:
    """The greatest element is not taken out first, so Exp overflows above 88, and above 11 in float16."""
    is_identity = node.get("noop_with_empty_axes") == 1 and len(node.inputs) == 1
    return node.x.type in FLOATS and not is_identity and not _is_less_its_greatest(node.x)


@refused("CumSum", until=(10, 7))
def cumsum_computed_axis(node: Node) -> object:
    """The axis must be an initializer."""
    return node.is_computed(1)


@refused("CumSum", "NvInfer.h", since=(10, 8))
def cumsum_run_time_axis(node: Node) -> object:
    """The axis must be known at build time."""
    return not node.input(1).is_constant


@slow("CumSum", until=(10, 7))
def long_cumsum(node: Node) -> object:
    """It is a loop with a trip for each of more than 1,024 elements."""
    lengths = [node.x.size(axis) for axis in node.numbers(1)]
    return any(isinstance(length, int) and length > _LONGEST_SCAN for length in lengths)


@refused("TopK", "NvInfer.h")
def top_k_above_3840(node: Node) -> object:
    """K is at most 3,840."""
    return max([node.get("k", 0), *node.numbers(1)]) > _GREATEST_K


@refused("ArgMax ArgMin Hardmax TopK", "NvInfer.h")
def top_k_outer_axis(node: Node) -> object:
    """The axis must be one of the last four."""
    if not node.x.rank or (node.op == "Hardmax" and node.opset < 13):
        return False
    return node.get("axis", 0 if node.op.startswith("Arg") else -1) % node.x.rank < node.x.rank - 4


@refused("ArgMax ArgMin Hardmax", "argMinMaxHelper; seen on TensorRT-RTX 1.7")
def top_k_of_a_vector(node: Node) -> object:
    """The TopK layer needs two axes, and only TopK's own importer adds one."""
    return node.x.rank == 1 and not (node.op == "Hardmax" and node.opset < 13)


@refused("BatchNormalization", "checker")
def batch_normalization_in_training(node: Node) -> object:
    """training_mode must be 0."""
    return node.get("training_mode")


@refused("BatchNormalization", until=(10, 6))
def batch_normalization_mixed_types(node: Node) -> object:
    """Operands of two types are not cast."""
    return len({value.type for value in node.inputs if value and value.type}) > 1


@refused("GroupNormalization", "normalizationHelper", until=(10, 8))
def group_normalization_21(node: Node) -> object:
    """The layer takes a scale for each group, and opset 21 gives one for each channel."""
    return node.opset >= 21 and node.get("num_groups") not in (1, node.input(1).size(0))


@misread("GroupNormalization", "normalizationHelper")
def group_normalization_one_group(node: Node) -> object:
    """With one group, the layer is that of an InstanceNormalization."""
    has_own_helper = node.opset >= 21 and node.setting.version >= (10, 9)
    return node.get("num_groups") == 1 and node.x.size(1) != 1 and not has_own_helper


@refused("GroupNormalization", "groupNorm21Helper; NvInfer.h of 10.15 has a new layer", since=(10, 9), until=(10, 14))
def group_normalization_21_not_4d(node: Node) -> object:
    """The input is reshaped to four axes, while scale and bias keep the rank that it had."""
    return node.opset >= 21 and node.x.rank not in (None, 4)


@refused("GroupNormalization InstanceNormalization", "normalizationHelper")
def normalization_of_a_matrix(node: Node) -> object:
    """The input needs three axes."""
    return node.x.rank == 2 and (
        node.op == "InstanceNormalization" or node.opset < 21 or node.setting.version < (10, 9)
    )


@refused("LpNormalization LpPool", "checker")
def lp_beyond_2(node: Node) -> object:
    """p must be 1 or 2."""
    return node.get("p", 2) not in (1, 2)


@refused("Range")
def range_16_bit(node: Node) -> object:
    """It takes only float32, int32 and int64."""
    return node.x.type in HALVES


@refused("RandomNormal RandomNormalLike RandomUniform RandomUniformLike", "checker")
def random_type(node: Node) -> object:
    """dtype must be float32 or float16."""
    return node.get("dtype", TensorProto.FLOAT) not in (TensorProto.FLOAT, TensorProto.FLOAT16)


@refused("RandomNormalLike RandomUniformLike", "importer; the changelog", until=(10, 10))
def random_like_weights(node: Node) -> object:
    """The input may not be an initializer."""
    return node.x.weights is not None


@refused("BlackmanWindow HammingWindow HannWindow")
def window_type(node: Node) -> object:
    """output_datatype must be float32."""
    return node.get("output_datatype", TensorProto.FLOAT) != TensorProto.FLOAT


@refused("STFT")
def stft_variant(node: Node) -> object:
    """The signal must be real and float32, and the other inputs initializers."""
    return node.x.size(2) == 2 or node.x.type in HALVES or any(map(node.is_computed, (1, 2, 3)))


@misread("STFT")
def stft_int32_lengths(node: Node) -> object:
    """An int32 step or frame length is read as int64."""
    return TensorProto.INT32 in (node.input(1).type, node.input(3).type)
