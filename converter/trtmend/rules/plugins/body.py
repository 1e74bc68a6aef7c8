"""Writes the body of a function as arithmetic."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, NodeProto, helper, numpy_helper

from trtmend.rules.plugins.contract import DOMAIN


@dataclass(frozen=True)
class Value:
    body: Body
    name: str

    def __add__(self, other: Operand) -> Value:
        return self.body.op("Add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self.body.op("Sub", self, other)

    def __mul__(self, other: Operand) -> Value:
        return self.body.op("Mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return self.body.op("Div", self, other)

    def __lt__(self, other: Operand) -> Value:
        return self.body.op("Less", self, other)

    def __gt__(self, other: Operand) -> Value:
        return self.body.op("Greater", self, other)

    def __and__(self, other: Value) -> Value:
        return self.body.op("And", self, other)

    def __or__(self, other: Value) -> Value:
        return self.body.op("Or", self, other)

    def __getitem__(self, index: int) -> Value:
        return self.body.op("Gather", self, index)

    def equals(self, other: Operand) -> Value:
        return self.body.op("Equal", self, other)

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        return self.body.op("Where", self, if_true, if_false)

    def cast(self, element_type: int) -> Value:
        return self.body.op("Cast", self, to=element_type)

    def cast_to_attribute(self, attribute: str) -> Value:
        return self.body.op("Cast", self).refer("to", attribute, AttributeProto.INT)

    def refer(self, own: str, outer: str, kind: AttributeProto.AttributeType) -> Value:
        """Gives the node that makes this value an attribute of the calling node."""
        self.body.nodes[self.name].attribute.add(name=own, ref_attr_name=outer, type=kind)
        return self


# Python's integers become int64 constants, and its floats float32 constants.
Operand = Value | int | float | list[int] | list[float]


class Body:
    def __init__(self, name: str, opset: int) -> None:
        self.name = name
        self.opset = opset
        self.nodes: dict[str, NodeProto] = {}
        self._inputs: list[str] = []

    def input(self, name: str) -> Value:
        self._inputs.append(self._private(name))
        return Value(self, self._inputs[-1])

    def op(self, op_type: str, *inputs: Operand, **attributes: Any) -> Value:
        names = [(each if isinstance(each, Value) else self._constant(each)).name for each in inputs]
        output = self._private(f"{op_type}_{len(self.nodes)}")
        self.nodes[output] = helper.make_node(op_type, names, [output], **attributes)
        return Value(self, output)

    def along(self, op_type: str, data: Value, axis: int, **attributes: Any) -> Value:
        """Unsqueeze or ReduceSum, whose axes became an input in opset 13."""
        if self.opset < 13:
            return self.op(op_type, data, axes=[axis], **attributes)
        return self.op(op_type, data, [axis], **attributes)

    def attribute(self, name: str, kind: AttributeProto.AttributeType) -> Value:
        return self.op("Constant").refer(f"value_{AttributeProto.AttributeType.Name(kind).lower()}", name, kind)

    def function(self, result: Value, attributes: Iterable[str]) -> FunctionProto:
        opsets = [helper.make_opsetid("", self.opset)]
        nodes = list(self.nodes.values())
        return helper.make_function(DOMAIN, self.name, self._inputs, [result.name], nodes, opsets, list(attributes))

    def _constant(self, value: Operand) -> Value:
        array = np.array(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        return self.op("Constant", value=numpy_helper.from_array(array))

    def _private(self, name: str) -> str:
        # TensorRT's parser takes a tensor of the calling graph for a function's input of the same name.
        return f"{DOMAIN}_{self.name}_{name}"
