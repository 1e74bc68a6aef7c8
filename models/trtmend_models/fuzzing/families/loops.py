"""Loops as exporters write them: every kind of trip count, condition and break, around every way to collect."""

from __future__ import annotations

import numpy as np

from trtmend_models.fuzzing.writer import Writer

FOREVER = 2**63 - 1


class _Loop:
    def __init__(self, g: Writer) -> None:
        self.g = g
        self.x = g.input(np.float32, [g.dim(g.pick(0, 1, 1), 6), g.pick(3, g.dim(1, 4))])
        self.row = g.along("ReduceSum", self.x, [0])
        length = g.along("Squeeze", g.size(self.x, 0), [0])
        self.limit = g.pick(g.constant(g.pick(0, 1, 5)), length, g.op("Sub", length, 2), g.input(np.int64, [], (-1, 5)))
        self.first, self.step = g.pick(0, 0, 1, -2), g.pick(1, 1, 2)
        self.bound = g.pick("count", "counter", "counter", "iteration", "length")
        self.collects = g.pick("tensor", "tensor", "list", "list", "scan", "nothing")
        self.reads = g.pick("nothing", "nothing", "last", "all" if self.collects == "tensor" else "last")
        self.stops = g.pick("never", "never", "after", "before", "by flag")

    def result(self) -> list[str]:
        g, is_list = self.g, self.collects == "list"
        starts_empty = self.reads == "nothing" and g.chance()
        items = g.op("SequenceEmpty") if starts_empty else g.op("SequenceConstruct", self.row)
        trips = self.limit if self.bound == "count" else g.pick(FOREVER, FOREVER, None, 4)
        starts = g.pick(True, True, None, g.op("Less", self.first, self.limit), g.input(bool, []))
        if self.collects == "scan":  # with no trip, ONNX Runtime makes up the shape of a scan output
            starts, trips = g.pick(True, None), g.op("Max", trips, 1) if trips == self.limit else trips
        body = g.body(
            self.body, (np.int64, 0), (bool, 0), (np.float32, 2), (np.int64, 0), (np.float32, None if is_list else 2)
        )
        state, count, whole, *rows = g.ops(
            "Loop", len(body.output) - 1, trips, starts, self.row, self.first, items if is_list else self.row, body=body
        )
        joined = g.op("ConcatFromSequence", whole, axis=g.pick(0, 1), new_axis=g.pick(0, 1)) if is_list else whole
        return [state, count, joined, *rows]

    def body(self, iteration: str, goes_on: str, state: str, count: str, whole: str) -> list[str]:
        g = self.g
        new = g.op("Sin", g.op("Add", g.op("Mul", state, 1.5), self.looked_back(whole)))
        if g.chance(0.2):
            start = g.along("Unsqueeze", g.pick(iteration, count), [0])
            window = g.op("Slice", self.x, start, g.op("Add", start, g.pick(1, 1, 2)), [0])
            new = g.op("Add", new, g.along("ReduceSum", window, [0]))
        is_end = g.op("Greater", g.op("ReduceMax", new, keepdims=0), 0.9)

        def rest() -> list[str]:
            later, longer = g.op("Add", count, self.step), self.appended(whole, new)
            return [self.within_bound(iteration, goes_on, later, longer), later, longer]

        if self.stops == "before":
            branches = {"then_branch": g.body(lambda: [g.constant(False), count, whole]), "else_branch": g.body(rest)}
            more, later, longer = g.ops("If", 3, is_end, **branches)
        else:
            more, later, longer = rest()
        if self.stops == "after":
            more = g.op("And", more, g.choose(is_end, lambda: g.constant(False), lambda: g.constant(True)))
        elif self.stops == "by flag":
            more = g.op("Not", g.op("Or", is_end, g.op("Not", more)))
        return [more, new, later, longer, *([g.op("Neg", new)] if self.collects == "scan" else [])]

    def looked_back(self, whole: str) -> str:
        g = self.g
        if self.reads == "nothing":
            return self.row
        if self.collects == "list":
            return g.op("SequenceAt", whole, -1)
        if self.reads == "all":
            return g.along("ReduceMean", whole, [0])
        return g.pick(g.op("Gather", whole, [-1]), g.op("Slice", whole, [-1], [FOREVER], [0]))

    def appended(self, whole: str, piece: str) -> str:
        if self.collects == "list":
            return self.g.op("SequenceInsert", whole, piece)
        return self.g.op("Concat", whole, piece, axis=0) if self.collects == "tensor" else whole

    def within_bound(self, iteration: str, goes_on: str, count: str, whole: str) -> str:
        g = self.g
        if self.bound == "count":
            return goes_on
        if self.bound == "iteration":
            count = iteration
        elif self.bound == "length" and self.collects == "list":
            count = g.op("SequenceLength", whole)
        elif self.bound == "length" and self.collects == "tensor":
            count = g.op("Gather", g.op("Shape", whole), 0)
        return g.pick(
            lambda: g.op(g.pick("Less", "LessOrEqual"), count, self.limit),
            lambda: g.op(g.pick("Greater", "GreaterOrEqual"), self.limit, count),
            lambda: g.op("Not", g.op("Greater", count, self.limit)),
        )()


def generate(g: Writer) -> None:
    g.opset, g.tolerance = g.pick(13, 16, 17, 21), 1e-3
    g.output(*_Loop(g).result())
