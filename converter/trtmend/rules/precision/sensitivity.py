"""The nodes that must stay in float32 whatever the inputs are, each with its reason."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import ml_dtypes
import numpy as np

from trtmend.analysis.attention import attentions_in
from trtmend.analysis.masks import MASK_LEVEL, may_hide
from trtmend.analysis.schemas import find_schema
from trtmend.analysis.traits import ELEMENTWISE, Trait, has
from trtmend.analysis.work import does_multiply_adds
from trtmend.model import types
from trtmend.model.exporter import RULE_KEY
from trtmend.model.graph import Node, Tensor
from trtmend.model.marks import MASK
from trtmend.rewriting.rule import Rule
from trtmend.rules import float8
from trtmend.rules.data_sizes import suppression, unique
from trtmend.rules.doubles import sizes, whole
from trtmend.rules.operators import bitwise, numeric, powers, remainders, running_product, scatter, spelling, top_k
from trtmend.rules.operators import products as integer_products
from trtmend.rules.precision.positions import position_nodes
from trtmend.rules.precision.retyping import data_operands
from trtmend.rules.quantised import dynamic, linear, products, qlinear, recurrent
from trtmend.targets import Target

_EXACT_FAMILIES = (
    *(sizes, whole, remainders, running_product),
    *(dynamic, linear, products, qlinear, recurrent),
    *(bitwise, integer_products, numeric, powers, scatter, top_k, float8, suppression, unique),
)
_RULES_THAT_NEED_EVERY_BIT = frozenset(
    rule.name for family in _EXACT_FAMILIES for rule in vars(family).values() if isinstance(rule, Rule)
) | {rule.name for rule in (spelling.floor_mod_from_fmod, spelling.in_integer_arithmetic, spelling.compute_in_float)}


def sensitive_nodes(nodes: Sequence[Node], dtype: int, backend: Target) -> dict[Node, str]:
    """Each reason completes "In float32, as …"."""
    reasons = {node: reason for node in nodes if (reason := _why_not_this_operator(node, dtype, backend))}
    for node, reason in _with_extreme_constants(nodes, dtype):
        reasons.setdefault(node, reason)
    for node in _mask_nodes(nodes):
        reasons.setdefault(node, "it computes or adds an attention's mask")
    return dict.fromkeys(position_nodes(nodes), "it computes coordinates, positions or whole numbers") | reasons


def _mask_nodes(nodes: Sequence[Node]) -> Iterator[Node]:
    """In 16 bits the lowest float32 is -inf, which makes NaN of a row that is wholly masked."""
    needed: set[Tensor] = set()
    for attention in attentions_in(nodes):
        for place, step in enumerate(attention.before):
            if step.node.op in ("Add", "Sub") and may_hide(step.other):
                needed.add(step.other)
                yield from (*(later.node for later in attention.before[place:]), attention.softmax)
    for node in reversed(nodes):
        leads_there = (node.kind in ELEMENTWISE or has(node, Trait.MOVES)) and not needed.isdisjoint(node.outputs)
        if leads_there or MASK in node.marks:
            needed.update(tensor for tensor in node.inputs if tensor.dtype == types.FLOAT)
            yield node


def _why_not_this_operator(node: Node, dtype: int, backend: Target) -> str | None:
    if node.domain:
        return "plugins and custom operators keep their types"
    if any(tensor.name and tensor.dtype == types.UNKNOWN for tensor in (*node.inputs, *node.outputs)):
        return "the type of an operand is not known"
    if backend.refuses_type(node.op, types.name(dtype)) or not _takes(node, dtype):
        return f"TensorRT or ONNX lacks this operator in {types.name(dtype)}"
    if _maker(node) in _RULES_THAT_NEED_EVERY_BIT:
        return "its repair computes with whole numbers, or needs every bit"
    if has(node, Trait.SENSITIVE):
        return "it reads coordinates"
    is_sum = has(node, Trait.REDUCES) and not has(node, Trait.EXACT)
    if is_sum or node.op in ("CumSum", "CumProd", "Pow") or _is_square(node):
        return "sums and powers can overflow, or lose their small terms"
    return None


def _is_square(node: Node) -> bool:
    return node.op == "Mul" and node.inputs[0] is node.inputs[1]


def _maker(node: Node) -> str:
    """The rule that made it, in this run or in the one that wrote the model."""
    entries = node.proto.metadata_props if node.proto else ()
    return node.made_by or next((entry.value for entry in entries if entry.key == RULE_KEY), "")


def _takes(node: Node, dtype: int) -> bool:
    schema = find_schema(node.op, node.opset)
    if schema is None or has(node, Trait.RANDOM, Trait.SEQUENCE):
        return False
    if has(node, Trait.RECURRENT) and node.input(4):  # the parser builds its masks in float32
        return False
    if node.op in ("CastLike", "BitCast", "EyeLike") or (node.op == "Cast" and node.inputs[0].dtype == types.UINT8):
        return False
    inputs = [(position, schema.inputs) for position in data_operands(node, types.FLOAT, dtype)]
    outputs = [
        (position, schema.outputs) for position, t in enumerate(node.outputs) if t.name and t.dtype == types.FLOAT
    ]
    if len(outputs) > 1 and "Normalization" in node.op:  # the statistics have a type of their own
        return False
    return all(
        f"tensor({types.name(dtype)})" in formals[min(position, len(formals) - 1)].types
        for position, formals in (*inputs, *outputs)
    )


def _with_extreme_constants(nodes: Sequence[Node], dtype: int) -> Iterator[tuple[Node, str]]:
    """A node with such a constant stays, and so does what carries the constant's size on."""
    limits, name = ml_dtypes.finfo(types.to_numpy(dtype)), types.name(dtype)
    extent = functools.cache(_finite_extent)
    huge: set[Tensor] = set()
    floored: set[Tensor] = set()  # kept from 0 by a constant that the type lacks
    for node in nodes:
        constants = [tensor for tensor in node.inputs if tensor.dtype == types.FLOAT and tensor.is_constant]
        extents = {tensor: extent(tensor) for tensor in constants}
        if node.op == "ConstantOfShape" and "value" in node.attrs and node.outputs[0].dtype == types.FLOAT:
            extents[node.outputs[0]] = _extent_of(node.attrs["value"].array)
        overflows = any(max(-low, high) > float(limits.max) for low, high in extents.values())
        is_mask = not does_multiply_adds(node) and any(low < MASK_LEVEL for low, _ in extents.values())
        vanishing = [tensor for tensor, (low, high) in extents.items() if 0 < max(-low, high) < float(limits.tiny)]
        if overflows or is_mask or not huge.isdisjoint(node.inputs):
            yield node, f"it reads a mask or a constant too large for {name}"
            if _carries_size(node) and MASK not in node.marks:
                huge.update(node.outputs)
        elif any(_matters_when_tiny(node, tensor) for tensor in vanishing) or _reads_a_floor(node, floored):
            yield node, f"it reads a constant too small for {name}"
            if node.op in ("Add", "Max", "Clip", "Sqrt", "Pow") or has(node, Trait.MOVES):
                floored.update(node.outputs)


def _carries_size(node: Node) -> bool:
    return node.op in ("Add", "Sub", "Mul", "Neg", "Cast", "ConstantOfShape") or has(node, Trait.MOVES)


def _matters_when_tiny(node: Node, constant: Tensor) -> bool:
    """A bias that is all but 0 does not. An epsilon does, and so does a factor."""
    is_added = node.op in ("Add", "Sub") or constant not in node.inputs[:2]
    return not is_added or all(dim == 1 for dim in constant.shape or ())


def _reads_a_floor(node: Node, floored: set[Tensor]) -> bool:
    return not floored.isdisjoint(node.inputs) and not does_multiply_adds(node)


def _finite_extent(tensor: Tensor) -> tuple[float, float]:
    return _extent_of(tensor.stored.read() if tensor.stored else np.asarray(tensor.computed))


def _extent_of(array: np.ndarray) -> tuple[float, float]:
    is_finite = np.isfinite(array)
    return float(array.min(initial=0, where=is_finite)), float(array.max(initial=0, where=is_finite))
