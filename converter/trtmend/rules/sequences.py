"""Sequences whose items are known when the model is converted.

Every operator that makes such a sequence is respelt as a SequenceConstruct, so readers need to know only that one.
"""

from __future__ import annotations

import itertools

from trtmend.analysis.values import single_element
from trtmend.legality.control_flow import SEQUENCE
from trtmend.model import dims, types
from trtmend.model.graph import Node
from trtmend.rewriting.builder import Builder, Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rules.branch.prove import inline, require_copyable
from trtmend.rules.switch import switch

CODES = (SEQUENCE,)
MAX_ITEMS = 1024
_ACTION = "replaced by plain tensors"


def items_of(sequence: Value) -> list[Value]:
    producer = sequence.tensor.producer
    if producer is None or producer.kind not in ("SequenceConstruct", "SequenceEmpty"):
        raise Declined("the length of the sequence is not fixed")
    return [sequence.b.value(tensor) for tensor in producer.inputs]


def _sequence(site: Site, items: list[Value]) -> Value:
    if items:
        return site.b.op("SequenceConstruct", *items)
    return site.b.op("SequenceEmpty", dtype=site.node.inputs[0].dtype)


def _position(site: Site, operand: int, default: int) -> int:
    if site.node.input(operand) is None:
        return default
    position = site.inputs[operand].constant
    if position is None:
        raise Declined("the position is known only at run time")
    return int(position.item())


def _even_split(sequence: Value) -> tuple[Node, int] | None:
    """The SplitToSequence that cuts a tensor into any number of chunks of one length, and that length."""
    producer = sequence.tensor.producer
    if producer is None or producer.kind != "SplitToSequence":
        return None
    lengths = producer.input(1)
    step = 1 if lengths is None else single_element(lengths) if lengths.shape == () else None
    return (producer, step) if isinstance(step, int) and step > 0 else None


def _chunk_count(b: Builder, split: Node, step: int) -> Value:
    return (b.dim(b.value(split.inputs[0]), split.attrs.get("axis", 0)) + (step - 1)) / step


def _keeps_axis(split: Node) -> bool:
    """Unlike the standard, ONNX Runtime heeds `keepdims` beside a scalar `split` too, and fails unless that is 1."""
    lengths = split.input(1)
    if split.attrs.get("keepdims", 1) or (lengths is not None and lengths.rank != 0):
        return True
    if lengths is not None and single_element(lengths) != 1:
        raise Declined("ONNX Runtime and the standard read its keepdims=0 in different ways")
    return False


@rule("SplitToSequence", fixes=CODES, action=_ACTION)
def split_into_items(site: Site) -> Outcome:
    """SplitToSequence(x, lengths) = SequenceConstruct(x[0:l₀], x[l₀:l₀+l₁], …)"""
    b, node, x = site.b, site.node, site.inputs[0]
    axis, given = node.attrs.get("axis", 0) % x.rank, node.input(1)
    if given is not None and given.static_shape:
        lengths = [b.gather(site.inputs[1], position).cast(types.INT64) for position in range(given.static_shape[0])]
        edges = list(itertools.accumulate(lengths, initial=b.constant(0, types.INT64)))
        return _sequence(site, [b.slice(x, start, end, axis) for start, end in itertools.pairwise(edges)])
    step = 1 if given is None else single_element(given)
    count = site.ranges.constant(dims.ceildiv(x.shape[axis], step)) if isinstance(step, int) and step > 0 else None
    if count is None or not isinstance(step, int) or count > MAX_ITEMS:
        raise Declined(f"the number of items is not fixed, or above {MAX_ITEMS}")
    if not _keeps_axis(node):
        return _sequence(site, [b.gather(x, position, axis) for position in range(count)])
    return _sequence(site, [b.slice(x, start, start + step, axis) for start in range(0, count * step, step)])


