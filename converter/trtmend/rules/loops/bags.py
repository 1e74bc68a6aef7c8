"""A Loop that reduces one stretch of rows in each trip, as both of PyTorch's exporters write EmbeddingBag."""

from __future__ import annotations

from dataclasses import dataclass, replace

from trtmend.analysis.conditionals import BRANCHES
from trtmend.analysis.loops import can_stop, counter_start, has_limit, window_of
from trtmend.analysis.traits import ELEMENTWISE, Trait, has
from trtmend.analysis.values import integers, single_element
from trtmend.model import types
from trtmend.model.graph import Node, Tensor, walk
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined
from trtmend.rewriting.rule import Outcome, Replacement, Site, rule
from trtmend.rules.loops.mapping import Mapping
from trtmend.rules.loops.sifting import Sifting, sifting_of
from trtmend.rules.operators.common import column
from trtmend.rules.operators.runs import REDUCTIONS, Reduction
from trtmend.rules.operators.sorting import MAX_LENGTH
from trtmend.rules.operators.stretches import reduced_stretches

_REDUCTIONS = {"ReduceSum": "add", "ReduceMean": "add", "ReduceMax": "max", "ReduceMin": "min"}
_CANNOT_FAIL = {*ELEMENTWISE, *_REDUCTIONS, "Constant", "Shape", "Slice", "CastLike", "If"}


@rule("Loop", action="all its bags are reduced at once", reason="it takes a trip for each bag of rows", early=True)
def reduce_bags_at_once(site: Site) -> Outcome:
    """Loop(n, i → reduce(x[start(i) : end(i)])) = the reductions of all those stretches, from sums of blocks"""
    b, node = site.b, site.node
    body = node.bodies["body"]
    ops = {inner.kind for inner in body.walk()}
    if ops.isdisjoint(("Slice", "Loop")) or ops.isdisjoint(_REDUCTIONS) or not has_limit(node) or can_stop(body):
        raise Declined("it does not reduce slices for a known number of trips")
    if node.input(1) and single_element(node.input(1)) != 1:
        raise Declined("it may not start")
    count = b.maximum(b.scalar(site.inputs[0]), 0)
    following = set(site.following)
    bags, appends, values = _Bags(site, count), [], {}
    for position, (before, final) in enumerate(zip(body.inputs[2:], node.outputs, strict=False)):
        if (first := counter_start(node, position)) is not None:
            bags.stack(before, column(b, b.arange(count) + first, before.rank or 0).cast(before.dtype))
            values[final] = site.inputs[2 + position] + count.cast(before.dtype)
        else:
            appends.append(_append(node, position, following))
    scans = list(zip(node.outputs, body.outputs[1:], strict=False))[len(node.inputs) - 2 :]
    work = [inner for inner in body.nodes if all(inner is not append for append, _ in appends)]
    stacked = iter(bags.of(work, [*(append.inputs[1] for append, _ in appends), *(item for _, item in scans)]))
    if not bags.has_reduced:
        raise Declined("it reduces no stretch of rows")
    for _, join in appends:
        items = next(stacked)
        sizes = b.dims(items)
        values[join.outputs[0]] = (
            items if join.attrs.get("new_axis") else b.reshape(items, [count * sizes[1], *sizes[2:]])
        )
    values |= {rows: next(stacked) for rows, _ in scans}
    return Replacement(values, absorbed=[join for _, join in appends])


def _append(loop: Node, position: int, following: set[Node]) -> tuple[Node, Node]:
    """Of a sequence that starts empty, only grows, and is then joined: the nodes that do the last two."""
    body, start, final = loop.bodies["body"], loop.inputs[2 + position].producer, loop.outputs[position]
    before, append, readers = body.inputs[2 + position], body.outputs[1 + position].producer, final.consumers
    only_grows = (
        append
        and append.kind == "SequenceInsert"
        and append.inputs[:-1] == [before]
        and not append.outputs[0].consumers
    )
    is_joined = [(reader.kind, reader.attrs.get("axis")) for reader in readers] == [("ConcatFromSequence", 0)]
    if not (append and only_grows and start and start.kind == "SequenceEmpty" and is_joined and not final.exits):
        raise Declined("its trips depend on one another")
    if before.consumers != [append] or readers[0] not in following:
        raise Declined("its trips depend on one another")
    return append, readers[0]


