"""An LSTM that quantises its input, and its state at every step."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Site
from trtmend.rules.quantised.dynamic import dynamically_quantised, scaled_sums
from trtmend.rules.quantised.integers import array_of
from trtmend.rules.quantised.sums import integer_matmul

_ACTIVATIONS = ["sigmoid", "tanh", "tanh"]
_IS_REVERSE = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
Cell = Callable[[Value, Value, Value], tuple[Value, Value]]


@lowering("com.microsoft::DynamicQuantizeLSTM", action="made a Loop that quantises the state at every step")
def dynamic_quantize_lstm(
    b: Builder,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    first_h: Value | None = None,
    first_c: Value | None = None,
    peepholes: Value | None = None,
    *grids: Value,
    site: Site,
    hidden_size: int,
    direction: str = "forward",
    activations: Sequence[str] = (),
    clip: float | None = None,
    input_forget: int = 0,
) -> list[Value]:
    """LSTM, with DynamicQuantizeMatMul(x, W) for all steps at once and DynamicQuantizeMatMul(h, R) for each row of h"""
    if any(name.lower() != _ACTIVATIONS[position % 3] for position, name in enumerate(activations)):
        raise Declined("no form is known for activations other than its default ones")
    if direction not in _IS_REVERSE or len(grids) != 4:
        raise Declined("it lacks a valid direction, or the scales and zero points of W and R")
    if lengths is not None:  # the input's range is that of the steps which any row reaches
        is_reached = b.arange(b.dim(x, 0)) < b.op("ReduceMax", lengths, keepdims=0).cast(types.INT64)
        x = b.where(b.unsqueeze(is_reached, 1, 2), x, 0.0)

    def product(operand: Value, each_row: bool, index: int, weights: Value, scale: Value, zero: Value) -> Value:
        integers, own_scale, own_zero = dynamically_quantised(operand, each_row)
        sums = integer_matmul(
            integers, own_zero, b.constant(array_of(weights)[index]), b.gather(zero, index), site.ranges
        )
        return scaled_sums(sums, own_scale, b.gather(scale, index))

    def one_direction(index: int, is_reverse: bool) -> tuple[Value, Value, Value]:
        inputs = product(x, False, index, w, *grids[:2])
        if bias is not None:
            inputs = inputs + b.along("ReduceSum", b.reshape(b.gather(bias, index), [2, -1]), [0])
        peeps = None if peepholes is None else b.reshape(b.gather(peepholes, index), [3, -1])

        def cell(own: Value, h: Value, c: Value) -> tuple[Value, Value]:
            return _gates(own + product(h, True, index, r, *grids[2:]), c, peeps, hidden_size, clip, input_forget)

        zeros = b.full([b.dim(x, 1), hidden_size], 0, types.FLOAT)
        h, c = (zeros if first is None else b.gather(first, index) for first in (first_h, first_c))
        return _over_steps(cell, inputs, h, c, lengths, is_reverse)

    y, h, c = zip(*(one_direction(*pair) for pair in enumerate(_IS_REVERSE[direction])), strict=True)
    return [b.stack(y, 1), b.stack(h), b.stack(c)]


def _gates(
    sums: Value, c: Value, peepholes: Value | None, size: int, clip: float | None, input_forget: int
) -> tuple[Value, Value]:
    b = c.b

    def gate(position: int, op: str, peephole: int | None, state: Value) -> Value:
        total = b.slice(sums, position * size, (position + 1) * size, 1)
        if peepholes is not None and peephole is not None:
            total = total + b.gather(peepholes, peephole) * state
        return b.op(op, total if clip is None else b.clip(total, -clip, clip))

    admitted = gate(0, "Sigmoid", 0, c)
    kept = 1.0 - admitted if input_forget else gate(2, "Sigmoid", 2, c)
    c = kept * c + admitted * gate(3, "Tanh", None, c)
    return gate(1, "Sigmoid", 1, c) * b.op("Tanh", c), c


def _over_steps(
    cell: Cell, inputs: Value, h: Value, c: Value, lengths: Value | None, is_reverse: bool
) -> tuple[Value, Value, Value]:
    """Every h, and the last h and c. A row keeps its state, and gives zeros, at steps past its length."""
    b = h.b
    count = b.dim(inputs, 0)
    limits = None if lengths is None else b.unsqueeze(lengths.cast(types.INT64), 1)

    def step(counter: Value, h: Value, c: Value) -> list[Value]:
        time = count - 1 - counter if is_reverse else counter
        new_h, new_c = cell(b.gather(inputs, time), h, c)
        if limits is None:
            return [b.constant(True), new_h, new_c, new_h]
        is_live = time < limits
        return [b.constant(True), b.where(is_live, new_h, h), b.where(is_live, new_c, c), b.where(is_live, new_h, 0.0)]

    h, c, y = b.loop(count, b.constant(True), [h, c], step)
    if limits is not None:
        h, c = (b.where(limits > 0, state, 0.0) for state in (h, c))
    return b.gather(y, count - 1 - b.arange(count)) if is_reverse else y, h, c
