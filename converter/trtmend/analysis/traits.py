"""What kind of thing each operator is. Analysis, guards, carriers, precision and feeds all read this one table."""

from __future__ import annotations

import enum
import functools
import operator
from dataclasses import dataclass

from trtmend.model.graph import Node, Tensor


class Trait(enum.IntFlag):
    NONE = 0
    UNARY = enum.auto()  # elementwise, on one operand
    BROADCASTS = enum.auto()  # elementwise, on operands that broadcast
    COMPARES = enum.auto()
    GIVES_BOOL = enum.auto()
    KEEPS_SHAPE = enum.auto()  # of its first operand, without being elementwise
    MOVES = enum.auto()  # only copies elements, so every bit survives
    REDUCES = enum.auto()
    POOLS = enum.auto()
    RECURRENT = enum.auto()
    FOURIER = enum.auto()
    SEQUENCE = enum.auto()
    RANDOM = enum.auto()
    QUANTISES = enum.auto()  # makes or reads integers that stand for scaled floats
    DATA_SIZED = enum.auto()  # the size of its result depends on the values of its data
    KEEPS_VALUES = enum.auto()  # a result is large where its first operand is, so a threshold can be traced through it
    SENSITIVE = enum.auto()  # must not be computed in a 16-bit float
    EXACT = enum.auto()  # a float result is not rounded; what only moves data is so too
    JUMPS = enum.auto()  # the least change of a float operand can change the result by a whole step
    RANKS = enum.auto()  # picks or orders by size
    SUPPRESSES = enum.auto()  # drops boxes that overlap
    # What becomes of an integer result in a wider type:
    SAME_WHEN_WIDER = enum.auto()
    WRAPS = enum.auto()  # right after it is reduced to the narrow range
    ORDERS = enum.auto()  # right if the wider type keeps the order
    SIGNED = enum.auto()  # right unless the wider type's sign bit is data


@dataclass(frozen=True)
class Operator:
    traits: Trait = Trait.NONE
    sizes: tuple[int, ...] = ()  # the operands whose values set the shape of the result
    coordinates: tuple[int, ...] = ()  # the float operands that are positions, and so need every bit
    indices: tuple[tuple[int, int], ...] = ()  # pairs: an operand, and the operand whose `axis` it indexes
    lengths: tuple[tuple[int, int], ...] = ()  # pairs: lengths, and the operand whose time axis they count


def _each(ops: str, traits: Trait, domain: str = "") -> dict[str, Operator]:
    return {f"{domain}::{op}" if domain else op: Operator(traits) for op in ops.split()}


T = Trait
_SHUFFLES = T.MOVES | T.SAME_WHEN_WIDER | T.KEEPS_VALUES
_COMPARES = T.BROADCASTS | T.COMPARES | T.GIVES_BOOL
_INDEXED = ((1, 0),)

