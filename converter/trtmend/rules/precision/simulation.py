"""A twin of a low-precision model that ONNX Runtime can run faithfully.

Its CPU provider has few float16 kernels and almost no bfloat16 ones, and silently keeps float32 between nodes,
which would hide the loss. The twin computes each node in float32 and rounds every result.
"""

from __future__ import annotations

import functools

from trtmend.analysis.analysed import Analysed
from trtmend.model import types
from trtmend.model.graph import Node
from trtmend.model.record import Record
from trtmend.rules.precision.retyping import Retyping


def simulated(twin: Analysed, record: Record) -> Analysed:
    """Changes `twin`. The inputs and outputs that were lowered become float32 again, and are rounded inside."""
    for dtype in (types.FLOAT16, types.BFLOAT16):
        retyping = Retyping(dtype, types.FLOAT, functools.partial(_computes_in, dtype), twin.opset, rounds=True)
        retyping.apply(twin.graph, record.changed_to(types.name(dtype)))
    return twin


def widen(model: Analysed) -> None:
    """Makes it compute its 16-bit floats in float32, with no rounding in between."""
    for dtype in (types.FLOAT16, types.BFLOAT16):
        if any(tensor.dtype == dtype for node in model.graph.walk() for tensor in (*node.inputs, *node.outputs)):
            Retyping(dtype, types.FLOAT, functools.partial(_computes_in, dtype), model.opset).apply(model.graph)


def _computes_in(dtype: int, node: Node) -> bool:
    tensors = [*node.inputs, *node.outputs]
    if node.domain or node.bodies or node.op in ("Cast", "CastLike", "BitCast", "Constant"):
        return False
    return any(tensor.dtype == dtype for tensor in tensors) and not any(tensor.is_sequence for tensor in tensors)
