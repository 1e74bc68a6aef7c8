"""Forms of an operator that a target may refuse, or build at a great cost."""

from __future__ import annotations

from trtmend.targets.fact import CHANGELOG, GUIDE, HEADERS, NEVER, PARSER, PLUGINS, Fact, observed, read

MAX_RANK = 8
MAX_TOP_K = 3840
MAX_WINDOW = 99_999  # elements, over one or two axes
MAX_LRN_WINDOW = 15
MAX_LOOPED_SCAN = 1024  # trips that trtmend lets a CumSum make, where each element is one

LARGE_TOP_K = Fact("large-top-k", f"TopK of more than {MAX_TOP_K:,}", read(HEADERS, NEVER), observed(NEVER))
LARGE_WINDOWS = Fact(
    "large-windows", f"Pools of more than {MAX_WINDOW:,} elements", read(GUIDE, NEVER), observed(NEVER)
)
WIDE_LRN = Fact("wide-lrn", f"LRN of a size above {MAX_LRN_WINDOW}", read(HEADERS, NEVER), observed(NEVER))
CUMULATIVE_LAYER = Fact(
    "cumulative-layer", "CumSum as one layer, not a loop over the elements", read(PARSER, (10, 8)), observed()
)
INTEGER_EXPONENT = Fact("integer-exponent", "Pow with an integer exponent", read(PARSER, (10, 8)), observed())
INTEGER_BASE = Fact("integer-base", "Pow of integers", read(CHANGELOG, (10, 12)), observed())
MIXED_POWER = Fact("mixed-power", "Pow of one float type to another", read(PARSER, NEVER), observed())
SCATTER_ND_NONE = Fact("scatter-nd-none", 'ScatterND with `reduction="none"`', read(PARSER, (10, 9)), observed())
SCATTER_REDUCTIONS = Fact(
    "scatter-reductions", "ScatterElements with a reduction, as a plugin of NVIDIA's", read(PARSER), observed(NEVER)
)
SCATTER_INT32_INDICES = Fact("scatter-int32-indices", "That with int32 indices", read(PLUGINS, NEVER), observed(NEVER))
CHANNEL_GROUP_NORMALIZATION = Fact(
    "channel-group-normalization", "GroupNormalization of opset 21, on four axes", read(PARSER, (10, 9)), observed()
)
GROUP_NORMALIZATION_OF_ANY_RANK = Fact(
    "group-normalization-of-any-rank", "That on three or five axes", read(PARSER, NEVER), observed()
)
MIXED_BATCH_NORMALIZATION = Fact(
    "mixed-batch-normalization", "BatchNormalization of mixed types", read(PARSER, (10, 7)), observed()
)
HALF_GEMM_FACTORS = Fact(
    "half-gemm-factors", "Gemm in 16-bit floats with `alpha` or `beta`", read(PARSER, NEVER), observed((1, 5))
)
HALF_SIGNED_INFINITY = Fact(
    "half-signed-infinity", "IsInf of one sign in 16-bit floats", read(PARSER, NEVER), observed()
)
HALF_ZERO_STATES = Fact(
    "half-zero-states",
    "Recurrent layers in 16-bit floats with no initial state",
    read(PARSER, NEVER),
    observed(),
)
HALF_LENGTHS = Fact("half-lengths", "Those with `sequence_lens`", read(PARSER, NEVER), observed(NEVER))
WINDOWS_OF_ANY_TYPE = Fact(
    "windows-of-any-type", "Windows in other types than float32", read(PARSER, NEVER), observed(NEVER)
)
EINSUM_DIAGONALS = Fact(
    "einsum-diagonals", "Einsum with a diagonal, or broadcasting", read(CHANGELOG, (10, 12)), observed()
)
VOLUME_SAMPLING = Fact("volume-sampling", "GridSample over 3-D data", read(GUIDE, (11, 2)), observed((1, 6)))
STRIDES_BESIDE_DILATIONS = Fact(
    "strides-beside-dilations", "ConvTranspose with both strides and dilations", read(GUIDE), observed(NEVER)
)
COMPUTED_KERNEL_SHAPE = Fact(
    "computed-kernel-shape", "Conv with a computed operand and no `kernel_shape`", read(PARSER, (10, 4)), observed()
)
ANY_DEFORM_CONV = Fact(
    "any-deform-conv", "DeformConv with uneven pads, or over 3-D data", read(PARSER, NEVER), observed(NEVER)
)
NOISE_LIKE_A_CONSTANT = Fact(
    "noise-like-a-constant",
    "RandomNormalLike and RandomUniformLike of a constant",
    read(CHANGELOG, (10, 11)),
    observed(),
)
NEGATIVE_PADS = Fact("negative-pads", "Pad by negative constants", read(PARSER, (10, 4)), observed())
OUTER_TOP_K = Fact(
    "outer-top-k", "TopK and ArgMax along an axis before the last four", read(HEADERS, NEVER), observed((1, 6))
)
UINT8_TO_ANY_TYPE = Fact(
    "uint8-to-any-type", "Cast between uint8 and integers or bool", read(HEADERS, NEVER), observed()
)
TARGETS_OF_ANY_LENGTH = Fact(
    "targets-of-any-length",
    "Expand and Tile by a vector whose length follows the inputs",
    read(PARSER, NEVER),
    observed(),
)

