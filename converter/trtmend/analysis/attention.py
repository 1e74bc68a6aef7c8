"""Finds attention by what it computes: a product of queries and keys, a Softmax, and a product with values."""

from __future__ import annotations

import string
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trtmend.analysis.masks import only_level
from trtmend.model import types
from trtmend.model.graph import Node, Tensor

CONTRACTIONS = ("MatMul", "Einsum")
_PASSING = ("Cast", "Identity", "Dropout", "Reshape")
_MAX_STEPS = 12


class Step(NamedTuple):
    node: Node
    position: int  # of the operand that is the scores, or the weights

    @property
    def source(self) -> Tensor:
        return self.node.inputs[self.position]

    @property
    def other(self) -> Tensor:
        """The factor, the addend, or what a Where puts in the scores' place."""
        return self.node.inputs[3 - self.position if self.node.op == "Where" else 1 - self.position]

    @property
    def is_guard(self) -> bool:
        """Whether it is Where(IsNaN(weights), 0, weights)."""
        test = self.node.inputs[0].producer if self.node.op == "Where" and self.position == 2 else None
        return bool(test and test.kind == "IsNaN" and test.inputs[0] is self.source and only_level(self.other) == 0)


class Operand(NamedTuple):
    tensor: Tensor
    order: Sequence[int]  # the transposition between it and its form in a MatMul

    def size(self, axis: int) -> object:
        return (self.tensor.shape or ())[self.order[axis]]


@dataclass(frozen=True)
class Attention:
    """result = Transpose(after(Softmax(before(query · key))) · value, result_order)"""

    query: Operand
    key: Operand  # with the features before the keys
    value: Operand
    result_order: Sequence[int]
    scoring: Node
    before: Sequence[Step]
    softmax: Node
    after: Sequence[Step]
    weighing: Sequence[Node]  # the second product, after the Transpose of the weights if there is one

    @property
    def scores(self) -> Tensor:
        return self.scoring.outputs[0]

    @property
    def is_guarded(self) -> bool:
        return any(step.is_guard for step in self.after)

    @property
    def nodes(self) -> list[Node]:
        tests = [test for step in self.after if step.is_guard and (test := step.node.inputs[0].producer)]
        return [
            self.scoring,
            *(step.node for step in (*self.before, *self.after)),
            self.softmax,
            *tests,
            *self.weighing,
        ]

    @property
    def is_read_outside(self) -> bool:
        nodes = self.nodes
        inner = [node.outputs[0] for node in nodes[:-1]]
        return any(x.exits or any(r not in nodes and r.kind != "Shape" for r in x.consumers) for x in inner)


def attentions_in(nodes: Iterable[Node]) -> Iterator[Attention]:
    return filter(None, (attention_ending_at(node) for node in nodes if node.kind in CONTRACTIONS))


def attention_ending_at(product: Node) -> Attention | None:
    if not _is_product(product):
        return None
    for position, weights in enumerate(product.inputs):
        turn = weights.producer if product.op == "MatMul" and position else None
        if product.op == "MatMul" and position:  # valueᵀ · weightsᵀ
            if turn is None or turn.kind != "Transpose" or turn.attrs.get("perm") != _turned(weights.rank or 0):
                continue
            weights = turn.inputs[0]
        if found := _with_weights(product, position, weights, [turn] if turn else []):
            return found
    return None


def _with_weights(product: Node, position: int, weights: Tensor, turn: list[Node]) -> Attention | None:
    after = _path(weights, ("Softmax",), (*_PASSING, "Where", "Mul"), _MAX_STEPS)
    softmax = (after[0].source if after else weights).producer
    if after is None or softmax is None or not _is_along_last_axis(softmax):
        return None
    logits = softmax.inputs[0]
    before = _path(logits, CONTRACTIONS, (*_PASSING, "Add", "Sub", "Mul", "Div", "Where", "Max", "Tanh"), _MAX_STEPS)
    scoring = (before[0].source if before else logits).producer
    if before is None or scoring is None or not _is_product(scoring):
        return None
    first, second = _scoring_operands(scoring), _weighing_operands(product, position)
    if first is None or second is None or any(step.source.rank is None for step in (*before, *after)):
        return None
    return Attention(*first, *second, scoring, before, softmax, after, [*turn, product])


