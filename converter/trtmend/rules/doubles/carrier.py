"""Every double travels as a float32. The bridge back to double carries marks of what else is known about it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from trtmend.analysis import rounding
from trtmend.analysis.rounding import Rounding
from trtmend.analysis.spans import span_of
from trtmend.model import types
from trtmend.model.graph import Tensor
from trtmend.model.marks import Mark
from trtmend.rewriting.bridges import bridge, carrier_behind
from trtmend.rewriting.builder import Value
from trtmend.rewriting.rule import Site

Kind = TypeVar("Kind", bound=Mark)
WHOLE = Mark("its carrier is the Cast of an int64 that holds the exact value")


@dataclass(frozen=True)
class _Rounded(Mark):
    rounding: Rounding


def as_double(carrier: Value, error: Rounding, *marks: Mark) -> Value:
    double = bridge("Cast", carrier, to=types.DOUBLE)
    double.tensor.inputs[0].mark(_Rounded("how far its carrier can be off", error), *marks)
    return double


def mark_on(tensor: Tensor, kind: type[Kind]) -> Kind | None:
    return next((mark for mark in (tensor.producer.marks if tensor.producer else ()) if isinstance(mark, kind)), None)


def rounding_of(site: Site, tensor: Tensor) -> Rounding:
    stated = site.context.options.value_ranges
    if tensor.constant is not None:
        return rounding.of_array(tensor.constant)
    if tensor.dtype != types.DOUBLE:
        return rounding.of_other_type(tensor.dtype, span_of(tensor, site.ranges, stated))
    if mark := mark_on(tensor, _Rounded):
        return mark.rounding
    bound = carrier_behind(tensor, "Cast")
    if bound and bound.is_input:  # the caller has rounded it
        return Rounding(*span_of(bound, site.ranges, stated), relative=rounding.UNIT)
    return rounding.LOST


def rounding_of_results(site: Site) -> Rounding:
    node = site.node
    is_cast = node.op in ("Cast", "CastLike")
    operands = [
        rounding_of(site, x) if x.dtype == types.DOUBLE or is_cast else None
        for x in node.inputs[: 1 if is_cast else None]
    ]
    return rounding.of_results(node, operands, site.ranges)
