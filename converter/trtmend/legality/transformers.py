"""Attention, and the other fused operators of transformers."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from trtmend.analysis.values import integers
from trtmend.legality.problem import MISSING_OPERATOR, Code, Context, Problem
from trtmend.model import types
from trtmend.model.graph import Node, Tensor
from trtmend.targets import operators

ATTENTION = Code("attention")
CACHE_UPDATE = Code("cache-update")
ROTARY_TABLES = Code("rotary-tables")
NORMALISATION = Code("normalisation")

_FUSED = (
    "Attention",
    "RotaryEmbedding",
    "RMSNormalization",
    "TensorScatter",
    "Swish",
    "LinearAttention",
    "CausalConvWithState",
)
FUSED_HEAD_SIZES = range(16, 257, 8)

_EXPORT_SPELT_OUT = "Export the model with opset 22 or lower, in which exporters spell it out."


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if node.kind in _FUSED and not context.backend.parses(node.kind):
        yield Problem(MISSING_OPERATOR, f"{context.backend.title} has no layer for {node.op}", _EXPORT_SPELT_OUT)
    elif node.kind in _CHECKS:
        yield from _CHECKS[node.kind](node, context)


def why_no_fused_kernel(dtype: int, heads: object, key_size: object, value_size: object, context: Context) -> str:
    """Empty if TensorRT's attention layer takes heads of this type, number and size."""
    if not context.backend.has(operators.ATTENTION):
        return f"{context.backend.title} has no attention layer"
    if dtype not in (types.FLOAT16, types.BFLOAT16):
        return f"TensorRT's attention layer takes float16 and bfloat16, not {types.name(dtype)}"
    if not isinstance(heads, int) or not isinstance(key_size, int):
        return "TensorRT's attention layer needs a fixed number and size of heads"
    if key_size not in FUSED_HEAD_SIZES or value_size != key_size:
        return "TensorRT's attention layer needs one head size for keys and values, a multiple of 8 from 16 to 256"
    if context.cautious:
        return "TensorRT's attention layer may have no kernel for it"
    return ""


def _attention(node: Node, context: Context) -> Iterator[Problem]:
    if cause := _attention_refusal(node, context):
        yield Problem(ATTENTION, cause, _EXPORT_SPELT_OUT)
    if cause := _attention_misreading(node):
        yield Problem(ATTENTION, cause, _EXPORT_SPELT_OUT, miscomputes=True)


def _attention_refusal(node: Node, context: Context) -> str:
    query, key, value = node.inputs[:3]
    mask = node.input(3)
    if len(node.outputs) > 1 or node.input(4):
        return "TensorRT's attention layer has no past, and one output"
    if node.attrs.get("softcap") or "softmax_precision" in node.attrs or node.attrs.get("qk_matmul_output_mode"):
        return "TensorRT's attention layer has no softcap, softmax_precision or qk_matmul_output_mode"
    if not query.shape or not key.shape or not value.shape:
        return ""
    heads = query.shape[1] if query.rank == 4 else node.attrs.get("q_num_heads")
    if cause := why_no_fused_kernel(query.dtype, heads, _head_size(node, key), _head_size(node, value), context):
        return cause
    if value.dtype != query.dtype or (mask and mask.dtype not in (types.BOOL, query.dtype)):
        return "TensorRT's attention layer needs one float type for all operands"
    if mask and node.attrs.get("is_causal"):
        return "TensorRT's attention layer takes a mask or is causal, not both"
    if mask and mask.shape and _is_shorter(mask.shape[-1], key.shape[-2]):
        return "TensorRT's attention layer needs a mask as long as the keys"
    return ""


def _is_shorter(length: object, other: object) -> bool:
    return isinstance(length, int) and isinstance(other, int) and length < other


def _head_size(node: Node, tensor: Tensor) -> object:
    width = (tensor.shape or ())[-1]
    return width // node.attrs.get("kv_num_heads", 1) if tensor.rank == 3 and isinstance(width, int) else width


def _attention_misreading(node: Node) -> str:
    if max(node.attrs.get("left_window_size", -1), node.attrs.get("right_window_size", -1)) >= 0:
        return "TensorRT's parser drops the window of an Attention"
    if node.input(6) and node.attrs.get("is_causal"):
        return "TensorRT's parser does not align a causal mask with nonpad_kv_seqlen"
    mask = node.input(3)
    if node.input(6) or (mask and not keeps_a_key_in_each_row(mask)):
        return "TensorRT's attention layer does not promise zeros for a query whose keys are all masked"
    return ""


