"""Values that travel in another form than the model gives them: in a wider type, or with their axes merged.

A rewritten node ends in a bridge back to the true form, so that the graph is valid after every step. The next
rewritten node looks through the bridge to the carrier, and a bridge that nothing reads is dropped.
"""

from __future__ import annotations

from typing import Any

from trtmend.model.graph import Tensor
from trtmend.model.marks import BRIDGE
from trtmend.rewriting.builder import Value


def bridge(op: str, carrier: Value, *operands: Value, **attrs: Any) -> Value:
    """`op` of the carrier, as a node that legality does not judge and no rule rewrites."""
    node = carrier.b.make(op, [x.tensor for x in (carrier, *operands)], 1, attrs)
    node.mark(BRIDGE)
    return carrier.b.value(node.outputs[0])


def carrier_behind(tensor: Tensor, op: str) -> Tensor | None:
    """What the bridge `op` that makes this tensor reads, if one does."""
    producer = tensor.producer
    return producer.inputs[0] if producer and producer.op == op and BRIDGE in producer.marks else None
