"""Sizes that a shape operand takes from data: fenced, bounded, and watched for going past the bound."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trtmend.analysis import resize
from trtmend.analysis.data_sizes import data_behind
from trtmend.analysis.extents import element_source
from trtmend.analysis.infer import Inference
from trtmend.analysis.traits import operator_of
from trtmend.analysis.values import elements_of, integers
from trtmend.errors import ConversionError, UsageError
from trtmend.legality import data_sizes as limits
from trtmend.legality.data_sizes import SHAPE_FROM_DATA, SHAPE_FROM_INPUT, UNBOUNDED_SIZE
from trtmend.legality.problem import Context
from trtmend.model import dims, types
from trtmend.model.graph import Graph, Node, Tensor
from trtmend.model.marks import Mark
from trtmend.options import EVERY, by_name
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rewriting.sizes import size_value
from trtmend.rules.data_sizes.fence import fenced
from trtmend.rules.operators.remainders import steps_to_cover
from trtmend.rules.resize.gathers import resize_by_gathers

_CODES = (SHAPE_FROM_DATA, SHAPE_FROM_INPUT)


@dataclass(frozen=True)
class _Limit(Mark):
    """On a Min of a size and its bound."""

    name: str
    assumed: int | None  # None if the graph gives the bound


class _Bound:
    """The bound of one axis of a node's result."""

    def __init__(self, site: Site, axis: int) -> None:
        b, node = site.b, site.node
        if site.context.enclosing:
            raise Declined("it lies inside an If or Loop, from where going past a bound would not show")
        proved = limits.proved_bound(node, axis)
        self._b, self._name = b, limits.size_name(node)
        self.assumed = limits.assumed_bound(node, site.context, named_only=proved is not None)
        if self.assumed:
            self.value = b.constant(self.assumed, types.INT64)
        elif proved is not None:
            self.value = size_value(b, proved, _ancestors(node))
        else:
            raise Declined("nothing in the model bounds that size")

    def limit(self, size: Value, most: Value | None = None) -> Value:
        limited = self._b.op("Min", size, self.value if most is None else most)
        assert limited.tensor.producer
        limited.tensor.producer.mark(_Limit("cuts a size off at its bound", self._name, self.assumed))
        return self._b.maximum(limited, 0)

    @property
    def action(self) -> str:
        if self.assumed:
            return f"its length is taken to be at most {self.assumed}; past that, the outputs are NaN"
        return "its length is given the bound that follows from the model"


def _ancestors(node: Node) -> list[Tensor]:
    found = dict.fromkeys(node.reads())
    waiting = list(found)
    while waiting:
        producer = waiting.pop().producer
        new = [tensor for tensor in (producer.reads() if producer else ()) if tensor not in found]
        found |= dict.fromkeys(new)
        waiting += new
    return [tensor for tensor in found if tensor.static_shape is None]


def _fenced_elements(site: Site, operand: Value) -> list[Value]:
    """The elements of a shape operand, as int64 scalars none of which TensorRT traces back to data."""
    b, sizes = site.b, elements_of(operand.tensor)
    if sizes is None:
        raise Declined("the number of its sizes is not fixed")
    elements = []
    for position, size in enumerate(sizes):
        source, place = element_source(operand.tensor, position)
        if isinstance(size, int):
            elements.append(b.constant(size, types.INT64))
            continue
        whole = b.value(source)
        element = b.scalar(whole) if whole.shape in ((), (1,)) else b.gather(b.reshape(whole, [-1]), place)
        element = element.cast(types.INT64)
        if data_behind(source):
            is_of_inputs = all(symbol.kind == "input" for symbol in dims.symbols(size))
            element = size_value(b, size) if is_of_inputs else fenced(b, element)
        elements.append(element)
    return elements


def _with_operands(site: Site, changed: dict[int, list[Value]], bounds: list[_Bound]) -> Replacement:
    b, node, inputs = site.b, site.node, site.inputs
    for position, elements in changed.items():
        sizes = b.vector(elements) if inputs[position].rank else elements[0]
        inputs[position] = sizes.cast(inputs[position].dtype)
    return Replacement(dict(zip(node.outputs, b.like(node, inputs), strict=True)), action=_action(bounds))


def _action(bounds: list[_Bound]) -> str:
    return next((bound.action for bound in sorted(bounds, key=lambda bound: not bound.assumed)), "")


_FENCED = "its size is passed through a CumSum, behind which TensorRT takes any value"


@rule("Slice", "TopK", "Reshape", "Split", fixes=_CODES, action=_FENCED)
def fence_size(site: Site) -> Outcome:
    """Slice(x, 0, n) = Slice(x, 0, CumSum([n]))"""
    positions = [p for p in operator_of(site.node).sizes if (tensor := site.node.input(p)) and data_behind(tensor)]
    return _with_operands(site, {p: _fenced_elements(site, site.inputs[p]) for p in positions}, [])


