"""Random operators, from the uniform numbers that TensorRT can draw."""

from __future__ import annotations

from collections.abc import Sequence

from trtmend.legality.operators import UNSUPPORTED_FORM
from trtmend.model import types
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.lowering import lowering
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rules.operators.common import bound_of, zeros


def _uniform(b: Builder, sizes: Sequence[Value | int], seed: float | None) -> Value:
    attrs = {} if seed is None else {"seed": float(seed)}
    return b.op("RandomUniformLike", zeros(b, sizes, types.FLOAT), **attrs)


@lowering("Bernoulli", action="drawn by comparison with uniform numbers")
def bernoulli_by_comparison(b: Builder, p: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    """Bernoulli(p) = uniform < p"""
    return (_uniform(b, b.dims(p), seed) < p.cast(types.FLOAT)).cast(dtype or p.dtype)


@lowering("Multinomial", action="drawn by a binary search for uniform numbers in the cumulative probabilities")
def multinomial_by_search(
    b: Builder, logits: Value, *, dtype: int, sample_size: int, seed: float | None = None, site: Site
) -> Value:
    """Multinomial(x) = the number of elements of CumSum(Softmax(x)) that are at most a uniform number"""
    batch, classes = b.dims(logits)
    cumulative = b.op("CumSum", b.op("Softmax", logits.cast(types.FLOAT), axis=1), 1)
    # Scaled by the total, so that rounding cannot pick a last class of probability 0.
    drawn = _uniform(b, [batch, sample_size], seed) * b.slice(cumulative, classes - 1, classes, 1)
    found = zeros(b, [batch, sample_size], types.INT64)
    for bit in reversed(range(bound_of(site, logits.shape[1], "its number of classes").bit_length())):
        tried = b.minimum(found + (1 << bit), classes - 1)
        found = b.where(b.op("GatherElements", cumulative, tried - 1, axis=1) > drawn, found, tried)
    return found.cast(dtype)


@lowering("Dropout", fixes=[UNSUPPORTED_FORM], action="masked by comparison with uniform numbers")
def dropout_by_comparison(
    b: Builder, x: Value, ratio: Value | None = None, training: Value | None = None, *, seed: int | None = None
) -> list[Value]:
    """Dropout(x, ratio, training) = x · (uniform ≥ r) / (1 - r), where r is the ratio in training, and else 0"""
    assert training is not None
    dropped = b.where(training, b.constant(0.5) if ratio is None else ratio.cast(types.FLOAT), 0.0)
    kept = ~(_uniform(b, b.dims(x), seed) < dropped)
    return [x * (kept.cast(types.FLOAT) / (1.0 - dropped)).cast(x.dtype), kept]


@rule("RandomNormalLike", "RandomUniformLike", fixes=[UNSUPPORTED_FORM], action="given the constant's shape")
def draw_by_shape(site: Site) -> Outcome:
    """RandomNormalLike(a constant) = RandomNormal<its shape and type>()"""
    node, x = site.node, site.inputs[0]
    return site.b.op(node.op.removesuffix("Like"), shape=list(x.shape), **{"dtype": x.dtype, **node.attrs})
