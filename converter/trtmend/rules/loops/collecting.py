"""Loops that append to a tensor or a list, and look back at no more than its length and its last piece."""

from __future__ import annotations

from dataclasses import dataclass

from trtmend.analysis.conditionals import branch_name, branch_result, unwrapped
from trtmend.analysis.loops import GoingOn
from trtmend.analysis.shapes import TO_THE_END
from trtmend.analysis.values import integers, is_given
from trtmend.legality.control_flow import LOOP_SHAPE, SEQUENCE
from trtmend.legality.shape_operands import decides_a_shape
from trtmend.model import dims, types
from trtmend.model.graph import Node, Tensor
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rewriting.sizes import size_value
from trtmend.rules.loops.editing import LoopCopy, State
from trtmend.rules.loops.trips import as_size
from trtmend.rules.sequences import items_of, join_rows

_MEASURES = ("Shape", "SequenceLength")


@rule("Loop", fixes=[LOOP_SHAPE, SEQUENCE], action="what it carries twice is carried once", early=True)
def merge_equal_states(site: Site) -> Outcome:
    """Loop(a ← f, b ← f) = Loop(a ← f), where a and b start alike"""
    body = site.node.bodies["body"]
    keys = [(start, unwrapped(after)) for start, after in zip(site.node.inputs[2:], body.outputs[1:], strict=False)]
    if len(set(keys)) == len(keys):
        raise Declined
    loop = LoopCopy(site)
    kept = [loop.states[keys.index(key)] for key in keys]
    for state, first in zip(loop.states, kept, strict=True):
        loop.replace(state.before, first.before)
    loop.states = list(dict.fromkeys(kept))
    for state in loop.states:
        state.after = unwrapped(state.after)
    values = loop.finish()
    return Replacement(values | {old: site.b.value(s.final) for old, s in zip(site.node.outputs, kept, strict=False)})


@dataclass(frozen=True)
class _Accumulator:
    position: int  # among the carried values
    append: Node
    branch: bool | None  # for an append behind a `break`: the branch of the If that it lies in

    @property
    def piece(self) -> Tensor:
        return self.append.inputs[1]

    @property
    def axis(self) -> int:
        return self.append.attrs["axis"] % (self.piece.rank or 1)


def _accumulators(site: Site) -> list[_Accumulator]:
    body = site.node.bodies["body"]
    going_on = GoingOn(body)
    outside = frozenset().union(*(dims.symbols(dim) for tensor in site.node.reads() for dim in tensor.shape or ()))
    found = []
    for position, (before, after) in enumerate(zip(body.inputs[2:], body.outputs[1:], strict=False)):
        append, choice, branch, passed = going_on.resolved(after).producer, after.producer, None, None
        if append is None or append.kind not in ("Concat", "SequenceInsert") or append.inputs[:-1] != [before]:
            continue
        if choice and choice.kind == "If" and not after.consumers:
            branch = going_on.value_of(choice.inputs[0])
            taken, passed = branch_result(after, bool(branch)), branch_result(after, not branch)
            if taken.producer is not append or taken.consumers or unwrapped(passed) is not before:
                continue
        elif choice is not append:
            continue
        accumulator = _Accumulator(position, append, branch)
        shape, own = accumulator.piece.shape, (append, passed and passed.producer)
        readers = [(reader, x) for x in (before, after) for reader in x.consumers if reader not in own]
        is_steady = shape is not None and all(dims.symbols(dim) <= outside for dim in shape)
        is_private = len(after.exits) == 1 and len(before.exits) == (passed is before)
        if is_steady and is_private and all(_needs_little(site, accumulator, *pair) for pair in readers):
            found.append(accumulator)
    return found


def _needs_little(site: Site, accumulator: _Accumulator, reader: Node, whole: Tensor) -> bool:
    if reader.kind in _MEASURES:
        return not reader.attrs and not decides_a_shape(reader.outputs[0])
    if reader.kind == "SequenceAt":
        start = site.node.inputs[2 + accumulator.position].producer
        return integers(reader, 1) == [-1] and start is not None and start.kind == "SequenceConstruct"
    if whole.is_sequence or reader.inputs[0] is not whole:
        return False
    lengths = [
        (x.shape or (0,))[accumulator.axis] for x in (accumulator.piece, site.node.inputs[2 + accumulator.position])
    ]
    return all(site.ranges.at_least(length, 1) for length in lengths) and _reads_last(reader, accumulator.axis)


def _reads_last(reader: Node, axis: int) -> bool:
    rank = reader.inputs[0].rank or 1
    if reader.kind == "Gather":
        return reader.attrs.get("axis", 0) % rank == axis and integers(reader, 1) == [-1]
    if reader.kind != "Slice" or not all(x.is_constant for x in reader.inputs[1:] if x.name):
        return False
    starts, ends = integers(reader, 1) or [], integers(reader, 2) or []
    axes = [each % rank for each in integers(reader, 3) or range(len(starts))]
    if is_given(reader, 4) and set(integers(reader, 4) or ()) != {1}:
        return False
    if axis in axes:
        return starts[axes.index(axis)] == -1 and ends[axes.index(axis)] >= TO_THE_END
    part = reader.outputs[0]
    return not part.exits and all(later.inputs[0] is part and _reads_last(later, axis) for later in part.consumers)


