"""The types and shapes that ONNX Runtime's fused operators, and their namesakes in the standard, return."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from trtmend.analysis.shapes import InvalidNode, Results, Shape, axis_in, broadcast
from trtmend.analysis.values import single_element
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.graph import Node

Described: TypeAlias = Sequence[tuple[int, Shape | None]]


def shape_of(node: Node, position: int, *ranks: int) -> Shape:
    """The shape of an input that has one of these ranks. If it is not known, the first is taken."""
    tensor = node.input(position)
    if tensor is None or tensor.shape is None:
        return tuple(dims.unknown() for _ in range(ranks[0]))
    if len(tensor.shape) not in ranks:
        raise InvalidNode(f"its input '{tensor.name}' cannot have rank {len(tensor.shape)}")
    return tensor.shape


def _heads(node: Node, name: str = "num_heads") -> int:
    if node.attrs.get(name, 0) <= 0:
        raise InvalidNode(f"it needs a positive {name}")
    return int(node.attrs[name])


def typed(node: Node, *shapes: Shape | None) -> Described:
    return [(node.inputs[0].dtype, shape) for shape in shapes]


def like_input(node: Node) -> Described:
    return typed(node, *[node.inputs[0].shape] * len(node.outputs))


def _projected_attention(node: Node) -> Described:
    (batch, tokens, _), heads = shape_of(node, 0, 3), _heads(node)
    hidden = node.attrs.get("qkv_hidden_sizes", [dims.floordiv(shape_of(node, 1, 2)[1], 3)])[-1]
    length = shape_of(node, 4, 5)[3] if node.input(4) else 0
    if not node.attrs.get("past_present_share_buffer"):
        length += tokens
    return typed(node, (batch, tokens, hidden), (2, batch, heads, length, dims.floordiv(hidden, heads)))


def _multi_head_attention(node: Node) -> Described:
    query, heads = shape_of(node, 0, 3, 5), _heads(node)
    batch, tokens = query[:2]

    def length_and_size(position: int) -> tuple[Dim, Dim]:
        packed_in = next((p for p in range(position, 0, -1) if node.input(p)), 0)
        shape = shape_of(node, packed_in, 3, 4, 5)
        return shape[2 if len(shape) == 4 else 1], dims.floordiv(shape[2], heads) if len(shape) == 3 else shape[-1]

    (length, key_size), (_, value_size) = length_and_size(1), length_and_size(2)
    if node.input(6):
        length = shape_of(node, 6, 4)[2] + (0 if node.input(8) else length)
    presents = [(batch, heads, length, size) for size in (key_size, value_size)]
    scored = dims.unknown() if node.input(8) else length
    return typed(node, (batch, tokens, value_size * heads), *presents, (batch, heads, tokens, scored))


def _group_query_attention(node: Node) -> Described:
    (batch, tokens, hidden), heads, groups = shape_of(node, 0, 3), _heads(node), _heads(node, "kv_num_heads")
    size = dims.floordiv(hidden, heads if node.input(1) else heads + 2 * groups)
    total = single_element(node.input(6))
    if dims.depends_on(total, "value"):
        total = dims.stand_in("derived", total)
    cache, (_, _, kept, cached_size) = node.input(3), shape_of(node, 3, 4)
    if cache is None:
        present = (node.inputs[0].dtype, (batch, groups, total, size))
    else:
        length = kept if node.attrs.get("sliding_window_cache") else dims.maximum(total, kept)
        present = (cache.dtype, (batch, groups, length, cached_size))
    output, scores = typed(node, (batch, tokens, size * heads), (batch, heads, tokens, total))
    return [output, present, present, scores]


def _statistics_shape(node: Node) -> Shape | None:
    shape = node.inputs[0].shape
    if shape is None:
        return None
    axis = axis_in(node.attrs.get("axis", -1), len(shape))
    return (*shape[:axis], *[1] * (len(shape) - axis))


def _normalisation(node: Node) -> Described:
    statistic = (node.attrs.get("stash_type", types.FLOAT), _statistics_shape(node))
    scale = node.input(1) or node.inputs[0]
    return [(scale.dtype, node.inputs[0].shape), statistic, statistic]


def _skip_normalisation(node: Node) -> Described:
    whole, statistic = (node.inputs[0].dtype, node.inputs[0].shape), (types.FLOAT, _statistics_shape(node))
    return [whole, statistic, statistic, whole]


def _embedding(node: Node) -> Described:
    ids, table = shape_of(node, 0, 2), node.input(2)
    embedded = (table.dtype if table else types.UNKNOWN, (*ids, shape_of(node, 2, 2)[1]))
    return [embedded, (types.INT32, ids[:1]), embedded]


def _bias_split_gelu(node: Node) -> Described:
    batch, tokens, hidden = shape_of(node, 0, 3)
    return typed(node, (batch, tokens, dims.floordiv(hidden, 2)))


def _matmul(node: Node) -> Described:
    def arranged(position: int, side: str) -> Shape:
        tensor = node.input(position)
        shape = (tensor and tensor.shape) or ()
        if len(shape) > 1 and node.attrs.get(f"transBatch{side}"):
            shape = (*shape[1:-1], shape[0], shape[-1])
        return (*shape[:-2], *shape[:-3:-1]) if node.attrs.get(f"trans{side}") else shape

    left, right = arranged(0, "A"), arranged(1, "B")
    if not left or not right:
        return typed(node, None)
    return typed(node, (*broadcast([left[:-2], right[:-2]]), *left[-2:-1], *right[1:][-1:]))


def _conv(channels_last: bool) -> Callable[[Node], Described]:
    def results(node: Node) -> Described:
        x, weights = (tensor.shape if (tensor := node.input(position)) else None for position in (0, 1))
        if not x or not weights or len(x) != len(weights):
            return typed(node, None)
        spatial = slice(1, -1) if channels_last else slice(2, None)
        sizes = _convolved(node, x[spatial], weights[spatial])
        return typed(node, (x[0], *sizes, weights[0]) if channels_last else (x[0], weights[0], *sizes))

    return results


def _convolved(node: Node, image: Shape, kernel: Shape) -> list[Dim]:
    count = len(image)
    strides, dilations = (node.attrs.get(name) or [1] * count for name in ("strides", "dilations"))
    if node.attrs.get("auto_pad", "").startswith("SAME"):
        return [dims.ceildiv(length, stride) for length, stride in zip(image, strides, strict=False)]
    pads = node.attrs.get("pads") or [0] * 2 * count
    return [
        dims.floordiv(length + before + after - (window - 1) * dilation - 1, stride) + 1
        for length, window, stride, dilation, before, after in zip(
            image, kernel, strides, dilations, pads, pads[count:], strict=False
        )
    ]


def _causal_conv(node: Node) -> Described:
    x, taps = shape_of(node, 0, 3, 4, 5), shape_of(node, 1, 3, 4, 5)[-1]
    return typed(node, x, (*x[:-1], (taps - 1) * node.attrs.get("dilation", 1)))


def _linear_attention(node: Node) -> Described:
    (batch, tokens, hidden), readers, heads = (
        shape_of(node, 0, 3),
        _heads(node, "q_num_heads"),
        _heads(node, "kv_num_heads"),
    )
    width, state = dims.floordiv(shape_of(node, 2, 3)[2], heads), node.input(3) or node.inputs[0]
    present = (state.dtype, (batch, heads, dims.floordiv(hidden, readers), width))
    return [*typed(node, (batch, tokens, width * max(readers, heads))), present]


_MICROSOFT: dict[str, Results] = {
    **dict.fromkeys(("GatedAdd", "GatedRMSNorm", "BranchwiseRMSNorm", "ScaledSiLU", "LinearAttentionGate"), like_input),
    **dict.fromkeys(("MRotaryEmbedding", "MoE", "QMoE", "Inverse", "Trilu"), like_input),
    "CausalConvWithState": _causal_conv,
    "LinearAttention": _linear_attention,
    **dict.fromkeys(("Gelu", "BiasGelu", "FastGelu", "QuickGelu", "RotaryEmbedding"), like_input),
    **dict.fromkeys(("GroupNorm", "SkipGroupNorm", "BiasAdd"), like_input),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _skip_normalisation),
    **dict.fromkeys(("FusedMatMul", "TransposeMatMul", "FusedGemm", "GemmFastGelu"), _matmul),
    "Attention": _projected_attention,
    "MultiHeadAttention": _multi_head_attention,
    "GroupQueryAttention": _group_query_attention,
    "EmbedLayerNormalization": _embedding,
    "BiasSplitGelu": _bias_split_gelu,
    "FusedConv": _conv(channels_last=False),
    "NhwcConv": _conv(channels_last=True),
}
RESULTS: dict[str, Results] = {
    **{f"com.microsoft::{op}": results for op, results in _MICROSOFT.items()},
    # ONNX Runtime has these in the default domain in every opset.
    **dict.fromkeys(("LayerNormalization", "SimplifiedLayerNormalization"), _normalisation),
    **dict.fromkeys(("Affine", "Scale", "ImageScaler", "ScaledTanh", "ParametricSoftplus"), like_input),
}
