"""What a target must do to read a node rightly. One that lacks such a fact builds the node, and gives other numbers."""

from __future__ import annotations

from trtmend.targets.fact import HEADERS, NEVER, PARSER, PLUGINS, Fact, observed, read

MAX_NMS_CANDIDATES = 5000
MAX_EXACT_FRAME = 64  # of an STFT: unit noise comes out 6e-6 off at 16 points, 2e-3 at 400 and 2e-2 at 2,048


def _in_no_parser(name: str, ability: str) -> Fact:
    return Fact(name, ability, read(PARSER, NEVER), observed(NEVER))


GRID_SAMPLE_MODES = Fact(
    "grid-sample-modes",
    'GridSample reads "linear" and "cubic", and not as nearest',
    read(f"{PARSER}, NVIDIA/TensorRT#4646", NEVER),
    observed((1, 6)),
)
SCATTER_ADDRESSES = Fact(
    "scatter-addresses",
    "ScatterElements with a reduction wraps negative indices, and takes updates smaller than the data",
    read(PLUGINS, NEVER),
    observed(NEVER),
)
LOG_SUM_EXP = Fact(
    "log-sum-exp", "ReduceLogSumExp reads its axes input, and does not overflow", read(PARSER, NEVER), observed((1, 7))
)
QUANTISED_AXIS = Fact("quantised-axis", "Scales with no `axis` lie along axis 1", read(PARSER, NEVER), observed())
ROI_SAMPLING_DEFAULT = Fact(
    "roi-sampling-default", "RoiAlign with no `sampling_ratio` is adaptive", read(PARSER, NEVER), observed(NEVER)
)
EMPTY_ROIS = Fact("empty-rois", "Adaptive RoiAlign gives 0 for an empty box", read(PLUGINS, NEVER), observed(NEVER))
DEFORMED_AXES = Fact(
    "deformed-axes",
    "DeformConv takes its strides, pads and dilations in the order of its axes",
    read(PLUGINS, NEVER),
    observed(NEVER),
)
NMS_ORDER = Fact(
    "nms-order", "NonMaxSuppression orders its picks class by class", read(HEADERS, NEVER), observed(NEVER)
)
MANY_NMS_CANDIDATES = Fact(
    "many-nms-candidates",
    f"NonMaxSuppression looks at more than {MAX_NMS_CANDIDATES:,} boxes",
    read(HEADERS, NEVER),
    observed(NEVER),
)
NMS_WITHOUT_THRESHOLD = Fact(
    "nms-without-threshold", "It keeps negative scores where it has no threshold", read(HEADERS, NEVER), observed(NEVER)
)
EMPTY_SQUEEZE_AXES = Fact(
    "empty-squeeze-axes", "Squeeze takes an empty list of axes as all", read(PARSER, until=(10, 6)), observed(NEVER)
)
CROSSED_CLIP_BOUNDS = Fact(
    "crossed-clip-bounds", "Clip gives max where min is above it", read(HEADERS, NEVER), observed(NEVER)
)
LONG_FRAMES = Fact(
    "long-frames", f"STFT is exact for frames above {MAX_EXACT_FRAME}", read(PARSER, NEVER), observed(until=(1, 5))
)

OWN_FUNCTION_NAMES = _in_no_parser("own-function-names", "A function's inputs may be named as tensors outside it")
TRILU_DEFAULT = _in_no_parser("trilu-default", "Trilu with no `upper` keeps the upper triangle")
NEW_ATTRIBUTES = _in_no_parser("new-attributes", "Attributes that an opset after 24 adds are read")
ODD_INTEGERS = _in_no_parser(
    "odd-integers", "Flags other than 0 and 1, and 64-bit offsets, are read as ONNX Runtime does"
)
BATCHED_SCAN = _in_no_parser("batched-scan", "A Scan of opset 8 runs on each item, in its directions")
LOG_SOFTMAX = _in_no_parser("log-softmax", "LogSoftmax is finite where Softmax rounds to 0")
LONG_HALF_SUM = _in_no_parser("long-half-sum", "ReduceLogSumExp in float16 sums in float32")
IDLE_REDUCTION = _in_no_parser("idle-reduction", "A reduction over no axis keeps its elementwise steps")
HALF_MEAN = _in_no_parser("half-mean", "Mean of 16-bit floats has the right factor")
EXACT_INTEGER_POWER = _in_no_parser("exact-integer-power", "An integer to an exponent of another type is exact")
FLOAT_REMAINDER = _in_no_parser("float-remainder", "Mod of floats is exact")
EMPTY_MEAN = _in_no_parser("empty-mean", "The mean of no elements is 0")
WIDE_CLASSES = _in_no_parser("wide-classes", "OneHot reads all 64 bits of an index")
SKIPPED_START = _in_no_parser("skipped-start", "SAME padding is negative where the stride is above the window")
VECTOR_PRODUCT = _in_no_parser("vector-product", "MatMul of a vector and a batch drops the right axis")
IGNORED_ADDEND = _in_no_parser("ignored-addend", "Gemm with `beta=0` ignores NaN in C")
ONE_GROUP = _in_no_parser("one-group", "GroupNormalization with one group spans all channels")
WIDELY_STORED = _in_no_parser("widely-stored", "8-bit constants in `int32_data` are read")
WRAP_AFTER_CUT = _in_no_parser("wrap-after-cut", "Pad wraps around what a negative amount leaves")
OPEN_END = _in_no_parser("open-end", "A backward Slice to the largest integer goes to the start")
RANGE_LENGTH = _in_no_parser("range-length", "A float Range has the length that ONNX Runtime gives it")
DROPOUT_MASK = _in_no_parser("dropout-mask", "Dropout's mask is true for NaN")
BATCH_FIRST = _in_no_parser("batch-first", "Recurrent layers read `layout=1`")
OTHER_CELLS = _in_no_parser("other-cells", "They read `clip`, `input_forget` and every activation")
EMPTY_SEQUENCES = _in_no_parser("empty-sequences", "They give zero states for a sequence of length 0")
PADS_BESIDE_VALID = _in_no_parser("pads-beside-valid", "Pools ignore `pads` beside `auto_pad=VALID`")
LAST_WINDOW = _in_no_parser("last-window", "With `ceil_mode`, they drop a window that starts outside the input")
POOLED_MAGNITUDES = _in_no_parser("pooled-magnitudes", "GlobalLpPool with an odd `p` sums magnitudes")
TRANSPOSED_PADDING = _in_no_parser(
    "transposed-padding", "ConvTranspose pads for every `output_shape` as ONNX Runtime does"
)
