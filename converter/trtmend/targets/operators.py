"""Which operators each parser has, and in which types."""

from __future__ import annotations

from trtmend.targets.fact import CHANGELOG, NEVER, PARSER, PLUGINS, Fact, observed, read

# What the parser has is listed, not what it lacks, so that an operator of a future opset counts as missing.
_IN_EVERY_PARSER = """
Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast CastLike Ceil Celu Clip
Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DepthToSpace Div Dropout Einsum Elu Equal Erf Exp
Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool
Greater GreaterOrEqual GridSample GroupNormalization HardSigmoid HardSwish Hardmax Identity If InstanceNormalization
IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax Loop LpNormalization LpPool MatMul Max
MaxPool Mean MeanVarianceNormalization Min Mish Mod Mul Neg Not OneHot Or PRelu Pad Pow RNN RandomNormal
RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence Round Scan
Scatter ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign
SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Upsample Where Xor
"""
IN_EVERY_PARSER = frozenset(_IN_EVERY_PARSER.split())

WINDOWS = Fact("windows", "HannWindow, HammingWindow and BlackmanWindow", read(PARSER, (10, 4)), observed())
STFT = Fact("stft", "STFT", read(PARSER, (10, 5)), observed())
ATTENTION = Fact("attention", "Attention", read(CHANGELOG, (10, 14)), observed())
RMS_NORMALIZATION = Fact("rms-normalization", "RMSNormalization", read(CHANGELOG, (10, 15)), observed())
ROTARY_EMBEDDING = Fact("rotary-embedding", "RotaryEmbedding", read(CHANGELOG, (10, 15)), observed())
TENSOR_SCATTER = Fact("tensor-scatter", "TensorScatter", read(CHANGELOG, (10, 15)), observed())
SWISH = Fact("swish", "Swish", read(CHANGELOG, (11, 0)), observed((1, 5)))
NON_ZERO = Fact("non-zero", "NonZero", read(PARSER), observed(NEVER))
SUPPRESSION = Fact("suppression", "NonMaxSuppression", read(PARSER), observed(NEVER))
ROI_ALIGN = Fact("roi-align", "RoiAlign, as a plugin of NVIDIA's", read(PARSER), observed(NEVER))
DEFORM_CONV = Fact("deform-conv", "DeformConv, as a plugin of NVIDIA's", read(PARSER), observed(NEVER))

IN_SOME_PARSERS = {
    **dict.fromkeys(("HannWindow", "HammingWindow", "BlackmanWindow"), WINDOWS),
    "STFT": STFT,
    "Attention": ATTENTION,
    "RMSNormalization": RMS_NORMALIZATION,
    "RotaryEmbedding": ROTARY_EMBEDDING,
    "TensorScatter": TENSOR_SCATTER,
    "Swish": SWISH,
    "NonZero": NON_ZERO,
    "NonMaxSuppression": SUPPRESSION,
    "RoiAlign": ROI_ALIGN,
    "DeformConv": DEFORM_CONV,
}

HALF_COMPOSITES = Fact(
    "half-composites",
    "Celu, MeanVarianceNormalization and Range in 16-bit floats",
    read(PARSER, NEVER),
    observed(NEVER),
)
BFLOAT16_COMPOSITES = Fact(
    "bfloat16-composites",
    "ConvTranspose, GRU, HardSwish, Mish, and the Lp pools and normalisation in bfloat16",
    read(PARSER, NEVER),
    observed(NEVER),
)
BFLOAT16_INSTANCE_NORMALIZATION = Fact(
    "bfloat16-instance-normalization", "InstanceNormalization in bfloat16", read(PARSER, (10, 7)), observed()
)
BFLOAT16_SHRINK = Fact("bfloat16-shrink", "Shrink in bfloat16", read(PARSER, NEVER), observed(NEVER))
BFLOAT16_PLUGINS = Fact(
    "bfloat16-plugins", "RoiAlign and DeformConv in bfloat16", read(PLUGINS, NEVER), observed(NEVER)
)
HALF_GRU = Fact("half-gru", "GRU in float16, with a right 1 in `1 - z`", read(PARSER, (10, 4)), observed())
HALF_STFT = Fact("half-stft", "STFT in 16-bit floats", read(PARSER, NEVER), observed((1, 6)))
INTEGER_ACTIVATIONS = Fact(
    "integer-activations",
    "Relu in int32; PRelu, GridSample and the reductions with a root or logarithm in integers",
    read(PARSER, NEVER),
    observed(NEVER),
)
BOOL_REDUCTIONS = Fact("bool-reductions", "ReduceMax and ReduceMin of bool", read(PARSER, NEVER), observed(NEVER))
BOOL_BLOCKS = Fact("bool-blocks", "DepthToSpace and SpaceToDepth of bool", read(PARSER, NEVER), observed(NEVER))


def _gaps(fact: Fact, ops: str, type_names: str) -> dict[tuple[str, str], Fact]:
    return {(op, name): fact for op in ops.split() for name in type_names.split()}


# Types that ONNX allows for an operator's first input, with the fact that a target needs to build them.
TYPE_GAPS = {
    **_gaps(HALF_COMPOSITES, "Celu MeanVarianceNormalization Range", "float16 bfloat16"),
    **_gaps(BFLOAT16_COMPOSITES, "ConvTranspose GlobalLpPool GRU HardSwish LpNormalization LpPool Mish", "bfloat16"),
    **_gaps(BFLOAT16_INSTANCE_NORMALIZATION, "InstanceNormalization", "bfloat16"),
    **_gaps(BFLOAT16_SHRINK, "Shrink", "bfloat16"),
    **_gaps(BFLOAT16_PLUGINS, "RoiAlign DeformConv", "bfloat16"),
    **_gaps(HALF_GRU, "GRU", "float16"),
    **_gaps(HALF_STFT, "STFT", "float16 bfloat16"),
    **_gaps(INTEGER_ACTIVATIONS, "Relu", "int32"),
    **_gaps(INTEGER_ACTIVATIONS, "PRelu ReduceL2 ReduceLogSum ReduceLogSumExp", "int32 int64"),
    **_gaps(INTEGER_ACTIVATIONS, "GridSample", "bool int32 int64"),
    **_gaps(BOOL_REDUCTIONS, "ReduceMax ReduceMin", "bool"),
    **_gaps(BOOL_BLOCKS, "DepthToSpace SpaceToDepth", "bool"),
}
