"""The forms of QuantizeLinear and DequantizeLinear that only some targets take."""

from __future__ import annotations

from trtmend.targets.fact import GUIDE, HEADERS, NEVER, PARSER, Fact, observed, read

INT4_BLOCKS = (128, 64)

# TensorRT-RTX 1.4 builds no blocks without a GPU, so it was not seen to take any.
INT8_BLOCKS = Fact("int8-blocks", "int8 in blocks", read(GUIDE, NEVER), observed((1, 5)))
ANY_INT4_BLOCK = Fact(
    "any-int4-block", "int4 in blocks of other sizes than 64 and 128", read(GUIDE, NEVER), observed((1, 5))
)
ANY_INT4_SCALE = Fact("any-int4-scale", "int4 with scales that are not positive", read(PARSER, NEVER), observed((1, 5)))
ODD_INT4_ROWS = Fact("odd-int4-rows", "int4 whose last axis is odd", read(PARSER, (10, 6)), observed((1, 5)))
FLOAT4 = Fact("float4", "float4e2m1", read(PARSER, (10, 8)), read(GUIDE))
DEQUANTISED_TYPE = Fact("dequantised-type", "DequantizeLinear with `output_dtype`", read(PARSER, (10, 10)), observed())
DEQUANTISED_TYPE_BESIDE_ZERO = Fact(
    "dequantised-type-beside-zero", "That beside a zero point", read(PARSER, NEVER), observed((1, 5))
)
RUN_TIME_SCALES = Fact("run-time-scales", "Scales that are computed at run time", read(HEADERS, (10, 13)), observed())
BLOCKS_OF_ANY_TENSOR = Fact(
    "blocks-of-any-tensor", "Blocks in float8, or in more than two axes", read(HEADERS, (10, 13)), observed((1, 5))
)