@dataclass(frozen=True)
class _Stretches:
    """rows[starts[i] : ends[i]] in trip i"""

    rows: Value
    starts: Value
    ends: Value
    bounds: tuple[Tensor, ...]  # the operands that gave them
    passes: Value | None = None  # which rows count at all


class _Bags(Mapping):
    def __init__(self, site: Site, count: Value) -> None:
        body = site.node.bodies["body"]
        super().__init__(site.b, body.inputs[0], count)
        self.stack(body.inputs[0], column(site.b, site.b.arange(count), body.inputs[0].rank or 0))
        self._renamed[body.inputs[1]] = site.b.constant(True).tensor
        self._site, self._stretches, self.has_reduced = site, dict[Tensor, _Stretches](), False

    def _follow(self, node: Node) -> None:
        result = node.outputs[0]
        if has(node, Trait.RANDOM, Trait.SEQUENCE) or node.kind == "Scan":
            raise Declined(f"{node.op} has no form for all trips at once")
        if node.kind == "Loop":
            self._sift(sifting_of(node))
        elif node.kind == "If":
            self._choose(node)
        elif not self._stretches.keys().isdisjoint(node.inputs):
            self._on_rows(node)
        elif node.kind == "Slice" and node.inputs[0] not in self._stacked and self._varies(node):
            self._cut(node)
        elif node.kind == "CastLike":
            own = self._value(node.inputs[0]).cast(result.dtype)
            self._stacked |= {result: own} if node.inputs[0] in self._stacked else {}
            self._renamed[result] = own.tensor
        else:
            super()._follow(node)

    def _varies(self, node: Node) -> bool:
        return not self._stacked.keys().isdisjoint(node.inputs)

    def _cut(self, node: Node) -> None:
        b, x = self._b, self._value(node.inputs[0])
        if self._whole(node.inputs[1]).shape[1:] != (1,) or (node.input(3) and integers(node, 3) != [0]):
            raise Declined("it slices along another axis than the first")
        if node.input(4) and integers(node, 4) != [1]:
            raise Declined("it slices with a step")
        starts, ends = (b.reshape(self._whole(edge), [self._count]).cast(types.INT64) for edge in node.inputs[1:3])
        if window := window_of(node, self._site.node, self._site.ranges):
            self.stack(node.outputs[0], b.gather(x, column(b, starts) + b.arange(window[1])))
            return
        length = b.dim(x, 0)
        starts, ends = (b.clip(b.where(edge < 0, edge + length, edge), 0, length) for edge in (starts, ends))
        self._stretches[node.outputs[0]] = _Stretches(x, starts, b.maximum(starts, ends), tuple(node.inputs[1:3]))

    def _sift(self, sifting: Sifting) -> None:
        b, inner = self._b, _Bags(self._site, self._count)
        if any(map(self._varies, walk(sifting.test))) or not self._stretches.keys().isdisjoint(
            t for n in sifting.test for t in n.reads()
        ):
            raise Declined("the test of its places differs among the trips")
        length = b.dim(self._value(sifting.indexed), 0)
        places = b.arange(length * 2) - length  # a Gather takes negative ones too
        inner._count, inner._stacked, inner._renamed = length * 2, {sifting.place: places}, self._renamed
        [passes] = inner.of(sifting.test, [sifting.passes])
        starts, ends = (
            b.clip(b.reshape(self._whole(x), [self._count]) + length, 0, length * 2)
            for x in (sifting.start, sifting.end)
        )
        found = _Stretches(places, starts, b.maximum(starts, ends), (sifting.result,), b.reshape(passes, [length * 2]))
        self._stretches[sifting.result] = found

    def _on_rows(self, node: Node) -> None:
        b, result = self._b, node.outputs[0]
        first, *others = (self._stretches[x] for x in node.inputs if x in self._stretches)
        operands = [self._stretches[x].rows if x in self._stretches else self._value(x) for x in node.inputs]
        if self._varies(node) or any(other.bounds != first.bounds for other in others):
            raise Declined("it combines the rows of a bag with what differs among the trips")
        if node.kind == "Size" and first.rows.rank == 1:
            return self.stack(result, self._lengths(first))
        if (
            node.kind in _REDUCTIONS
            and integers(node, 1, "axes") == [0]
            and first.rows.dtype in types.FLOATS - {types.DOUBLE}
        ):
            return self.stack(result, self._reduced(node, first))
        if node.kind == "Gather" and node.inputs[0] not in self._stretches and not node.attrs.get("axis"):
            size = b.dim(operands[0], 0).cast(operands[1].dtype)  # an index that lies in no bag may be anything
            operands[1] = b.clip(operands[1], 0 - size, size - 1)
        elif not self._keeps_rows(node) or any(other.rows.shape[0] != first.rows.shape[0] for other in others):
            raise Declined(f"{node.op} does not work row by row")
        self._stretches[result] = replace(first, rows=b.like(node, operands)[0])
        return None

    def _keeps_rows(self, node: Node) -> bool:
        rank = self._b.value(node.outputs[0]).rank
        if node.kind == "Unsqueeze":
            return all(axis % rank for axis in integers(node, 1, "axes") or [0])
        is_safe = node.kind in ELEMENTWISE and (node.op not in ("Div", "Mod") or node.outputs[0].dtype in types.FLOATS)
        return is_safe and all((self._b.value(x).rank == rank) == (x in self._stretches) for x in node.inputs)

    def _reduced(self, node: Node, bags: _Stretches) -> Value:
        b, (length, *sizes) = self._b, self._b.dims(bags.rows)
        rows = b.reshape(bags.rows.cast(types.FLOAT), [length, b.product(sizes)])
        reduction = REDUCTIONS[_REDUCTIONS[node.op]]
        y = self._over(
            bags, rows if bags.passes is None else b.where(column(b, bags.passes), rows, reduction.neutral), reduction
        )
        if node.op == "ReduceMean":  # of no rows it is 0, as in ONNX Runtime
            y = y / column(b, b.maximum(self._lengths(bags), 1).cast(types.FLOAT))
        self.has_reduced = True
        return b.reshape(y, [self._count, *[1] * node.attrs.get("keepdims", 1), *sizes]).cast(bags.rows.dtype)

    def _over(self, bags: _Stretches, rows: Value, reduction: Reduction) -> Value:
        most = self._site.ranges.most(rows.shape[0]) or MAX_LENGTH
        return reduced_stretches(self._b, rows, bags.starts, bags.ends, reduction, most)

    def _lengths(self, bags: _Stretches) -> Value:
        if bags.passes is None:
            return bags.ends - bags.starts
        before = self._b.op("CumSum", self._b.pad(bags.passes.cast(types.INT32), 0, 1, 0), 0).cast(types.INT64)
        return self._b.gather(before, bags.ends) - self._b.gather(before, bags.starts)

    def _choose(self, node: Node) -> None:
        """Both branches are computed for every trip."""
        b = self._b
        for inner in (inner for body in node.bodies.values() for inner in body.nodes):
            divides = inner.kind in ("Div", "Mod") and inner.outputs[0].dtype not in types.FLOATS
            reads_a_bag = inner.kind == "Gather" and inner.inputs[1] in self._stretches  # its indices are clipped
            if divides or not (reads_a_bag or inner.kind in _CANNOT_FAIL):
                raise Declined(f"{inner.op} may fail in a branch that is not taken")
            self._follow(inner)
        condition = b.reshape(self._whole(node.inputs[0]), [self._count])
        for result, then, otherwise in zip(
            node.outputs, *(node.bodies[name].outputs for name in BRANCHES), strict=True
        ):
            one, other = self._stretches.get(then), self._stretches.get(otherwise)
            if one and other and one.rows.tensor is other.rows.tensor and one.passes is other.passes:
                edges = b.where(condition, one.starts, other.starts), b.where(condition, one.ends, other.ends)
                self._stretches[result] = _Stretches(one.rows, *edges, (result,), one.passes)
            elif one or other or (x := self._whole(then)).shape[1:] != (y := self._whole(otherwise)).shape[1:]:
                raise Declined("its branches give results of different shapes")
            else:
                self.stack(result, b.where(column(b, condition, x.rank - 1), x, y))
