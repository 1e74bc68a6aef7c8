"""Makes a value into a size that TensorRT-RTX takes."""

from __future__ import annotations

from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Site
from trtmend.targets.control import SIZES_IN_BODIES


def fenced(b: Builder, size: Value) -> Value:
    """The same integer, as a scalar. TensorRT would trace a size back and compute it on the host, but not a CumSum."""
    return b.scalar(b.op("CumSum", b.reshape(size.cast(types.INT64), [1]), 0))


def count_true(b: Builder, mask: Value) -> Value:
    return fenced(b, b.op("ReduceSum", mask.cast(types.INT32), keepdims=0))


def require_top_level(site: Site) -> None:
    if site.context.enclosing and not site.context.backend.has(SIZES_IN_BODIES):
        raise Declined(f"it lies inside an If or Loop, where {site.context.backend.title} computes no size from data")
