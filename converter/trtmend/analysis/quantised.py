"""The integer types of quantisation, and the types and shapes that ONNX Runtime's quantised operators return."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trtmend.analysis import shapes
from trtmend.analysis.shapes import Results, Shape
from trtmend.model import dims, types
from trtmend.model.graph import Node, Tensor

INT2, UINT2 = types.from_name("int2"), types.from_name("uint2")
BITS = {
    INT2: 2, UINT2: 2, types.INT4: 4, types.UINT4: 4, types.INT8: 8, types.UINT8: 8,
    types.INT16: 16, types.UINT16: 16, types.INT32: 32,
}  # fmt: skip
SUB_BYTE = frozenset(dtype for dtype, bits in BITS.items() if bits < 8)
_UNSIGNED = (UINT2, types.UINT4, types.UINT8, types.UINT16)


def centre(dtype: int) -> int:
    """What to take from a value of this type, to bring it into the signed type of the same width."""
    return 1 << (BITS[dtype] - 1) if dtype in _UNSIGNED else 0


def is_fixed(tensor: Tensor) -> bool:
    """As `is_constant`, but for the types of less than a byte too."""
    return tensor.stored is not None or tensor.is_constant


def values_of(tensor: Tensor) -> np.ndarray | None:
    """Of any type. Weights are not kept, so that only one tensor of them is unpacked at a time."""
    return tensor.stored.read() if tensor.stored else tensor.constant


def _shape_as(op: str, node: Node, operands: Sequence[Shape | None], **attrs: Any) -> Shape | None:
    """The shape that the standard's `op` gives for operands of these shapes, with the node's attributes."""
    inputs = [Tensor("operand", types.FLOAT, shape) for shape in operands]
    found = shapes.output_shapes(Node(op, inputs, [Tensor("result")], node.attrs | attrs, node.origin, node.opset))
    return found[0] if found else None


def _like(op: str, *positions: int, typed_as: int) -> Results:
    """`typed_as` is the input whose type the result has. Without that input, the result is float."""

    def results(node: Node) -> list[tuple[int, Shape | None]]:
        operands = [node.inputs[position].shape for position in positions]
        typed = node.input(typed_as)
        return [(typed.dtype if typed else types.FLOAT, _shape_as(op, node, operands))]

    return results


def _windows(shape_of: Callable[[Node, Shape], Shape | None], typed_as: int = 0) -> Results:
    def results(node: Node) -> list[tuple[int, Shape | None]]:
        shape, is_last = node.inputs[0].shape, node.attrs.get("channels_last") or node.op == "NhwcMaxPool"
        found = shape and shape_of(node, (shape[0], shape[-1], *shape[1:-1]) if is_last else shape)
        return [(node.inputs[typed_as].dtype, (found[0], *found[2:], found[1]) if found and is_last else found)]

    return results


def quantize(node: Node) -> list[tuple[int, Shape | None]]:
    zero = node.input(2)
    return [(zero.dtype if zero else node.attrs.get("output_dtype") or types.UINT8, node.inputs[0].shape)]


def _concat(node: Node) -> list[tuple[int, Shape | None]]:
    return [(node.inputs[1].dtype, _shape_as("Concat", node, [part.shape for part in node.inputs[2::3]]))]


def _packed_matmul(node: Node) -> list[tuple[int, Shape | None]]:
    x = node.inputs[0]
    return [(x.dtype, x.shape and (*x.shape[:-1], node.attrs["N" if node.attrs.get("transB", 1) else "K"]))]


def _gather_blocks(node: Node) -> list[tuple[int, Shape | None]]:
    table, indices, scales = node.inputs[:3]
    shape = table.shape
    if shape and table.dtype == types.UINT8:
        shape = (*shape[:-1], shape[-1] * (8 // node.attrs.get("bits", 4)))
    return [(scales.dtype, _shape_as("Gather", node, [shape, indices.shape], axis=node.attrs.get("gather_axis", 0)))]


def _attention(node: Node) -> list[tuple[int, Shape | None]]:
    x, weights, bias = node.inputs[:3]
    shape = x.shape and weights.shape and (*x.shape[:2], dims.floordiv(weights.shape[-1], 3))
    return [(bias.dtype, shape), (bias.dtype, tuple(dims.unknown() for _ in range(5)))]


def _embedding(node: Node) -> list[tuple[int, Shape | None]]:
    ids, table = node.inputs[0].shape, node.inputs[2].shape
    return [(types.FLOAT, ids and table and (*ids, table[-1])), (types.INT32, ids and ids[:1])]


def _lstm(node: Node) -> list[tuple[int, Shape | None]]:
    x, recurrence = node.inputs[0].shape, node.inputs[2].shape
    state = x and recurrence and (recurrence[0], x[1], recurrence[1])
    return [(types.FLOAT, x and state and (x[0], *state)), (types.FLOAT, state), (types.FLOAT, state)]


_RESULTS: dict[str, Results] = {
    "QuantizeLinear": quantize,
    "DequantizeLinear": _like("Identity", 0, typed_as=1),
    **dict.fromkeys(("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"), _like("Identity", 0, typed_as=0)),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), _like("Add", 0, 3, typed_as=0)),
    "QLinearWhere": _like("Where", 0, 1, 4, typed_as=1),
    "QLinearConcat": _concat,
    "QLinearGlobalAveragePool": _windows(lambda node, x: (*x[:2], *[1] * len(x[2:]))),
    **dict.fromkeys(("QLinearAveragePool", "NhwcMaxPool"), _windows(lambda node, x: _shape_as("MaxPool", node, [x]))),
    "QLinearConv": _windows(lambda node, x: _shape_as("Conv", node, [x, node.inputs[3].shape]), typed_as=7),
    "QGemm": _like("Gemm", 0, 3, typed_as=8),
    **dict.fromkeys(("DynamicQuantizeMatMul", "MatMulIntegerToFloat"), _like("MatMul", 0, 1, typed_as=2)),
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4"), _packed_matmul),
    "GatherBlockQuantized": _gather_blocks,
    "QAttention": _attention,
    "QEmbedLayerNormalization": _embedding,
    "DynamicQuantizeLSTM": _lstm,
}
RESULTS = {f"com.microsoft::{op}": results for op, results in _RESULTS.items()}
