"""RNN, GRU and LSTM in the forms that the parser's own loop does not compute."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from trtmend.legality.misread import recurrent
from trtmend.legality.misread.recurrent import LENGTHS, RECURRENT, STATES
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule

Activation = Callable[[Value], Value]
Step = Callable[..., list[Value]]
_DEFAULT_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
# Each activation, and ONNX Runtime's defaults for the factors that it takes from the node's lists.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], dict[str, float]]] = {
    "relu": (lambda x: x.b.op("Relu", x), {}),
    "tanh": (lambda x: x.b.op("Tanh", x), {}),
    "sigmoid": (lambda x: x.b.op("Sigmoid", x), {}),
    "softsign": (lambda x: x.b.op("Softsign", x), {}),
    "softplus": (lambda x: x.b.op("Softplus", x), {}),
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 0.0, "beta": 0.0}),
    "scaledtanh": (lambda x, alpha, beta: x.b.op("Tanh", x * beta) * alpha, {"alpha": 0.0, "beta": 0.0}),
    "leakyrelu": (lambda x, alpha: x.b.op("LeakyRelu", x, alpha=alpha), {"alpha": 0.01}),
    "thresholdedrelu": (lambda x, alpha: x.b.op("ThresholdedRelu", x, alpha=alpha), {"alpha": 0.0}),
    "hardsigmoid": (lambda x, **factors: x.b.op("HardSigmoid", x, **factors), {"alpha": 0.2, "beta": 0.5}),
    "elu": (lambda x, alpha: x.b.op("Elu", x, alpha=alpha), {"alpha": 1.0}),
}


@rule(*RECURRENT, fixes=[recurrent.BATCH_FIRST], action="transposed to time first and back")
def put_time_first(site: Site) -> Outcome:
    """rnn<layout=1>(x, states) = rnn(xᵀ, statesᵀ)ᵀ, where ᵀ swaps the batch axis with the first"""
    b, inputs = site.b, site.inputs
    for position in (0, *STATES):
        if site.node.input(position):
            inputs[position] = b.transpose(inputs[position], [1, 0, 2])
    results = b.like(site.node, inputs, layout=None)
    orders = ([2, 0, 1, 3], [1, 0, 2], [1, 0, 2])
    return [b.transpose(y, order) if y.tensor.name else y for y, order in zip(results, orders, strict=False)]


@rule(*RECURRENT, fixes=[recurrent.EMPTY_SEQUENCE], action="given a zero state for each empty sequence")
def clear_states_of_empty_sequences(site: Site) -> Outcome:
    """rnn(x, lengths, state) = rnn(x, lengths, where(lengths > 0, state, 0))"""
    b, inputs = site.b, site.inputs
    is_read = b.unsqueeze(inputs[LENGTHS] > 0, 1)
    for position in STATES:
        if site.node.input(position):
            inputs[position] = b.where(is_read, inputs[position], 0)
    results = b.like(site.node, inputs)
    next(y.tensor.producer for y in results if y.tensor.producer).mark(recurrent.CLEARED)
    return results


@rule(*RECURRENT, fixes=[recurrent.OTHER_CELL], action="spelt out as a Loop")
def recur_in_a_loop(site: Site) -> Outcome:
    """rnn(x) = for each direction, a Loop of the standard's equations over the steps of x"""
    b, node = site.b, site.node
    given = [x if x.tensor.name else None for x in site.inputs] + [None] * (8 - len(node.inputs))
    direction = node.attrs.get("direction", "forward")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    activations = _activations(node.attrs, _DEFAULT_ACTIVATIONS[node.op] * len(backwards))
    count = len(_DEFAULT_ACTIVATIONS[node.op])
    passes = []
    for index, is_backward in enumerate(backwards):
        _, w, r, bias, _, *states, peepholes = (
            None if x is None or position in (0, LENGTHS) else b.gather(x, index) for position, x in enumerate(given)
        )
        if w is None or r is None:
            raise Declined("it lacks its weights")
        cell = _Cell(b, node.attrs, activations[index * count :], w, r, bias, peepholes)
        step: Step = cell.with_memory if node.op == "LSTM" else cell.gated if node.op == "GRU" else cell.plain
        states = states if node.op == "LSTM" else states[:1]
        passes.append(_run(cell, step, site.inputs[0], given[LENGTHS], states, is_backward))
    steps, *last = zip(*passes, strict=True)
    return [b.stack(steps, 1), *map(b.stack, last)][: len(node.outputs)]


