"""Random steps from one float32 matrix to another: Ifs, Loops, sequences, and operators that are fussy about sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from trtmend_models.fuzzing.writer import Writer

Step = Callable[[str], str]
TO_THE_END = 2**63 - 1


class Matrices:
    """Another family can put its operators among these with `extra`, each a function of a matrix."""

    def __init__(self, g: Writer, extra: Sequence[Step] = ()) -> None:
        self.g = g
        self.x = g.input(np.float32, [g.dim(g.pick(0, 1, 1, 1), 4), g.dim(g.pick(0, 1, 1, 2, 4), g.pick(7, 12))])
        self.flags = [g.input(bool, []) for _ in range(2)]
        self.number = g.input(np.int64, [1], (0, 3))
        self.plain: list[Step] = [self.elementwise, self.cut, self.joined, self.reshaped, self.retyped, *extra]
        self.fussy: list[Step] = [self.split, self.windowed, self.padded, self.resized, self.indexed, self.weighted]
        self.fussy += [self.reduced, self.rearranged, self.through_sequence, self.reshaped, self.high_rank]
        self.fussy += list(extra) * 3

    def steps(self, x: str, depth: int) -> str:
        g = self.g
        for _ in range(g.pick(1, 1, 2)):
            if depth and g.chance(0.7):
                x = g.pick(self.branched, self.branched, self.branched, self.looped, self.squeezed)(x, depth - 1)
            else:
                x = g.pick(*g.pick(self.plain, self.fussy))(x)
        return x

    def length(self, x: str) -> str:
        """A small number that is computed from a size, and is sometimes 0 or negative."""
        g = self.g
        size = g.size(g.pick(x, self.x), g.pick(0, 1))
        return g.pick(
            lambda: size,
            lambda: g.op("Mod", size, [g.pick(2, 3, 4)]),
            lambda: g.op("Sub", size, [g.pick(1, 2, 3)]),
            lambda: g.op("Div", size, [g.pick(2, 3)]),
            lambda: g.op("Sub", [g.pick(2, 4)], size),
            lambda: g.constant([g.pick(0, 1, 2, 3)]),
        )()

    def condition(self, x: str) -> str:
        g = self.g
        kind = g.pick("flag", "flag", "number", "value", "size", "size", "size", "wraps")
        if kind == "flag":
            return g.pick(*self.flags)
        if kind == "number":
            return g.op("Equal", self.number, [g.pick(0, 2)])
        if kind == "value":
            return g.op("Greater", g.along("ReduceSum", self.x, [0, 1], keepdims=0), 0.0)
        if kind == "wraps":
            dtype, factor = g.pick((np.int32, 40_000), (np.int32, 2**29), (np.int64, 2**31), (np.int64, 2**61))
            size = g.op("Mul", g.cast(g.size(x, 1), dtype), np.array([factor], dtype))
            return g.op("Less", g.op("Mul", size, size) if g.chance() else size, np.array([0], dtype))
        return g.op(g.pick("Equal", "Less", "Greater"), self.length(x), [g.pick(0, 1, 2, 3, 4, 9)])

    def branched(self, x: str, depth: int) -> str:
        g = self.g
        return g.choose(self.condition(x), lambda: self.steps(x, depth), lambda: self.steps(x, g.pick(0, depth)))

    def squeezed(self, x: str, depth: int) -> str:
        g, axis = self.g, self.g.pick(0, 1)
        y = g.choose(g.op("Equal", g.size(x, axis), [1]), lambda: g.along("Squeeze", x, [axis]), lambda: x)
        return g.op("Reshape", g.op("Sin", y), g.op("Shape", x))

    def looped(self, x: str, depth: int) -> str:
        g = self.g
        trips = g.pick(lambda: g.constant(g.pick(0, 1, 3)), lambda: g.along("Squeeze", self.length(x), [0]))()
        kind, axis = g.pick("keeps", "appends", "doubles", "scans", "any", "any"), g.pick(0, 1)

        def step(counter: str, goes_on: str, carried: str) -> list[str]:
            more = g.op("Less", counter, 1) if g.chance(0.2) else goes_on
            if kind == "appends":
                return [more, g.op("Concat", carried, g.op("Add", x, g.cast(counter, np.float32)), axis=axis)]
            if kind == "doubles":
                return [more, g.op("Concat", carried, g.op("Neg", carried), axis=axis)]
            if kind == "scans":
                return [more, g.op("Cos", carried), g.along("ReduceSum", carried, [axis], keepdims=0)]
            return [more, self.steps(carried, depth) if kind == "any" else g.op("Cos", carried)]

        body = g.body(step, (np.int64, 0), (bool, 0), (np.float32, 2))
        if kind == "scans":  # with no trip, ONNX Runtime makes up the shape of a scan output
            trips = g.op("Add", g.op("Abs", trips), 1)
        return g.ops(
            "Loop", len(body.output) - 1, trips, g.pick(True, True, *self.flags[: kind != "scans"]), x, body=body
        )[-1]

    def elementwise(self, x: str) -> str:
        return self.g.op(self.g.pick("Neg", "Tanh", "Abs", "Transpose", "Relu"), x)

    def cut(self, x: str) -> str:
        g = self.g
        if g.chance(0.2):
            return g.op("Slice", x, self.length(x), [-TO_THE_END], [g.pick(0, 1)], [-g.pick(1, 2)])
        start, end = g.pick(([0], self.length(x)), (self.length(x), [TO_THE_END]))
        return g.op("Slice", x, start, end, [g.pick(0, 1, -1)], [g.pick(1, 1, 2)])

    def joined(self, x: str) -> str:
        g = self.g
        return g.pick(
            lambda: g.op("Concat", x, g.op("Neg", x), axis=g.pick(0, 1)),
            lambda: g.op("Concat", x, self.x, axis=g.pick(0, 1)),
            lambda: g.op("Add", x, self.x),
            lambda: g.op("Tile", x, g.op("Concat", [1], self.length(x), axis=0)),
            lambda: g.op("Expand", x, g.op("Concat", self.length(x), [1], axis=0)),
        )()

    def reshaped(self, x: str) -> str:
        g = self.g
        parts = g.pick(([-1], self.length(x)), (self.length(x), [-1]), (g.size(x, 1), g.size(x, 0)), ([0], [-1]))
        literal = g.pick(None, 1) if g.opset >= 14 and [-1] not in parts else None
        return g.op("Reshape", x, g.op("Concat", *parts, axis=0), allowzero=literal)

    def retyped(self, x: str) -> str:
        g = self.g
        dtype = g.pick(np.uint8, np.int16, np.uint16, np.uint32, np.uint64, np.float64)
        whole = g.cast(g.cast(g.op("Mul", g.op("Sign", x), 100.0), np.int32), dtype)
        y = g.op("Transpose", g.op("Concat", whole, whole, axis=0))
        return g.op("Mul", g.cast(g.cast(y, np.int8 if dtype != np.float64 else np.int32), np.float32), 0.01)

    def split(self, x: str) -> str:
        g, count = self.g, self.g.pick(2, 3)
        if g.opset >= 13 and g.chance():
            lengths = g.op("Concat", *(self.length(x) for _ in range(count)), axis=0)
            return g.pick(*g.ops("Split", count, x, g.pick(lengths, [1, 2, 1][:count]), axis=1))
        return g.pick(*g.ops("Split", count, x, axis=g.pick(0, 1), num_outputs=count if g.opset >= 18 else None))

    def _as_signal(self, x: str, step: Step) -> str:
        return self.g.along("Squeeze", step(self.g.along("Unsqueeze", x, [1])), [1])

    def windowed(self, x: str) -> str:
        g, width = self.g, self.g.pick(2, 3, 5)
        op = g.pick("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")
        attrs = g.pick({}, {"pads": [1, 1]}, {"pads": [0, 1]}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "VALID"})
        weights = [g.weights(1, 1, width)] if op.startswith("Conv") else []
        return self._as_signal(
            x, lambda y: g.op(op, y, *weights, kernel_shape=[width], strides=[g.pick(1, 2)], **attrs)
        )

    def padded(self, x: str) -> str:
        g = self.g
        mode = g.pick("constant", "edge", "reflect", "wrap" if g.opset >= 19 else "edge")
        before = g.pick(lambda: [g.pick(-2, 0, 1, 3)], lambda: self.length(x))()
        return g.op("Pad", x, g.op("Concat", [0], before, [g.pick(0, 0, 1), g.pick(0, 2)], axis=0), mode=mode)

    def resized(self, x: str) -> str:
        g, nothing = self.g, np.zeros(0, np.float32)
        sizes = g.op("Concat", g.size(x, 0), [1], g.pick([5], self.length(x)), axis=0)
        operands = g.pick((nothing, nothing, sizes), (nothing, [1.0, 1.0, g.pick(0.5, 2.0)]))
        return self._as_signal(x, lambda y: g.op("Resize", y, *operands, mode="linear"))

    def indexed(self, x: str) -> str:
        g = self.g
        return g.pick(
            lambda: g.op("Gather", x, g.pick([0, 2], [-3], self.length(x), self.number), axis=g.pick(0, 1)),
            lambda: g.op("GatherElements", x, [[0, 1, -1]], axis=g.pick(0, 1)),
            lambda: g.op("GatherND", x, [[1], [0]]),
            lambda: g.op("ScatterND", x, [[1, 2]], [5.0]),
            lambda: g.op("ScatterND", x, [[0]], [[5.0, 6.0, 7.0]]),
            lambda: g.op("ScatterElements", x, [[0, 2]], [[5.0, 6.0]], axis=1),
            lambda: g.ops("TopK", 2, x, g.pick([2], self.length(x)), axis=1)[0],
        )()

    def weighted(self, x: str) -> str:
        g, width = self.g, self.g.pick(2, 3, 4)
        statistics = [g.constant([0.5] * width)] * 4
        return g.pick(
            lambda: g.op("MatMul", x, g.weights(width, 3)),
            lambda: g.op("Gemm", x, g.weights(width, 3), g.weights(g.pick(1, 2), 3)),
            lambda: g.op("Mul", x, g.weights(width)),
            lambda: g.op("PRelu", x, g.weights(width)),
            lambda: g.op("BatchNormalization", x, *statistics),
            lambda: g.op("LayerNormalization", x, g.weights(width), epsilon=0.1) if g.opset >= 17 else x,
            lambda: g.op("Einsum", x, g.weights(width, 2), equation="ij,jk->ik") if g.opset >= 12 else x,
        )()

    def reduced(self, x: str) -> str:
        g, axis = self.g, self.g.pick(0, 1)
        return g.pick(
            lambda: g.along(g.pick("ReduceSum", "ReduceL1"), x, [axis]),
            lambda: g.op("Softmax", x, axis=1),
            lambda: g.op("CumSum", x, axis),
            lambda: g.cast(g.op("ArgMax", self.x, axis=axis), np.float32),
        )()

    def rearranged(self, x: str) -> str:
        g = self.g
        if g.chance():
            return g.op("Flatten", g.op("SpaceToDepth", g.along("Unsqueeze", x, [0, 1]), blocksize=2), axis=2)
        return g.op("Flatten", g.op("DepthToSpace", g.along("Unsqueeze", x, [2, 3]), blocksize=2), axis=1)

    def through_sequence(self, x: str) -> str:
        g = self.g
        if g.chance():
            items = g.op("SequenceConstruct", x, self.elementwise(x), self.cut(x))
            return g.op("SequenceAt", items, g.pick(1, -1, g.along("Squeeze", self.number, [0])))
        axis, step, keeps = g.pick(0, 1), g.pick(None, 1, 2), g.pick(0, 1)
        items = g.op("SplitToSequence", x, step, axis=axis, keepdims=keeps)
        if g.chance():
            return g.op("Flatten", g.op("SequenceAt", items, g.pick(0, 1, -1)), axis=1)
        return g.op("Flatten", g.op("ConcatFromSequence", items, axis=0, new_axis=g.pick(0, 1)), axis=1)

    def high_rank(self, x: str) -> str:
        g = self.g
        y = g.along("Unsqueeze", x, [0, 2, 3, 4, 6, 7, 8])
        order = g.rng.sample(range(9), 9)
        return g.op("Flatten", g.op("Transpose", g.op("Concat", y, y, axis=g.pick(0, 1, 8)), perm=order), axis=4)
