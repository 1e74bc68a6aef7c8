"""Holds each node that a rule makes against the standard."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trtmend.analysis.schemas import NEWEST_OPSET, Signature, signature_of
from trtmend.model import types
from trtmend.model.graph import Tensor
from trtmend.rewriting.exits import BadNode, Declined, NeedsOpset


def first_signature(op: str, opset: int) -> Signature:
    """In this opset, or else in the first later one that has the operator."""
    for version in range(opset, max(opset, NEWEST_OPSET) + 1):
        if signature := signature_of(op, version):
            return signature
    raise BadNode(f"the standard has no operator {op}")


def check_types_agree(op: str, inputs: Sequence[Tensor], signature: Signature) -> None:
    bound: dict[str, int] = {}
    for position, tensor in enumerate(inputs if signature.inputs else ()):
        variable = signature.formal(position).variable
        if variable and tensor.dtype and bound.setdefault(variable, tensor.dtype) != tensor.dtype:
            raise BadNode(f"{op} needs operands of one type, not {types.name(bound[variable])} and {_typed([tensor])}")


def check_opset(op: str, inputs: Sequence[Tensor], count: int, attrs: dict[str, Any], opset: int) -> None:
    """Passes if the node is valid in `opset`, and asks for the first later one in which it is."""
    versions = range(opset, max(opset, NEWEST_OPSET) + 1)
    is_well_formed = False
    for version in versions:
        signature = signature_of(op, version)
        if signature and _is_well_formed(signature, inputs, count, attrs):
            is_well_formed = True
            if _takes_types(signature, inputs):
                if version > opset:
                    raise NeedsOpset(version)
                return
    if is_well_formed:
        raise Declined(f"ONNX's {op} does not take {_typed(inputs)}")
    attributes = ", ".join(attrs) or "none"
    raise BadNode(
        f"from opset {opset} on, no {op} has {len(inputs)} inputs, {count} outputs and attributes {attributes}"
    )


def _is_well_formed(signature: Signature, inputs: Sequence[Tensor], count: int, attrs: dict[str, Any]) -> bool:
    return (
        len(inputs) in signature.input_counts
        and count in signature.output_counts
        and signature.required <= attrs.keys() <= signature.defaults.keys()
    )


def _takes_types(signature: Signature, inputs: Sequence[Tensor]) -> bool:
    return all(
        tensor.dtype == types.UNKNOWN or tensor.is_sequence or tensor.dtype in signature.formal(position).dtypes
        for position, tensor in enumerate(inputs)
    )


def _typed(tensors: Sequence[Tensor]) -> str:
    return " and ".join(dict.fromkeys(types.name(tensor.dtype) for tensor in tensors if tensor.name))