@rule("Range", fixes=_CODES, action=_FENCED)
def bound_range(site: Site) -> Outcome:
    """Range(a, z, d) = a + d · Range(min(CumSum([⌈(z - a) / d⌉]), bound))"""
    b, (start, limit, step) = site.b, site.inputs
    span = limit if start.constant == 0 else limit - start
    if step.constant == 1:
        count = span if span.dtype in types.INTEGERS else b.ceil(span)
    elif span.dtype in types.INTEGERS:
        count = (span + step - b.where(step < 0, -1, 1).cast(step.dtype)) / step
    else:
        count = steps_to_cover(site, span, step)
    if count.dtype in types.FLOATS:
        count = b.minimum(count.cast(types.FLOAT), 2.0**40)  # so that infinity counts as too long
    bound = _Bound(site, 0)
    steps = b.arange(bound.limit(fenced(b, count))).cast(start.dtype)
    steps = steps if step.constant == 1 else steps * b.scalar(step)
    values = {site.node.outputs[0]: steps if start.constant == 0 else steps + b.scalar(start)}
    return Replacement(values, action=bound.action)


def _bound_each_axis(site: Site, operand: int, limit: Callable[[_Bound, list[Value], int], None]) -> Replacement:
    sizes, bounds = _fenced_elements(site, site.inputs[operand]), []
    for axis in limits.open_axes(site.node):
        bounds.append(_Bound(site, axis))
        limit(bounds[-1], sizes, axis)
    return _with_operands(site, {operand: sizes}, bounds)


@rule("Expand", "ConstantOfShape", "Tile", fixes=_CODES, action=_FENCED)
def bound_target(site: Site) -> Outcome:
    """Expand(x, [n]) = Expand(x, min(CumSum([n]), bound))"""
    b, node = site.b, site.node

    def limit(bound: _Bound, sizes: list[Value], axis: int) -> None:
        position = axis - b.value(node.outputs[0]).rank
        most = bound.value / b.maximum(b.dim(site.inputs[0], axis), 1) if node.op == "Tile" else None
        sizes[position] = bound.limit(sizes[position], most)

    return _bound_each_axis(site, len(node.inputs) - 1, limit)


@rule("Pad", fixes=_CODES, action=_FENCED)
def bound_padding(site: Site) -> Outcome:
    """Pad(x, [p, q]) = Pad(x, [p, min(CumSum([n + p + q]), bound) - n - p]), for x of length n"""
    b, x = site.b, site.inputs[0]
    axes = integers(site.node, 3) if site.node.input(3) else range(x.rank)
    if axes is None:
        raise Declined("its axes are not fixed")

    def limit(bound: _Bound, pads: list[Value], axis: int) -> None:
        first = [listed % x.rank for listed in axes].index(axis)
        last, length = first + len(axes), b.dim(x, axis)
        total = bound.limit(length + pads[first] + pads[last])
        if data_behind(pads[first].tensor):
            pads[first] = b.clip(pads[first], 0 - length, bound.value)
        pads[last] = total - length - pads[first]

    return _bound_each_axis(site, 1, limit)


@rule(*resize.OPS, fixes=[*_CODES, UNBOUNDED_SIZE], action=resize_by_gathers.action)
def resize_to_size_from_data(site: Site) -> Outcome:
    """Resize(x, sizes) = gathers at the positions Range(size), which are then bounded"""
    return resize_by_gathers.apply(site)


def show_excess(graph: Graph, context: Context) -> dict[str, int]:
    """Make the outputs NaN where a size is cut off at its bound. Gives the bounds that are assumed, by name."""
    watched = [(node, mark) for node in graph.nodes for mark in node.marks if isinstance(mark, _Limit)]
    assumed = {mark.name: mark.assumed for _, mark in watched if mark.assumed}
    if not watched:
        return assumed
    b = Builder(Inference(context.opset), watched[0][0].origin, "show_excess", graph.inputs)
    excesses = [b.binary("Greater", *map(b.value, node.inputs)) for node, _ in watched]
    is_past = functools.reduce(Value.__or__, excesses)
    shown = {y: _marked(b, is_past, b.value(y)) for y in graph.outputs if _can_show(y)}
    if assumed and not shown:
        raise ConversionError(
            f"no output could show that '{next(iter(assumed))}' has gone past --max-length: add a float output"
        )
    for old, new in shown.items():
        new.name, new.declared, old.name, old.declared = old.name, old.declared, f"{old.name}/unchecked", None
    graph.nodes += b.nodes
    graph.set_outputs([shown.get(y, y) for y in graph.outputs])
    return assumed


def _can_show(output: Tensor) -> bool:
    return output.dtype in (*types.FLOATS, types.INT32, types.INT64) and output.producer is not None


def _marked(b: Builder, is_past: Value, y: Value) -> Tensor:
    sign = math.nan if y.dtype in types.FLOATS else np.iinfo(types.to_numpy(y.dtype)).min
    if y.dtype in types.FLOATS:
        return (y * b.where(is_past, sign, 1.0).cast(y.dtype)).tensor
    return b.where(is_past, sign, y).tensor


def check_names(graph: Graph, context: Context) -> None:
    """Of --max-length, before any rule has run."""
    names = {tensor.name for node in graph.walk() if node.op in (*limits.GROWING, "Loop") for tensor in node.outputs}
    for name in by_name(context.options.max_length).keys() - names - {EVERY}:
        raise UsageError(f"--max-length names '{name}', which is no tensor whose size could be computed from data")