def _activations(attrs: dict[str, Any], defaults: list[str]) -> list[Activation]:
    names = [name.decode(errors="replace").lower() for name in attrs.get("activations", ())] or defaults
    if len(names) < len(defaults) or not _ACTIVATIONS.keys() >= set(names):
        raise Declined("its activations are not the standard's")
    unused = {factor: iter(attrs.get(f"activation_{factor}", ())) for factor in ("alpha", "beta")}

    def bound(function: Callable[..., Value], fallbacks: dict[str, float]) -> Activation:
        factors = {factor: next(unused[factor], fallback) for factor, fallback in fallbacks.items()}
        return lambda x: function(x, **factors)

    return [bound(*_ACTIVATIONS[name]) for name in names]


@dataclass
class _Cell:
    """One direction. A step takes x·Wᵀ + Wb and the states, and gives the next states."""

    b: Builder
    attrs: dict[str, Any]
    activations: list[Activation]
    w: Value
    r: Value
    bias: Value | None
    peepholes: Value | None

    @property
    def width(self) -> Value:
        return self.b.dim(self.r, 1)

    def from_input(self, x: Value) -> Value:
        return self._biased(x @ self.b.transpose(self.w, [1, 0]), 0)

    def plain(self, x: Value, h: Value) -> list[Value]:
        return [self._activated(0, x + self._from_state(h))]

    def gated(self, x: Value, h: Value) -> list[Value]:
        recurring = self._from_state(h)
        update, reset = (self._activated(0, self._gate(x + recurring, index)) for index in (0, 1))
        if self.attrs.get("linear_before_reset"):
            kept = reset * self._gate(recurring, 2)
        else:
            kept = self._gate(self._from_state(reset * h), 2)
        return [(1.0 - update) * self._activated(1, self._gate(x, 2) + kept) + update * h]

    def with_memory(self, x: Value, h: Value, c: Value) -> list[Value]:
        gates = x + self._from_state(h)

        def peeping(index: int, memory: Value) -> Value:
            gate = self._gate(gates, index)
            return self._activated(
                0, gate if self.peepholes is None else gate + self._gate(self.peepholes, index) * memory
            )

        enter = peeping(0, c)
        keep = 1.0 - enter if self.attrs.get("input_forget") else peeping(2, c)
        c = keep * c + enter * self._activated(1, self._gate(gates, 3))
        return [peeping(1, c) * self.activations[2](c), c]

    def _from_state(self, h: Value) -> Value:
        return self._biased(h @ self.b.transpose(self.r, [1, 0]), 1)

    def _biased(self, y: Value, half: int) -> Value:
        size = self.b.dim(self.r, 0)
        return y if self.bias is None else y + self.b.slice(self.bias, size * half, size * (half + 1))

    def _gate(self, gates: Value, index: int) -> Value:
        return self.b.slice(gates, self.width * index, self.width * (index + 1), -1)

    def _activated(self, index: int, x: Value) -> Value:
        limit = self.attrs.get("clip")
        return self.activations[index](x if limit is None else self.b.clip(x, -limit, limit))


def _run(
    cell: _Cell,
    step: Step,
    x: Value,
    lengths: Value | None,
    starts: Sequence[Value | None],
    is_backward: bool,
) -> list[Value]:
    """The hidden state of every step, then the last states. Past a sequence's length the former is 0."""
    b = cell.b
    count, zeros = b.dim(x, 0), b.full([b.dim(x, 1), cell.width], 0, x.dtype)
    ends = None if lengths is None else b.unsqueeze(lengths.cast(types.INT64), 1)
    inputs = cell.from_input(x)

    def body(trip: Value, *states: Value) -> list[Value]:
        time = count - 1 - trip if is_backward else trip
        new = step(b.gather(inputs, time), *states)
        if ends is None:
            return [b.constant(True), *new, new[0]]
        is_live = time < ends
        carried = [b.where(is_live, after, before) for after, before in zip(new, states, strict=True)]
        return [b.constant(True), *carried, b.where(is_live, new[0], 0)]

    *last, steps = b.loop(count, b.constant(True), [zeros if start is None else start for start in starts], body)
    if is_backward:
        steps = b.gather(steps, count - 1 - b.arange(count))
    return [steps, *(state if ends is None else b.where(ends > 0, state, 0) for state in last)]