OPERATORS: dict[str, Operator] = {
    **_each("Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Tanh Erf Exp Expm1 Log Log1p", T.UNARY),
    **_each("Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Selu Sigmoid Softplus Softsign", T.UNARY),
    **_each("Swish Sqrt Reciprocal Not BitwiseNot", T.UNARY),
    **_each("Shrink ThresholdedRelu", T.UNARY | T.JUMPS),
    **_each("IsInf IsNaN", T.UNARY | T.GIVES_BOOL),
    "Cast": Operator(T.UNARY | T.KEEPS_VALUES | T.EXACT),
    **_each("Ceil Floor Round", T.UNARY | T.KEEPS_VALUES | T.EXACT | T.JUMPS),
    **_each("Abs Relu", T.UNARY | T.KEEPS_VALUES | T.SIGNED | T.EXACT),
    "Sign": Operator(T.UNARY | T.SIGNED | T.EXACT | T.JUMPS),
    "Neg": Operator(T.UNARY | T.WRAPS | T.EXACT),
    "Identity": Operator(T.UNARY | _SHUFFLES),
    **_each("Add Sub Mul Sum", T.BROADCASTS | T.WRAPS),
    "Div": Operator(T.BROADCASTS | T.SIGNED),
    "Mod": Operator(T.BROADCASTS | T.SIGNED | T.JUMPS),
    **_each("Min Max", T.BROADCASTS | T.ORDERS | T.EXACT),
    **_each("Pow Mean And Or Xor BitwiseAnd BitwiseOr BitwiseXor BitShift", T.BROADCASTS),
    **_each("Less Greater LessOrEqual GreaterOrEqual", _COMPARES | T.ORDERS),
    "Equal": Operator(_COMPARES | T.SAME_WHEN_WIDER),
    "Where": Operator(T.BROADCASTS | T.MOVES | T.SAME_WHEN_WIDER),
    "Clip": Operator(T.KEEPS_SHAPE | T.ORDERS | T.EXACT),
    "CumSum": Operator(T.KEEPS_SHAPE | T.WRAPS),
    **_each("Softmax LogSoftmax CumProd LogCumSumExp", T.KEEPS_SHAPE),
    "Hardmax": Operator(T.KEEPS_SHAPE | T.EXACT | T.JUMPS),
    **_each("Squeeze Unsqueeze Flatten Transpose Concat", _SHUFFLES),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Split"), Operator(_SHUFFLES, sizes=(1,))),
    "Slice": Operator(_SHUFFLES, sizes=(1, 2, 4)),
    "Pad": Operator(T.MOVES | T.SAME_WHEN_WIDER, sizes=(1,)),
    **dict.fromkeys(("Gather", "GatherElements"), Operator(_SHUFFLES, indices=_INDEXED)),
    **dict.fromkeys(("Scatter", "ScatterElements"), Operator(T.MOVES | T.SAME_WHEN_WIDER, indices=_INDEXED)),
    **_each("GatherND ScatterND Trilu DepthToSpace SpaceToDepth", T.MOVES | T.SAME_WHEN_WIDER),
    "ReverseSequence": Operator(T.MOVES | T.SAME_WHEN_WIDER, lengths=((1, 0),)),
    **_each("Constant BitCast", T.EXACT),
    **_each("Shape Size EyeLike", T.SAME_WHEN_WIDER | T.EXACT),
    "ConstantOfShape": Operator(T.SAME_WHEN_WIDER | T.EXACT, sizes=(0,)),
    "Range": Operator(T.SIGNED, sizes=(0, 1, 2), coordinates=(0, 1, 2)),
    "OneHot": Operator(T.SIGNED | T.EXACT, sizes=(1,)),
    "TopK": Operator(T.ORDERS | T.EXACT | T.RANKS, sizes=(1,)),
    **_each("ArgMin ArgMax", T.ORDERS | T.RANKS),
    "MatMul": Operator(T.WRAPS),
    "ReduceSum": Operator(T.REDUCES | T.WRAPS | T.KEEPS_VALUES),
    "ReduceProd": Operator(T.REDUCES | T.WRAPS),
    "ReduceMean": Operator(T.REDUCES | T.KEEPS_VALUES),
    **_each("ReduceMin ReduceMax", T.REDUCES | T.ORDERS | T.KEEPS_VALUES | T.EXACT),
    **_each("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare", T.REDUCES),
    **_each("AveragePool LpPool", T.POOLS),
    "MaxPool": Operator(T.POOLS | T.EXACT),
    "GlobalAveragePool": Operator(T.KEEPS_VALUES),
    "GlobalMaxPool": Operator(T.KEEPS_VALUES | T.EXACT),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), Operator(T.RECURRENT, lengths=((4, 0),))),
    "Resize": Operator(sizes=(2, 3), coordinates=(1, 2)),
    "Upsample": Operator(sizes=(1,), coordinates=(1,)),
    "GridSample": Operator(T.SENSITIVE, coordinates=(1,)),
    "RoiAlign": Operator(coordinates=(1,), indices=((2, 0),)),
    **_each("DFT STFT", T.FOURIER),
    "NonZero": Operator(T.DATA_SIZED | T.SAME_WHEN_WIDER | T.JUMPS),
    "NonMaxSuppression": Operator(T.DATA_SIZED | T.RANKS | T.SUPPRESSES),
    "Unique": Operator(T.DATA_SIZED | T.EXACT | T.JUMPS),
    "Compress": Operator(T.DATA_SIZED | T.EXACT),
    **_each("RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial", T.RANDOM),
    **_each("SequenceConstruct SequenceEmpty SequenceAt SequenceInsert SequenceErase SequenceLength", T.SEQUENCE),
    **_each("SplitToSequence ConcatFromSequence SequenceMap", T.SEQUENCE),
    **_each("QuantizeLinear DequantizeLinear DynamicQuantizeLinear DequantizePacked", T.QUANTISES),
    **_each("QLinearConv QLinearMatMul ConvInteger MatMulInteger", T.QUANTISES),
    **_each(
        "QuantizeLinear DequantizeLinear QGemm QAttention DynamicQuantizeMatMul MatMulIntegerToFloat QLinearAdd"
        " QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearSoftmax QLinearConcat QLinearWhere QLinearConv"
        " QLinearAveragePool QLinearGlobalAveragePool QLinearReduceMean MatMulNBits MatMulBnb4 MatMulInteger16"
        " NhwcMaxPool",
        T.QUANTISES,
        "com.microsoft",
    ),
    "com.microsoft::DynamicQuantizeLSTM": Operator(T.QUANTISES, lengths=((4, 0),)),
    "com.microsoft::QEmbedLayerNormalization": Operator(T.QUANTISES, indices=((0, 2), (1, 4))),
    "com.microsoft::GatherBlockQuantized": Operator(T.QUANTISES, indices=_INDEXED),
    "com.microsoft::EmbedLayerNormalization": Operator(indices=((0, 2), (1, 4), (8, 3))),
    **_each("TRT_FP8QuantizeLinear TRT_FP8DequantizeLinear", T.QUANTISES, "*"),
    **_each("TRT_INT4QuantizeLinear TRT_INT4DequantizeLinear", T.QUANTISES, "*"),
    **_each("EfficientNMS_TRT BatchedNMS_TRT BatchedNMSDynamic_TRT", T.RANKS | T.SUPPRESSES, "*"),
    **_each("TRTBatchedNMS TRTBatchedRotatedNMS NMSRotated", T.RANKS | T.SUPPRESSES, "*"),
    "com.microsoft::MoE": Operator(T.JUMPS),
    "com.microsoft::QMoE": Operator(T.JUMPS | T.QUANTISES),
    "*::GatherTopk": Operator(T.EXACT),
}
_UNDESCRIBED = Operator()


@functools.cache
def kinds_with(*traits: Trait) -> frozenset[str]:
    """The operators that have any of these traits."""
    wanted = functools.reduce(operator.or_, traits)
    return frozenset(kind for kind, described in OPERATORS.items() if described.traits & wanted)


def has(node: Node, *traits: Trait) -> bool:
    """Whether the node has any of these traits."""
    return node.kind in kinds_with(*traits)


def operator_of(node: Node) -> Operator:
    is_upsample = node.kind == "Resize" and len(node.inputs) == 2  # its form in opset 10
    return OPERATORS.get("Upsample" if is_upsample else node.kind, _UNDESCRIBED)


def shape_operands(node: Node) -> list[Tensor]:
    positions = operator_of(node).sizes
    return [tensor for position in positions if (tensor := node.input(position))] if positions else []


BROADCASTING = kinds_with(T.BROADCASTS)
ELEMENTWISE = kinds_with(T.UNARY, T.BROADCASTS)
