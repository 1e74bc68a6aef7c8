"""Whole numbers, such as timestamps, stay in int64."""

from __future__ import annotations

import numpy as np

from trtmend.analysis import rounding
from trtmend.analysis.rounding import Rounding
from trtmend.analysis.spans import is_exact_integer
from trtmend.analysis.traits import Trait, has
from trtmend.legality.tensors import DOUBLE
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.carriers import widened
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.doubles.carrier import WHOLE, as_double, rounding_of

_DENSE = 1 << 53  # up to here, every whole number is a double
_LARGEST = (1 << 63) - 1024  # the last double that an int64 holds
_KEEP_WHOLE = ("Add", "Sub", "Mul", "Neg", "Abs", "Min", "Max", "Floor", "Ceil", "Round", "Range")


def whole_number(x: Value) -> Value | None:
    """A double in int64, if it is known to be whole."""
    producer = x.tensor.producer
    if producer and WHOLE in producer.marks and (cast := producer.inputs[0].producer) and cast.op == "Cast":
        return x.b.value(cast.inputs[0]).cast(types.INT64)
    if x.constant is not None and np.all((np.abs(x.constant) <= _LARGEST) & (np.trunc(x.constant) == x.constant)):
        return x.b.constant(x.constant, types.INT64)
    return None


@rule(fixes=[DOUBLE], action="computed in int64, which equals the double")
def exact_whole_numbers(site: Site) -> Outcome:
    """Cast(a, double) - Cast(b, double) = Cast(a - b, double), for integers a and b, rounded to 53 bits if larger"""
    b, node = site.b, site.node
    if node.op == "Cast":
        return _cast(site)
    operands = [whole_number(x) if x.dtype == types.DOUBLE else x for x in site.inputs]
    if any(x is None for x in operands) or "reduction" in node.attrs:
        raise Declined("an operand is not known to be whole")
    if node.op not in _KEEP_WHOLE and not has(node, Trait.MOVES, Trait.COMPARES):
        raise Declined("its result is not known to be whole")
    span = _span_of_result(site)
    if node.op == "Mul" and span.size > _LARGEST:
        raise Declined("its result may be too large for int64")
    given = [x for x in operands if x is not None]
    results = given if has(node, Trait.JUMPS) else b.like(node, given)
    if node.op in ("Add", "Sub", "Mul"):
        results = [_nearest_double(b, results[0], span)]
    return [
        _carried(new, span) if old.dtype == types.DOUBLE else new
        for new, old in zip(results, node.outputs, strict=True)
    ]


def _cast(site: Site) -> Value:
    [x], dtype = site.inputs, site.node.outputs[0].dtype
    span = rounding_of(site, x.tensor)
    if x.dtype == types.DOUBLE:
        number = whole_number(x) if dtype in (types.DOUBLE, types.INT32, types.INT64, types.BOOL) else None
    elif x.dtype in types.FLOATS:
        number = x.cast(types.INT64) if is_exact_integer(x.tensor, site.ranges) else None
    else:
        is_integer = x.dtype in {*types.INTEGERS, types.BOOL} - {types.UINT64}
        number = _nearest_double(site.b, widened(x).cast(types.INT64), span) if is_integer else None
    if number is None:
        raise Declined("it is not from or to a whole number")
    return _carried(number, span) if dtype == types.DOUBLE else number.cast(dtype)


def _span_of_result(site: Site) -> Rounding:
    spans = [rounding_of(site, x) for x in site.node.inputs if x.dtype == types.DOUBLE]
    exact = [Rounding(x.low, x.high) for x in spans]
    return rounding.hull(exact[:2]) if site.node.op == "Range" else rounding.of_results(site.node, exact, site.ranges)


def _carried(number: Value, span: Rounding) -> Value:
    error = rounding.of_other_type(types.INT64, (span.low, span.high))
    return as_double(number.cast(types.FLOAT), error, WHOLE)


def _nearest_double(b: Builder, x: Value, span: Rounding) -> Value:
    """Ties go to the even neighbour."""
    if span.size <= _DENSE:
        return x
    x = b.minimum(x, _LARGEST)
    step = b.gather(b.constant([1 << count.bit_length() for count in range(1025)]), abs(x / _DENSE))
    rest = x % step
    below = x - rest
    return below + b.where(rest * 2 + below / step % 2 > step, step, 0)
