"""A copy of the original that rounds differently in each run, to show how far rounding alone can move it.

Each result is moved by a multiple of what it would lose with fewer bits. So equal values move alike, and a value that
needs few bits, which no rounding has touched, stays. 16-bit floats are computed in float32, and shaken as coarsely.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper

from trtmend.analysis.infer import Inference
from trtmend.analysis.traits import Trait, has, operator_of
from trtmend.model import types
from trtmend.model.graph import Graph, Node, Origin, Tensor
from trtmend.model.scratch import Scratch
from trtmend.model.storage import Stored
from trtmend.model.types import Feed
from trtmend.rewriting.builder import Builder, Value
from trtmend.rules.precision.simulation import widen
from trtmend.rules.resize.samples import saturated
from trtmend.verify.running.runner import Runner
from trtmend.verify.subject import Subject
from trtmend.verify.verdict.anchors import Anchor
from trtmend.verify.verdict.lineage import (
    EPSILONS,
    FLOAT_EPSILON,
    Lineage,
    Passed,
    interpolates_integers,
    lineages,
    quantises,
    rounds,
)

# In float32 epsilons: several times what is lost, so that a few runs cross each tie that another implementation may.
ONE_STEP, SUM_STEPS = 8, 32
PIXEL_STEPS, TERM_STEPS = 4, 0.125  # more, for each pixel of an image's side and each term of a running sum
PEAK_STEPS = 2  # of the loudest bin: the fewest that move it, and a float32 FFT loses about one in the other bins
_LARGEST = 1e30  # leaves room for splitting
_KNOBS = 7  # a prime, so that repeated blocks do not move alike
_ORIGIN = Origin("trtmend/shake", "", "")


class Shaker:
    """Raises CannotLoad or NeedsOpset."""

    def __init__(self, subject: Subject, anchors: Sequence[Anchor], is_lowered: bool, scratch: Scratch) -> None:
        self._names = [anchor.tensor.name for anchor in anchors]
        probe = subject.copy()
        _Shaking(probe, set(self._names), is_lowered).apply()
        self._runner = Runner(probe.model, scratch, trusted=subject.suits_onnxruntime)

    def run(self, feed: Feed, epsilon: float, number: int, given: Feed) -> Feed:
        """Run 0 is not shaken. float32 is rounded by `epsilon`. Raises RunFailed.

        The run goes on from the `given` values of anchors, and its own values of those are among the results.
        """
        rng = np.random.default_rng([number + 1 >> 1])  # each second run moves the other way
        knobs = {
            **{f"gain{n}": bool(number) * (-1) ** number * rng.choice([-1, 1]) for n in range(_KNOBS)},
            **{f"level{n}": rng.uniform(0.5, 1.5) for n in range(_KNOBS)},
            "lean": (-1) ** number * rng.choice([0, 2]),
            "input": _splitter(epsilon, 0),
            **{f"split{steps}": _splitter(epsilon, steps) for steps in (ONE_STEP, SUM_STEPS)},
        }
        inputs = {_inner(name): np.array(value, np.float32) for name, value in knobs.items()}
        inputs |= {_inner(f"given/{name}"): np.ravel(given.get(name, ())) for name in self._names}
        results = self._runner.run(feed | inputs)
        own = {name: results.pop(_inner(f"own/{name}")) for name in self._names}
        return results | {name: own[name] for name in given if own[name].size}


def _inner(name: str) -> str:
    return f"{_ORIGIN.name}/{name}"


def _splitter(epsilon: float, steps: float) -> float:
    """The factor with which Veltkamp's splitting rounds a float32 to that precision."""
    return max(steps, epsilon / FLOAT_EPSILON) + 1


