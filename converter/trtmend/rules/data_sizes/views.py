"""Tensors with sizes from data that are never made.

Each is a function from coordinates to values, and its lengths are mere numbers, on which no shape depends.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from trtmend.analysis import resize
from trtmend.analysis.coordinates import nearest_index, source_coordinates
from trtmend.analysis.data_sizes import sizing_data
from trtmend.analysis.traits import Trait, has
from trtmend.analysis.values import integers, is_given
from trtmend.legality.resize import NATIVE_MAPPINGS
from trtmend.model import types
from trtmend.model.graph import Node, Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rules.data_sizes.windows import over_window
from trtmend.rules.resize.gathers import interpolate
from trtmend.rules.resize.geometry import Sampling

TILE = 64  # the side of the squares in which a largest element is sought


@dataclass(frozen=True)
class View:
    lengths: list[Value]
    # From a vector of coordinates for each axis, the values on their grid; an axis may be left to broadcasting.
    # Coordinates outside the lengths give any value.
    at: Callable[[list[Value]], Value]


def _replaced(items: list[Value], axis: int, item: Value) -> list[Value]:
    return [item if place == axis % len(items) else old for place, old in enumerate(items)]


class Views:
    def __init__(self, b: Builder, renamed: dict[Tensor, Tensor]) -> None:
        self._b, self._renamed = b, renamed
        self._views: dict[Tensor, View] = {}
        self._planes: dict[Tensor, View] = {}  # tensors that are these views with their last two axes joined

    def add(self, node: Node) -> None:
        b, result = self._b, node.outputs[0]
        if node.kind == "ArgMax" and node.inputs[0] in self._planes:
            self._renamed[result] = self._place_of_largest(node).tensor
        elif not self._planes.keys().isdisjoint(node.reads()):
            raise _unknown(node)
        elif self._views.keys().isdisjoint(node.reads()) and not sizing_data(node):
            b.copy(node, self._renamed)
        elif node.kind in ("Reshape", "Flatten") and _joins_last_two_axes(node):
            self._planes[result] = self.of(node.inputs[0])
        elif node.kind == "Shape":
            lengths = self.of(node.inputs[0]).lengths[node.attrs.get("start", 0) : node.attrs.get("end")]
            self._renamed[result] = b.vector(lengths).tensor
        elif has(node, Trait.UNARY):
            view = self.of(node.inputs[0])
            self._views[result] = View(view.lengths, lambda places: b.like(node, [view.at(places)])[0])
        else:
            makers = {
                "Resize": self._resized, "Slice": self._sliced, "Concat": self._joined, "Pad": self._padded,
                "ConstantOfShape": self._filled, "Gather": self._picked, "Squeeze": self._dropped,
                "Unsqueeze": self._raised,
            }  # fmt: skip
            if node.kind not in makers or result.shape is None:
                raise _unknown(node)
            self._views[result] = makers[node.kind](node)
            if result.static_shape is not None:
                self._renamed[result] = self.whole(result, list(map(b.constant, result.static_shape))).tensor
                del self._views[result]

    def whole(self, tensor: Tensor, lengths: list[Value]) -> Value:
        """Of a tensor that is known to have these lengths."""
        return self._b.expand(self.of(tensor).at(list(map(self._b.arange, lengths))), lengths)

    def of(self, tensor: Tensor) -> View:
        if tensor in self._views:
            return self._views[tensor]
        x = self._value(tensor)
        return View(self._b.dims(x), lambda places: self._gathered(x, dict(enumerate(places))))

    def _value(self, tensor: Tensor) -> Value:
        if tensor in self._views:
            raise Declined(f"'{tensor.name}' has a size from data, and is needed whole")
        return self._b.value(self._renamed.get(tensor, tensor))

    def _gathered(self, x: Value, places: dict[int, Value]) -> Value:
        b = self._b
        for axis, coordinates in places.items():
            if x.shape[axis] != 1:
                length = b.dim(x, axis)
                x = x if isinstance(x.shape[axis], int) and x.shape[axis] else b.pad(x, axis, 0, 1)
                x = b.gather(x, b.clip(coordinates, 0, length - 1), axis)
        return x

    def _along(self, vector: Value, axis: int, rank: int) -> Value:
        return self._b.unsqueeze(vector, *(other for other in range(rank) if other != axis % rank))

    def _filled(self, node: Node) -> View:
        b, sizes = self._b, self._value(node.inputs[0])
        rank = node.outputs[0].rank or 0
        return View([b.gather(sizes, axis) for axis in range(rank)], lambda _: b.like(node, [b.vector([1] * rank)])[0])

    def _resized(self, node: Node) -> View:
        b, form, x = self._b, resize.describe(node), self._value(node.inputs[0])
        is_plain = form and form.policy == "stretch" and not form.antialias and form.mapping in NATIVE_MAPPINGS
        if form is None or form.sizes is None or not is_plain or x.dtype != types.FLOAT:
            raise _unknown(node)
        sizes = self._value(form.sizes)
        changed = {axis.index: b.gather(sizes, axis.position) for axis in form.changed}

        def at(places: list[Value]) -> Value:
            y = self._gathered(x, {axis: place for axis, place in enumerate(places) if axis not in changed})
            for axis in reversed(changed):
                length, resized = b.dim(x, axis).cast(types.FLOAT), b.maximum(changed[axis], 1).cast(types.FLOAT)
                scale = resized / length
                source = source_coordinates(b, form.mapping, places[axis].cast(types.FLOAT), scale, length, resized)
                if form.mode == "nearest":
                    y = self._gathered(y, {axis: nearest_index(b, form.rounding, source, scale).cast(types.INT64)})
                else:
                    y = interpolate(b, y, form, Sampling(axis, b.dim(x, axis), scale, source, None))
            return y

        return View([changed.get(axis, length) for axis, length in enumerate(b.dims(x))], at)

    def _sliced(self, node: Node) -> View:
        b, view = self._b, self.of(node.inputs[0])
        axes = integers(node, 3) if is_given(node, 3) else None
        if axes is None or (is_given(node, 4) and set(integers(node, 4) or [0]) != {1}):
            raise _unknown(node)
        lengths, shifts = view.lengths, {}
        for position, axis in enumerate(axes):
            ends = (b.gather(self._value(operand), position).cast(types.INT64) for operand in node.inputs[1:3])
            start, end = (b.clip(n + b.where(n < 0, lengths[axis], 0), 0, lengths[axis]) for n in ends)
            lengths, shifts[axis % len(lengths)] = _replaced(lengths, axis, b.maximum(end - start, 0)), start
        return View(lengths, lambda places: view.at([x + shifts.get(axis, 0) for axis, x in enumerate(places)]))

    def _joined(self, node: Node) -> View:
        b, axis, parts = self._b, node.attrs["axis"], [self.of(tensor) for tensor in node.inputs]
        starts = [b.constant(0)]
        for part in parts:
            starts.append(starts[-1] + part.lengths[axis])

        def at(places: list[Value]) -> Value:
            y = parts[0].at(places)
            for part, start in zip(parts[1:], starts[1:], strict=False):
                later = part.at(_replaced(places, axis, places[axis] - start))
                y = b.where(self._along(places[axis] < start, axis, len(places)), y, later)
            return y

        return View(_replaced(parts[0].lengths, axis, starts[-1]), at)

    def _padded(self, node: Node) -> View:
        b, view, pads = self._b, self.of(node.inputs[0]), self._value(node.inputs[1])
        if node.attrs.get("mode", "constant") != "constant" or is_given(node, 3):
            raise _unknown(node)
        rank = len(view.lengths)
        fill = b.scalar(self._value(node.inputs[2])) if node.input(2) else 0

        def at(places: list[Value]) -> Value:
            inner = [place - b.gather(pads, axis) for axis, place in enumerate(places)]
            y = view.at(inner)
            for axis, (place, length) in enumerate(zip(inner, view.lengths, strict=True)):
                y = b.where(self._along((place > -1) & (place < length), axis, rank), y, fill)
            return y

        return View([n + b.gather(pads, a) + b.gather(pads, a + rank) for a, n in enumerate(view.lengths)], at)

    def _place_of_largest(self, node: Node) -> Value:
        """Tile by tile; of equal elements, the first."""
        b, view, shape = self._b, self._planes[node.inputs[0]], node.inputs[0].shape or ()
        leading = [length for length in shape[:-1] if isinstance(length, int)]
        is_along_planes = node.attrs.get("axis", 0) % len(shape) == len(leading) and len(leading) == len(shape) - 1
        if not is_along_planes or node.attrs.get("select_last_index") or node.inputs[0].dtype != types.FLOAT:
            raise _unknown(node)
        (height, width), last = view.lengths[-2:], len(leading)

        def search(i: Value, j: Value, largest: Value, place: Value) -> list[Value]:
            ys, xs = i * TILE + b.arange(TILE), j * TILE + b.arange(TILE)
            is_inside = b.unsqueeze(ys < height, 1) & (xs < width)
            tile = b.where(is_inside, view.at([*map(b.arange, leading), ys, xs]), -math.inf)
            tile = b.reshape(b.expand(tile, [*leading, TILE, TILE]), [*leading, TILE * TILE])
            best = b.op("ArgMax", tile, axis=last)
            found = b.op("GatherElements", tile, best, axis=last)
            there = b.gather(b.reshape(b.unsqueeze(ys * width, 1) + xs, [TILE * TILE]), best)
            wins = (found > largest) | (b.equal(found, largest) & (there < place))
            return [b.where(wins, found, largest), b.where(wins, there, place)]

        start = [b.full([*leading, 1], -math.inf, types.FLOAT), b.full([*leading, 1], 0, types.INT64)]
        place = over_window(b, (height + (TILE - 1)) / TILE, (width + (TILE - 1)) / TILE, start, search)[1]
        return place if node.attrs.get("keepdims", 1) else b.along("Squeeze", place, [last])

    def _picked(self, node: Node) -> View:
        if node.inputs[1].rank != 1:
            return self._dropped(node)
        b, view, axis = self._b, self.of(node.inputs[0]), node.attrs.get("axis", 0)
        index = self._value(node.inputs[1]).cast(types.INT64)
        index = b.where(index < 0, index + view.lengths[axis], index)
        return View(
            _replaced(view.lengths, axis, b.dim(index, 0)),
            lambda places: view.at(_replaced(places, axis, self._gathered(index, {0: places[axis]}))),
        )

    def _dropped(self, node: Node) -> View:
        b, view = self._b, self.of(node.inputs[0])
        axes = integers(node, 1, "axes") if node.op == "Squeeze" else [node.attrs.get("axis", 0)]
        if not axes or (node.op == "Gather" and node.inputs[1].shape != ()):
            raise _unknown(node)
        axes = sorted(axis % len(view.lengths) for axis in axes)
        index = self._value(node.inputs[1]).cast(types.INT64) if node.op == "Gather" else b.constant(0)
        index = b.vector([b.where(index < 0, index + view.lengths[axes[0]], index)])

        def at(places: list[Value]) -> Value:
            places = list(places)
            for axis in axes:
                places.insert(axis, index)
            return b.along("Squeeze", view.at(places), axes)

        return View([length for axis, length in enumerate(view.lengths) if axis not in axes], at)

    def _raised(self, node: Node) -> View:
        b, view = self._b, self.of(node.inputs[0])
        axes = sorted(axis % (node.outputs[0].rank or 1) for axis in integers(node, 1, "axes") or ())
        lengths = list(view.lengths)
        for axis in axes:
            lengths.insert(axis, b.constant(1))
        return View(lengths, lambda at: b.unsqueeze(view.at([x for a, x in enumerate(at) if a not in axes]), *axes))


def _joins_last_two_axes(node: Node) -> bool:
    before, after = node.inputs[0].shape, node.outputs[0].shape
    return before is not None and after is not None and len(before) > 1 and before[:-2] == after[:-1] and bool(after)


def _unknown(node: Node) -> Declined:
    return Declined(f"{node.op} '{node.origin.name}' cannot be computed pixel by pixel")
