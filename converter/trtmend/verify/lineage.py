"""How a tensor is computed, as far as that decides how far two right results may lie apart."""

from __future__ import annotations

import enum
import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from trtmend.analysis.traits import Trait, has
from trtmend.model import dims, types
from trtmend.model.graph import Graph, Node, Tensor

FLOAT_EPSILON = 2.0**-23
# TensorRT computes double in float32.
EPSILONS = {types.DOUBLE: FLOAT_EPSILON, types.FLOAT: FLOAT_EPSILON, types.FLOAT16: 2.0**-10, types.BFLOAT16: 2.0**-7}
_READ_SHAPES = ("Shape", "Size", "EyeLike", "RandomNormalLike", "RandomUniformLike")
# The results that take their values from these operands alone: a cache, and a mask.
_PARTIAL_READS = {"Attention": {1: (1, 4), 2: (2, 5)}, "Dropout": {1: (1, 2)}}
_ASSUMED_TRIPS = 8  # of a loop or a recurrent layer, for the depth


class Passed(enum.Flag):
    """What lies on the way from the inputs."""

    NOTHING = 0
    VALUES = enum.auto()  # the values of an input that is fed, so that it can change
    JUMP = enum.auto()  # a step that the least change of a float can take
    RANKING = enum.auto()
    ORDER = enum.auto()  # of several rows, by their scores
    SELECTION = enum.auto()  # of as many rows as the data say
    QUANTISER = enum.auto()
    PIXELS = enum.auto()  # interpolated integers, which may be off by one
    DOUBLE = enum.auto()


@dataclass(frozen=True)
class Lineage:
    passed: Passed = Passed.NOTHING
    depth: int = 0  # the most roundings on one way
    epsilon: float = FLOAT_EPSILON  # of the coarsest float type
    random: str = ""  # a random operator that it depends on

    def __contains__(self, step: Passed) -> bool:
        return step in self.passed

    def __or__(self, other: Lineage) -> Lineage:
        return Lineage(
            self.passed | other.passed,
            max(self.depth, other.depth),
            max(self.epsilon, other.epsilon),
            self.random or other.random,
        )


def is_random(node: Node) -> bool:
    training = node.input(2) if node.kind == "Dropout" else None
    return has(node, Trait.RANDOM) or (training is not None and (training.constant is None or bool(training.constant)))


def rounds(node: Node) -> bool:
    """Whether two right implementations may give different floats."""
    if node.bodies or not any(tensor.dtype in types.FLOATS for tensor in node.outputs):
        return False
    if node.kind == "Cast":
        return EPSILONS[node.outputs[0].dtype] > EPSILONS.get(node.inputs[0].dtype, FLOAT_EPSILON)
    if node.kind in ("Resize", "Upsample"):
        return node.attrs.get("mode", "nearest") != "nearest"
    return not has(node, Trait.EXACT, Trait.MOVES, Trait.SEQUENCE)


def decides(node: Node) -> bool:
    """Whether the least change of a float operand can change its result by a whole step."""
    gives_integers = any(tensor.dtype in types.INTEGERS | {types.BOOL} for tensor in node.outputs)
    return node.kind not in _READ_SHAPES and (gives_integers or has(node, Trait.JUMPS))


def quantises(node: Node) -> bool:
    return has(node, Trait.QUANTISES) and node.op != "DequantizeLinear"


def interpolates_integers(node: Node) -> bool:
    is_smooth = node.kind in ("Resize", "Upsample") and node.attrs.get("mode", "nearest") != "nearest"
    return is_smooth and node.inputs[0].dtype in types.INTEGERS


def shape_follows_values(tensor: Tensor) -> bool:
    """Also true where that is not known."""
    return tensor.shape is None or any(dims.depends_on(dim, "value", "derived", "data") for dim in tensor.shape)


def lineages(graph: Graph, fixed: Collection[str]) -> dict[Tensor, Lineage]:
    found = {
        tensor: Lineage(Passed.VALUES, epsilon=EPSILONS.get(tensor.dtype, FLOAT_EPSILON))
        for tensor in graph.inputs
        if tensor.default is None and tensor.name not in fixed and 0 not in (tensor.shape or ())
    }
    _follow(graph, found)
    return found


def _joined(tensors: Iterable[Tensor], found: dict[Tensor, Lineage]) -> Lineage:
    return functools.reduce(Lineage.__or__, (found[tensor] for tensor in tensors if tensor in found), Lineage())


def _follow(graph: Graph, found: dict[Tensor, Lineage]) -> None:
    for node in graph.nodes:
        ignores_values = node.kind in _READ_SHAPES and not shape_follows_values(node.inputs[0])
        lineage = before = Lineage() if ignores_values else _joined(node.reads(), found)
        for body in node.bodies.values():
            found |= dict.fromkeys(body.inputs, before)
            _follow(body, found)
            lineage |= _joined(body.outputs, found)
        if is_random(node):
            lineage |= Lineage(random=f"{node.op} '{node.origin.name}'")
        if Passed.VALUES in lineage:
            added = lineage.depth - before.depth + (1 if rounds(node) else 0)
            trips = _ASSUMED_TRIPS if node.kind in ("Loop", "Scan") or has(node, Trait.RECURRENT) else 1
            lineage |= Lineage(_steps(node, found), before.depth + added * trips)
        for tensor in node.outputs:
            found[tensor] = replace(lineage, epsilon=max(lineage.epsilon, EPSILONS.get(tensor.dtype, 0)))
        for result, operands in _PARTIAL_READS.get(node.kind, {}).items():
            if result < len(node.outputs) and not is_random(node):
                found[node.outputs[result]] = _joined(filter(None, map(node.input, operands)), found)


def _steps(node: Node, found: dict[Tensor, Lineage]) -> Passed:
    reads_floats = any(t.dtype in types.FLOATS and Passed.VALUES in found.get(t, Lineage()) for t in node.inputs)
    steps = {
        Passed.JUMP: (reads_floats and decides(node)) or quantises(node) or interpolates_integers(node),
        Passed.RANKING: has(node, Trait.RANKS),
        Passed.ORDER: has(node, Trait.RANKS) and node.op not in ("ArgMin", "ArgMax"),
        Passed.SELECTION: has(node, Trait.DATA_SIZED),
        Passed.QUANTISER: quantises(node),
        Passed.PIXELS: interpolates_integers(node),
        Passed.DOUBLE: any(tensor.dtype == types.DOUBLE for tensor in (*node.inputs, *node.outputs)),
    }
    return functools.reduce(Passed.__or__, (step for step, applies in steps.items() if applies), Passed.NOTHING)
