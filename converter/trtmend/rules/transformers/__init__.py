"""Attention, and ONNX Runtime's fused operators."""

from __future__ import annotations

from trtmend.rewriting.rule import Rule
from trtmend.rules.transformers import (
    activations,
    caches,
    diffusion,
    grouped_query,
    multi_head,
    normalisation,
    products,
    rotary,
    standard_attention,
)

RULES: tuple[Rule, ...] = (
    standard_attention.attention,
    multi_head.projected_attention,
    multi_head.multi_head_attention,
    grouped_query.group_query_attention,
    caches.tensor_scatter,
    rotary.rotary_embedding,
    rotary.rotary_embedding_from_offset,
    normalisation.layer_normalization,
    normalisation.rms_normalization,
    normalisation.skip_layer_normalization,
    normalisation.skip_rms_normalization,
    normalisation.embed_layer_normalization,
    activations.bias_gelu,
    activations.fast_gelu,
    activations.quick_gelu,
    activations.bias_split_gelu,
    products.fused_matmul,
    products.fused_gemm,
    products.gemm_fast_gelu,
    products.fused_conv,
    products.nhwc_conv,
    diffusion.group_norm,
    diffusion.skip_group_norm,
    diffusion.bias_add,
)
