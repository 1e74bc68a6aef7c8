"""Recurrent layers with sequence lengths, whose masks TensorRT's parser builds in float32 alone."""

from __future__ import annotations

from trtmend.analysis.traits import Trait, kinds_with
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule

_LENGTHS = 4


@rule(
    *kinds_with(Trait.RECURRENT),
    action="run over every step, and masked afterwards",
    reason="TensorRT takes sequence lengths only beside float32",
)
def mask_after_recurrence(site: Site) -> Outcome:
    """LSTM(x, lengths)[t] = LSTM(x)[t] for t < length, else 0; backwards, each sequence is turned within its length"""
    b, node, inputs = site.b, site.node, site.inputs
    is_low = site.context.options.precision or inputs[0].dtype in (types.FLOAT16, types.BFLOAT16)
    if not is_low or node.input(_LENGTHS) is None:
        raise Declined("it has no sequence lengths beside a 16-bit float")
    if node.attrs.get("layout") or not node.attrs.keys().isdisjoint(("activation_alpha", "activation_beta")):
        raise Declined("it is batch-first, or its activations have parameters")
    if any(tensor.name and (tensor.consumers or tensor.exits) for tensor in node.outputs[2:]):
        raise Declined("the cell state at each length is not among the layer's results")

    lengths = inputs[_LENGTHS].cast(types.INT64)
    steps = b.unsqueeze(b.arange(b.dim(inputs[0], 0)), 1)
    is_inside = steps < lengths  # [time, batch]
    turned = b.where(is_inside, lengths - 1 - steps, steps)
    direction = node.attrs.get("direction", "forward")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    sequences, last_states = [], []
    for index, is_backward in enumerate(backwards):
        x = _at_steps(b, inputs[0], turned) if is_backward else inputs[0]
        y = b.where(b.unsqueeze(is_inside, 2), _forward(site, x, index, len(backwards)), 0)
        last_states.append(_at_steps(b, y, b.unsqueeze(b.maximum(lengths - 1, 0), 0)))
        sequences.append(_at_steps(b, y, turned) if is_backward else y)
    return Replacement(dict(zip(node.outputs, (b.stack(sequences, 1), b.concat(last_states)), strict=False)))


def _forward(site: Site, x: Value, index: int, directions: int) -> Value:
    """One direction's states, as [time, batch, hidden]."""
    b, node = site.b, site.node
    operands = [
        b.slice(operand, index, index + 1) if operand.tensor.name and position != _LENGTHS else None
        for position, operand in enumerate(site.inputs[1:], 1)
    ]
    while operands[-1] is None:
        operands.pop()
    attrs = {key: value for key, value in node.attrs.items() if key != "direction"}
    if activations := attrs.get("activations"):
        count = len(activations) // directions
        attrs["activations"] = activations[index * count : (index + 1) * count]
    return b.along("Squeeze", b.op(node.op, x, *operands, **attrs), [1])


def _at_steps(b: Builder, x: Value, steps: Value) -> Value:
    return b.op("GatherElements", x, b.expand(b.unsqueeze(steps, 2), [1, 1, b.dim(x, 2)]), axis=0)
