"""Writes one random model, with its shape ranges and its feeds."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtmend_models.cases import Feed
from trtmend_models.stock_build import Shapes

FEEDS = 16
# Both ends of a range; a list of values to pick from; or a function of the generator and the shape.
Values = tuple[float, float] | list[Any] | Callable[[np.random.Generator, list[int]], Any]


@dataclass(frozen=True)
class Sample:
    name: str
    model: onnx.ModelProto
    feeds: list[Feed]
    shapes: Shapes
    options: dict[str, Any]
    tolerance: float
    rounds_each_step: bool = False


class Writer:
    """Tensors are names. An operand that is no name becomes a constant, and None leaves it out."""

    def __init__(self, name: str) -> None:
        self.rng = random.Random(name)
        self.arrays = np.random.default_rng(self.rng.getrandbits(64))
        self.opset = 17
        self.tolerance = 1e-4  # absolute, for floats; the relative one is ten times that
        self.rounds_each_step = False  # where a result hangs on 16-bit roundings, of which ONNX Runtime skips some
        self.options: dict[str, Any] = {}  # for trtmend, beside the shape ranges
        self.adjust_feed: Callable[[Feed], None] = lambda feed: None  # for inputs that must suit one another
        self._name, self._numbers = name, itertools.count()
        self._graph = onnx.GraphProto(name="g")
        self._nodes = self._graph.node
        self._domains: set[str] = set()
        self._spans: dict[str, tuple[int, int]] = {}
        self._inputs: dict[str, tuple[np.dtype, Sequence[int | str], Values]] = {}

    def _fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def chance(self, probability: float = 0.5) -> bool:
        return self.rng.random() < probability

    def pick(self, *options: Any) -> Any:
        return self.rng.choice(options)

    def dim(self, low: int, high: int) -> str:
        """A dynamic size."""
        name = self._fresh("D")
        self._spans[name] = (low, high)
        return name

    def input(self, dtype: Any, shape: Sequence[int | str], values: Values = (-2, 2)) -> str:
        name = self._fresh("in")
        self._inputs[name] = (np.dtype(dtype), shape, values)
        self._graph.input.append(_declared(name, dtype, shape))
        return name

    def name_alike(self, name: str) -> None:
        """Declares all dynamic axes of an input under one name. They are fed as before."""
        for dim in next(info for info in self._graph.input if info.name == name).type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = "dynamic"

    def output(self, *names: str) -> None:
        """Types and ranks are filled in from what the model gives."""
        for name in names:
            self._graph.output.add(name=self.op("Identity", name))

    def constant(self, content: Any, dtype: Any = None) -> str:
        """Python's numbers become int64 or float32."""
        array = np.asarray(content, dtype)
        if dtype is None and not isinstance(content, (np.ndarray, np.generic)) and array.dtype == np.float64:
            array = array.astype(np.float32 if array.size else np.int64)
        self._graph.initializer.append(numpy_helper.from_array(array, self._fresh("k")))
        return self._graph.initializer[-1].name

    def weights(self, *shape: int) -> str:
        return self.constant(self.arrays.uniform(-1, 1, shape), np.float32)

    def op(self, kind: str, *inputs: Any, **attrs: Any) -> str:
        """`kind` is `Op` or `domain::Op`. An attribute that is None is left out."""
        return self.ops(kind, 1, *inputs, **attrs)[0]

    def ops(self, kind: str, count: int, *inputs: Any, **attrs: Any) -> list[str]:
        domain, _, op = kind.rpartition("::")
        self._domains.add(domain)
        names = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in inputs]
        outputs = [self._fresh("t") for _ in range(count)]
        self._nodes.append(helper.make_node(op, names, outputs, self._fresh(op), domain=domain, **attrs))
        return outputs

    def cast(self, x: str, dtype: Any) -> str:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def along(self, op: str, x: str, axes: list[int], **attrs: Any) -> str:
        """Squeeze, Unsqueeze or a reduction, whichever way the opset takes the axes."""
        if "axes" in onnx.defs.get_schema(op, self.opset).attributes:
            return self.op(op, x, axes=axes, **attrs)
        return self.op(op, x, axes, **attrs)

    def size(self, x: str, axis: int) -> str:
        """As a vector of one element."""
        return self.op("Gather", self.op("Shape", x), [axis])

    def body(self, write: Callable[..., Sequence[str]], *inputs: tuple[Any, int | None]) -> onnx.GraphProto:
        """A subgraph. Each input is a type and a rank, with None for the rank of a sequence."""
        graph = onnx.GraphProto(name=self._fresh("body"))
        for dtype, rank in inputs:
            info = _declared(self._fresh("arg"), dtype, None if rank is None else [None] * rank)
            if rank is None:
                info = helper.make_value_info(info.name, helper.make_sequence_type_proto(info.type))
            graph.input.append(info)
        outer, self._nodes = self._nodes, graph.node
        own = {}
        for result in write(*(info.name for info in graph.input)):
            is_made_here = any(result in node.output for node in graph.node)
            if result not in own:
                own[result] = result if is_made_here else self.op("Identity", result)
            graph.output.add(name=own[result])
        self._nodes = outer
        return graph

    def choose(self, condition: str, then: Callable[[], str], otherwise: Callable[[], str]) -> str:
        branches = {"then_branch": self.body(lambda: [then()]), "else_branch": self.body(lambda: [otherwise()])}
        return self.op("If", condition, **branches)

    def sample(self) -> Sample:
        imports = [helper.make_opsetid(domain, 1 if domain else self.opset) for domain in sorted({"", *self._domains})]
        ir_version = max(8, helper.find_min_ir_version_for(imports[:1]))
        model = helper.make_model(self._graph, opset_imports=imports, ir_version=ir_version)
        points = {
            "min": {name: low for name, (low, _) in self._spans.items()},
            "opt": {name: (low + high + 1) // 2 for name, (low, high) in self._spans.items()},
            "max": {name: high for name, (_, high) in self._spans.items()},
        }
        shapes = {
            name: {point: _sized(shape, sizes) for point, sizes in points.items()}
            for name, (_, shape, _) in self._inputs.items()
            if any(isinstance(dim, str) for dim in shape)
        }
        drawn = [{name: self.rng.randint(*span) for name, span in self._spans.items()} for _ in range(FEEDS - 3)]
        feeds = [self._feed(sizes) for sizes in (*points.values(), *drawn)]
        return Sample(self._name, model, feeds, shapes, self.options, self.tolerance, self.rounds_each_step)

    def _feed(self, sizes: dict[str, int]) -> Feed:
        feed = {
            name: self._array(dtype, _sized(shape, sizes), values)
            for name, (dtype, shape, values) in self._inputs.items()
        }
        self.adjust_feed(feed)
        return feed

    def _array(self, dtype: np.dtype, shape: list[int], values: Values) -> np.ndarray:
        if callable(values):
            return np.asarray(values(self.arrays, shape), dtype)
        if isinstance(values, list):
            return np.asarray(np.array(values, dtype)[self.arrays.integers(len(values), size=shape)])
        if dtype.kind == "b":
            return np.asarray(self.arrays.random(shape) < 0.5)
        if dtype.kind in "iu":
            return np.asarray(self.arrays.integers(int(values[0]), int(values[1]), shape, dtype, endpoint=True))
        return np.asarray(self.arrays.uniform(*values, shape), dtype)


def _sized(shape: Sequence[int | str], sizes: dict[str, int]) -> list[int]:
    return [sizes[dim] if isinstance(dim, str) else dim for dim in shape]


def _declared(name: str, dtype: Any, shape: Sequence[int | str | None] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
