"""Facts about Loop nodes: what holds while one goes on, and how many trips its condition allows."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from trtmend.analysis.conditionals import as_number, branch_result, unwrapped, ways_to
from trtmend.analysis.ranges import Ranges
from trtmend.analysis.values import integers, single_element
from trtmend.model import dims, types
from trtmend.model.dims import Atom, Dim
from trtmend.model.graph import Graph, Node, Tensor

NO_LIMIT = (1 << 31) - 1  # TensorRT's parser reads a constant trip count from this on as none
MAX_WINDOW = 1 << 16


def has_limit(loop: Node) -> bool:
    trips = loop.input(0)
    return trips is not None and (trips.constant is None or trips.constant.item() < NO_LIMIT)


def scan_outputs(loop: Node) -> list[Tensor]:
    return loop.outputs[len(loop.inputs) - 2 :]


def is_read(tensor: Tensor) -> bool:
    return bool(tensor.consumers or tensor.exits)


def can_stop(body: Graph) -> bool:
    return bool(ways_to(body.outputs[0], False, {body.inputs[1]: True}))


class GoingOn:
    """What holds in an iteration that is followed by another. A `break` is exported as an If around the rest."""

    def __init__(self, body: Graph) -> None:
        self._ways = ways_to(body.outputs[0], True, {body.inputs[1]: True})
        first, *others = self._ways or [{}]
        self.facts = {
            flag: value
            for flag, value in first.items()
            if flag is not body.inputs[1] and all(way.get(flag) == value for way in others)
        }
        self.is_possible = bool(self._ways)
        self.has_one_way = len(self._ways) == 1

    def value_of(self, flag: Tensor) -> bool | None:
        possible = [value for value in (True, False) if any(ways_to(flag, value, way) for way in self._ways)]
        return possible[0] if len(possible) == 1 else None

    def resolved(self, tensor: Tensor) -> Tensor:
        """Looks into the branches that are then taken."""
        while (node := (tensor := unwrapped(tensor)).producer) and node.kind == "If":
            condition = self.value_of(node.inputs[0])
            if condition is None:
                break
            tensor = branch_result(tensor, condition)
        return tensor


@dataclass(frozen=True)
class TripBound:
    most: Dim  # given that there is a first trip
    numbers: dict[Dim, Tensor]  # the tensors outside the Loop whose values it holds
    is_reached: bool  # nothing else ends the Loop


def trip_bound(loop: Node) -> TripBound | None:
    """From a condition that compares a counter, or a growing length, with something that stays the same."""
    going_on = GoingOn(loop.bodies["body"])
    if not going_on.is_possible:
        return TripBound(1, {}, is_reached=True)
    counters = _Counters(loop, going_on)
    bounds = []
    for flag, value in going_on.facts.items():
        margin = counters.margin(flag, value)
        if margin is not None and (course := counters.course(margin)) and course[1] < 0:
            first, step = course
            bounds.append(1 + dims.maximum(dims.ceildiv(first, -step), 0))
    if not bounds:
        return None
    is_reached = going_on.has_one_way and len(bounds) == len(going_on.facts)
    return TripBound(functools.reduce(dims.minimum, bounds), counters.outer, is_reached)


def counter_start(loop: Node, position: int) -> int | None:
    """The first value of this carried integer, if it is fixed and each trip adds 1."""
    counters = _Counters(loop, GoingOn(loop.bodies["body"]))
    before = loop.bodies["body"].inputs[2 + position]
    course = None if before.is_sequence else counters.course(counters.number(before))
    return course[0] if course and isinstance(course[0], int) and course[1] == 1 else None


def window_of(node: Node, loop: Node, ranges: Ranges) -> tuple[int, int] | None:
    """The axis and width of a Slice that moves with a counter of the Loop, if it is proved to stay within its axis."""
    axes, shape = integers(node, 3), node.inputs[0].shape
    if node.kind != "Slice" or shape is None or node.inputs[1].static_shape != (1,):
        return None
    if (node.input(3) and axes is None) or (node.input(4) and integers(node, 4) != [1]):
        return None
    counters, [axis] = _Counters(loop, GoingOn(loop.bodies["body"])), axes or [0]
    start, end = (counters.number(x, goes_on=False) for x in node.inputs[1:3])
    course, width = counters.course(start), end - start
    if course is None or not isinstance(width, int) or not 0 < width <= MAX_WINDOW:
        return None
    bound = trip_bound(loop)
    for trips in (single_element(loop.input(0)), *([bound.most] if bound else [])):
        starts = (course[0], course[0] + (trips - 1) * course[1])
        low, high = starts if course[1] >= 0 else starts[::-1]
        if ranges.at_least(low, 0) and ranges.at_least(shape[axis], high + width):
            return axis, width
    return None


def varying_tensors(body: Graph) -> set[Tensor]:
    """Those whose values follow from the values that each iteration is given."""
    varying = set(body.inputs)
    for node in body.walk():
        if node.kind not in ("Shape", "Size") and not varying.isdisjoint(node.reads()):
            varying.update(tensor for tensor in node.outputs if not tensor.is_constant)
    return varying


class _Counters:
    """The integers of a body, as formulas of what it is given."""

    def __init__(self, loop: Node, going_on: GoingOn) -> None:
        self.outer: dict[Dim, Tensor] = {}
        self._going_on, body = going_on, loop.bodies["body"]
        self._captured = set(body.captures())
        self._symbols = {tensor: dims.unknown("value") for tensor in body.inputs}
        self._courses: dict[Dim, tuple[Dim, Dim]] = {self._symbols[body.inputs[0]]: (0, 1)}  # first value, and step
        for start, before, after in zip(loop.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False):
            symbol, after = self._symbols[before], going_on.resolved(after)
            if before.is_sequence and start.producer and start.producer.kind in ("SequenceConstruct", "SequenceEmpty"):
                self._courses[symbol] = (len(start.producer.inputs), self.number(after) - symbol)
            elif before.dtype in (types.INT32, types.INT64) and before.static_shape in ((), (1,)):
                self._courses[symbol] = (self._outside(start), self.number(after) - symbol)
            for first, old, new in zip(start.shape or (), before.shape or (), after.shape or (), strict=False):
                if first != old:
                    self._courses[old] = (first, new - old)
        sizes = [
            size for x in loop.reads() for size in (*(x.shape or ()), *([] if x.elements is None else x.elements.flat))
        ]
        self._fixed: set[Atom] = {symbol for size in sizes for symbol in dims.symbols(size) if symbol.kind != "value"}

    def _outside(self, tensor: Tensor) -> Dim:
        number = single_element(tensor)
        if dims.depends_on(number, "value"):
            self.outer[number := dims.unknown("value")] = tensor
        return number

    def number(self, tensor: Tensor, goes_on: bool = True) -> Dim:
        """The value of a single integer, or the length of a sequence."""
        tensor = as_number(self._going_on.resolved(as_number(tensor)) if goes_on else tensor)
        node, number = tensor.producer, single_element(tensor)
        if tensor in self._symbols:
            return self._symbols[tensor]
        if tensor in self._captured and not tensor.is_sequence and tensor.dtype in types.INTEGERS:
            return self._outside(tensor)
        if node is None or not dims.depends_on(number, "value") or not self._captured.isdisjoint(node.outputs):
            return number
        if node.kind == "CastLike" and node.inputs[0].dtype == tensor.dtype:
            return self.number(node.inputs[0], goes_on)
        if node.kind == "SequenceLength":
            return self.number(node.inputs[0], goes_on)
        if node.kind == "SequenceInsert":
            return self.number(node.inputs[0], goes_on) + 1
        if node.kind in ("Add", "Sub") and tensor.dtype in (types.INT32, types.INT64):
            left, right = (self.number(x, goes_on) for x in node.inputs)
            return left + right if node.kind == "Add" else left - right
        if node.kind == "Mul" and tensor.dtype in (types.INT32, types.INT64):
            return dims.product(self.number(x, goes_on) for x in node.inputs)
        return number

    def margin(self, flag: Tensor, value: bool) -> Dim | None:
        """A number that is above 0 just when the comparison `flag` has this value."""
        node = flag.producer
        if node is None or node.kind not in ("Less", "Greater", "LessOrEqual", "GreaterOrEqual"):
            return None
        if node.inputs[0].dtype not in (types.INT32, types.INT64):
            return None
        left, right = map(self.number, node.inputs)
        margin = right - left if node.kind.startswith("Less") else left - right
        if node.kind.endswith("OrEqual"):
            margin += 1
        return margin if value else 1 - margin

    def course(self, number: Dim) -> tuple[Dim, int] | None:
        """Its value in the first iteration and its step, if it changes by the same step in each."""
        fixed = self._fixed.union(*map(dims.symbols, self.outer))
        first: Dim = 0
        step = 0
        for monomial, factor in dims.terms(number).items():
            term = dims.Expr({monomial: 1}) if monomial else 1
            if term not in self._courses and not dims.symbols(term) <= fixed:
                return None
            start, change = self._courses.get(term, (term, 0))
            if not isinstance(change, int):
                return None
            first, step = first + start * factor, step + change * factor
        return first, step