EMPTY_SLICE_AXES = Fact("empty-slice-axes", "Slice whose axes are an empty name", read(PARSER, (10, 9)), observed())
EMPTY_TRANSPOSED_BIAS = Fact(
    "empty-transposed-bias", "ConvTranspose whose bias is an empty name", read(PARSER, (10, 10)), observed()
)
EMPTY_ZERO_POINT = Fact("empty-zero-point", "A zero point that is an empty name", read(PARSER, NEVER), observed(NEVER))
EMPTY_POOL_INDICES = Fact(
    "empty-pool-indices", "MaxPool and BatchNormalization with an empty output name", read(PARSER, (10, 6)), observed()
)
EMPTY_DROPOUT_MASK = Fact(
    "empty-dropout-mask", "Dropout whose mask is an empty name", read(PARSER, until=(10, 5)), observed(NEVER)
)
EMPTY_LAST_INPUT = {
    "ConvTranspose": EMPTY_TRANSPOSED_BIAS,
    "QuantizeLinear": EMPTY_ZERO_POINT,
    "DequantizeLinear": EMPTY_ZERO_POINT,
}
EMPTY_LAST_OUTPUT = {
    "MaxPool": EMPTY_POOL_INDICES,
    "BatchNormalization": EMPTY_POOL_INDICES,
    "Dropout": EMPTY_DROPOUT_MASK,
}

COMPUTED_SLICE_AXES = Fact("computed-slice-axes", "Slice with computed axes", read(PARSER), observed())
COMPUTED_PAD_AXES = Fact("computed-pad-axes", "Pad with computed axes", read(PARSER, (10, 4)), observed())
COMPUTED_SQUEEZE_AXES = Fact(
    "computed-squeeze-axes", "Squeeze and Unsqueeze with computed axes", read(PARSER, (10, 7)), observed()
)
COMPUTED_SCAN_AXIS = Fact("computed-scan-axis", "CumSum with a computed axis", read(PARSER, (10, 8)), observed())
COPIED_REDUCTION_AXES = Fact(
    "copied-reduction-axes", "Reductions whose axes pass an Identity or Cast", read(PARSER, NEVER), observed((1, 6))
)
COMPUTED_STFT_OPERANDS = Fact(
    "computed-stft-operands",
    "STFT whose step, window or length is computed, or int32",
    read(PARSER, NEVER),
    observed(NEVER),
)
COMPUTED_AXES = {
    "Slice": COMPUTED_SLICE_AXES,
    "Pad": COMPUTED_PAD_AXES,
    "Squeeze": COMPUTED_SQUEEZE_AXES,
    "Unsqueeze": COMPUTED_SQUEEZE_AXES,
    "CumSum": COMPUTED_SCAN_AXIS,
}

ELU_BETWEEN_LOOPS = Fact("elu-between-loops", "Elu between two recurrent layers", read(GUIDE), observed(NEVER))
SCALAR_BIAS = Fact("scalar-bias", "One number added to a dynamic 1-D Conv", read(GUIDE), observed(NEVER))
