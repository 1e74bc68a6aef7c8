"""Where the windows of a pool or a convolution lie along each axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trtmend.model.graph import Node
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rules.operators.common import ceil_div, column


@dataclass(frozen=True)
class Windows:
    """Along one axis, window i reads the positions i·stride - before + tap·dilation."""

    length: Value
    taps: Value
    stride: int
    dilation: int
    before: Value
    after: Value
    count: Value

    @property
    def span(self) -> Value:
        return (self.taps - 1) * self.dilation + 1

    @property
    def starts(self) -> Value:
        return self.count.b.arange(self.count) * self.stride - self.before

    @property
    def positions(self) -> Value:
        """A row for each window. Some lie in the padding."""
        b = self.count.b
        return column(b, self.starts) + b.arange(self.taps) * self.dilation

    def taps_within(self, low: Value | int, high: Value) -> tuple[Value, Value]:
        """For each window, its first tap at or after `low`, and its first at or after `high`."""
        b = self.count.b
        first, end = (ceil_div(b.maximum(limit - self.starts, 0), self.dilation) for limit in (low, high))
        return b.minimum(first, self.taps), b.minimum(end, self.taps)


def steps_of(node: Node, rank: int) -> tuple[list[int], list[int], list[int]]:
    """The strides, dilations and pads, with their defaults."""
    attrs = node.attrs
    has_pads = attrs.get("auto_pad", "NOTSET") == "NOTSET" and attrs.get("pads")
    strides, dilations = (attrs.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = attrs["pads"] if has_pads else [0] * 2 * rank
    if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank) or min(strides + dilations) < 1:
        raise Declined(f"its strides, dilations and pads are not those of {rank} axes")
    return strides, dilations, pads


def windows_of(b: Builder, node: Node, lengths: Sequence[Value], kernel: Sequence[Value]) -> list[Windows]:
    if len(lengths) != len(kernel):
        raise Declined(f"its window has {len(kernel)} axes, and its data {len(lengths)}")
    strides, dilations, pads = steps_of(node, len(kernel))
    mode, found = node.attrs.get("auto_pad", "NOTSET"), []
    for axis, (length, taps, stride, dilation) in enumerate(zip(lengths, kernel, strides, dilations, strict=True)):
        span = (taps - 1) * dilation + 1
        before, after = b.constant(pads[axis]), b.constant(pads[axis + len(kernel)])
        if mode.startswith("SAME"):
            count = ceil_div(length, stride)
            padding = b.maximum((count - 1) * stride + span - length, 0)
            before = padding / 2 if mode == "SAME_UPPER" else (padding + 1) / 2
            after = padding - before
        elif node.attrs.get("ceil_mode"):
            # A last window that would start in the trailing padding is dropped.
            rounded_up = ceil_div(length + before + after - span + stride, stride)
            count = b.minimum(rounded_up, ceil_div(length + before, stride))
        else:
            count = (length + before + after - span) / stride + 1
        found.append(Windows(length, taps, stride, dilation, before, after, count))
    return found
