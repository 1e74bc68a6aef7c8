"""A Loop that resizes, crops and pads by amounts from data, to pieces that all have one size.

The tensors on the way are never made. Each is a function from coordinates to values, and its lengths are mere numbers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from trtmend.analysis import resize
from trtmend.analysis.coordinates import nearest_index, source_coordinates
from trtmend.analysis.data_sizes import sizing_data
from trtmend.analysis.traits import Trait, has
from trtmend.analysis.values import integers, is_given, single_element
from trtmend.legality.data_sizes import SIZE_IN_BODY
from trtmend.legality.resize import NATIVE_MAPPINGS
from trtmend.model import types
from trtmend.model.graph import Node, Tensor, needed_for
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.resize.gathers import interpolate
from trtmend.rules.resize.geometry import Sampling


@dataclass(frozen=True)
class _View:
    lengths: list[Value]
    # From a vector of coordinates for each axis, the values on their grid; an axis may be left to broadcasting.
    # Coordinates outside the lengths give any value.
    at: Callable[[list[Value]], Value]


@rule("Loop", fixes=[SIZE_IN_BODY], action="each piece is computed pixel by pixel in its final size", early=True)
def paste_in_final_size(site: Site) -> Outcome:
    """Pad(Resize(m, box size), box place)[y, x] = Where((y, x) in the box, m interpolated at (y, x) - box place, 0)"""
    b, node = site.b, site.node
    body = node.bodies["body"]
    append = body.outputs[-1].producer
    if len(node.inputs) != 3 or len(body.outputs) != 2 or append is None or append.kind != "Concat":
        raise Declined("it does more than append to one tensor")
    piece, start = append.inputs[-1], site.inputs[2]
    nodes = needed_for(body.nodes, [piece])
    is_appended = append.inputs == [body.inputs[2], piece] and append.attrs["axis"] == 0 and piece.rank == start.rank
    reads_state = any(tensor in body.inputs[1:] for inner in nodes for tensor in inner.reads())
    if not is_appended or reads_state or (piece.shape or ())[:1] != (1,) or not _always_goes_on(node):
        raise Declined("it does more than append one piece in each of a given number of iterations")
    sizes = b.dims(start)[1:]

    def paste(number: Value) -> list[Value]:
        counter = number if body.inputs[0].rank == 0 else b.vector([number])
        views = _Views(b, {body.inputs[0]: counter.tensor})
        for inner in nodes:
            views.add(inner)
        pasted = views.of(piece).at([b.arange(1), *map(b.arange, sizes)])
        return [b.op("Identity", b.constant(True)), b.expand(b.along("Squeeze", pasted, [0]), sizes)]

    count = b.maximum(b.scalar(site.inputs[0]), 0)
    pieces = b.reshape(b.loop(count, b.constant(True), [], paste)[0], [count, *sizes])
    return pieces if start.shape[0] == 0 else b.concat([start, pieces])


def _always_goes_on(loop: Node) -> bool:
    body = loop.bodies["body"]
    verdict = body.outputs[0]
    while verdict.producer and verdict.producer.kind == "Identity":
        verdict = verdict.producer.inputs[0]
    starts = loop.input(0) is not None and (loop.input(1) is None or single_element(loop.input(1)) == 1)
    return starts and (verdict is body.inputs[1] or single_element(verdict) == 1)


def _replaced(items: list[Value], axis: int, item: Value) -> list[Value]:
    return [item if place == axis % len(items) else old for place, old in enumerate(items)]


class _Views:
    def __init__(self, b: Builder, renamed: dict[Tensor, Tensor]) -> None:
        self._b, self._renamed = b, renamed
        self._views: dict[Tensor, _View] = {}

    def add(self, node: Node) -> None:
        b, result = self._b, node.outputs[0]
        if self._views.keys().isdisjoint(node.reads()) and not sizing_data(node):
            b.copy(node, self._renamed)
        elif node.kind == "Shape":
            lengths = self.of(node.inputs[0]).lengths[node.attrs.get("start", 0) : node.attrs.get("end")]
            self._renamed[result] = b.vector(lengths).tensor
        elif has(node, Trait.UNARY):
            view = self.of(node.inputs[0])
            self._views[result] = _View(view.lengths, lambda places: b.like(node, [view.at(places)])[0])
        else:
            makers = {
                "Resize": self._resized, "Slice": self._sliced, "Concat": self._joined, "Pad": self._padded,
                "ConstantOfShape": self._filled, "Gather": self._dropped, "Squeeze": self._dropped,
                "Unsqueeze": self._raised,
            }  # fmt: skip
            if node.kind not in makers or result.shape is None:
                raise _unknown(node)
            self._views[result] = makers[node.kind](node)

    def of(self, tensor: Tensor) -> _View:
        if tensor in self._views:
            return self._views[tensor]
        x = self._value(tensor)
        return _View(self._b.dims(x), lambda places: self._gathered(x, dict(enumerate(places))))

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

    def _filled(self, node: Node) -> _View:
        b, sizes = self._b, self._value(node.inputs[0])
        rank = node.outputs[0].rank or 0
        return _View([b.gather(sizes, axis) for axis in range(rank)], lambda _: b.like(node, [b.vector([1] * rank)])[0])

    def _resized(self, node: Node) -> _View:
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

        return _View([changed.get(axis, length) for axis, length in enumerate(b.dims(x))], at)

    def _sliced(self, node: Node) -> _View:
        b, view = self._b, self.of(node.inputs[0])
        axes = integers(node, 3) if is_given(node, 3) else None
        if axes is None or (is_given(node, 4) and set(integers(node, 4) or [0]) != {1}):
            raise _unknown(node)
        lengths, shifts = view.lengths, {}
        for position, axis in enumerate(axes):
            ends = (b.gather(self._value(operand), position).cast(types.INT64) for operand in node.inputs[1:3])
            start, end = (b.clip(n + b.where(n < 0, lengths[axis], 0), 0, lengths[axis]) for n in ends)
            lengths, shifts[axis % len(lengths)] = _replaced(lengths, axis, b.maximum(end - start, 0)), start
        return _View(lengths, lambda places: view.at([x + shifts.get(axis, 0) for axis, x in enumerate(places)]))

    def _joined(self, node: Node) -> _View:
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

        return _View(_replaced(parts[0].lengths, axis, starts[-1]), at)

    def _padded(self, node: Node) -> _View:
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

        return _View([n + b.gather(pads, a) + b.gather(pads, a + rank) for a, n in enumerate(view.lengths)], at)

    def _dropped(self, node: Node) -> _View:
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

        return _View([length for axis, length in enumerate(view.lengths) if axis not in axes], at)

    def _raised(self, node: Node) -> _View:
        b, view = self._b, self.of(node.inputs[0])
        axes = sorted(axis % (node.outputs[0].rank or 1) for axis in integers(node, 1, "axes") or ())
        lengths = list(view.lengths)
        for axis in axes:
            lengths.insert(axis, b.constant(1))
        return _View(lengths, lambda at: b.unsqueeze(view.at([x for a, x in enumerate(at) if a not in axes]), *axes))


def _unknown(node: Node) -> Declined:
    return Declined(f"{node.op} '{node.origin.name}' cannot be computed pixel by pixel")
