"""Quantised operators."""

from __future__ import annotations

from trtmend.rewriting.rule import Rule
from trtmend.rules.quantised import blocks, branches, dynamic, gguf, linear, products, qlinear, recurrent

RULES: tuple[Rule, ...] = (
    linear.standard_quantiser,
    linear.quantise_symmetrically,
    linear.dequantise_symmetrically,
    linear.move_quantised,
    branches.dequantise_before_branches,
    products.conv_on_integers,
    products.conv_transpose_on_integers,
    products.matmul_on_integers,
    products.gemm_on_integers,
    blocks.matmul_of_blocks,
    blocks.matmul_n_bits,
    blocks.matmul_bnb4,
    blocks.gather_block_quantized,
    gguf.dequantize_packed,
    dynamic.dynamic_quantize_linear,
    dynamic.matmul_integer,
    dynamic.conv_integer,
    dynamic.matmul_integer_to_float,
    dynamic.dynamic_quantize_matmul,
    dynamic.quantised_attention,
    dynamic.quantised_embedding,
    recurrent.dynamic_quantize_lstm,
    qlinear.qlinear_matmul,
    qlinear.quantised_gemm,
    qlinear.qlinear_conv,
    qlinear.qlinear_arithmetic,
    qlinear.qlinear_of_one_operand,
    qlinear.qlinear_softmax,
    qlinear.qlinear_concat,
    qlinear.qlinear_where,
    qlinear.nhwc_max_pool,
)
