"""Attention and rotary embedding, on tensors of (batch, heads, tokens, features)."""

from __future__ import annotations

import numpy as np

from trtmend.engine.network.formulas.quantisation import saturated
from trtmend.engine.network.formulas.reductions import softmax
from trtmend.engine.network.formulas.registry import Array, along, formula


@formula("ATTENTION_OUTPUT")
def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    weight_scale: Array | None,
    key_lengths: Array | None,
    *,
    norm_op: str,
    normalization_quantize_to_type: np.dtype,
    causal: bool = False,
    causal_kind: str | None = None,
    query_form: str = "PADDED_BHND",
    key_value_form: str = "PADDED_BHND",
) -> Array:
    """softmax(query · keyᵀ + mask) · value, with no scale of its own. Neighbouring query heads share a key head."""
    if query_form != "PADDED_BHND" or key_value_form != "PADDED_BHND":
        raise NotImplementedError("its tokens are packed")
    key, value = (array.repeat(query.shape[1] // array.shape[1], 1) for array in (key, value))
    scores = query @ key.swapaxes(-1, -2)
    queries, keys = scores.shape[-2:]
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal_kind == "LOWER_RIGHT":
        scores = np.where(np.tri(queries, keys, keys - queries, bool), scores, -np.inf)
    elif causal or causal_kind == "UPPER_LEFT":
        scores = np.where(np.tri(queries, keys, 0, bool), scores, -np.inf)
    if key_lengths is not None:
        scores = np.where(np.arange(keys) < along(key_lengths, 0, 4), scores, -np.inf)
    weights = softmax(scores, axes=1 << 3) if norm_op == "SOFTMAX" else scores
    if weight_scale is not None:
        weights = saturated(weights / weight_scale, normalization_quantize_to_type).astype(np.float32) * weight_scale
    return weights @ value


@formula("ROTARY_EMBEDDING")
def rotary_embedding(
    x: Array, cos: Array, sin: Array, positions: Array | None = None, *, interleaved: bool, rotary_embedding_dim: int
) -> Array:
    """Turns pairs of features, which are neighbours or half the width apart, by each token's angles."""
    if positions is not None:
        cos, sin = cos[positions], sin[positions]
    width = rotary_embedding_dim or x.shape[-1]
    cos, sin = cos[:, None], sin[:, None]
    real, imaginary = slice(0, width // 2, 1), slice(width // 2, width, 1)
    if interleaved:
        real, imaginary = slice(0, width, 2), slice(1, width, 2)
    y = x.copy()
    y[..., real] = cos * x[..., real] - sin * x[..., imaginary]
    y[..., imaginary] = sin * x[..., real] + cos * x[..., imaginary]
    return y
