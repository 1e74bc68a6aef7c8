"""The input of an attention's Softmax, spelt so that 16 bits hold it, and so that no row is wholly masked.

A mask's size is kept apart from the scores, in float32, and each row is taken relative to its own peak. Where the
original's mask swallows the scores of a whole row, they are set to 0, which gives the mean of the values as before.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trtmend.analysis.attention import Step
from trtmend.analysis.masks import ABSORBING_LEVEL, MASK_LEVEL, levels_of, may_hide, only_level
from trtmend.analysis.traits import BROADCASTING, ELEMENTWISE
from trtmend.model import dims, types
from trtmend.model.graph import Tensor
from trtmend.model.marks import MASK
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined

_LOWEST = float(np.finfo(np.float32).min)
_MAX_DEPTH = 12


@dataclass
class Logits:
    """scores + mask"""

    b: Builder
    scores: Value
    mask: Value | None = None

    def follow(self, step: Step) -> None:
        op = step.node.op
        if op in ("Mul", "Div"):
            self._scale(op, self.b.value(step.other))
        elif op in ("Add", "Sub"):
            for term in self._terms(self._bare(step.other, step), _MAX_DEPTH):
                self._add(-term if op == "Sub" else term)
        elif op == "Where":
            self._select(self._bare(step.node.inputs[0], step), step.position == 1, only_level(step.other))
        elif op == "Max":
            floor = only_level(step.other) if len(step.node.inputs) == 2 else None
            if floor is None or floor >= ABSORBING_LEVEL:
                raise Declined("its scores are clamped")
            self.mask = None if self.mask is None else self.b.maximum(self.mask, floor)

    def repeat(self, step: Step) -> None:
        """A step that was in 16 bits already, and keeps its own rounding."""
        if step.node.kind in BROADCASTING:
            operands = [self.scores if x is step.source else self.b.value(x) for x in step.node.inputs]
            self.scores = self.b.op(step.node.op, *operands)

    def _scale(self, op: str, factor: Value) -> None:
        self.scores = self.b.op(op, self.scores, factor.cast(self.scores.dtype))
        if self.mask is not None:
            self.mask = self.b.op(op, self.mask, factor.cast(types.FLOAT))

    def _add(self, term: Value) -> None:
        if only_level(term.tensor) == 0 and term.rank == 0:
            return
        if may_hide(term.tensor):
            self.mask = term.cast(types.FLOAT) if self.mask is None else self.mask + term.cast(types.FLOAT)
        else:
            self.scores = self.scores + term.cast(self.scores.dtype)

    def _select(self, condition: Value, keeps_where_true: bool, fill: float | None) -> None:
        if fill is None:
            raise Declined("what it puts in the place of masked scores varies")
        if condition.rank == 0 and condition.constant is not None and condition.constant == keeps_where_true:
            return

        def selected(x: Value, other: float) -> Value:
            return self.b.where(condition, x, other) if keeps_where_true else self.b.where(condition, other, x)

        self.mask = selected(self.b.constant(0.0) if self.mask is None else self.mask, fill)
        if fill >= ABSORBING_LEVEL:
            self.scores = selected(self.scores, 0)

    def _terms(self, x: Value, depth: int) -> Iterator[Value]:
        """Parts a learnt bias from the mask that is merged into it."""
        b, node = self.b, x.tensor.producer
        if node and depth and node.kind == "Add" and may_hide(x.tensor):
            for operand in node.inputs:
                yield from self._terms(b.value(operand), depth - 1)
        elif node and node.kind == "Where" and _hides_from_a_bias(*node.inputs[1:]):
            yield b.value(node.inputs[1])
            yield b.where(b.value(node.inputs[0]), 0, b.value(node.inputs[2]))
        else:
            yield x

    def _bare(self, operand: Tensor, step: Step) -> Value:
        """Without what only broadcasts it, where the scores have its sizes anyway."""
        scores, own = step.source.shape or (), operand.shape
        is_covered = own is not None and len(own) <= len(scores)
        pairs = zip((own or ())[::-1], scores[::-1], strict=False)
        if not is_covered or any(
            dims.broadcast(size, length) != length or length == 1 != size for size, length in pairs
        ):
            return self.b.value(operand)
        return _unbroadcast(self.b, operand)

    def finished(self) -> tuple[Value, Value | None]:
        """The logits, and the peak of each row of the mask."""
        b, scores = self.b, self.scores
        if self.mask is None:
            return scores, None
        mask = self.mask if self.mask.rank else b.unsqueeze(self.mask, 0)
        levels = levels_of(mask.tensor)
        peak = _wide(b.along("ReduceMax", mask, [-1]))
        is_hidden = _wide(mask < _wide(peak + MASK_LEVEL))
        if may_reach(peak, mask, ABSORBING_LEVEL):
            scores = b.where(_wide(peak < ABSORBING_LEVEL), 0, scores)
        if levels is None or any(low >= high + MASK_LEVEL for low, high in itertools.pairwise(sorted(levels))):
            shifted = _wide(mask - _wide(b.maximum(peak, _LOWEST)))
            scores = scores + _wide(b.where(shifted < MASK_LEVEL, MASK_LEVEL, shifted)).cast(scores.dtype)
        return b.where(is_hidden, -math.inf, scores), peak


def may_reach(peak: Value, mask: Value, level: float) -> bool:
    """Whether a whole row of the mask may be at or below the level."""
    levels = levels_of(peak.tensor) or levels_of(mask.tensor)
    return levels is None or min(levels) <= level


def _wide(x: Value) -> Value:
    if x.tensor.producer:
        x.tensor.producer.mark(MASK)
    return x


def _hides_from_a_bias(bias: Tensor, fill: Tensor) -> bool:
    return (only_level(fill) or 0) < ABSORBING_LEVEL and not may_hide(bias) and levels_of(bias) is None


def _unbroadcast(b: Builder, tensor: Tensor) -> Value:
    @functools.cache
    def bare(x: Tensor, depth: int) -> Tensor:
        node = x.producer
        if (level := only_level(x)) is not None and abs(level) != math.inf and x.dtype not in types.INTEGERS:
            return b.constant(level, x.dtype).tensor
        if node is None or not depth or x.is_constant or node.kind not in ELEMENTWISE | {"Expand"}:
            return x
        if node.op in ("Expand", "Identity"):
            return bare(node.inputs[0], depth - 1)
        operands = [bare(operand, depth - 1) for operand in node.inputs]
        if node.op == "And" and len(rest := [each for each in operands if only_level(each) != 1]) == 1:
            return rest[0]
        is_same = all(new is old for new, old in zip(operands, node.inputs, strict=True))
        return x if is_same else b.op(node.op, *map(b.value, operands), **node.attrs).tensor

    return b.value(bare(tensor, _MAX_DEPTH))