@rule("SequenceInsert", "SequenceErase", "Identity", fixes=CODES, action=_ACTION)
def edit_items(site: Site) -> Outcome:
    """SequenceInsert([a, b], c) = SequenceConstruct(a, b, c)"""
    if site.node.op == "Identity":
        return site.inputs[0]
    items = items_of(site.inputs[0])
    if site.node.op == "SequenceInsert":
        items.insert(_position(site, 2, len(items)), site.inputs[1])
    elif -len(items) <= (position := _position(site, 1, -1)) < len(items):
        del items[position]
    else:
        raise Declined("the position is out of range")
    return _sequence(site, items)


@rule("SequenceAt", fixes=CODES, action=_ACTION)
def pick_item(site: Site) -> Outcome:
    """SequenceAt([a, b, c], i) = Gather(stack(a, b, c), i); items of unequal size are joined flat and sliced"""
    b, (sequence, index) = site.b, site.inputs
    if even := _even_split(sequence):
        split, step = even
        x, axis = b.value(split.inputs[0]), split.attrs.get("axis", 0)
        if not _keeps_axis(split):
            return b.gather(x, b.scalar(index), axis)
        if step == 1:
            return b.gather(x, b.reshape(index, [1]), axis)
        position = _position(site, 1, 0)  # the last chunk may be shorter, so the position is a size
        start = (position if position >= 0 else _chunk_count(b, split, step) + position) * step
        return b.slice(x, start, start + step, axis)
    items = items_of(sequence)
    if index.constant is None and items:
        picked = switch(site, index, items)
        return Replacement(
            {site.node.outputs[0]: picked}, action="replaced by a switch that gathers from the joined items"
        )
    position = _position(site, 1, 0)
    if not -len(items) <= position < len(items):
        raise Declined("the position is out of range")
    return items[position]


@rule("SequenceLength", fixes=CODES, action=_ACTION)
def count_items(site: Site) -> Outcome:
    """SequenceLength([a, b, c]) = 3"""
    b, sequence = site.b, site.inputs[0]
    if even := _even_split(sequence):
        return _chunk_count(b, *even)
    return b.constant(len(items_of(sequence)), types.INT64)


@rule("ConcatFromSequence", fixes=CODES, action=_ACTION)
def join_items(site: Site) -> Outcome:
    """ConcatFromSequence([a, b, c]) = Concat(a, b, c)"""
    b, attrs, sequence = site.b, site.node.attrs, site.inputs[0]
    axis, stacks = attrs["axis"], bool(attrs.get("new_axis"))
    if even := _even_split(sequence):
        split, step = even
        x, split_axis = b.value(split.inputs[0]), split.attrs.get("axis", 0)
        if _keeps_axis(split) and step > 1:
            if stacks or axis % x.rank != split_axis % x.rank:
                raise Declined("the number of chunks is not fixed")
            return x
        rows = b.move_axis(x, split_axis, 0)
        return join_rows(
            b.along("Unsqueeze", rows, [split_axis % x.rank + 1]) if _keeps_axis(split) else rows, axis, stacks
        )
    items = items_of(sequence)
    if not items:
        raise Declined("the sequence is empty")
    return b.stack(items, axis) if stacks else b.concat(items, axis)


def join_rows(rows: Value, axis: int, stacks: bool) -> Value:
    """The items along the first axis of `rows`, stacked on a new `axis` or joined along their own."""
    b = rows.b
    if stacks:
        return b.move_axis(rows, 0, axis)
    axis %= rows.rank - 1
    moved = b.move_axis(rows, 0, axis)
    sizes = b.dims(moved)
    return b.reshape(moved, [*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :]])


@rule("SequenceMap", fixes=CODES, action=_ACTION, early=True)
def map_items(site: Site) -> Outcome:
    """SequenceMap(f, [a, b]) = SequenceConstruct(f(a), f(b))"""
    body, count = site.node.bodies["body"], len(items_of(site.inputs[0]))
    require_copyable(body)
    columns = [items_of(x) if x.tensor.is_sequence else [x] * count for x in site.inputs]
    rows = [
        inline(site.b, body, {inner: item.tensor for inner, item in zip(body.inputs, items, strict=True)})
        for items in zip(*columns, strict=True)
    ]
    return [_sequence(site, [row[position] for row in rows]) for position in range(len(body.outputs))]
