"""The quantisers that NVIDIA's Model Optimizer writes in a domain of TensorRT's own."""

from __future__ import annotations

import math

import numpy as np

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Site
from trtmend.rules.toolkits.nodes import plugin_lowering


@plugin_lowering("TRT_FP8QuantizeLinear", "TRT_INT4QuantizeLinear")
def trt_quantise(b: Builder, x: Value, scale: Value, *, site: Site, axis: int = 0, block_size: int = 0) -> Value:
    """TRT_FP8QuantizeLinear(x, s) = QuantizeLinear(x, s, 0 in float8), and likewise for int4"""
    scale, layout = _laid_out(b, x, scale, axis)
    zero = b.constant(np.zeros(scale.tensor.static_shape or ()), site.node.outputs[0].dtype)
    if x.dtype != scale.dtype:
        x, scale = x.cast(types.FLOAT), scale.cast(types.FLOAT)
    return b.op("QuantizeLinear", x, scale, zero, **layout)


@plugin_lowering("TRT_FP8DequantizeLinear", "TRT_INT4DequantizeLinear")
def trt_dequantise(b: Builder, x: Value, scale: Value, *, site: Site, axis: int = 0, block_size: int = 0) -> Value:
    """TRT_FP8DequantizeLinear(q, s) = DequantizeLinear(q, s), and likewise for int4"""
    dtype = types.FLOAT8 if "FP8" in site.node.op else types.INT4
    if x.dtype != dtype:
        raise Declined(f"it reads {types.name(x.dtype)}, and not {types.name(dtype)}")
    scale, layout = _laid_out(b, x, scale, axis)
    return b.op("DequantizeLinear", x, scale, **layout)


def _laid_out(b: Builder, x: Value, scale: Value, axis: int) -> tuple[Value, dict[str, int]]:
    """The parser takes the blocks from the shapes."""
    if (scales := scale.tensor.static_shape) is None:
        raise Declined("the number of its scales is not fixed")
    if math.prod(scales) == 1:
        return b.scalar(scale), {}
    if len(scales) == 1:
        return scale, {"axis": axis}
    sizes = x.tensor.static_shape or ()
    blocked = [n for n, (size, count) in enumerate(zip(sizes, scales, strict=False)) if size != count]
    if len(sizes) != len(scales) or len(blocked) != 1 or sizes[blocked[0]] % scales[blocked[0]]:
        raise Declined("its scales do not cut one axis into whole blocks")
    return scale, {"axis": blocked[0], "block_size": sizes[blocked[0]] // scales[blocked[0]]}
