"""What the standard says of each operator in each opset."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper

from trtmend.model import types

NEWEST_OPSET: int = onnx.defs.onnx_opset_version()


@dataclass(frozen=True)
class Formal:
    """An input of an operator."""

    variable: str | None  # inputs with one variable must have one type; None if they are free
    dtypes: frozenset[int]


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Formal, ...]
    input_counts: range
    output_counts: range
    defaults: dict[str, Any]  # every attribute; None where it has no default
    required: frozenset[str]

    def formal(self, position: int) -> Formal:
        return self.inputs[min(position, len(self.inputs) - 1)]


@functools.cache
def find_schema(op: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        return None


@functools.cache
def signature_of(op: str, opset: int) -> Signature | None:
    schema = find_schema(op, opset)
    if schema is None:
        return None
    return Signature(
        tuple(Formal(formal.type_str if formal.is_homogeneous else None, _dtypes(formal)) for formal in schema.inputs),
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        {name: _default(attribute.default_value) for name, attribute in schema.attributes.items()},
        frozenset(name for name, attribute in schema.attributes.items() if attribute.required),
    )


def _dtypes(formal: onnx.defs.OpSchema.FormalParameter) -> frozenset[int]:
    names = (text.removeprefix("tensor(").removesuffix(")") for text in formal.types if text.startswith("tensor("))
    return frozenset(map(types.from_name, names))


def _default(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute) if attribute.type else None
    return value.decode() if isinstance(value, bytes) else value
