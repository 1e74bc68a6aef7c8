"""Along which axes operators keep the samples of a batch apart, and which samples no output depends on."""

from __future__ import annotations

import re
from typing import NamedTuple

from trtmend.analysis.traits import ELEMENTWISE, Trait, has, kinds_with
from trtmend.analysis.values import elements_of, integers, is_given
from trtmend.analysis.work import does_multiply_adds
from trtmend.model import dims
from trtmend.model.dims import Dim
from trtmend.model.graph import Graph, Node, Tensor


def _each(ops: str, operands: tuple[int, ...], domain: str = "") -> dict[str, tuple[int, ...]]:
    return {f"{domain}::{op}" if domain else op: operands for op in ops.split()}


# Operators that take each index of the first axis by itself, with the operands that have that axis.
BATCH_FIRST = {
    **dict.fromkeys(kinds_with(Trait.POOLS), (0,)),
    **_each("Conv ConvTranspose QLinearConv ConvInteger GlobalAveragePool GlobalMaxPool GlobalLpPool Col2Im", (0,)),
    **_each("BatchNormalization InstanceNormalization GroupNormalization LRN DepthToSpace SpaceToDepth", (0,)),
    **_each("Resize STFT", (0,)),
    "GridSample": (0, 1),
    "DeformConv": (0, 2, 4),
    "Attention": (0, 1, 2, 3, 4, 5, 6),
    "RotaryEmbedding": (0, 3),
    **_each("FusedConv NhwcConv GroupNorm Gelu BiasGelu FastGelu QuickGelu MatMulNBits", (0,), "com.microsoft"),
    **_each("SkipLayerNormalization SkipSimplifiedLayerNormalization", (0, 1), "com.microsoft"),
    "com.microsoft::Attention": (0, 3),
    "com.microsoft::MultiHeadAttention": (0, 1, 2, 4, 6, 7),
    "com.microsoft::GroupQueryAttention": (0, 1, 2, 3, 4, 5),
    "com.microsoft::EmbedLayerNormalization": (0, 1, 7),
    "mmdeploy::grid_sampler": (0, 1),
    "mmdeploy::MMCVModulatedDeformConv2d": (0, 1, 2),
    **_each("TRTBatchedNMS TRTBatchedRotatedNMS", (0, 1), "mmdeploy"),
    "TRT::EfficientNMS_TRT": (0, 1),
}
POINTWISE = ELEMENTWISE | {"Clip", "PRelu", "CastLike", "Dropout", "BitCast", "RandomNormalLike", "RandomUniformLike"}
_DEFAULT_AXES = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax", "TopK", "LpNormalization"), -1),
    **dict.fromkeys(("ArgMax", "ArgMin", "Split", "Gather", "Concat"), 0),
}
_FROM_AN_AXIS_ON = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
_WHOLE_AXIS = 1 << 30  # a Slice that ends past this takes all
_BATCH_NAME = re.compile(r"batch|^bs?$", re.IGNORECASE)


def worked_axes(node: Node) -> set[int] | None:
    """Those of its first operand along which it mixes or picks elements. None if it is no such operator."""
    rank = node.inputs[0].rank if node.inputs else None
    axes = None if rank is None else _listed_axes(node, rank)
    return None if axes is None else {axis % (rank or 1) for axis in axes}


def _listed_axes(node: Node, rank: int) -> list[int] | None:
    kind = node.kind
    if kind in _FROM_AN_AXIS_ON or (kind.endswith("max") and kind in _DEFAULT_AXES and node.opset < 13):
        return list(range(node.attrs.get("axis", -1 if kind in _FROM_AN_AXIS_ON else 1) % rank, rank))
    if kind in _DEFAULT_AXES:
        return [node.attrs.get("axis", _DEFAULT_AXES[kind])]
    if has(node, Trait.REDUCES):
        listed = integers(node, 1, "axes") if is_given(node, 1, "axes") else []
        return list(range(rank)) if listed == [] and not node.attrs.get("noop_with_empty_axes") else listed
    if kind in ("CumSum", "CumProd"):
        return integers(node, 1)
    if kind in ("QuantizeLinear", "DequantizeLinear"):
        return [] if node.inputs[1].static_shape in ((), (1,)) else [node.attrs.get("axis", 1)]
    if kind in ("Trilu", "Det"):
        return [-2, -1]
    return _changed_axes(node, rank) if kind in ("Slice", "Pad", "Tile") else None


