"""The lengths, factor and source coordinates of each axis of a Resize, as graph values."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from trtmend.analysis import resize
from trtmend.analysis.coordinates import source_coordinates
from trtmend.analysis.resize import Axis, Form
from trtmend.model import types
from trtmend.model.graph import Tensor
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Site

_SHIFTS_AT_FACTOR_ONE = ("tf_crop_and_resize", "tf_half_pixel_for_nn")


@dataclass(frozen=True)
class Sampling:
    index: int
    length: Value  # int64
    scale: Value  # float32, like the rest
    x: Value  # the source coordinate of each output position
    copied: Value | None  # true where the axis is left as it is, whatever the scale


class Geometry:
    def __init__(self, site: Site) -> None:
        form = resize.describe(site.node)
        if form is None:
            raise Declined("the rank of its input is not known")
        self.form: Form = form
        self.b, self.data = site.b, site.inputs[0]
        if self.data.tensor.shape is None:
            self.data = site.b.op("Identity", self.data)
            self.data.tensor.dtype, self.data.tensor.shape = form.dtype, tuple(axis.length for axis in form.axes)

    def length(self, axis: Axis) -> Value:
        return self.b.dim(self.data, axis.index)

    def resized(self, axis: Axis) -> Value:
        b, form = self.b, self.form
        if axis.is_untouched:
            return self.length(axis)
        if isinstance(axis.resized, int):
            return b.constant(axis.resized, types.INT64)
        if form.sizes and form.policy == "stretch":
            return b.gather(b.value(form.sizes), axis.position)
        if axis.scale and axis.scale.is_integer():
            return self.length(axis) * int(axis.scale)
        if axis.scale and not form.sizes and not form.follows_onnxruntime:
            numerator, denominator = axis.scale.as_integer_ratio()
            return self.length(axis) * numerator / denominator
        product = self.scale(axis) * self.length(axis).cast(types.FLOAT)
        return b.floor(product + 0.5 if form.sizes else product).cast(types.INT64)

    def sizes(self) -> Value:
        return self.b.vector([self.resized(axis) for axis in self.form.axes])

    def scale(self, axis: Axis) -> Value:
        b, form = self.b, self.form
        if axis.scale is not None:
            return b.constant(axis.scale, types.FLOAT)
        if isinstance(form.scales, Tensor):
            return b.gather(b.value(form.scales), axis.position)
        if form.policy == "stretch":
            return self._ratio(axis)
        ratios = [self._ratio(listed) for listed in form.axes if listed.position is not None]
        return functools.reduce(b.minimum if form.policy == "not_larger" else b.maximum, ratios)

    def _ratio(self, axis: Axis) -> Value:
        assert self.form.sizes
        b = self.b
        target = b.constant(axis.resized, types.INT64) if axis.by_ratio and isinstance(axis.resized, int) else None
        target = b.gather(b.value(self.form.sizes), axis.position) if target is None else target
        return target.cast(types.FLOAT) / self.length(axis).cast(types.FLOAT)

    @property
    def moved_axes(self) -> list[Axis]:
        if self.form.follows_onnxruntime or self.form.mapping not in _SHIFTS_AT_FACTOR_ONE:
            return self.form.changed
        return [axis for axis in self.form.axes if axis.position is not None]

    def sampling(self, axis: Axis) -> Sampling:
        b, form = self.b, self.form
        length, resized, scale = self.length(axis), self.resized(axis), self.scale(axis)
        positions = b.arange(resized).cast(types.FLOAT)
        x = source_coordinates(
            b, form.mapping, positions, scale, length.cast(types.FLOAT), resized.cast(types.FLOAT), self._box(axis)
        )
        copied = self._is_copied(axis)
        return Sampling(axis.index, length, scale, x if copied is None else b.where(copied, positions, x), copied)

    def _box(self, axis: Axis) -> tuple[Value, Value] | None:
        if self.form.box is None or axis.position is None:
            return None
        box = self.b.value(self.form.box).cast(types.FLOAT)
        count = sum(listed.position is not None for listed in self.form.axes)
        start = axis.position
        if box.tensor.shape == (2 * len(self.form.axes),) != (2 * count,):
            start, count = axis.index, len(self.form.axes)
        return self.b.gather(box, start), self.b.gather(box, start + count)

    def _is_copied(self, axis: Axis) -> Value | None:
        """When ONNX Runtime copies along this axis although the formula would move the data; None if never."""
        b, form = self.b, self.form
        if not self.form.follows_onnxruntime or (axis.by_ratio and form.mapping not in _SHIFTS_AT_FACTOR_ONE):
            return None
        if form.is_filtered_by_passes or axis.by_ratio:
            return None if _always_changes(axis) else b.equal(self.length(axis), self.resized(axis))
        copied = b.equal(self.scale(axis), 1) if axis.scale is None and form.mapping in _SHIFTS_AT_FACTOR_ONE else None
        if any(map(_always_changes, form.changed)):
            return copied
        kept = [b.equal(self.length(other), self.resized(other)) for other in form.changed]
        same_shape = functools.reduce(Value.__and__, kept)
        return same_shape if copied is None else same_shape | copied


def _always_changes(axis: Axis) -> bool:
    if isinstance(axis.length, int) and isinstance(axis.resized, int):
        return axis.length != axis.resized
    return axis.scale is not None and not 1 <= axis.scale < 2
