"""What detectors do with the rows that they have selected: one step after another, on a matrix of three columns."""

from __future__ import annotations

import numpy as np

from trtmend_models.fuzzing.writer import Writer

END = 2**63 - 1


def generate(g: Writer) -> None:
    g.opset = g.pick(13, 17, 21)
    x = g.input(np.float32, [g.pick(6, g.dim(0, 9)), 3], g.pick((-2, 2), [-1, 0, 1, 2, -np.inf]))
    y = _selected(g, x)
    for _ in range(g.pick(1, 2, 3, 4)):
        y = _step(g, y, x)
    g.output(
        g.pick(y, y, g.along(g.pick("ReduceSum", "ReduceMin"), y, [0]), g.op("Reshape", y, [-1]), g.op("Shape", y))
    )


def _places(g: Writer, x: str) -> str:
    return g.op(
        "Transpose", g.op("NonZero", g.op("Greater", g.op("Gather", x, g.pick(0, 1), axis=1), g.pick(0.0, -0.5)))
    )


def _selected(g: Writer, x: str) -> str:
    return g.op("GatherND", x, _places(g, x))


def _step(g: Writer, y: str, x: str) -> str:
    count = g.size(y, 0)

    def best() -> str:
        return g.op("Gather", y, g.ops("TopK", 2, g.op("Gather", y, 0, axis=1), g.op("Min", count, [g.pick(2, 5)]))[1])

    def written_back() -> str:
        places = _places(g, y)
        return g.op("ScatterND", y, places, g.op("Neg", g.op("GatherND", y, places)))

    def numbered() -> str:
        numbers = g.op("Range", 0, g.along("Squeeze", count, [0]), 1)
        return g.op(
            "Add", g.op("Gather", y, g.op("Sub", -1, numbers)), g.along("Unsqueeze", g.cast(numbers, np.float32), [1])
        )

    return g.pick(
        lambda: _selected(g, y),
        lambda: g.op("Concat", *g.rng.sample([y, _selected(g, x), x], g.pick(2, 3)), axis=0),
        lambda: g.op(
            "Slice", y, [g.pick(0, 1, -2)], g.pick([3], [-1], [END], g.op("Div", count, [2])), [0], [g.pick(1, 2)]
        ),
        lambda: g.op(
            "Pad", y, g.op("Concat", [g.pick(0, 1), 0], g.op("Sub", [40], g.op("Min", count, [40])), [0], axis=0)
        ),
        lambda: g.op("Add", y, g.op("Expand", 0.5, g.op("Concat", count, [1], axis=0))),
        lambda: g.op("Max", y, g.op("ConstantOfShape", g.op("Shape", y))),
        lambda: g.op("MatMul", g.op("Tanh", y), g.weights(3, 3)),
        lambda: g.op("Softmax", g.op("Tanh", y), axis=g.pick(0, 1)),
        lambda: g.op("CumSum", y, 0, reverse=g.pick(0, 1)),
        lambda: g.op("Reshape", g.op("Transpose", y), [-1, 3]),
        best,
        written_back,
        numbered,
    )()