def _changed_axes(node: Node, rank: int) -> list[int] | None:
    amounts = integers(node, 1, "starts" if node.op == "Slice" else "pads") or elements_of(node.input(1))
    if amounts is None:
        return None
    if node.op == "Tile":
        return [axis for axis, repeats in enumerate(amounts) if repeats != 1]
    count = len(amounts) if node.op == "Slice" else rank
    axes = integers(node, 3, "axes") if is_given(node, 3, "axes") else list(range(count))
    if axes is None:
        return None
    if node.op == "Pad":
        return [axis for place, axis in enumerate(axes) if amounts[place] != 0 or amounts[place + len(axes)] != 0]
    ends = integers(node, 2, "ends") or [0] * count
    steps = (integers(node, 4) or [0] * count) if node.input(4) else [1] * count
    cuts = zip(axes, amounts, ends, steps, strict=False)
    return [axis for axis, start, end, step in cuts if start != 0 or end < _WHOLE_AXIS or step != 1]


class IgnoredSamples(NamedTuple):
    size: Dim
    used: int  # the first ones, which the outputs depend on
    pick: Node  # takes the last of those


def takes_fixed_rows(graph: Graph) -> bool:
    """Of data whose first axis varies: a quick test, before `ignored_samples`."""
    picks = (node for node in graph.nodes if node.kind in ("Gather", "Slice") and node.inputs[0].sources)
    return any(dims.symbols((node.inputs[0].shape or (0,))[0]) and _rows_taken(node, set()) for node in picks)


def ignored_samples(graph: Graph) -> IgnoredSamples | None:
    """Where a batch is computed sample by sample, and then only fixed places of it are taken."""
    first = next((x for x in graph.inputs if (x.rank or 0) > 1 and x.default is None), None)
    if first is None or first.shape is None or isinstance(size := first.shape[0], int):
        return None
    in_order = {x for x in graph.inputs if x.shape and x.shape[0] == size}  # their first rows are of the first samples
    picks: dict[Node, int] = {}
    computes = False
    for node in graph.nodes:
        if node.kind in ("Shape", "Size") or in_order.isdisjoint(node.reads()):
            continue
        if used := _rows_taken(node, in_order):
            picks[node] = used
        elif _keeps_rows(node, in_order):
            in_order.update(node.outputs)
            computes |= does_multiply_adds(node)
        else:
            return None
    if not picks or not in_order.isdisjoint(graph.outputs) or not (computes or _BATCH_NAME.search(str(size))):
        return None
    last = max(picks, key=picks.__getitem__)
    return IgnoredSamples(size, picks[last], last)


def _rows_taken(node: Node, in_order: set[Tensor]) -> int | None:
    if node.bodies or not in_order.isdisjoint(node.inputs[1:]) or 0 not in (axes := worked_axes(node) or ()):
        return None
    if node.kind == "Gather" and (rows := integers(node, 1)) and min(rows) >= 0:
        return max(rows) + 1
    starts, ends = integers(node, 1, "starts"), integers(node, 2, "ends")
    if node.kind == "Slice" and axes == {0} and starts and ends and len(ends) == 1:
        return ends[0] if 0 <= starts[0] < ends[0] < _WHOLE_AXIS else None
    return None


def _keeps_rows(node: Node, in_order: set[Tensor]) -> bool:
    """Whether row i of each result depends on no later row of the operands."""
    x, result = node.inputs[0], node.outputs[0]
    rows = [operand for operand in node.inputs if operand in in_order]
    if node.bodies or node.attrs.get("training_mode") or not result.shape or not all(each.shape for each in rows):
        return False
    if node.kind in POINTWISE or (node.kind == "MatMul" and (rows == [x] or len(result.shape) > 2)):
        return all(each.rank == result.rank for each in rows)
    if node.kind == "Concat":  # rows may be added at the end
        return 0 not in (worked_axes(node) or ()) or rows == [x]
    if node.kind in BATCH_FIRST:
        return all(node.inputs.index(each) in BATCH_FIRST[node.kind] for each in rows)
    if rows != [x]:
        return False
    if node.kind == "Transpose":
        return (node.attrs.get("perm") or [1])[0] == 0
    if node.kind in ("Reshape", "Flatten", "Squeeze", "Unsqueeze") or (
        node.kind == "Gemm" and not node.attrs.get("transA")
    ):
        return result.shape[0] == (x.shape or ())[0] and bool(dims.symbols(result.shape[0]))
    axes = worked_axes(node)
    return axes is not None and 0 not in axes