@rule(
    "Loop",
    fixes=[LOOP_SHAPE, SEQUENCE],
    action="what each iteration appends is collected as a scan output, and joined after the Loop",
    early=True,
)
def collect_appended(site: Site) -> Outcome:
    """Loop(acc ← Concat(acc, f(i))) = Concat(acc₀, join(Loop(scan output f(i))))"""
    b, accumulators = site.b, _accumulators(site)
    if not accumulators:
        raise Declined("its iterations do more than append pieces of one shape")
    loop = LoopCopy(site)
    states = [loop.states[accumulator.position] for accumulator in accumulators]
    collected = [_collect(site, loop, *pair) for pair in zip(accumulators, states, strict=True)]
    values = loop.finish()
    for accumulator, (rows, count) in zip(accumulators, collected, strict=True):
        pieces = b.value(rows) if count is None else b.slice(b.value(rows), 0, as_size(site, b.value(count.final)))
        # With no iterations, ONNX Runtime makes up the shape of a scan output.
        pieces = b.reshape(pieces, [b.dim(pieces, 0), *_piece_sizes(site, accumulator)])
        values[site.node.outputs[accumulator.position]] = _joined(site, accumulator, pieces)
    return Replacement(values)


def _piece_sizes(site: Site, accumulator: _Accumulator) -> list[Value]:
    return [size_value(site.b, dim, site.node.reads()) for dim in accumulator.piece.shape or ()]


def _collect(site: Site, loop: LoopCopy, accumulator: _Accumulator, state: State) -> tuple[Tensor, State | None]:
    """The scan output of the pieces, and their count if the last iteration may add none."""
    b, rows, count = site.b, site.b.tensor("pieces"), None
    piece = loop.renamed.get(accumulator.piece, accumulator.piece)
    append = loop.renamed[accumulator.append.outputs[0]].inputs[0]
    if accumulator.branch is not None:
        choice, count = state.after.inputs[0], loop.carry(b.constant(0))
        position, filler = choice.outputs.index(state.after), b.full(_piece_sizes(site, accumulator), 0, piece.dtype)
        for side, result in ((accumulator.branch, piece), (not accumulator.branch, filler.tensor)):
            branch = choice.bodies[branch_name(side)]
            branch.set_outputs([result if at == position else x for at, x in enumerate(branch.outputs)])
            branch.remove_unused()
        b.inference.node(choice)
        piece, state.after.declared = state.after, None
        with loop.inside():
            condition = b.scalar(b.value(choice.inputs[0]))
            count.after = (
                b.value(count.before) + (condition if accumulator.branch else ~condition).cast(types.INT64)
            ).tensor
    wholes = [state.before] if count else [state.before, state.after]
    readers = [(reader, x is state.after) for x in wholes for reader in x.consumers if reader is not append]
    _measure(site, loop, accumulator, [pair for pair in readers if pair[0].kind in _MEASURES])
    _look_back(site, loop, accumulator, piece, [pair for pair in readers if pair[0].kind not in _MEASURES])
    loop.states.remove(state)
    loop.scans[rows] = piece
    return rows, count


def _measure(site: Site, loop: LoopCopy, accumulator: _Accumulator, readers: list[tuple[Node, bool]]) -> None:
    """Carries the length or shape for those that read it, before the append or after."""
    if not readers:
        return
    b, start = site.b, site.inputs[2 + accumulator.position]
    growth = b.constant(1)
    if not start.tensor.is_sequence:
        growth = b.vector(
            [size * int(axis == accumulator.axis) for axis, size in enumerate(_piece_sizes(site, accumulator))]
        )
    size = loop.carry(b.op(readers[0][0].op, start))
    with loop.inside(at_start=True):
        size.after = (b.value(size.before) + growth).tensor
    for reader, is_after in readers:
        loop.replace(reader.outputs[0], size.after if is_after else size.before)


def _look_back(
    site: Site, loop: LoopCopy, accumulator: _Accumulator, piece: Tensor, readers: list[tuple[Node, bool]]
) -> None:
    """Carries the last item, or the last element along the axis, for those that read it."""
    if not readers:
        return
    b, start = site.b, site.inputs[2 + accumulator.position]
    is_list = start.tensor.is_sequence
    last = loop.carry(items_of(start)[-1] if is_list else b.gather(start, [-1], accumulator.axis))
    with loop.inside():
        last.after = piece if is_list else b.gather(b.value(piece), [-1], accumulator.axis).tensor
    for reader, is_after in readers:
        if is_list:
            loop.replace(reader.outputs[0], piece if is_after else last.before)
        else:
            reader.inputs[0] = piece if is_after else last.before


def _joined(site: Site, accumulator: _Accumulator, pieces: Value) -> Value:
    b, start = site.b, site.inputs[2 + accumulator.position]
    if not start.tensor.is_sequence:
        return b.concat([start, join_rows(pieces, accumulator.axis, stacks=False)], accumulator.axis)
    items = items_of(start)
    if any(item.shape != accumulator.piece.shape for item in items):
        raise Declined("the items that its list starts with may differ in shape from those that it appends")
    return b.op("SplitToSequence", b.concat([*(b.unsqueeze(item, 0) for item in items), pieces]), axis=0, keepdims=0)
