"""Recurrent layers with sequence lengths, whose masks TensorRT's parser builds in float32 alone."""

from __future__ import annotations

from trtmend.analysis.traits import Trait, kinds_with
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule

_LENGTHS, _FIRST_STATES = 4, (5, 6)


@rule(
    *kinds_with(Trait.RECURRENT),
    action="run over every step, and masked afterwards",
    reason="TensorRT takes sequence lengths only beside float32",
)
def mask_after_recurrence(site: Site) -> Outcome:
    """LSTM(x, lengths)[t] = LSTM(x)[t] for t < length, else 0; backwards, each sequence is moved to the end"""
    b, node, inputs = site.b, site.node, site.inputs
    is_low = site.context.options.precision or inputs[0].dtype in (types.FLOAT16, types.BFLOAT16)
    if not is_low or node.input(_LENGTHS) is None:
        raise Declined("it has no sequence lengths beside a 16-bit float")
    if node.attrs.get("layout"):
        raise Declined("it is batch-first")
    if any(tensor.name and (tensor.consumers or tensor.exits) for tensor in node.outputs[2:]):
        raise Declined("the cell state at each length is not among the layer's results")

    x, lengths = inputs[0], inputs[_LENGTHS].cast(types.INT64)
    count, batch = b.dim(x, 0), b.dim(x, 1)
    steps = b.unsqueeze(b.arange(count), 1)
    is_inside = b.unsqueeze(steps < lengths, 2)  # [time, batch, 1]
    direction = node.attrs.get("direction", "forward")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    # Both directions share one layer, and so one loop: each reads its own copy of the batch.
    moved = _at_steps(b, x, b.maximum(steps - (count - lengths), 0))
    copies = b.concat([moved if is_backward else x for is_backward in backwards], 1)
    states = b.op(node.op, copies, *_operands(site, len(backwards)), **node.attrs)
    sequences, last_states = [], []
    for index, is_backward in enumerate(backwards):
        y = b.gather(states, index, 1)
        y = b.slice(y, batch * index, batch * (index + 1), 1) if len(backwards) > 1 else y
        y = b.where(
            is_inside, _at_steps(b, y, b.minimum(steps + (count - lengths), count - 1)) if is_backward else y, 0
        )
        last_states.append(
            b.slice(y, 0, 1) if is_backward else _at_steps(b, y, b.unsqueeze(b.maximum(lengths - 1, 0), 0))
        )
        sequences.append(y)
    return Replacement(dict(zip(node.outputs, (b.stack(sequences, 1), b.concat(last_states)), strict=False)))


def _operands(site: Site, copies: int) -> list[Value | None]:
    """From the weights on, without the lengths, and with the first states for each copy of the batch."""
    operands: list[Value | None] = []
    for position, operand in enumerate(site.inputs[1:], 1):
        if not operand.tensor.name or position == _LENGTHS:
            operands.append(None)
        else:
            operands.append(site.b.concat([operand] * copies, 1) if position in _FIRST_STATES else operand)
    while operands[-1] is None:
        operands.pop()
    return operands


def _at_steps(b: Builder, x: Value, steps: Value) -> Value:
    return b.op("GatherElements", x, b.expand(b.unsqueeze(steps, 2), [1, 1, b.dim(x, 2)]), axis=0)
