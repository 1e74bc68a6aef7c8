"""What a zero point needs of a convolution: padding that is not 0, and the sum under each window."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from trtmend.model import types
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined


@dataclass(frozen=True)
class Windows:
    """The geometry of a Conv."""

    attrs: dict[str, Any]
    kernels: tuple[int, ...]  # the shape of the weights

    @classmethod
    def of(cls, attrs: dict[str, Any], weights: Value) -> Windows:
        if weights.tensor.static_shape is None:
            raise Declined("the shape of its weights is not fixed")
        return cls(attrs, weights.tensor.static_shape)

    @property
    def groups(self) -> int:
        return int(self.attrs.get("group", 1))

    @property
    def unpadded(self) -> dict[str, Any]:
        """The attributes for an input that is padded already."""
        return {key: self.attrs[key] for key in ("dilations", "group", "kernel_shape", "strides") if key in self.attrs}

    @property
    def has_padding(self) -> bool:
        mode = self.attrs.get("auto_pad", "NOTSET")
        return any(self.attrs.get("pads", ())) if mode == "NOTSET" else mode != "VALID" and max(self.kernels[2:]) > 1

    def padded(self, x: Value, fill: Value) -> Value:
        mode, count = self.attrs.get("auto_pad", "NOTSET"), len(self.kernels) - 2
        if mode == "NOTSET":
            before, after = self.attrs["pads"][:count], self.attrs["pads"][count:]
        else:
            totals = [self._same_padding(x, axis) for axis in range(count)]
            smaller, larger = [total / 2 for total in totals], [total - total / 2 for total in totals]
            before, after = (smaller, larger) if mode == "SAME_UPPER" else (larger, smaller)
        return x.b.op("Pad", x, x.b.vector([0, 0, *before, 0, 0, *after]), fill)

    def _same_padding(self, x: Value, axis: int) -> Value:
        stride, dilation = (self.attrs[key][axis] if key in self.attrs else 1 for key in ("strides", "dilations"))
        beyond_last_start = (x.b.dim(x, axis + 2) + (stride - 1)) % stride
        return x.b.maximum((self.kernels[axis + 2] - 1) * dilation - beyond_last_start, 0)

    def ones(self) -> np.ndarray:
        """Weights that sum each window of each group."""
        return np.ones((self.groups, *self.kernels[1:]), np.int8)

    def for_each_kernel(self, sums: Value) -> Value:
        """One channel for each group, made to broadcast against the Conv's result."""
        count = self.kernels[0]
        if self.groups in (1, count):
            return sums
        return sums.b.gather(sums, sums.b.constant(np.arange(count) // (count // self.groups), types.INT64), 1)

    def along_channels(self, x: Value) -> Value:
        return x.b.reshape(x, [-1, *[1] * (len(self.kernels) - 2)])
