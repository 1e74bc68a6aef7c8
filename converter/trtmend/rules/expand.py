"""Expand, Tile and Squeeze with targets that TensorRT cannot read."""

from __future__ import annotations

from trtmend.analysis.values import elements_of, integers, is_given
from trtmend.legality.shape_operands import EXPAND_MINUS_ONE, SLICE_AXES, SQUEEZE_AXES, TARGET_LENGTH
from trtmend.model import dims, types
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Site, rule
from trtmend.rewriting.sizes import size_value


@rule("Expand", fixes=[EXPAND_MINUS_ONE], action="-1 replaced by 1, which keeps the size under broadcasting")
def expand_without_minus_one(site: Site) -> Outcome:
    """Expand(x, s) = Expand(x, where(s = -1, 1, s))"""
    b, (x, target) = site.b, site.inputs
    return b.like(site.node, [x, b.where(b.equal(target, -1), 1, target)])


@rule("Expand", "Tile", fixes=[TARGET_LENGTH], action="given a target shape of fixed length")
def fix_target_length(site: Site) -> Outcome:
    """Expand(x, s) = Expand(x, [1, …, 1, *s]), up to the rank of the result"""
    b, (x, target) = site.b, site.inputs
    length = target.shape[0]
    if site.node.op == "Tile" or site.ranges.at_least(x.rank, length):
        rank = x.rank
    elif (proved := site.ranges.constant(length)) is not None:
        rank = proved
    else:
        raise Declined("the rank of its result is not fixed")
    source, end = _sliced_from(site, target)
    # Counting back from the end needs no tensor of the varying length.
    back = b.constant(range(-rank, 0), types.INT64)
    count = size_value(b, length, [target.tensor])
    picked = b.gather(source, b.maximum(end + back, 0))
    return b.like(site.node, [x, b.where(back + count < 0, 1, picked)])


def _sliced_from(site: Site, target: Value) -> tuple[Value, Value]:
    """A vector that holds the target, and where in it the target ends."""
    b, producer = site.b, target.tensor.producer
    if producer and producer.kind == "Slice" and (not is_given(producer, 4) or integers(producer, 4) == [1]):
        source = b.value(producer.inputs[0])
        end, length = b.scalar(b.value(producer.inputs[2])).cast(types.INT64), b.dim(source, 0)
        return source, b.where(end < 0, end + length, b.minimum(end, length))
    return b.concat([b.vector([1]), target]), b.dim(target, 0) + 1


@rule("Slice", fixes=[SLICE_AXES], action="given its axes")
def name_sliced_axes(site: Site) -> Outcome:
    """Slice(x, starts, ends) = Slice(x, starts, ends, [0, 1, …])"""
    x, starts, ends, *rest = site.inputs
    axes = site.b.constant(range(len(elements_of(starts.tensor) or [])), starts.dtype)
    return site.b.like(site.node, [x, starts, ends, axes, *rest[1:]])


@rule("Squeeze", fixes=[SQUEEZE_AXES], action="given the axes that are 1 within the shape ranges")
def name_squeezed_axes(site: Site) -> Outcome:
    """Squeeze(x) = Squeeze(x, the axes of length 1), under an If for each axis that is 1 only sometimes"""
    b, x = site.b, site.inputs[0]
    verdicts = [site.ranges.constant(dims.equal(dim, 1)) for dim in x.shape]

    def squeezed(axis: int, axes: list[int]) -> Value:
        if axis == x.rank:
            return b.along("Squeeze", x, axes)
        if verdicts[axis] is not None:
            return squeezed(axis + 1, [*axes, axis] if verdicts[axis] else axes)
        is_one = b.equal(b.dim(x, axis), 1)
        return b.choose(is_one, lambda: squeezed(axis + 1, [*axes, axis]), lambda: squeezed(axis + 1, axes))

    return squeezed(0, [])
