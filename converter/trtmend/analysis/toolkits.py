"""The types and shapes that the plugin nodes of other toolkits return."""

from __future__ import annotations

from collections.abc import Callable

from trtmend.analysis.microsoft import Described, like_input, shape_of, typed
from trtmend.analysis.shapes import InvalidNode, Results
from trtmend.model import dims, types
from trtmend.model.graph import Node
from trtmend.model.toolkits import ANY_DOMAIN


def _count(node: Node, name: str, default: int = 0) -> int:
    count = node.attrs.get(name, default)
    if not isinstance(count, int) or count <= 0:
        raise InvalidNode(f"it needs a positive {name}")
    return count


def _grid_sampler(node: Node) -> Described:
    return typed(node, (*shape_of(node, 0, 4, 5)[:2], *shape_of(node, 1, 4, 5)[1:-1]))


def _deform_conv(weights: int) -> Results:
    return lambda node: typed(node, (shape_of(node, 0, 4)[0], shape_of(node, weights, 4)[0], *shape_of(node, 1, 4)[2:]))


def _regions(rois: int, default_size: int = 0) -> Results:
    def results(node: Node) -> Described:
        size = (_count(node, name, default_size) for name in ("output_height", "output_width"))
        return typed(node, (shape_of(node, rois, 2)[0], shape_of(node, 1 - rois, 4)[1], *size))

    return results


def _deformable_attention(node: Node) -> Described:
    (batch, _, heads, features), queries = shape_of(node, 0, 4), shape_of(node, 3, 6)[1]
    return typed(node, (batch, queries, *([heads, features] if node.op.endswith("_TRT") else [heads * features])))


def _detections(node: Node) -> Described:
    boxes = shape_of(node, 0, 4)
    rows = (boxes[0], _count(node, "keep_topk"))
    return [*typed(node, (*rows, 6 if "Rotated" in node.op else 5)), (types.INT32, rows), (types.INT32, rows)]


def _counted_detections(most: str, classes: Callable[[Node], int]) -> Results:
    def results(node: Node) -> Described:
        rows = (shape_of(node, 0, 3, 4)[0], _count(node, most))
        count = rows[:1] if node.op == "BatchedNMS_TRT" else (rows[0], 1)
        return [(types.INT32, count), *typed(node, (*rows, 4), rows), (classes(node), rows)]

    return results


def _gather_top_k(node: Node) -> Described:
    x, indices = (tensor.shape for tensor in (*node.inputs, *node.inputs)[:2])
    return typed(node, x and indices and (*indices, *x[len(indices) :]))


def _grid_priors(node: Node) -> Described:
    anchors, rows, columns = (shape_of(node, position, 2, 1)[0] for position in range(3))
    return typed(node, (rows * columns * anchors, 4))


def _bicubic(node: Node) -> Described:
    x, factors = shape_of(node, 0, 4), (node.attrs.get("scale_factor") or [1]) * 2
    return typed(node, (*x[:2], x[2] * int(factors[0]), x[3] * int(factors[1])))


def _dot_product_attention(node: Node) -> Described:
    query, key, value = (shape_of(node, position, 3) for position in range(3))
    return typed(node, (*query[:2], value[2]), (*query[:2], key[1]))


def _quantised(dtype: int) -> Results:
    return lambda node: [(dtype, node.inputs[0].shape)]


def _dequantised(node: Node) -> Described:
    scale = node.input(1)
    return [(scale.dtype if scale else types.UNKNOWN, node.inputs[0].shape)]


_RESULTS: dict[str, Results] = {
    "grid_sampler": _grid_sampler,
    "MMCVDeformConv2d": _deform_conv(weights=2),
    "MMCVModulatedDeformConv2d": _deform_conv(weights=3),
    **dict.fromkeys(("MMCVRoiAlign", "MMCVRoIAlignRotated"), _regions(rois=1)),
    **dict.fromkeys(("MMCVMultiLevelRoiAlign", "MMCVMultiLevelRotatedRoiAlign"), _regions(rois=0, default_size=7)),
    **dict.fromkeys(("MMCVMultiScaleDeformableAttention", "MultiscaleDeformableAttnPlugin_TRT"), _deformable_attention),
    **dict.fromkeys(("TRTBatchedNMS", "TRTBatchedRotatedNMS"), _detections),
    "NMSRotated": lambda node: [(types.INT64, (dims.unknown("data"), 3))],
    "EfficientNMS_TRT": _counted_detections("max_output_boxes", lambda node: types.INT32),
    **dict.fromkeys(
        ("BatchedNMS_TRT", "BatchedNMSDynamic_TRT"), _counted_detections("keepTopK", lambda node: node.inputs[0].dtype)
    ),
    "GatherTopk": _gather_top_k,
    "GridPriorsTRT": _grid_priors,
    "TRTBicubicInterpolate": _bicubic,
    "TRTInstanceNormalization": like_input,
    "ScaledDotProductAttentionTRT": _dot_product_attention,
    "TRT_FP8QuantizeLinear": _quantised(types.FLOAT8),
    "TRT_INT4QuantizeLinear": _quantised(types.INT4),
    **dict.fromkeys(("TRT_FP8DequantizeLinear", "TRT_INT4DequantizeLinear"), _dequantised),
}
RESULTS = {ANY_DOMAIN + op: results for op, results in _RESULTS.items()}
