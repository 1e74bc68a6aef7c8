"""Copies of the original that round differently, to show how far rounding alone can move its outputs."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from onnx import helper

from trtmend.analysis.traits import Trait, has, operator_of
from trtmend.model import types
from trtmend.model.files import Model, Scratch
from trtmend.model.graph import Node, Tensor
from trtmend.model.types import Feed
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import NeedsOpset
from trtmend.rules.resize.samples import saturated
from trtmend.verify.lineage import (
    EPSILONS,
    FLOAT_EPSILON,
    Lineage,
    Passed,
    decides,
    interpolates_integers,
    lineages,
    quantises,
    rounds,
)
from trtmend.verify.runners import CannotLoad, RunFailed, Runner
from trtmend.verify.subject import Subject

# The most that a result is moved, in epsilons: several times what one rounding or a long sum loses, so that a few
# runs cross each tie that another implementation may cross.
FLOAT_STEPS, LOW_PRECISION_STEPS, SUM_STEPS, SCALE_STEPS = 4, 2, 16, 64
COORDINATE_STEPS, TERM_STEPS = 4, 0.125  # for each pixel of an image's side, and each term of a running sum
MAX_PAIRS = 8
_DIRECTION, _LEAN = "trtmend/direction", "trtmend/lean"
_KNOBS = (_DIRECTION, _LEAN)


class Shaker:
    """`float_type` is that in which the candidate computes what the original computes in float32."""

    def __init__(self, subject: Subject, float_type: int, scratch: Scratch) -> None:
        self._subject, self._float_type, self._scratch = subject, float_type, scratch

    def pair(self, feed: Feed, count: int, seconds: float) -> Iterator[Feed]:
        """The outputs of two more runs after `count` pairs. The second makes each move of the first the other way."""
        for runner, direction in zip(self._runners, (1, -1), strict=False):
            knobs = {_DIRECTION: np.array(direction), _LEAN: np.array(0 if count else 2)}
            with contextlib.suppress(RunFailed):
                yield runner.run(self._nudged(feed, count, direction) | knobs, seconds)

    @functools.cached_property
    def _runners(self) -> list[Runner]:
        try:
            model = _Shaken(self._subject.copy(), EPSILONS[self._float_type]).model()
            # Two sessions with the same seeds draw the same numbers, run after run.
            return [Runner(model, self._scratch, trusted=self._subject.suits_onnxruntime) for _ in range(2)]
        except (CannotLoad, NeedsOpset):
            return []

    def _nudged(self, feed: Feed, seed: int, direction: int) -> Feed:
        """A lower precision rounds the inputs too, where it cannot hold them."""
        rng, most = np.random.default_rng(seed), direction * LOW_PRECISION_STEPS * EPSILONS[self._float_type]

        def nudged(array: np.ndarray) -> np.ndarray:
            is_held = array.astype(types.to_numpy(self._float_type)).astype(array.dtype) == array
            return np.where(is_held, array, array * (1 + most * rng.uniform(-1, 1, array.shape)))

        is_lower = self._float_type != types.FLOAT
        return {name: nudged(array) if is_lower and array.dtype.kind == "f" else array for name, array in feed.items()}


class _Shaken:
    def __init__(self, probe: Subject, epsilon: float) -> None:
        self._probe, self._epsilon, self._seeds = probe, epsilon, itertools.count(1)
        self._lineages = lineages(probe.graph, ())
        self._direction, self._lean = knobs = [Tensor(name, types.FLOAT, ()) for name in _KNOBS]
        for knob in knobs:
            knob.declared = helper.make_tensor_value_info(knob.name, types.FLOAT, [])
        probe.graph.inputs += knobs

    def model(self) -> Model:
        self._probe.rewire(self._change)
        return self._probe.model

    def _change(self, b: Builder, node: Node) -> Sequence[Value] | None:
        # What follows from sizes and constants alone is the same in every implementation, or else is a fault.
        if not any(Passed.VALUES in self._lineages.get(tensor, Lineage()) for tensor in node.outputs):
            return None
        decides_on_double = decides(node) and any(tensor.dtype == types.DOUBLE for tensor in node.inputs)
        if not (rounds(node) or quantises(node) or interpolates_integers(node) or decides_on_double):
            return None
        inputs = [b.value(tensor) for tensor in node.inputs]
        if decides_on_double:  # TensorRT decides on float32, which has ties where double has none
            inputs = [self._moved(x, FLOAT_STEPS * FLOAT_EPSILON) if x.dtype == types.DOUBLE else x for x in inputs]
        if quantises(node):  # it rounds inside, so its data and scales are moved instead
            inputs = [self._before_quantiser(x) if _can_move(node, x) else x for x in inputs]
        results = b.like(node, inputs)
        for result, old in zip(results, node.outputs, strict=True):
            result.tensor.take_facts(old)
        if interpolates_integers(node):
            return [self._dithered(results[0])]
        return [self._rounded(node, inputs, y) if _can_move(node, y) and rounds(node) else y for y in results]

    def _draw(self, like: Value, most: float) -> Value:
        seed = float(next(self._seeds) * 7919 % (1 << 24))
        return like.b.op("RandomUniformLike", like, low=-most, high=most, seed=seed)

    def _noise(self, like: Value, most: float) -> Value:
        return self._draw(like, most) * like.b.value(self._direction)

    def _moved(self, x: Value, share: float) -> Value:
        wide = x.cast(types.FLOAT)
        return (wide * (self._noise(wide, share) + 1.0)).cast(x.dtype)

    def _before_quantiser(self, x: Value) -> Value:
        """A form without a zero point rounds by a share of the whole range, and not of each value."""
        if x.constant is not None or x.tensor.rank == 0:
            return self._moved(x, SCALE_STEPS * FLOAT_EPSILON)
        wide = x.cast(types.FLOAT)
        largest = x.b.op("ReduceMax", abs(wide), keepdims=0)
        return (wide + self._noise(wide, SUM_STEPS * FLOAT_EPSILON) * largest).cast(x.dtype)

    def _rounded(self, node: Node, inputs: list[Value], y: Value) -> Value:
        b, epsilon = y.b, max(self._epsilon, EPSILONS[y.dtype])
        is_low = epsilon > FLOAT_EPSILON
        share = (LOW_PRECISION_STEPS if is_low else FLOAT_STEPS) * epsilon
        if has(node, Trait.BROADCASTS) or node.op in ("Cast", "DequantizeLinear", "Sqrt", "Reciprocal", "Exp"):
            return self._moved(y, share)
        if node.op == "Softmax":
            return self._moved(y, max(share, SUM_STEPS * FLOAT_EPSILON))
        wide = self._moved(y.cast(types.FLOAT), share)
        if has(node, Trait.UNARY):  # approximations of curves are right to a share of 1, not of their result
            return (wide + self._noise(wide, FLOAT_STEPS * FLOAT_EPSILON)).cast(y.dtype)
        # A sum loses a share of its terms, for which the typical result stands.
        typical = b.op("ReduceMean", abs(wide), keepdims=0)
        noise = self._noise(wide, share if is_low else SUM_STEPS * epsilon)
        adds_in_turn = node.kind == "CumSum" or has(node, Trait.REDUCES, Trait.POOLS)
        if (operator_of(node).coordinates or adds_in_turn) and inputs[0].tensor.rank:
            length = b.op("ReduceMax", b.op("Shape", inputs[0]).cast(types.FLOAT), keepdims=0)
            noise = (
                noise + self._noise(wide, (TERM_STEPS if adds_in_turn else COORDINATE_STEPS) * FLOAT_EPSILON) * length
            )
        return (wide + noise * typical).cast(y.dtype)

    def _dithered(self, pixels: Value) -> Value:
        """Each moves by one: all the same way while the model leans, and else at random."""
        b, level = pixels.b, pixels.cast(types.FLOAT)
        sign = b.op("Sign", self._draw(level, 1.0) + b.value(self._lean)) * b.value(self._direction)
        step = b.floor(abs(level) * 2.0**-21 + 1)  # float32 holds 24 bits of a large one
        return saturated(level + sign * step, pixels.dtype).cast(pixels.dtype)


def _can_move(node: Node, x: Value) -> bool:
    """Plain arithmetic on doubles stays as it is, so that what float32 loses of a large value is never excused."""
    is_plain = node.kind == "Cast" or has(node, Trait.BROADCASTS, Trait.REDUCES, Trait.WRAPS)
    return bool(x.tensor.name) and x.dtype in types.FLOATS and not (x.dtype == types.DOUBLE and is_plain)


def without_doubles(subject: Subject) -> Model:
    """The model with every double rounded to float32 wherever it is read or made."""

    def rounded(x: Value) -> Value:
        return x.cast(types.FLOAT).cast(types.DOUBLE) if x.dtype == types.DOUBLE and x.tensor.name else x

    def change(b: Builder, node: Node) -> list[Value] | None:
        if not any(tensor.dtype == types.DOUBLE for tensor in (*node.inputs, *node.outputs)):
            return None
        return [rounded(y) for y in b.like(node, [rounded(b.value(tensor)) for tensor in node.inputs])]

    probe = subject.copy()
    probe.rewire(change)
    return probe.model
