"""How a tensor is computed, as far as that decides whether two right results may differ."""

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


class Passed(enum.Flag):
    """What lies on the way from the inputs."""

    NOTHING = 0
    VALUES = enum.auto()  # the values of an input that is fed, so that it can change
    ROUNDING = enum.auto()  # since it was last a whole number
    JUMP = enum.auto()  # a step that the least change of a float can take
    RANKING = enum.auto()
    SELECTION = enum.auto()  # of as many rows as the data say
    DOUBLE = enum.auto()  # of the inputs' values


@dataclass(frozen=True)
class Lineage:
    passed: Passed = Passed.NOTHING
    epsilon: float = FLOAT_EPSILON  # of the coarsest float type
    random: str = ""  # a random operator that it depends on

    def __contains__(self, step: Passed) -> bool:
        """Whether it has passed any of these."""
        return bool(step & self.passed)

    def __or__(self, other: Lineage) -> Lineage:
        return Lineage(self.passed | other.passed, max(self.epsilon, other.epsilon), self.random or other.random)


def is_random(node: Node) -> bool:
    training = node.input(2) if node.kind == "Dropout" else None
    return has(node, Trait.RANDOM) or (training is not None and (training.constant is None or bool(training.constant)))


def rounds(node: Node) -> bool:
    """Whether two right implementations may give different floats."""
    if node.bodies or not any(t.name and t.dtype in (*types.FLOATS, types.UNKNOWN) for t in node.outputs):
        return False
    if node.kind == "Cast":
        old, new = (EPSILONS.get(tensor.dtype, FLOAT_EPSILON) for tensor in (node.inputs[0], node.outputs[0]))
        return new > old or node.inputs[0].dtype == types.UINT64  # which TensorRT lacks, and so casts in parts
    if node.kind in ("Resize", "Upsample"):
        return node.attrs.get("mode", "nearest") != "nearest"
    return node.attrs.get("reduction") in ("add", "mul", "mean") or not has(
        node, Trait.EXACT, Trait.MOVES, Trait.SEQUENCE
    )


def decides(node: Node) -> bool:
    """Whether the least change of a float operand can change its result by a whole step."""
    gives_integers = any(tensor.dtype in types.INTEGERS | {types.BOOL} for tensor in node.outputs)
    return node.kind not in _READ_SHAPES and (gives_integers or has(node, Trait.JUMPS) or quantises(node))


def gives_whole_numbers(node: Node) -> bool:
    is_cast = node.kind == "Cast" and node.outputs[0].dtype in types.INTEGERS
    return is_cast or node.kind in ("Round", "Floor", "Ceil")


def quantises(node: Node) -> bool:
    """Whether it rounds what it is fed to steps. Quantised weights alone are constants like any other."""
    rounds_inside = node.op.startswith("Dynamic") or node.outputs[0].dtype not in types.FLOATS
    return has(node, Trait.QUANTISES) and rounds_inside


def interpolates_integers(node: Node) -> bool:
    is_smooth = node.kind in ("Resize", "Upsample") and node.attrs.get("mode", "nearest") != "nearest"
    return is_smooth and node.inputs[0].dtype in types.INTEGERS


def shape_follows_values(tensor: Tensor) -> bool:
    """Also true where that is not known."""
    return tensor.shape is None or any(dims.depends_on(dim, "value", "derived", "data") for dim in tensor.shape)


def lineages(graph: Graph, fixed: Collection[str]) -> dict[Tensor, Lineage]:
    found = {
        tensor: _of_type(Lineage(Passed.VALUES), tensor)
        for tensor in graph.inputs
        if tensor.default is None and tensor.name not in fixed and 0 not in (tensor.shape or ())
    }
    _follow(graph, found)
    return found


def _of_type(lineage: Lineage, tensor: Tensor) -> Lineage:
    if tensor.dtype == types.DOUBLE:
        return lineage | Lineage(Passed.ROUNDING | (Passed.DOUBLE if Passed.VALUES in lineage else Passed.NOTHING))
    if tensor.dtype in types.INTEGERS | {types.BOOL}:
        return replace(lineage, passed=lineage.passed & ~Passed.ROUNDING)
    return lineage | Lineage(epsilon=EPSILONS.get(tensor.dtype, FLOAT_EPSILON))


def _joined(tensors: Iterable[Tensor], found: dict[Tensor, Lineage]) -> Lineage:
    known = (found.get(tensor) or _of_type(Lineage(), tensor) for tensor in tensors)
    return functools.reduce(Lineage.__or__, known, Lineage())


def _follow(graph: Graph, found: dict[Tensor, Lineage]) -> None:
    for node in graph.nodes:
        ignores_values = node.kind in _READ_SHAPES and not shape_follows_values(node.inputs[0])
        lineage = Lineage() if ignores_values else _joined(node.reads(), found)
        for body in node.bodies.values():
            found |= dict.fromkeys(body.inputs, lineage | Lineage(Passed.ROUNDING))  # as by an earlier trip
            _follow(body, found)
            lineage |= _joined(body.outputs, found)
        if is_random(node):
            lineage |= Lineage(random=f"{node.op} '{node.origin.name}'")
        if Passed.VALUES in lineage:
            lineage |= Lineage(_steps(node, found))
        if gives_whole_numbers(node):
            lineage = replace(lineage, passed=lineage.passed & ~Passed.ROUNDING)
        elif rounds(node):
            lineage |= Lineage(Passed.ROUNDING)
        found |= {tensor: _of_type(lineage, tensor) for tensor in node.outputs}
        for result, operands in _PARTIAL_READS.get(node.kind, {}).items():
            if result < len(node.outputs) and not is_random(node):
                found[node.outputs[result]] = _joined(filter(None, map(node.input, operands)), found)


def _steps(node: Node, found: dict[Tensor, Lineage]) -> Passed:
    reads_floats = any(t.dtype in types.FLOATS and Passed.VALUES in found.get(t, Lineage()) for t in node.inputs)
    steps = {
        Passed.JUMP: (reads_floats and decides(node)) or quantises(node) or interpolates_integers(node),
        Passed.RANKING: has(node, Trait.RANKS),
        Passed.SELECTION: has(node, Trait.DATA_SIZED),
    }
    return functools.reduce(Passed.__or__, (step for step, applies in steps.items() if applies), Passed.NOTHING)
