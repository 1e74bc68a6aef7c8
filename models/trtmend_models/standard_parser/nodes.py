"""Nodes and values as the parser sees them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Version = tuple[int, int]
Size = int | str | None  # a name is one that the model's inputs declare

HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, *HALVES)
INDICES = (TensorProto.INT32, TensorProto.INT64)
INTEGERS = (*INDICES, TensorProto.INT8, TensorProto.UINT8)


@dataclass(eq=False)
class Value:
    name: str
    type: int = TensorProto.UNDEFINED
    shape: tuple[Size, ...] | None = None
    weights: TensorProto | None = None  # the parser has these only of initializers and Constant nodes
    is_constant: bool = False  # at build time: it follows from weights and fixed sizes
    is_output: bool = False
    is_counter: bool = False  # a Loop's iteration number
    producer: Node | None = field(default=None, repr=False)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        sizes = tuple(size for size in self.shape or () if isinstance(size, int))
        return sizes if len(sizes) == self.rank else None

    @property
    def is_dynamic(self) -> bool:
        """Certainly so: TensorRT may know a size that ONNX's inference does not."""
        return any(isinstance(size, str) for size in self.shape or ())

    @property
    def array(self) -> np.ndarray | None:
        if self.weights is None or self.weights.data_location == TensorProto.EXTERNAL:
            return None
        return numpy_helper.to_array(self.weights)

    def size(self, axis: int) -> Size:
        return self.shape[axis] if self.shape and -len(self.shape) <= axis < len(self.shape) else None


@dataclass(frozen=True)
class Setting:
    """What holds for all nodes of a model."""

    version: Version
    opset: int
    functions: dict[str, onnx.FunctionProto]  # by name alone, as the parser keeps them
    plugins: Collection[str]


@dataclass(eq=False)
class Node:
    proto: onnx.NodeProto
    setting: Setting
    scope: tuple[str, ...]  # the nodes whose subgraph or function it lies in
    inputs: list[Value | None]
    visible: Collection[str]  # the names that the parser has registered when it comes to this node
    outputs: list[Value | None] = field(default_factory=list)
    readers: list[onnx.NodeProto] = field(default_factory=list)  # of its first output, in its own graph
    branch_outputs: list[list[Value]] = field(default_factory=list)  # of each subgraph that the parser imports

    @property
    def op(self) -> str:
        """The parser pays no heed to the domain."""
        return self.proto.op_type

    @property
    def name(self) -> str:
        return self.proto.name or next(iter(self.proto.output), "")

    @property
    def opset(self) -> int:
        return self.setting.opset

    @property
    def x(self) -> Value:
        return self.input(0)

    def has_input(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def input(self, index: int) -> Value:
        """Of one that is left out, nothing is known."""
        return (self.inputs[index] if index < len(self.inputs) else None) or Value("")

    def is_computed(self, index: int) -> bool:
        return self.has_input(index) and self.input(index).weights is None

    def numbers(self, index: int) -> list[Any]:
        """The values of an input that is weights, or else none."""
        array = self.input(index).array
        return [] if array is None else array.ravel().tolist()

    def has(self, name: str) -> bool:
        return any(attribute.name == name for attribute in self.proto.attribute)

    def get(self, name: str, default: Any = None) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                return plain(attribute)
        return default


def plain(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
