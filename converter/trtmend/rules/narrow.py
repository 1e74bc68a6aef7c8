"""Tensors of the types that TensorRT lacks, inside the graph: each is computed in its carrier."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from trtmend.analysis.traits import Trait, has
from trtmend.legality.tensors import DOUBLE, INT8_OPERAND, NARROW_TYPE
from trtmend.model import types
from trtmend.model.graph import Graph, Node, Tensor
from trtmend.model.storage import Stored
from trtmend.rewriting.bridges import carrier_behind
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.carriers import narrowed, widened, wrapped
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule

CODES = (NARROW_TYPE, DOUBLE)
_ACTION = "computed in int32 or int64, with the same wrap-around"
_SIGN_BIT = -(1 << 63)
_READ_THE_SIGN = ("Div", "Mod", "Pow", "Abs", "Sign")
_SUMS_OF_PRODUCTS = ("Gemm", "Einsum", "PRelu", "ReduceL1", "ReduceSumSquare")


def _replacement(node: Node, results: Sequence[Value]) -> Replacement:
    return Replacement(dict(zip(node.outputs, results, strict=True)))


def _decline_doubles(node: Node) -> None:
    if any(tensor.dtype == types.DOUBLE for tensor in (*node.inputs, *node.outputs)):
        raise Declined("a double must not be rounded unseen")


@rule(fixes=CODES, action="computed once, in its own type, since its inputs are constant")
def fold_before_widening(site: Site) -> Outcome:
    """op(constants) = its result, as a constant"""
    results = [tensor.computed for tensor in site.node.outputs if tensor.computed is not None]
    if len(results) < len(site.node.outputs) or any(tensor.exits for tensor in site.node.outputs):
        raise Declined("its result is no inner constant")
    return [site.b.constant(result) for result in results]


@rule("Cast", "CastLike", fixes=[NARROW_TYPE], action=_ACTION)
def cast_between_carriers(site: Site) -> Outcome:
    """Cast(x, to) = narrow(wrap(Cast(widen(x))))"""
    _decline_doubles(site.node)
    return cast(site)


def cast(site: Site) -> Replacement:
    b, source = site.b, site.inputs[0]
    dtype = site.node.outputs[0].dtype
    if types.UNKNOWN in (source.dtype, dtype):
        raise Declined("a type is not known")
    x, carrier = widened(source), types.CARRIERS.get(dtype, dtype)
    if source.dtype == types.UINT64 and dtype in types.FLOATS:
        x = _unsigned_as_float(x)
    elif x.dtype in types.FLOATS and dtype == types.UINT64:
        x = x.cast(types.FLOAT)
        x = b.where(x < 2.0**63, x, x - 2.0**64)
    keeps_range = source.dtype in (types.BOOL, dtype) or (source.dtype == types.UINT8 and dtype in types.CARRIERS)
    if dtype in types.CARRIERS and dtype in types.INTEGERS and not keeps_range:
        x = wrapped(x, dtype)
    if dtype not in types.PLAIN:  # `saturate` and `round_mode` have a meaning only for these
        x = b.op("Cast", x.cast(types.FLOAT), **site.node.attrs | {"to": dtype})
    return _replacement(site.node, [narrowed(x.cast(carrier), dtype)])


@rule("If", "Loop", "Scan", fixes=CODES, action=_ACTION, early=True)
def carry_through_subgraphs(site: Site) -> Outcome:
    """Control flow takes, captures and returns carriers; its bodies convert at their edges."""
    b, node = site.b, site.node
    if node.op == "If" and not _has_narrow_integers(node):
        raise Declined("its doubles are followed through its branches")
    outer = {
        tensor: narrowed(widened(b.value(tensor)), tensor.dtype).tensor
        for body in node.bodies.values()
        for tensor in body.captures()
        if tensor.dtype in types.CARRIERS and not tensor.is_constant and not carrier_behind(tensor, "Cast")
    }
    inputs = [widened(value) for value in site.inputs]
    bodies = {key: _carrying_body(b, body, dict(outer)) for key, body in node.bodies.items()}
    results = zip(b.like(node, inputs, **bodies), node.outputs, strict=True)
    return _replacement(node, [narrowed(new, old.dtype) for new, old in results])


def _has_narrow_integers(node: Node) -> bool:
    return any(tensor.dtype in types.CARRIERS.keys() & types.INTEGERS for tensor in (*node.reads(), *node.outputs))


def _carrying_body(b: Builder, body: Graph, renamed: dict[Tensor, Tensor]) -> Graph:
    with b.subgraph(body.name) as graph:
        for tensor in body.inputs:
            carrier = Tensor(tensor.name)
            carrier.take_facts(tensor)
            carrier.dtype, carrier.declared = types.CARRIERS.get(tensor.dtype, tensor.dtype), tensor.declared
            graph.inputs.append(carrier)
            renamed[tensor] = narrowed(b.value(carrier), tensor.dtype).tensor
        for inner in body.nodes:
            b.copy(inner, renamed)
        results = [b.value(renamed.get(tensor, tensor)) for tensor in body.outputs]
        graph.set_outputs([result.cast(types.CARRIERS.get(result.dtype, result.dtype)).tensor for result in results])
    return graph


@rule(fixes=[NARROW_TYPE], action=_ACTION)
def compute_in_carriers(site: Site) -> Outcome:
    """op(a, b) = narrow(wrap(op(widen(a), widen(b))))"""
    _decline_doubles(site.node)
    return compute(site)


def compute(site: Site) -> Replacement:
    b, node = site.b, site.node
    tensors = [*node.inputs, *node.outputs]
    integers = {tensor.dtype for tensor in tensors} & types.CARRIERS.keys() & types.INTEGERS
    if node.bodies or any(tensor.is_sequence for tensor in tensors):
        raise Declined("it holds a subgraph or a sequence")
    if any(tensor.name and tensor.dtype == types.UNKNOWN for tensor in node.outputs):
        raise Declined("the type of its result is not known")
    inputs = [widened(value) for value in site.inputs]
    if integers and node.op == "MaxPool":  # which ONNX has in no wider integer type
        pooled, *indices = b.like(node, [inputs[0].cast(types.FLOAT)])
        return _replacement(node, [narrowed(pooled.cast(inputs[0].dtype), node.outputs[0].dtype), *indices])
    if types.UINT64 in integers and (has(node, Trait.ORDERS) or node.op in _READ_THE_SIGN):
        return _replacement(node, _unsigned_64(site, inputs))
    if integers and not _is_exact_when_wider(node, integers):
        raise Declined(f"no form of {node.op} is known that is exact in a wider integer type")

    changed: dict[str, Any] = {}
    if node.attrs.get("dtype") in types.CARRIERS:
        changed["dtype"] = types.CARRIERS[node.attrs["dtype"]]
    if isinstance(fill := node.attrs.get("value"), Stored):
        changed["value"] = widened(b.constant(fill.array)).tensor.stored
    if node.op == "Mod" and integers - {types.INT16}:
        changed["fmod"] = 0  # the same for unsigned operands, and exact
    overflows = _wraps(node) or (types.INT16 in integers and node.op in ("Div", "Abs"))
    results = zip(b.like(node, inputs, **changed), node.outputs, strict=True)
    return _replacement(
        node, [narrowed(wrapped(new, old.dtype) if overflows else new, old.dtype) for new, old in results]
    )


def _wraps(node: Node) -> bool:
    return has(node, Trait.WRAPS) or node.op in _SUMS_OF_PRODUCTS or node.attrs.get("reduction") in ("add", "mul")


def _is_exact_when_wider(node: Node, integers: set[int]) -> bool:
    keeps_sign = types.UINT64 not in integers
    if node.attrs.get("reduction") in ("min", "max") or has(node, Trait.SIGNED) or node.op in ("PRelu", "ReduceL1"):
        return keeps_sign
    return _wraps(node) or has(node, Trait.SAME_WHEN_WIDER, Trait.ORDERS, Trait.MOVES) or node.op == "Pow"


@rule(fixes=[INT8_OPERAND], action="computed in int32, with the same wrap-around")
def compute_int8_in_int32(site: Site) -> Outcome:
    """op(a, b) = Cast(wrap(op(Cast(a, int32), Cast(b, int32))), int8)"""
    b, node = site.b, site.node
    wider = types.FLOAT if node.op == "MaxPool" else types.INT32
    inputs = [x.cast(wider) if x.dtype == types.INT8 else x for x in site.inputs]
    if node.op == "Mod" and node.attrs.get("fmod"):  # which TensorRT would compute in float
        return (inputs[0] - inputs[0] / inputs[1] * inputs[1]).cast(types.INT8)
    overflows = _wraps(node) or node.op in ("Div", "Abs")
    return [
        ((new + 128) % 256 - 128 if overflows else new).cast(types.INT8) if old.dtype == types.INT8 else new
        for new, old in zip(b.like(node, inputs), node.outputs, strict=True)
    ]


def _unsigned_64(site: Site, inputs: list[Value]) -> list[Value]:
    b, node = site.b, site.node
    if node.op == "Pow":
        base, exponent = inputs
        exponent = _unsigned_as_float(exponent) if base.dtype in types.FLOATS else exponent
        return [narrowed(b.like(node, [base, exponent])[0], node.outputs[0].dtype)]
    if node.op in ("Abs", "Sign"):
        return [narrowed(inputs[0] if node.op == "Abs" else b.where(b.equal(inputs[0], 0), 0, 1), types.UINT64)]
    if node.op in ("Div", "Mod"):
        dividend, divisor = inputs
        quotient = _unsigned_quotient(b, dividend, divisor)
        return [narrowed(quotient if node.op == "Div" else dividend - quotient * divisor, types.UINT64)]
    # Flipping the sign bit turns unsigned order into signed order, and back.
    flipped = [x + _SIGN_BIT if old.dtype == types.UINT64 else x for x, old in zip(inputs, node.inputs, strict=True)]
    if node.op in ("Min", "Max"):
        results = [functools.reduce(lambda x, y: b.where(x < y if node.op == "Min" else x > y, x, y), flipped)]
    else:
        results = b.like(node, flipped)
    pairs = zip(results, node.outputs, strict=True)
    return [narrowed(new + _SIGN_BIT, old.dtype) if old.dtype == types.UINT64 else new for new, old in pairs]


def _unsigned_as_float(bits: Value) -> Value:
    return bits.cast(types.FLOAT) + bits.b.where(bits < 0, 2.0**64, 0.0)


def _unsigned_quotient(b: Builder, dividend: Value, divisor: Value) -> Value:
    """Halve the dividend to clear its sign bit, divide, double, and correct by the remainder."""
    half = (dividend - dividend % 2) / 2 + b.where(dividend < 0, _SIGN_BIT, 0)
    estimate = b.where(divisor < 0, 0, half / divisor * 2)
    remainder = dividend - estimate * divisor
    return estimate + b.where(remainder + _SIGN_BIT < divisor + _SIGN_BIT, 0, 1)
