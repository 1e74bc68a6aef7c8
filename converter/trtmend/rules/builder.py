"""Lets a lowering read as arithmetic. What is constant is computed at once; the rest becomes nodes."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from trtmend.analysis.dims import Dim
from trtmend.analysis.infer import Inference
from trtmend.model import types
from trtmend.model.graph import Graph, Node, Origin, Tensor, copy_node
from trtmend.model.storage import Stored

MAX_FOLDED_ELEMENTS = 1 << 22
_AXES_BECOME_AN_INPUT = {"Squeeze": 13, "Unsqueeze": 13, "ReduceSum": 13}  # the other reductions: 18


class Declined(Exception):
    """A rule cannot go on; the message is its reason."""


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

    def __invert__(self) -> Value:
        return self.b.op("Not", self)

    def __bool__(self) -> bool:
        raise TypeError("a graph value has no truth value: use b.where")


class Builder:
    def __init__(self, inference: Inference, origin: Origin, rule_name: str, inputs: Sequence[Tensor] = ()) -> None:
        self.nodes: list[Node] = []
        self.opset = inference.opset
        self.model_inputs = inputs
        self.inference = inference
        self._origin, self._rule_name = origin, rule_name
        self._made: ChainMap[Any, list[Value]] = ChainMap()

    def value(self, tensor: Tensor) -> Value:
        return Value(self, tensor)

    def tensor(self, hint: str) -> Tensor:
        return Tensor(f"{self._origin.name}/{hint}")

    def constant(self, content: Any, dtype: int | None = None) -> Value:
        array = np.asarray(content, types.to_numpy(dtype) if dtype else None)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._made:
            self._made[key] = [self.value(Tensor.holding(f"{self._origin.name}/constant", Stored(array)))]
        return self._made[key][0]

    def op(self, op: str, *inputs: Any, **attrs: Any) -> Value:
        """One node. An input may be a Value, an array, a list of integers, or None to leave it out."""
        return self.ops(op, 1, *inputs, **attrs)[0]

    def ops(self, op: str, count: int, *inputs: Any, **attrs: Any) -> list[Value]:
        tensors = [self._operand(operand) for operand in inputs]
        key = (op, count, *tensors, repr(attrs))
        repeatable = all(isinstance(value, (int, float, str, list)) for value in attrs.values()) and "Random" not in op
        if repeatable and key in self._made:
            return self._made[key]
        node = self.make(op, tensors, count, attrs)
        results = [self.value(tensor) for tensor in node.outputs]
        if all(tensor.computed is not None for tensor in node.outputs) and not node.bodies:
            self.nodes.pop().remove()
            results = [self.constant(tensor.computed) for tensor in node.outputs]
        self._made[key] = results
        return results

    def make(self, op: str, inputs: Sequence[Tensor], count: int, attrs: dict[str, Any], domain: str = "") -> Node:
        """A node that is neither folded nor shared."""
        outputs = [self.tensor(f"{op}_output") for _ in range(count)]
        node = Node(op, inputs, outputs, attrs, self._origin, f"{self._origin.name}/{op}", domain)
        node.made_by = self._rule_name
        return self._add(node)

    def copy(self, node: Node, renamed: dict[Tensor, Tensor]) -> Node:
        return self._add(copy_node(node, renamed))

    def like(self, node: Node, inputs: Sequence[Value], outputs: Sequence[Tensor] = (), **changed: Any) -> list[Value]:
        """The same operator on other inputs, with these attributes changed. `outputs` names the results."""
        outputs = [Tensor(tensor.name) for tensor in outputs or node.outputs]
        tensors = [value.tensor for value in inputs]
        twin = Node(node.op, tensors, outputs, {**node.attrs, **changed}, node.origin, node.name, node.domain)
        twin.made_by, twin.is_guarded = node.made_by, node.is_guarded
        if node.proto:
            twin.proto = type(node.proto)(
                op_type=node.op, domain=node.proto.domain, doc_string=node.proto.doc_string or None
            )
            twin.proto.metadata_props.extend(node.proto.metadata_props)
            kept = node.attrs.keys() - changed.keys() - node.bodies.keys()
            twin.proto.attribute.extend(attribute for attribute in node.proto.attribute if attribute.name in kept)
        return [self.value(tensor) for tensor in self._add(twin).outputs]

    def _add(self, node: Node) -> Node:
        self.inference.node(node, MAX_FOLDED_ELEMENTS)
        self.nodes.append(node)
        return node

    def _operand(self, operand: Any) -> Tensor:
        if operand is None:
            return Tensor("")
        if isinstance(operand, Value):
            return operand.tensor
        return self.constant(operand, None if isinstance(operand, (np.ndarray, np.generic)) else types.INT64).tensor

    @contextlib.contextmanager
    def subgraph(self, name: str) -> Iterator[Graph]:
        """Nodes made inside the block go into the graph that it gives."""
        graph = Graph(name)
        outer, self.nodes, self._made = self.nodes, graph.nodes, self._made.new_child()
        try:
            yield graph
        finally:
            self.nodes, self._made = outer, self._made.parents

    def choose(self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        """An If with one result."""
        branches = {}
        for name, result in (("then_branch", then), ("else_branch", otherwise)):
            with self.subgraph(name) as branches[name]:
                branches[name].set_outputs([result().tensor])
        return self.op("If", condition, **branches)

    def _alike(self, *operands: Any) -> list[Value]:
        typed = [operand for operand in operands if isinstance(operand, (Value, np.generic, np.ndarray))]
        dtype = (
            types.INT64
            if not typed
            else typed[0].dtype
            if isinstance(typed[0], Value)
            else types.from_numpy(typed[0].dtype)
        )
        return [operand if isinstance(operand, Value) else self.constant(operand, dtype) for operand in operands]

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
        if self.opset < _AXES_BECOME_AN_INPUT.get(op, 18):
            return self.op(op, x, axes=list(axes), **attrs)
        return self.op(op, x, list(axes), **attrs)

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
        literal_zero = self.opset >= 14 and not any(isinstance(size, int) and size < 0 for size in sizes)
        return self.op("Reshape", x, self.vector(sizes), **({"allowzero": 1} if literal_zero else {}))

    def arange(self, count: Value | int) -> Value:
        return self.op("Range", 0, count, 1)
