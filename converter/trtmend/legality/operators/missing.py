"""Operators of the standard that TensorRT lacks."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.analysis.schemas import NEWEST_OPSET, find_schema
from trtmend.analysis.traits import Trait, kinds_with
from trtmend.legality.backend import ALWAYS, Feature
from trtmend.legality.problem import MISSING_OPERATOR, Context, Problem
from trtmend.model.graph import Node

# What the parser has is listed, not what it lacks, so that an operator of a future opset counts as missing.
_IN_EVERY_PARSER = """
Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization BlackmanWindow Cast CastLike
Ceil Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DepthToSpace Div Dropout Einsum Elu
Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalLpPool
GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HammingWindow HannWindow HardSigmoid HardSwish
Hardmax Identity If InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log
LogSoftmax Loop LpNormalization LpPool MatMul Max MaxPool Mean MeanVarianceNormalization Min Mish Mod Mul Neg Not
OneHot Or PRelu Pad Pow RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceL1
ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape
Resize ReverseSequence Round STFT Scan Scatter ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size
Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose
Trilu Unsqueeze Upsample Where Xor
"""
PARSED: dict[str, Feature] = {
    **dict.fromkeys(_IN_EVERY_PARSER.split(), Feature(tensorrt=ALWAYS, rtx=ALWAYS)),
    "Attention": Feature(tensorrt=(10, 14), rtx=ALWAYS),
    **dict.fromkeys(("RMSNormalization", "RotaryEmbedding", "TensorScatter"), Feature(tensorrt=(10, 15), rtx=ALWAYS)),
    "Swish": Feature(rtx=ALWAYS),
}
JUDGED_ELSEWHERE = kinds_with(Trait.SEQUENCE, Trait.QUANTISES, Trait.DATA_SIZED) | {
    "RoiAlign",
    "DeformConv",
    "MaxRoiPool",
}


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if _is_missing(node, context):
        advice = "Export without it, or compute it outside the engine."
        yield Problem(MISSING_OPERATOR, f"{_lacking(node, context)} has no {node.op}", advice)


def _is_missing(node: Node, context: Context) -> bool:
    """A name that the standard does not know may be a plugin's."""
    if node.op in JUDGED_ELSEWHERE or context.backend.has(PARSED.get(node.op, Feature())):
        return False
    return find_schema(node.op, NEWEST_OPSET) is not None


def _lacking(node: Node, context: Context) -> str:
    first = PARSED.get(node.op, Feature()).tensorrt
    return f"{context.backend.title} before {'.'.join(map(str, first))}" if first else "TensorRT"
