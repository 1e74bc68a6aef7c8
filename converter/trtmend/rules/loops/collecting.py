"""Loops that append to a tensor or a list, and look back at no more than its length and its last piece."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trtmend.analysis.conditionals import branch_name, branch_result, unwrapped
from trtmend.analysis.loops import GoingOn
from trtmend.analysis.shapes import TO_THE_END
from trtmend.analysis.values import integers, is_given
from trtmend.legality.control_flow import LOOP_SHAPE, SEQUENCE
from trtmend.legality.shape_operands import decides_a_shape
from trtmend.model import dims, types
from trtmend.model.graph import Node, Tensor
from trtmend.model.marks import Mark
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rewriting.sizes import size_value
from trtmend.rules.loops.editing import LoopCopy, State
from trtmend.rules.loops.trips import as_size
from trtmend.rules.sequences import items_of, join_rows

_MEASURES = ("Shape", "SequenceLength")
_CARRIES_LAST = Mark("an append whose last piece the Loop carries too")


@rule("Loop", fixes=[LOOP_SHAPE, SEQUENCE], action="what it carries twice is carried once", early=True)
def merge_equal_states(site: Site) -> Outcome:
    """Loop(a ← f, b ← f) = Loop(a ← f), where a and b start alike"""
    body = site.node.bodies["body"]
    keys = [(start, unwrapped(after)) for start, after in zip(site.node.inputs[2:], body.outputs[1:], strict=False)]
    if len(set(keys)) == len(keys):
        raise Declined("no two of its carried values are equal")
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
    readers: list[Node]  # the other nodes that read it

    @property
    def before(self) -> Tensor:
        return self.append.inputs[0]

    @property
    def after(self) -> Tensor:
        return self.append.outputs[0]

    @property
    def piece(self) -> Tensor:
        return self.append.inputs[1]

    @property
    def axis(self) -> int:
        return self.append.attrs["axis"] % (self.before.rank or 1)


def _accumulators(site: Site) -> Iterator[_Accumulator]:
    body = site.node.bodies["body"]
    going_on = GoingOn(body)
    for position, (before, after) in enumerate(zip(body.inputs[2:], body.outputs[1:], strict=False)):
        append, choice = going_on.resolved(after).producer, after.producer
        if append is None or append.kind not in ("Concat", "SequenceInsert") or append.inputs[:-1] != [before]:
            continue
        if len(after.exits) > 1:
            continue
        if choice is append and not before.exits:
            yield _Accumulator(position, append, None, _readers([before, after], [append]))
        elif choice and choice.kind == "If" and not after.consumers:
            branch = bool(going_on.value_of(choice.inputs[0]))
            taken, passed = branch_result(after, branch), branch_result(after, not branch)
            is_private = len(taken.exits) == len(passed.exits) == 1 and (passed is before or not before.exits)
            if taken.producer is append and unwrapped(passed) is before and is_private:
                yield _Accumulator(
                    position, append, branch, _readers([before, taken, passed], [append, passed.producer])
                )


def _readers(wholes: Sequence[Tensor], own: Sequence[Node | None]) -> list[Node]:
    return list(dict.fromkeys(reader for whole in wholes for reader in whole.consumers if reader not in own))


def _looks_back(site: Site, accumulator: _Accumulator, reader: Node) -> bool:
    start = site.node.inputs[2 + accumulator.position]
    if start.is_sequence:
        has_items = start.producer is not None and start.producer.kind == "SequenceConstruct"
        return has_items and reader.kind == "SequenceAt" and integers(reader, 1) == [-1]
    if not start.shape or not site.ranges.at_least(start.shape[accumulator.axis], 1):
        return False
    return reader.inputs[0] in (accumulator.before, accumulator.after) and _reads_last(reader, accumulator.axis)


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


@rule("Loop", fixes=[LOOP_SHAPE, SEQUENCE], action="the last piece is carried by itself", early=True)
def carry_last_piece(site: Site) -> Outcome:
    """Loop(acc ← Concat(acc, f(acc[-1]))) = Loop(last ← f(last), acc ← Concat(acc, f(last)))"""
    for accumulator in _accumulators(site):
        readers = [reader for reader in accumulator.readers if _looks_back(site, accumulator, reader)]
        if readers and _CARRIES_LAST not in accumulator.append.marks:
            break
    else:
        raise Declined("its body reads no last piece of a tensor that it grows")
    b, loop, axis = site.b, LoopCopy(site), accumulator.append.attrs.get("axis", 0)
    start, state = site.inputs[2 + accumulator.position], loop.states[accumulator.position]
    append = loop.renamed[accumulator.after].inputs[0]
    append.mark(_CARRIES_LAST)
    is_list = start.tensor.is_sequence
    last = loop.carry(items_of(start)[-1] if is_list else b.gather(start, [-1], axis))
    newest = append.inputs[1]
    if not is_list:
        with loop.after(append):  # the piece may be empty
            newest = b.gather(b.concat([b.value(last.before), b.value(newest)], axis), [-1], axis).tensor
    last.after = (
        newest if accumulator.branch is None else _exposed(state, accumulator.branch, newest, last.before, site)
    )
    for reader in (loop.renamed[old.outputs[0]].inputs[0] for old in readers):
        seen = newest if reader.inputs[0].producer is append else last.before
        if is_list:
            loop.replace(reader.outputs[0], seen)
        else:
            reader.inputs[0] = seen
    return Replacement(loop.finish())


def _exposed(state: State, branch: bool, inner: Tensor, otherwise: Tensor, site: Site) -> Tensor:
    """A further result of the If that holds the append."""
    choice = state.after.inputs[0]
    for side, result in ((branch, inner), (not branch, otherwise)):
        body = choice.bodies[branch_name(side)]
        body.set_outputs([*body.outputs, result])
    choice.outputs.append(site.b.tensor("piece"))
    return choice.outputs[-1]


def _can_be_collected(site: Site, accumulator: _Accumulator) -> bool:
    outside = frozenset().union(*(dims.symbols(dim) for tensor in site.node.reads() for dim in tensor.shape or ()))
    shape = accumulator.piece.shape
    return (
        shape is not None
        and all(dims.symbols(dim) <= outside for dim in shape)
        and all(x.kind in _MEASURES and not x.attrs and not decides_a_shape(x.outputs[0]) for x in accumulator.readers)
    )


@rule(
    "Loop",
    fixes=[LOOP_SHAPE, SEQUENCE],
    action="what each iteration appends is collected as a scan output, and joined after the Loop",
    early=True,
)
def collect_appended(site: Site) -> Outcome:
    """Loop(acc ← Concat(acc, f(i))) = Concat(acc₀, join(Loop(scan output f(i))))"""
    b, accumulators = site.b, [each for each in _accumulators(site) if _can_be_collected(site, each)]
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
    if accumulator.readers:
        _measure(site, loop, accumulator)
    if accumulator.branch is not None:
        choice, count = state.after.inputs[0], loop.carry(b.constant(0))
        filler = b.full(_piece_sizes(site, accumulator), 0, piece.dtype).tensor
        piece, position = _exposed(state, accumulator.branch, piece, filler, site), choice.outputs.index(state.after)
        del choice.outputs[position]
        for branch in choice.bodies.values():
            branch.set_outputs([*branch.outputs[:position], *branch.outputs[position + 1 :]])
        with loop.inside():
            condition = b.scalar(b.value(choice.inputs[0]))
            appends = condition if accumulator.branch else ~condition
            count.after = (b.value(count.before) + appends.cast(types.INT64)).tensor
    loop.states.remove(state)
    loop.scans[rows] = piece
    return rows, count


def _measure(site: Site, loop: LoopCopy, accumulator: _Accumulator) -> None:
    """Carries the length or shape for those that read it, before the append or after."""
    b, start = site.b, site.inputs[2 + accumulator.position]
    growth = b.constant(1)
    if not start.tensor.is_sequence:
        sizes = _piece_sizes(site, accumulator)
        growth = b.vector([size if axis == accumulator.axis else b.constant(0) for axis, size in enumerate(sizes)])
    size = loop.carry(b.constant(len(items_of(start))) if start.tensor.is_sequence else b.op("Shape", start))
    with loop.inside(at_start=True):
        size.after = (b.value(size.before) + growth).tensor
    for reader in accumulator.readers:
        loop.replace(
            loop.renamed[reader.outputs[0]], size.after if reader.inputs[0] is accumulator.after else size.before
        )


def _joined(site: Site, accumulator: _Accumulator, pieces: Value) -> Value:
    b, start = site.b, site.inputs[2 + accumulator.position]
    if not start.tensor.is_sequence:
        return b.concat([start, join_rows(pieces, accumulator.axis, stacks=False)], accumulator.axis)
    items = items_of(start)
    if any(item.shape != accumulator.piece.shape for item in items):
        raise Declined("the items that its list starts with may differ in shape from those that it appends")
    return b.op("SplitToSequence", b.concat([*(b.unsqueeze(item, 0) for item in items), pieces]), axis=0, keepdims=0)
