"""Spares a reference run the shortcuts of ONNX Runtime's quantised kernels.

On x86 processors without VNNI, products of uint8 and int8 are added in pairs that saturate at 16 bits. The same
weights as uint8, with the zero point moved by 128, are summed exactly.
"""

from __future__ import annotations

from trtmend.model import types
from trtmend.model.graph import Node, Tensor
from trtmend.rewriting.builder import Builder, Value

# Where each operator has its weights, and their zero point. ConvInteger may take either operand for them.
_WEIGHTS = {
    **dict.fromkeys(("MatMulInteger", "com.microsoft::DynamicQuantizeMatMul"), ((1, 3),)),
    **dict.fromkeys(("QLinearMatMul", "QLinearConv", "com.microsoft::QLinearConv", "com.microsoft::QGemm"), ((3, 5),)),
    "ConvInteger": ((0, 2), (1, 3)),
    "com.microsoft::MatMulIntegerToFloat": ((1, 5),),
    "com.microsoft::QAttention": ((1, 7),),
    "com.microsoft::DynamicQuantizeLSTM": ((1, 9), (2, 11)),
}


def takes_a_shortcut(node: Node) -> bool:
    if _has_experts_in_bytes(node):
        return True
    if node.kind in ("com.microsoft::MatMulNBits", "com.microsoft::QMoE"):
        return node.attrs.get("accuracy_level", 0) > 1  # which lets it round its activations
    is_unsigned = node.kind == "ConvInteger" or (node.kind in _WEIGHTS and node.inputs[0].dtype != types.INT8)
    return is_unsigned and bool(_signed_weights(node))


def _signed_weights(node: Node) -> list[tuple[int, int]]:
    return [pair for pair in _WEIGHTS.get(node.kind, ()) if node.inputs[pair[0]].dtype == types.INT8]


def computed_exactly(b: Builder, node: Node) -> list[Value] | None:
    if not takes_a_shortcut(node):
        return None
    if _has_experts_in_bytes(node):
        return _with_float_experts(b, node)
    operands = [b.value(tensor) for tensor in node.inputs]
    for weights, zero in _signed_weights(node):
        operands += [b.value(Tensor("")) for _ in range(len(operands), zero + 1)]
        operands[weights] = _unsigned(operands[weights])
        operands[zero] = _unsigned(operands[zero]) if node.input(zero) else b.constant(128, types.UINT8)
    return b.like(node, operands, accuracy_level=None)


def _unsigned(x: Value) -> Value:
    if x.constant is not None:
        return x.b.constant(x.constant.view("uint8") ^ 128, types.UINT8)
    return (x.cast(types.INT32) + 128).cast(types.UINT8)


def _has_experts_in_bytes(node: Node) -> bool:
    """The only kernel for them in blocks rounds its activations."""
    is_in_blocks = node.kind == "com.microsoft::QMoE" and bool(node.attrs.get("block_size"))
    is_plain = not any(map(node.input, (8, 14))) and node.attrs.get("quant_type", "int") == "int"
    return is_in_blocks and is_plain and node.attrs.get("expert_weight_bits") == 8


def _with_float_experts(b: Builder, node: Node) -> list[Value]:
    def layer(first: int, zero: Tensor | None) -> list[Tensor]:
        steps, scales = (b.value(tensor) for tensor in node.inputs[first : first + 2])
        blocks = b.unfolded("Reshape", steps, b.vector([*b.dims(scales), -1])).cast(scales.dtype)
        centred = blocks - (b.unsqueeze(b.value(zero), 3).cast(scales.dtype) if zero else 128)
        return [b.reshape(centred * b.unsqueeze(scales, 3), b.dims(steps)).tensor, node.input(first + 2) or Tensor("")]

    attrs = {
        name: value for name, value in node.attrs.items() if name == "k" or name.startswith(("activation", "swiglu"))
    }
    inputs = [*node.inputs[:2], *layer(2, node.input(11)), *layer(5, node.input(12))]
    return [b.value(b.make("MoE", inputs, 1, attrs | {"normalize_routing_weights": 1}, node.domain).outputs[0])]
