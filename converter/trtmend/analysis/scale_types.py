"""Quantisers whose scales have another float type than their tensor, as NVIDIA's Model Optimizer writes them.

That is invalid ONNX with one meaning: the scales are for the quantiser alone, and the graph keeps its own type.
"""

from __future__ import annotations

from trtmend.analysis.schemas import signature_of
from trtmend.model import types
from trtmend.model.graph import Node, Tensor

_MOST_STEPS = 4  # from a dequantiser to the node where the types meet


def implied_casts(node: Node) -> dict[int, int]:
    """By position, the type that an operand must be given."""
    floats = {position: x for position, x in enumerate(node.inputs) if x.dtype in types.FLOATS}
    if len({x.dtype for x in floats.values()}) < 2 or node.domain:
        return {}
    if node.op == "QuantizeLinear":
        return dict.fromkeys(floats, types.FLOAT)
    signature = signature_of(node.op, node.opset)
    if not signature or len({signature.formal(position).variable for position in floats}) > 1 or node.bodies:
        return {}
    own = {x.dtype for x in floats.values() if not _is_typed_by_scales(x, _MOST_STEPS)}
    return dict.fromkeys(floats, *own) if len(own) == 1 else {}


def _is_typed_by_scales(tensor: Tensor, steps: int) -> bool:
    node = tensor.producer
    if node is None or node.op == "Cast" or not steps:
        return False
    if node.op.endswith("DequantizeLinear"):
        return "output_dtype" not in node.attrs
    floats = [x for x in node.inputs if x.dtype in types.FLOATS]
    return bool(floats) and all(_is_typed_by_scales(x, steps - 1) for x in floats)
