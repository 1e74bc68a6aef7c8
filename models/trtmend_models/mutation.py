"""Plants one random fault in a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from trtmend.model import storage

_ALIKE = [
    family.split()
    for family in (
        "Add Sub Mul Div Max Min",
        "Relu Sigmoid Tanh Abs Neg Softplus LeakyRelu Erf HardSigmoid Identity",
        "Sin Cos Exp Sqrt Reciprocal Log",
        "Floor Ceil Round Sign",
        "Less Greater LessOrEqual GreaterOrEqual Equal",
        "And Or Xor",
        "ReduceMean ReduceMax ReduceMin ReduceSum ReduceL2 ReduceL1",
        "Softmax LogSoftmax Hardmax",
        "ArgMax ArgMin",
        "MaxPool AveragePool",
        "GlobalMaxPool GlobalAveragePool",
    )
]
_WORDS = [
    family.encode().split()
    for family in (
        "nearest linear cubic",
        "half_pixel asymmetric align_corners pytorch_half_pixel",
        "floor ceil round_prefer_floor round_prefer_ceil",
        "constant edge reflect",
        "zeros border reflection",
        "add mul min max",
        "SAME_UPPER SAME_LOWER",
        "forward reverse",
    )
]
_AXES = ("axis", "axes", "perm")
Rng = np.random.Generator


@dataclass(frozen=True)
class Mutant:
    model: onnx.ModelProto
    kind: str
    change: str


def mutated(model: onnx.ModelProto, rng: Rng) -> Mutant | None:
    """None if the model has no place for the kind of fault that was drawn."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    kind = list(_KINDS)[rng.integers(len(_KINDS))]
    nodes = list(storage.nodes_in(copy))
    constants = {t.name: t for graph in storage.graphs_in(copy.graph) for t in graph.initializer}
    constants |= {
        n.output[0]: n.attribute[0].t for n in nodes if n.op_type == "Constant" and n.attribute[0].t.data_type
    }
    for position in rng.permutation(len(nodes)):
        node = nodes[position]
        place = f"{node.op_type} '{node.name or node.output[0]}'"
        if change := _KINDS[kind](node, constants, rng):
            return Mutant(copy, kind, f"{place}: {change}")
    return None


def _operator(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto], rng: Rng) -> str | None:
    others = [op for family in _ALIKE if node.op_type in family for op in family if op != node.op_type]
    if not others:
        return None
    node.op_type = others[rng.integers(len(others))]
    return f"became {node.op_type}"


def _attribute(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto], rng: Rng) -> str | None:
    return _one_of([entry for entry in node.attribute if entry.name not in (*_AXES, "to")], rng)


def _axis(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto], rng: Rng) -> str | None:
    if node.op_type.startswith(("Reduce", "CumSum")) and len(node.input) > 1:
        return _shifted(constants.get(node.input[1]), rng)
    return _one_of([entry for entry in node.attribute if entry.name in _AXES], rng)


def _constant(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto], rng: Rng) -> str | None:
    read = [constants[name] for name in node.input if name in constants]
    return _shifted(read[rng.integers(len(read))], rng) if read else None


def _branch(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto], rng: Rng) -> str | None:
    if node.op_type == "Where":
        node.input[1], node.input[2] = node.input[2], node.input[1]
        return "its two choices changed places"
    if node.op_type != "If":
        return None
    taken = node.attribute[rng.integers(2)]
    for branch in node.attribute:
        branch.g.CopyFrom(taken.g)
    return f"it always takes its {taken.name}"


def _one_of(attributes: list[AttributeProto], rng: Rng) -> str | None:
    if not attributes:
        return None
    entry, step = attributes[rng.integers(len(attributes))], int(rng.choice([-1, 1]))
    words = [word for family in _WORDS if entry.s in family for word in family if word != entry.s]
    if entry.name == "perm" and len(entry.ints) > 1:
        first, second = rng.choice(len(entry.ints), 2, replace=False)
        entry.ints[first], entry.ints[second] = entry.ints[second], entry.ints[first]
    elif entry.type == AttributeProto.INT:
        entry.i = 1 - entry.i if entry.i in (0, 1) else entry.i + step
    elif entry.ints:
        entry.ints[rng.integers(len(entry.ints))] += step
    elif entry.type == AttributeProto.FLOAT:
        entry.f = entry.f * _factor(rng) or 0.1
    elif words:
        entry.s = words[rng.integers(len(words))]
    else:
        return None
    return f"{entry.name} became {onnx.helper.get_attribute_value(entry)}"


def _shifted(tensor: onnx.TensorProto | None, rng: Rng) -> str | None:
    """All its elements, or one."""
    if tensor is None or tensor.data_type == onnx.TensorProto.STRING or 0 in tensor.dims:
        return None
    values = numpy_helper.to_array(tensor).copy()
    place = slice(None) if rng.random() < 0.5 else slice(start := int(rng.integers(values.size)), start + 1)
    old = values.reshape(-1)[place]
    if "float" in values.dtype.name:
        factor = _factor(rng)
        old[...], change = old * factor if old.any() else factor - 1, f"times {factor}"
    else:
        old[...], change = ~old if values.dtype == bool else old + np.array(1, old.dtype), "plus 1"
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return f"{'one element' if old.size < values.size else 'all'} of '{tensor.name}' {change}"


def _factor(rng: Rng) -> float:
    return float(rng.choice([1.01, 1.1, 0.5, 2, -1]))


_KINDS: dict[str, Callable[[onnx.NodeProto, dict[str, onnx.TensorProto], Rng], str | None]] = {
    "operator": _operator,
    "attribute": _attribute,
    "constant": _constant,
    "axis": _axis,
    "branch": _branch,
}
