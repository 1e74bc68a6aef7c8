"""Lets a lowering read as arithmetic. What is constant is computed at once; the rest becomes nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper

from trtmend.analysis.values import single_element
from trtmend.legality.opsets import ATTRIBUTES_NOW_INPUTS
from trtmend.model import dims, types
from trtmend.model.dims import Dim
from trtmend.model.graph import Node, Tensor
from trtmend.model.marks import LITERAL_SIZES
from trtmend.rewriting.checking import first_signature
from trtmend.rewriting.emitter import Emitter
from trtmend.rewriting.exits import BadNode, Declined

_TYPED = (np.ndarray, np.generic)


class Value:
    """A tensor with operators. A Python number takes the type of the other operand."""

    __array_ufunc__ = None  # makes NumPy leave `array + value` to us

    def __init__(self, builder: Builder, tensor: Tensor) -> None:
        self.b, self.tensor = builder, tensor

    @property
    def dtype(self) -> int:
        return self.tensor.dtype

    @property
    def shape(self) -> tuple[Dim, ...]:
        if self.tensor.shape is None:
            raise Declined(f"the rank of '{self.tensor.name}' is not known")
        return self.tensor.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def constant(self) -> np.ndarray | None:
        return self.tensor.constant

    def cast(self, dtype: int) -> Value:
        return self if dtype == self.dtype else self.b.op("Cast", self, to=dtype)

    def _is(self, other: Any, number: int) -> bool:
        return isinstance(other, int) and other == number

    def __add__(self, other: Any) -> Value:
        return self if self._is(other, 0) else self.b.binary("Add", self, other)

    def __sub__(self, other: Any) -> Value:
        return self.b.binary("Sub", self, other)

    def __mul__(self, other: Any) -> Value:
        return self if self._is(other, 1) else self.b.binary("Mul", self, other)

    def __truediv__(self, other: Any) -> Value:
        return self.b.binary("Div", self, other)

    def __mod__(self, other: Any) -> Value:
        return self.b.binary("Mod", self, other)

    def __lt__(self, other: Any) -> Value:
        return self.b.binary("Less", self, other)

    def __gt__(self, other: Any) -> Value:
        return self.b.binary("Greater", self, other)

    def __and__(self, other: Any) -> Value:
        return self.b.binary("And", self, other)

    def __or__(self, other: Any) -> Value:
        return self.b.binary("Or", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Any) -> Value:
        return self.b.binary("Sub", other, self)

    def __rtruediv__(self, other: Any) -> Value:
        return self.b.binary("Div", other, self)

    def __le__(self, other: Any) -> Value:
        return (self < other) | self.b.equal(self, other)

    def __ge__(self, other: Any) -> Value:
        return (self > other) | self.b.equal(self, other)

    def __matmul__(self, other: Any) -> Value:
        return self.b.binary("MatMul", self, other)

    def __neg__(self) -> Value:
        return self.b.op("Neg", self)

    def __abs__(self) -> Value:
        return self.b.op("Abs", self)

    def __invert__(self) -> Value:
        return self.b.op("Not", self)

    def __bool__(self) -> bool:
        raise TypeError("a graph value has no truth value: use b.where")


class Builder(Emitter):
    """Common nodes, each spelt as the model's opset takes it."""

    def value(self, tensor: Tensor) -> Value:
        return Value(self, tensor)

    def constant(self, content: Any, dtype: int | None = None) -> Value:
        """Without `dtype`, an array keeps its type, and Python's numbers become int64 or float32."""
        array = np.asarray(content, types.to_numpy(dtype) if dtype else None)
        if not dtype and not isinstance(content, _TYPED) and array.dtype == np.float64:
            array = array.astype(np.float32)
        return self.value(self._stored(array))

    def op(self, op: str, *inputs: Any, **attrs: Any) -> Value:
        """One node. An input may be a Value, an array, numbers, or None to leave it out."""
        return self.ops(op, 1, *inputs, **attrs)[0]

    def ops(self, op: str, count: int, *inputs: Any, **attrs: Any) -> list[Value]:
        return list(map(self.value, self._results(op, self._operands(op, inputs), count, attrs)))

    def unfolded(self, op: str, *operands: Value) -> Value:
        """A node also where its operands are constant, for a result that would be large in the file."""
        return self.value(self.make(op, [x.tensor for x in operands], 1, {}).outputs[0])

    def like(self, node: Node, inputs: Sequence[Value], outputs: Sequence[Tensor] = (), **changed: Any) -> list[Value]:
        """The same operator on other inputs, with these attributes changed. `outputs` names the results."""
        twin = self._twin(node, [x.tensor for x in inputs], outputs or node.outputs, changed, node.opset)
        return list(map(self.value, twin.outputs))

    def respelt(self, node: Node, inputs: Sequence[Any], **changed: Any) -> list[Value]:
        """As `like`, for a node of an older opset that these changes make right in the model's."""
        twin = self._twin(node, self._operands(node.op, inputs), node.outputs, changed, self.opset)
        return list(map(self.value, twin.outputs))

    def _operands(self, op: str, given: Sequence[Any]) -> list[Tensor]:
        """Python's numbers take the type of the operands that the standard ties them to."""
        signature = first_signature(op, self.opset)
        typed = [self.constant(operand) if isinstance(operand, _TYPED) else operand for operand in given]
        variables = [
            signature.formal(position).variable if signature.inputs else None for position in range(len(given))
        ]
        bound = {name: x.dtype for name, x in zip(variables, typed, strict=True) if name and isinstance(x, Value)}
        return [
            Tensor("") if x is None else self._as_value(x, bound.get(name or "")).tensor
            for name, x in zip(variables, typed, strict=True)
        ]

    def _as_value(self, operand: Any, dtype: int | None) -> Value:
        if isinstance(operand, Value):
            return operand
        if dtype in types.INTEGERS and np.any(np.asarray(operand) % 1):
            raise BadNode(f"{operand} is no whole number, and cannot be an operand beside {types.name(dtype)}")
        return self.constant(operand, dtype or (None if np.size(operand) else types.INT64))

    def _alike(self, *operands: Any) -> list[Value]:
        typed = [self.constant(x) if isinstance(x, _TYPED) else x for x in operands if isinstance(x, (Value, *_TYPED))]
        has_float = any(isinstance(operand, float) for operand in operands)
        dtype = typed[0].dtype if typed else types.FLOAT if has_float else None
        return [self._as_value(operand, dtype) for operand in operands]

    def choose(self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        """An If with one result."""
        branches = {}
        for name, result in (("then_branch", then), ("else_branch", otherwise)):
            with self.subgraph(name) as branches[name]:
                branches[name].set_outputs([result().tensor])
        return self.op("If", condition, **branches)

    def loop(
        self, trips: Value | int | None, goes_on: Value, carried: Sequence[Value], step: Callable[..., Sequence[Value]]
    ) -> list[Value]:
        """`step(i, *carried)` gives whether to go on, the next carried values in the same shapes, and any to stack."""
        with self.subgraph("body") as body:
            for start in (self.constant(0), self.constant(True), *carried):
                inner = self.tensor("carried")
                inner.dtype, inner.shape, inner.sources = start.dtype, start.shape, start.tensor.sources
                inner.declared = helper.make_tensor_value_info("", start.dtype, [None] * start.rank)
                body.inputs.append(inner)
            counter, _, *state = map(self.value, body.inputs)
            body.set_outputs([result.tensor for result in step(counter, *state)])
        return self.ops("Loop", len(body.outputs) - 1, trips, goes_on, *carried, body=body)

    def binary(self, op: str, a: Any, b: Any) -> Value:
        return self.op(op, *self._alike(a, b))

    def equal(self, a: Any, b: Any) -> Value:
        return self.binary("Equal", a, b)

    def where(self, condition: Value, a: Any, b: Any) -> Value:
        a, b = self._alike(a, b)
        if condition.constant is not None and condition.rank == 0:
            chosen, other = (a, b) if condition.constant else (b, a)
            if other.rank == 0 or other.shape == chosen.shape:
                return chosen
        return self.op("Where", condition, a, b)

    def minimum(self, a: Any, b: Any) -> Value:
        a, b = self._alike(a, b)
        return self.where(a < b, a, b) if self.opset < 12 and a.dtype in types.INTEGERS else self.op("Min", a, b)

    def maximum(self, a: Any, b: Any) -> Value:
        a, b = self._alike(a, b)
        return self.where(a > b, a, b) if self.opset < 12 and a.dtype in types.INTEGERS else self.op("Max", a, b)

    def clip(self, x: Value, low: Any, high: Any) -> Value:
        return self.maximum(self.minimum(x, high), low)

    def floor(self, x: Value) -> Value:
        return self.op("Floor", x)

    def ceil(self, x: Value) -> Value:
        return self.op("Ceil", x)

    def along(self, op: str, x: Value, axes: Sequence[int], **attrs: Any) -> Value:
        """Squeeze, Unsqueeze or a reduction, whichever way this opset takes the axes."""
        if not axes:
            return x
        if self.opset < ATTRIBUTES_NOW_INPUTS[op][0]:
            return self.op(op, x, axes=list(axes), **attrs)
        return self.op(op, x, list(axes), **attrs)

    def unsqueeze(self, x: Value, *axes: int) -> Value:
        return self.along("Unsqueeze", x, axes)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return x if list(order) == sorted(order) else self.op("Transpose", x, perm=list(order))

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = list(range(x.rank))
        order.insert(destination % x.rank, order.pop(source))
        return self.transpose(x, order)

    def expand(self, x: Value, sizes: Sequence[Value | int]) -> Value:
        return self.op("Expand", x, self.vector(sizes))

    def full(self, sizes: Sequence[Value | int], fill: float, dtype: int) -> Value:
        return self.expand(self.constant(fill, dtype), sizes)

    def pad(self, x: Value, axis: int, before: Value | int, after: Value | int, fill: Any = 0) -> Value:
        amounts: list[Value | int] = [0] * (2 * x.rank)
        amounts[axis % x.rank], amounts[x.rank + axis % x.rank] = before, after
        return self.op("Pad", x, self.vector(amounts), fill)

    def gather(self, x: Value, indices: Any, axis: int = 0) -> Value:
        return self.op("Gather", x, indices, axis=axis)

    def concat(self, parts: Sequence[Value], axis: int = 0) -> Value:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def stack(self, parts: Sequence[Value], axis: int = 0) -> Value:
        return self.concat([self.along("Unsqueeze", part, [axis]) for part in parts], axis)

    def slice(self, x: Value, start: Value | int, end: Value | int, axis: int = 0) -> Value:
        return self.op("Slice", x, self.vector([start]), self.vector([end]), [axis])

    def dim(self, x: Value, axis: int) -> Value:
        """The length of an axis, as an int64 scalar."""
        length = x.shape[axis]
        return self.constant(length, types.INT64) if isinstance(length, int) else self.gather(self.op("Shape", x), axis)

    def dims(self, x: Value) -> list[Value]:
        return [self.dim(x, axis) for axis in range(x.rank)]

    def product(self, sizes: Sequence[Value]) -> Value:
        result = self.constant(1, types.INT64)
        for size in sizes:
            result = size if result.constant == 1 else result if size.constant == 1 else result * size
        return result

    def vector(self, sizes: Sequence[Value | int]) -> Value:
        return self.stack(self._alike(*sizes)) if sizes else self.constant([], types.INT64)

    def scalar(self, x: Value) -> Value:
        return x if x.tensor.shape == () else self.reshape(x, [])

    def reshape(self, x: Value, sizes: Sequence[Value | int]) -> Value:
        """Each size means itself, also at 0. Beside a -1, which has no solution then, none may be 0."""
        has_free_size = any(isinstance(size, int) and size < 0 for size in sizes)
        is_literal = self.opset >= 14 or any(_zero_would_copy(x, axis, size) for axis, size in enumerate(sizes))
        attrs = {"allowzero": 1} if is_literal and not has_free_size else {}
        y = self.op("Reshape", x, self.vector(sizes), **attrs)
        if y.tensor.producer:
            y.tensor.producer.mark(LITERAL_SIZES)
            self.inference.node(y.tensor.producer)
        return y

    def arange(self, count: Value | int) -> Value:
        return self.op("Range", 0, count, 1)


def _zero_would_copy(x: Value, axis: int, size: Value | int) -> bool:
    """Before opset 14 a Reshape reads 0 as "the input's length", which is harmless only where it is that length."""
    length = size if isinstance(size, int) else single_element(size.tensor)
    return dims.bounds(length)[0] <= 0 and (x.tensor.shape or ())[axis : axis + 1] != (length,)