def _path(tensor: Tensor, ends: Sequence[str], through: Sequence[str], most: int) -> list[Step] | None:
    """The steps by which it comes from one of these operators, in their order."""
    node = tensor.producer
    if node is None or node.kind in ends:
        return None if node is None else []
    if node.kind not in through or not most or (node.op == "Dropout" and node.input(2)):
        return None
    for position in {"Where": (1, 2), "Add": (0, 1), "Mul": (0, 1)}.get(node.op, (0,)):
        if (earlier := _path(node.inputs[position], ends, through, most - 1)) is not None:
            return [*earlier, Step(node, position)]
    return None


def _is_product(node: Node) -> bool:
    return len(node.inputs) == 2 and all(x.dtype in types.FLOATS and (x.rank or 0) >= 2 for x in node.inputs)


def _is_along_last_axis(softmax: Node) -> bool:
    rank = softmax.inputs[0].rank
    return bool(rank) and softmax.attrs.get("axis", -1 if softmax.opset >= 13 else 1) in (-1, (rank or 0) - 1)


def _as_it_is(tensor: Tensor) -> Operand:
    return Operand(tensor, range(tensor.rank or 0))


def _turned(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def _scoring_operands(product: Node) -> tuple[Operand, Operand] | None:
    if product.op == "MatMul":
        return _as_it_is(product.inputs[0]), _as_it_is(product.inputs[1])
    *labels, scores = _labels(product)
    features = "".join(set(labels[0]) - set(scores))
    for position in (0, 1) if len(features) == 1 else ():
        query = _ordered(product.inputs[position], labels[position], scores[:-1] + features)
        key = _ordered(product.inputs[1 - position], labels[1 - position], scores[:-2] + features + scores[-1:])
        if query and key:
            return query, key
    return None


def _weighing_operands(product: Node, position: int) -> tuple[Operand, Sequence[int]] | None:
    """The values, and the order of the result's axes."""
    values, rank = product.inputs[1 - position], product.outputs[0].rank or 0
    if product.op == "MatMul":
        return (
            (Operand(values, _turned(values.rank or 0)), _turned(rank))
            if position
            else (_as_it_is(values), range(rank))
        )
    labels = _labels(product)
    weights, result = labels[position], labels[2]
    features = "".join(set(result) - set(weights))
    value, made = (
        _ordered(values, labels[1 - position], weights[:-2] + weights[-1:] + features),
        weights[:-1] + features,
    )
    is_plain = len(features) == 1 and sorted(made) == sorted(result) and len(set(weights)) == len(weights)
    return (value, [made.index(label) for label in result]) if value and is_plain else None


def _labels(einsum: Node) -> list[str]:
    """Of both operands and the result. Empty ones fit nothing."""
    operands, _, result = einsum.attrs["equation"].replace(" ", "").partition("->")
    unused = "".join(letter for letter in string.ascii_letters if letter not in operands)
    spelt = []
    for text, tensor in zip([*operands.split(","), result], [*einsum.inputs, einsum.outputs[0]], strict=False):
        count = (tensor.rank or 0) - len(text.replace("...", ""))
        spelt.append(text.replace("...", unused[len(unused) - count :]))
    return spelt if len(spelt) == 3 else ["", "", ""]


def _ordered(tensor: Tensor, labels: str, wanted: str) -> Operand | None:
    fits = sorted(labels) == sorted(set(wanted)) and len(wanted) == len(labels) == tensor.rank
    return Operand(tensor, [labels.index(label) for label in wanted]) if fits else None