def hiding_level(dtype: int) -> float:
    """A mask at or below this hides its key. ONNX Runtime, which has no kernel for bfloat16, takes the lowest float."""
    return float(np.finfo(types.to_numpy(dtype)).min) if dtype in (types.FLOAT, types.FLOAT16) else -math.inf


def keeps_a_key_in_each_row(mask: Tensor) -> bool:
    if (array := mask.constant) is not None:
        return bool(
            np.atleast_1d(array if mask.dtype == types.BOOL else array > hiding_level(mask.dtype)).any(-1).all()
        )
    choice = mask.producer
    if choice is None or choice.kind != "Where" or mask.dtype == types.BOOL:
        return False
    condition, chosen, otherwise = choice.inputs
    return _hides_none(chosen) and (_hides_none(otherwise) or _finds_hidden_rows(condition, otherwise))


def _hides_none(tensor: Tensor) -> bool:
    return tensor.constant is not None and bool(np.all(tensor.constant > hiding_level(tensor.dtype)))


def _finds_hidden_rows(condition: Tensor, mask: Tensor) -> bool:
    """Whether the condition is `ReduceMax(mask, -1) <= the hiding level`, or the mask has that maximum taken off."""
    test = condition.producer
    peak = test.inputs[0].producer if test and test.kind == "LessOrEqual" else None
    if test is None or peak is None or peak.kind != "ReduceMax" or not peak.attrs.get("keepdims", 1):
        return False
    if integers(peak, 1, "axes") != [-1] or (level := test.inputs[1].constant) is None:
        return False
    is_shifted = mask.producer is not None and mask.producer.kind == "Sub"
    if is_shifted and list(mask.inputs[0].inputs) == [peak.inputs[0], peak.outputs[0]]:
        return True
    return peak.inputs[0] is mask and bool(np.all(level >= hiding_level(mask.dtype)))


def _tensor_scatter(node: Node, context: Context) -> Iterator[Problem]:
    cache, update = node.inputs[:2]
    advice = "Export the update as a ScatterND."
    if node.attrs.get("mode", "linear") != "linear" or cache.rank != 4 or node.attrs.get("axis", -2) not in (2, -2):
        yield Problem(
            CACHE_UPDATE, "TensorRT updates a cache only in linear mode, along the third of four axes", advice
        )
    elif not cache.is_input or context.enclosing or not node.outputs[0].exits or update.is_constant:
        cause = "TensorRT updates a cache only in place, from an input of the model to an output, with computed rows"
        yield Problem(CACHE_UPDATE, cause, advice)


def _rotary_embedding(node: Node, context: Context) -> Iterator[Problem]:
    x, cos = node.inputs[0].shape, node.inputs[1].shape
    if x and cos and not node.input(3) and cos[0] == 1 and x[0] != 1:
        cause = "TensorRT does not broadcast the tables of a RotaryEmbedding over the batch"
        yield Problem(ROTARY_TABLES, cause, _EXPORT_SPELT_OUT)


def _layer_normalization(node: Node, context: Context) -> Iterator[Problem]:
    if node.opset < 17:
        cause = "before opset 17, LayerNormalization is ONNX Runtime's own operator"
        yield Problem(NORMALISATION, cause, "Export the model with opset 17 or later.")
    elif len(node.outputs) > 1:
        cause = "TensorRT's LayerNormalization does not return the mean and the deviation"
        yield Problem(NORMALISATION, cause, "Export the model for inference, without those outputs.")


def _simplified_layer_normalization(node: Node, context: Context) -> Iterator[Problem]:
    cause = "SimplifiedLayerNormalization is ONNX Runtime's own operator"
    yield Problem(MISSING_OPERATOR, cause, "Convert the model as it was before ONNX Runtime's optimiser ran.")


_CHECKS = {
    "Attention": _attention,
    "TensorScatter": _tensor_scatter,
    "RotaryEmbedding": _rotary_embedding,
    "LayerNormalization": _layer_normalization,
    "SimplifiedLayerNormalization": _simplified_layer_normalization,
}
