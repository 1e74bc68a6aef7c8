"""QuantizeLinear and DequantizeLinear in the forms that TensorRT lacks, and the integers between them."""

from __future__ import annotations

import math

import numpy as np

from trtmend.analysis.quantised import BITS, centre, is_fixed
from trtmend.analysis.scale_types import implied_casts
from trtmend.legality.quantised import (
    MIXED_PRODUCT,
    MOVERS,
    QUANTISED_FORM,
    QUANTISED_OPERAND,
    SCALE_TYPE,
    has_odd_rows,
    meets_int8,
)
from trtmend.legality.tensors import NARROW_TYPE
from trtmend.model import types
from trtmend.model.graph import Node
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.quantised.grid import Grid, centred_zero, quantised_behind, state_grid
from trtmend.rules.quantised.integers import (
    centred,
    from_centred,
    from_signed,
    signed,
    signed_behind,
    to_float,
    to_int8,
)

_ACTION = "made symmetric int8 or int4 where that is exact, with the rest computed in float"
_SMALL_TABLE = 1 << 12  # elements; one that is no larger may grow to int32
_KEEP_THE_GRID = ("MaxPool", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Gather")


@lowering("DequantizeLinear", fixes=[QUANTISED_FORM], action=_ACTION)
def dequantise_symmetrically(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    site: Site,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    """DequantizeLinear(x, s, z) = (DequantizeLinear(x as int8 or int4, 1) - z) * s"""
    if scale.dtype not in types.FLOATS:
        raise Declined(f"no form is known for scales in {types.name(scale.dtype)}")
    dtype = output_dtype or scale.dtype
    grid = Grid(scale, centred_zero(b, zero, x.dtype), axis, block_size)
    if BITS.get(x.dtype, 16) > 8 or dtype != scale.dtype:
        return grid.floats(centred(x)).cast(dtype)
    needs_bytes = has_odd_rows(x.tensor, site.context.backend) or (not block_size and meets_int8(site.node.outputs[0]))
    integers = signed(x, least_bits=8 if needs_bytes else 4)
    if grid.zero is None and (zero is not None or integers.tensor is not x.tensor):
        return to_float(integers, scale, **grid.attrs)
    y = grid.floats(to_float(integers)).cast(dtype)
    state_grid(y, x, scale, zero, axis, block_size)
    return y


@lowering("QuantizeLinear", fixes=[QUANTISED_FORM], action=_ACTION)
def quantise_symmetrically(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    site: Site,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Value:
    """QuantizeLinear(x, s, z) = QuantizeLinear((round(x / s) + z) * s, s) in int8; z * s goes into a bias before it"""
    dtype = (output_dtype or types.UINT8) if zero is None else zero.dtype
    if dtype not in BITS or scale.dtype not in (*types.FLOATS, types.INT32):
        raise Declined(f"no form is known that quantises to {types.name(dtype)} by {types.name(scale.dtype)} scales")
    if precision not in (0, types.FLOAT):
        raise Declined(f"it divides in {types.name(precision)}")
    grid = Grid(scale, centred_zero(b, zero, dtype), axis, block_size)
    is_activation = BITS[dtype] == 8 and x.dtype == scale.dtype == types.FLOAT and not is_fixed(x.tensor)
    if not (is_activation and grid.is_uniform and scale.constant is not None and scale.constant.item() > 0):
        return from_centred(grid.steps(x), dtype)
    scale = b.scalar(scale)
    shifted = x if grid.zero is None else _shifted_at_source(x, grid, site)
    return from_signed(to_int8(grid.steps(x) * scale if shifted is None else shifted, scale), dtype)


def _shifted_at_source(x: Value, grid: Grid, site: Site) -> Value | None:
    """x + zero * scale, if the node that makes `x` can give that with no node after it."""
    node, zero, scale = x.tensor.producer, grid.zero, grid.scale.constant
    if node is None or zero is None or zero.constant is None or scale is None:
        return None
    if len(x.tensor.consumers) > 1 or x.tensor.exits or site.context.enclosing:
        return None
    b, shift = x.b, zero.constant.item() * scale.item()
    source, *others = map(b.value, node.inputs)
    if node.kind in _KEEP_THE_GRID and len(node.outputs) == 1:
        before = quantised_behind(source)
        if before and before.grid.is_uniform and before.scales == scale.item() and before.shift == shift:
            return b.like(node, [before.symmetric(), *others], [b.tensor("shifted")])[0]
    # An odd shift turns a tie the other way, which matters only where a round scale makes ties exact.
    keeps_ties = zero.constant.item() % 2 == 0 or math.frexp(scale.item())[0] * 2**12 % 1 != 0
    return _with_shifted_bias(b, node, shift) if keeps_ties else None


def _with_shifted_bias(b: Builder, node: Node, shift: float) -> Value | None:
    if node.kind not in ("Conv", "Gemm") or node.attrs.get("beta", 1.0) != 1.0:
        return None
    channels, given = (node.outputs[0].shape or (0, None))[1], node.input(2)
    bias = given.constant if given else np.zeros(channels) if isinstance(channels, int) else None
    if bias is None:
        return None
    operands = [*map(b.value, node.inputs[:2]), b.constant(bias.astype(np.float64) + shift, types.FLOAT)]
    return b.like(node, operands, [b.tensor("shifted")])[0]


@rule(fixes=[SCALE_TYPE], action="given operands of one type")
def cast_as_implied(site: Site) -> Outcome:
    """QuantizeLinear(x, s) divides in float32; op(DequantizeLinear(q, s), y) = op(Cast(…, the type of y), y)"""
    casts = implied_casts(site.node)
    return site.b.like(site.node, [x.cast(casts.get(position, x.dtype)) for position, x in enumerate(site.inputs)])


@rule("MatMul", "Gemm", fixes=[MIXED_PRODUCT], action="its activations are rounded to float8 apart from the product")
def dequantise_apart(site: Site) -> Outcome:
    """DequantizeLinear(q, s) @ w = Max(DequantizeLinear(q, s), -∞) @ w"""
    x, *others = site.inputs
    return site.b.like(site.node, [site.b.maximum(x, -math.inf), *others])


@lowering("com.microsoft::QuantizeLinear", "com.microsoft::DequantizeLinear", action="made the standard's operator")
def standard_quantiser(
    b: Builder, x: Value, scale: Value, zero: Value | None = None, *, site: Site, axis: int = 1
) -> Value:
    """com.microsoft::QuantizeLinear = QuantizeLinear, and likewise DequantizeLinear"""
    return b.op(site.node.op, x, scale, *([] if zero is None else [zero]), **Grid(scale, None, axis).attrs)


@rule(
    *MOVERS,
    "Cast",
    fixes=[QUANTISED_OPERAND, NARROW_TYPE],
    action="computed between a DequantizeLinear and a QuantizeLinear",
)
def move_quantised(site: Site) -> Outcome:
    """op(q) = QuantizeLinear(op(DequantizeLinear(q, 1)), 1), for an op that only moves elements"""
    b, node, operands = site.b, site.node, site.inputs
    dtype = operands[1 if node.op == "Where" else 0].dtype
    data = [x for x in operands if x.dtype == dtype]
    if BITS.get(dtype, 32) > 16 or node.attrs.get("reduction", "none") != "none":
        raise Declined("it does more than move integers of up to 16 bits")
    if dtype in types.CARRIERS and not any(map(_is_worth_keeping_narrow, data)):
        raise Declined("its integers stand for no scaled floats")
    if node.op == "Cast":
        return (centred(data[0]) + centre(dtype)).cast(types.INT32).cast(node.outputs[0].dtype)
    if node.op == "Trilu" and centre(dtype):
        raise Declined("it fills with 0, which is not the middle of its type")
    operands = [centred(x) if x.dtype == dtype else x for x in operands]
    if node.op == "Pad" and not node.input(2):
        operands[2:3] = [b.constant(-centre(dtype), types.FLOAT)]
    results = b.like(node, operands, [b.tensor("moved") for _ in node.outputs])
    return [from_centred(y, dtype) if y.dtype == types.FLOAT else y for y in results]


def _is_worth_keeping_narrow(x: Value) -> bool:
    if is_fixed(x.tensor):
        return math.prod(x.tensor.static_shape or ()) > _SMALL_TABLE
    return signed_behind(x) is not None
