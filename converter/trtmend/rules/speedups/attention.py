"""Attention in the spelling that TensorRT makes one kernel of."""

from __future__ import annotations

import math

import numpy as np

from trtmend.analysis.attention import CONTRACTIONS, Attention, attention_ending_at
from trtmend.analysis.masks import MASK_LEVEL
from trtmend.legality.fusion import head_sizes, is_mask, lasting_obstacle, spelling_obstacle
from trtmend.legality.transformers import FUSED_HEAD_SIZES
from trtmend.model import types
from trtmend.model.graph import Tensor
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, speedup
from trtmend.rewriting.sizes import size_value
from trtmend.rules.speedups.logits import Logits, may_reach
from trtmend.targets.fusions import HEAD_SIZES, LEAST_SCORES


@speedup(
    *CONTRACTIONS,
    action="spelt so that TensorRT fuses it",
    reason="this attention would write out its whole matrix of scores",
)
def fuse_attention(site: Site) -> Outcome:
    """Softmax(q · kᵀ + mask) · v = Softmax(Where(mask near its row's peak, q · kᵀ, -inf)) · v, in heads of four axes"""
    b, attention = site.b, attention_ending_at(site.node)
    if attention is None:
        raise Declined("it does not end an attention")
    _check_it_gains(site, attention)
    operands = [b.transpose(b.value(x.tensor), x.order) for x in (attention.query, attention.key, attention.value)]
    layout = _layout(attention)
    query, key, value = _with_one_head_size(b, attention, *(_laid_out(b, x, attention, layout) for x in operands))

    logits = Logits(b, query @ key)
    hides_again = any(step.node.op == "Where" and not step.is_guard for step in attention.after)
    for step in attention.before:
        if step.source.dtype == query.dtype != types.FLOAT and logits.mask is None and not hides_again:
            logits.repeat(step)
        else:
            logits.follow(step)
    masked, peak = logits.finished()
    weights = b.op("Softmax", masked, axis=masked.rank - 1)
    if attention.is_guarded:
        weights = b.where(b.op("IsNaN", weights), 0, weights)
    result = weights @ value
    if peak is not None and logits.mask is not None:
        level = MASK_LEVEL if hides_again else -math.inf
        if may_reach(peak, logits.mask, level):
            is_keyless = peak < level if hides_again else b.equal(peak, level)
            result = b.where(is_keyless, 0 if attention.is_guarded or hides_again else math.nan, result)
    return Replacement({site.node.outputs[0]: _as_before(b, result, attention, layout)}, subject=attention.softmax)


def _check_it_gains(site: Site, attention: Attention) -> None:
    will_be_lowered = bool(site.context.options.precision)
    if obstacle := lasting_obstacle(attention, will_be_lowered):
        raise Declined(obstacle)
    *heads, queries, keys = attention.scores.shape or ()
    if all(site.ranges.bounds(size)[1] <= 1 for size in heads):
        raise Declined("it has one head and one sample")
    if spelling_obstacle(attention):
        if site.ranges.bounds(queries)[1] * site.ranges.bounds(keys)[1] < LEAST_SCORES:
            raise Declined("it is too small to gain")
    elif attention.scores.dtype != types.FLOAT or not attention.is_guarded or not any(map(is_mask, attention.before)):
        raise Declined("it fuses as it is, also where its mask keeps the Softmax in float32")
    if not site.ranges.shows_at_least(keys, 1):
        raise Declined("it may have no keys")


def _layout(attention: Attention) -> Tensor:
    """The scores in the shape with most axes, to which all that is added or selected must broadcast alike."""
    steps = [*attention.before, *attention.after]
    if all(step.node.op != "Reshape" for step in steps):
        return attention.scores
    shaped = [attention.scores, *(step.node.outputs[0] for step in steps)]
    layout = max(shaped, key=lambda x: x.rank or 0)
    wanted, own = layout.shape or (), attention.scores.shape or ()
    operands = [x for x in (attention.query, attention.key, attention.value) if len(x.order) == len(own)]
    is_plain = len(operands) == 3 and all(x.size(axis) == own[axis] for x in operands for axis in range(len(own) - 2))
    if not is_plain or shaped[-1].shape != own or any((x.shape or ())[-2:] != own[-2:] for x in shaped):
        raise Declined("it reshapes its scores across queries or keys, or broadcasts its operands")
    for step in (step for step in steps if step.node.op != "Reshape" and step.source.shape != wanted):
        for other in (x for x in step.node.inputs if x.name and x is not step.source and not step.is_guard):
            count = len(np.trim_zeros([size != 1 for size in other.shape or ()], "f"))
            if other.shape is None or (count and (step.source.shape or ())[-count:] != wanted[-count:]):
                raise Declined("it masks its scores in two shapes")
    return layout


def _laid_out(b: Builder, x: Value, attention: Attention, layout: Tensor) -> Value:
    if layout is not attention.scores:
        x = b.reshape(x, [*_leading_sizes(b, attention, layout), b.dim(x, -2), b.dim(x, -1)])
    return b.unsqueeze(x, *range(4 - x.rank))


def _leading_sizes(b: Builder, attention: Attention, scores: Tensor) -> list[Value]:
    """Not from the scores themselves, which are to go."""
    targets = [step.node.inputs[1] for step in attention.before if step.node.op == "Reshape"]
    near = [*targets, attention.query.tensor]
    return [size_value(b, size, near) for size in (scores.shape or ())[:-2]]


def _with_one_head_size(b: Builder, attention: Attention, query: Value, key: Value, value: Value) -> list[Value]:
    """Features of 0 change no score, and add columns that are cut off again."""
    key_size, value_size = head_sizes(attention)
    assert isinstance(key_size, int) and isinstance(value_size, int)
    if key_size == value_size and key_size in HEAD_SIZES:
        return [query, key, value]
    size = next(size for size in FUSED_HEAD_SIZES if size >= max(key_size, value_size))
    lacking = ((query, -1, size - key_size), (key, -2, size - key_size), (value, -1, size - value_size))
    return [b.pad(x, axis, 0, count) if count else x for x, axis, count in lacking]


def _as_before(b: Builder, result: Value, attention: Attention, layout: Tensor) -> Value:
    size = head_sizes(attention)[1]
    assert isinstance(size, int)
    if result.shape[-1] != size:
        result = b.slice(result, 0, size, -1)
    order = list(attention.result_order)
    if order[:-2] == sorted(order)[:-2] and order[-1] < order[-2]:  # after a Reshape, this would end the fusion
        result, order = b.move_axis(result, -1, -2), sorted(order)
    if layout is not attention.scores:
        result = b.reshape(result, [*_leading_sizes(b, attention, attention.scores), *b.dims(result)[-2:]])
    return b.transpose(b.along("Squeeze", result, range(result.rank - len(order))), order)
