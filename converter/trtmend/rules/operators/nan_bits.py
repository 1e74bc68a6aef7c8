"""Where the sign and payload of a NaN are data. No layer can read or set them, so a BitCast there has no exact form.

Arithmetic gives whichever NaN the processor likes, so only a value that is copied on its way has bits to keep.
"""

from __future__ import annotations

import numpy as np

from trtmend.analysis.spans import span_of
from trtmend.analysis.traits import Trait, kinds_with
from trtmend.model import types
from trtmend.model.graph import Node, Tensor, reached
from trtmend.options import EVERY, value_range_flag
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Site
from trtmend.rules.operators.float_bits import QUIET_NAN

_INFINITY = 0x7F800000  # the NaNs lie above it, and among the negative integers
_COPIES = kinds_with(Trait.MOVES, Trait.EXACT, Trait.SEQUENCE) | {"If", "Loop", "Scan", "CastLike", "Dropout"}


def require_plain_operand(site: Site) -> None:
    """Of a BitCast from float."""
    stated = site.context.options.value_ranges
    for tensor in reached(site.node.inputs[0], _copied_from):
        if tensor.dtype == types.FLOAT and tensor.constant is not None:
            if np.any(np.isnan(tensor.constant) & (tensor.constant.view(np.int32) != QUIET_NAN)):
                raise Declined(f"no layer can read the bits of the NaN in '{tensor.name}'")
        elif tensor.is_input:
            if not {tensor.name, EVERY} & stated.keys():
                raise Declined(f"no layer can read the bits of a NaN, and '{tensor.name}' may hold one{_hint(tensor)}")
        elif tensor.producer is None and tensor.stored is None:
            raise Declined(f"no layer can read the bits of a NaN, and a loop may carry one in '{tensor.name}'")


def require_plain_result(site: Site) -> None:
    """Of a BitCast to float."""
    bits = site.node.inputs[0]
    low, high = span_of(bits, site.ranges, site.context.options.value_ranges)
    if low >= 0 and high <= _INFINITY:
        return
    for tensor in reached(site.node.outputs[0], _copied_to):
        if tensor.exits or any(node.kind == "BitCast" or node.bodies for node in tensor.consumers):
            raise Declined(
                f"an integer below 0 or above {_INFINITY} may be the bits of a NaN, which no layer can write to"
                f" '{tensor.name}'{_hint(bits)}"
            )


def _hint(tensor: Tensor) -> str:
    return f" (if none is fed, say so with {value_range_flag(tensor.name)})" if tensor.is_input else ""


def _copies(node: Node) -> bool:
    """A lowering of an operator that copies may be arithmetic."""
    return not _COPIES.isdisjoint((node.kind, node.origin.op)) and node.kind not in ("Shape", "Size")


def _copied_from(tensor: Tensor) -> list[Tensor]:
    node = tensor.producer
    if node is None or tensor.is_constant or not _copies(node):
        return []
    returned = [result for body in node.bodies.values() for result in body.outputs]
    return [x for x in (*node.inputs, *returned) if x.name and x.dtype in types.FLOATS]


def _copied_to(tensor: Tensor) -> list[Tensor]:
    return [y for node in tensor.consumers if _copies(node) for y in node.outputs if y.name]