class _Shaking:
    def __init__(self, probe: Subject, anchors: set[str], is_lowered: bool) -> None:
        self._probe, self._anchors, self._graph = probe, anchors, probe.graph
        self._is_lowered, found = is_lowered, lineages(probe.graph, ())
        # What follows from sizes and constants alone is the same in every implementation, unless it is 16-bit.
        self._epsilons = {
            node: epsilon
            for node in probe.graph.walk()
            for epsilon in [max(EPSILONS.get(tensor.dtype, 0) for tensor in node.outputs)]
            if epsilon > FLOAT_EPSILON or any(Passed.VALUES in found.get(t, Lineage()) for t in node.outputs)
        }
        self._ranked = {
            tensor.name
            for node in probe.graph.walk()
            for tensor in (node.inputs if has(node, Trait.RANKS) else ())
            if Passed.ROUNDING in found.get(tensor, Lineage()) and tensor.dtype in types.FLOATS
        }
        self._made: dict[Any, Tensor] = {}
        self._turns = itertools.count()
        self._nodes: list[Node] = []

    def apply(self) -> None:
        inputs = list(self._graph.inputs)
        widen(self._probe)
        for graph in [self._graph, *(body for node in self._graph.walk() for body in node.bodies.values())]:
            self._nodes, old = [], graph.nodes
            for tensor in inputs if graph is self._graph else ():
                if tensor.dtype in (types.FLOAT, types.DOUBLE) and tensor.default is None:
                    self._follow(tensor, lambda x: self._moved(x, self._knob("input")))
                self._expose(tensor, graph)
            for node in old:
                self._shake(node)
                for tensor in list(node.outputs):
                    self._expose(tensor, graph)
            graph.nodes = self._nodes

    def _shake(self, node: Node) -> None:
        is_shaken = node in self._epsilons
        for position, x in enumerate(node.inputs if is_shaken else ()):
            if x.name and x.dtype == types.FLOAT and (moved := self._operand(node, position)) is not x:
                node.inputs[position] = moved
        self._nodes.append(node)
        for y in node.outputs if is_shaken else ():
            if interpolates_integers(node):
                self._follow(y, lambda x: self._built(x, self._dithered))
            elif y.name and y.dtype in types.FLOATS and not y.is_sequence and rounds(node):
                self._follow(y, lambda x: self._rounded(node, x))

    def _operand(self, node: Node, position: int) -> Tensor:
        x = node.inputs[position]
        # A rounded weight errs alike at every position, so later sums do not average that out.
        is_weight = x.stored and rounds(node) and position not in operator_of(node).coordinates
        moved = self._moved(x, self._knob("input")) if self._is_lowered and (is_weight or quantises(node)) else x
        if not quantises(node):
            return moved
        if x.is_constant:  # it rounds inside, so its scales and data move in its place
            return self._scaled(moved, 2 * SUM_STEPS)
        # A form without a zero point rounds by a share of the whole range, and not of each value.
        return self._moved(moved, self._exact_split(SUM_STEPS), self._op("ReduceMax", self._size(x), keepdims=0))

    def _expose(self, tensor: Tensor, graph: Graph) -> None:
        """Breaks its ties if it is ranked, and lets a candidate's values take its place if it is an anchor."""
        name, last = tensor.name, self._made.get(tensor, tensor)
        if name in self._ranked and last.dtype == types.FLOAT:
            last = self._follow(last, lambda x: self._scaled(x, ONE_STEP, self._op("RandomUniformLike", x, seed=1.0)))
        if name in self._anchors and graph is self._graph:
            self._anchors.remove(name)
            self._follow(last, lambda x: self._built(x, lambda own: self._anchored(name, own)))

    def _follow(self, tensor: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
        """Its readers get what `change` makes of it."""
        for_now = Tensor(_inner("readers"))
        tensor.replace_with(for_now)
        self._made[tensor] = changed = change(tensor)
        changed.dtype, changed.shape = tensor.dtype, tensor.shape
        for_now.replace_with(changed)
        return changed

    def _rounded(self, node: Node, y: Tensor) -> Tensor:
        epsilon = self._epsilons[node]
        is_curve = has(node, Trait.UNARY) and node.op not in ("Cast", "Sqrt", "Reciprocal", "Exp")
        if has(node, Trait.UNARY, Trait.BROADCASTS) or node.op in ("DequantizeLinear", "Softmax"):
            y = self._moved(y, self._split(epsilon, SUM_STEPS if node.op == "Softmax" else ONE_STEP))
            # Approximations of curves are right to a share of 1, not of their result.
            return self._moved(y, self._exact_split(), self._constant(1)) if is_curve else y
        # A sum loses a share of its terms, for which the typical result stands.
        y = self._moved(y, self._split(epsilon, SUM_STEPS), self._typical(y))
        if has(node, Trait.FOURIER):  # an offset or a tone cancels in a quiet bin only after it has been rounded
            return self._moved(y, self._exact_split(PEAK_STEPS), self._op("ReduceMax", self._size(y), keepdims=0))
        adds_in_turn = node.kind == "CumSum" or has(node, Trait.REDUCES, Trait.POOLS)
        if not (operator_of(node).coordinates or adds_in_turn) or not node.inputs[0].rank:
            return y
        x = node.inputs[0]
        length = self._op("ReduceMax", self._op("Cast", self._op("Shape", x), to=types.FLOAT), keepdims=0)
        growth = self._op("Mul", length, self._constant((TERM_STEPS if adds_in_turn else PIXEL_STEPS) / ONE_STEP))
        return self._moved(y, self._exact_split(), self._typical(x if adds_in_turn else y), growth)

    def _typical(self, x: Tensor) -> Tensor:
        mean = self._op("ReduceMean", self._size(x), keepdims=0)
        return self._op("Where", self._op("IsNaN", mean), self._constant(0), mean) if self._probe.opset > 8 else mean

    def _moved(self, y: Tensor, split: Tensor, floor: Tensor | None = None, growth: Tensor | None = None) -> Tensor:
        """By a share of itself, and of `floor`."""
        if y.dtype == types.DOUBLE and floor is None:  # float32 rounds it, however few bits it is left with
            return self._scaled(y, ONE_STEP)
        level = (
            self._bounded(y)
            if floor is None
            else self._op("Add", self._size(y), self._op("Mul", floor, self._next("level")))
        )
        spread = self._op("Mul", level, split)
        lost = self._op("Sub", level, self._op("Sub", spread, self._op("Sub", spread, level)))
        gain = self._op("Mul", self._next("gain"), self._constant(2))
        move = self._op("Mul", lost, gain if growth is None else self._op("Mul", gain, growth))
        return self._op("Add", y, self._cast(move, y.dtype), dtype=y.dtype)

    def _scaled(self, x: Tensor, steps: float, draws: Tensor | None = None) -> Tensor:
        share = self._op("Mul", self._next("gain"), self._constant(steps * FLOAT_EPSILON))
        factor = self._op("Add", share if draws is None else self._op("Mul", draws, share), self._constant(1))
        return self._op("Mul", x, self._cast(factor, x.dtype), dtype=x.dtype)

    def _dithered(self, pixels: Value) -> Value:
        """Each moves by one: all the same way while the model leans, and else at random."""
        b, level = pixels.b, pixels.cast(types.FLOAT)
        draws = b.op("RandomUniformLike", level, low=-1.0, high=1.0, seed=1.0)
        sign = b.op("Sign", draws + b.value(self._knob("lean"))) * abs(b.value(self._next("gain")))
        step = b.floor(
            b.op("ReduceMax", abs(level), keepdims=0) * (ONE_STEP * FLOAT_EPSILON) + 1
        )  # large ones lose bits
        return saturated(level + sign * step, pixels.dtype).cast(pixels.dtype)

    def _anchored(self, name: str, own: Value) -> Value:
        """The given values count only if they are as many."""
        b, dtype = own.b, own.dtype
        given = b.value(self._knob(f"given/{name}", dtype, None))
        fits = b.equal(b.op("Size", given), b.maximum(b.op("Size", own), 1))
        shown = b.choose(fits, lambda: b.op("Identity", own), lambda: b.op("Identity", b.constant([], dtype)))
        self._graph.set_outputs([*self._graph.outputs, shown.tensor])
        self._graph.declared_outputs.append(helper.make_tensor_value_info(_inner(f"own/{name}"), dtype, None))
        return b.choose(fits, lambda: b.op("Reshape", given, b.op("Shape", own)), lambda: b.op("Identity", own))

    def _built(self, x: Tensor, build: Callable[[Value], Value]) -> Tensor:
        b = Builder(Inference(self._probe.opset), _ORIGIN, "probe")
        result = build(b.value(x))
        self._nodes += b.nodes
        return result.tensor

    def _op(self, op: str, *inputs: Tensor, dtype: int = types.FLOAT, **attrs: Any) -> Tensor:
        """A builder would infer each of these thousands of nodes."""
        result = Tensor(_inner(op), dtype)
        self._nodes.append(Node(op, inputs, [result], attrs, _ORIGIN, self._probe.opset))
        return result

    def _cast(self, x: Tensor, dtype: int) -> Tensor:
        return x if x.dtype == dtype else self._op("Cast", x, dtype=dtype, to=dtype)

    def _bounded(self, x: Tensor) -> Tensor:
        wide = self._cast(x, types.FLOAT)
        if self._probe.opset < 11:
            return self._op("Clip", wide, min=-_LARGEST, max=_LARGEST)
        return self._op("Clip", wide, self._constant(-_LARGEST), self._constant(_LARGEST))

    def _size(self, x: Tensor) -> Tensor:
        key = (x, id(self._nodes))
        if key not in self._made:
            self._made[key] = self._op("Abs", self._bounded(x))
        return self._made[key]

    def _split(self, epsilon: float, steps: int) -> Tensor:
        return self._constant(_splitter(epsilon, steps)) if epsilon > FLOAT_EPSILON else self._knob(f"split{steps}")

    def _exact_split(self, steps: int = ONE_STEP) -> Tensor:
        """For what is computed in float32 at any precision."""
        return self._constant(_splitter(FLOAT_EPSILON, steps))

    def _constant(self, value: float) -> Tensor:
        return self._made.setdefault(value, Tensor.holding(_inner("constant"), Stored(np.array(value, np.float32))))

    def _next(self, kind: str) -> Tensor:
        return self._knob(f"{kind}{next(self._turns) % _KNOBS}")

    def _knob(self, name: str, dtype: int = types.FLOAT, *shape: None) -> Tensor:
        if name not in self._made:
            knob = self._made[name] = Tensor(_inner(name), dtype, None if shape else ())
            knob.declared = helper.make_tensor_value_info(knob.name, dtype, shape)
            self._graph.inputs.append(knob)
        return self._made[name]


def without_doubles(subject: Subject) -> Subject:
    """The model with every double rounded to float32 wherever it is read or made."""

    def rounded(x: Value) -> Value:
        return x.cast(types.FLOAT).cast(types.DOUBLE) if x.dtype == types.DOUBLE and x.tensor.name else x

    def change(b: Builder, node: Node) -> list[Value] | None:
        if not any(tensor.dtype == types.DOUBLE for tensor in (*node.inputs, *node.outputs)):
            return None
        return [rounded(y) for y in b.like(node, [rounded(b.value(tensor)) for tensor in node.inputs])]

    probe = subject.copy()
    probe.rewire(change)
    return probe
