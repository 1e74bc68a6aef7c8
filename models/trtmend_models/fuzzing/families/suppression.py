"""NonMaxSuppression: batches, classes, both formats, ties, degenerate boxes and no candidates."""

from __future__ import annotations

import numpy as np

from trtmend_models.fuzzing.writer import Values, Writer


def generate(g: Writer) -> None:
    g.opset = g.pick(11, 13, 17, 21)
    batches, classes = g.pick(1, 1, 2, g.dim(1, 3)), g.pick(1, 1, 3, g.dim(1, 2))
    count = g.pick(1, 7, 40, g.dim(0, 30))
    if g.chance(0.1):  # enough scores to be sifted first
        classes, count = 110, 40
    # On a coarse grid, boxes repeat, touch, have no area, and overlap by exactly the threshold.
    places: Values = g.pick((0, 4), (-1, 3), [0, 1, 2, 3, 4], [0, 1, 2, 3, 2, 1, np.nan, np.inf])
    marks: Values = g.pick((0, 1), (-1, 1), [0, 0.25, 0.5], [-np.inf, np.finfo(np.float32).min, -1, np.inf])
    boxes, scores = (
        g.input(np.float32, [batches, count, 4], places),
        g.input(np.float32, [batches, classes, count], marks),
    )
    limit = g.pick([0], [-1], [1], [3], [3], [50], [2**63 - 1], [2**63 - 1], "input")
    options = [
        g.input(np.int64, [1], (0, 9)) if limit == "input" else limit,
        g.input(np.float32, [1], (0, 1)) if g.chance(0.2) else [g.pick(0.0, 0.25, 0.5, 1.0)],
        g.input(np.float32, [1], (0, 1)) if g.chance(0.2) else [g.pick(-1.0, 0.0, 0.25, 2.0)],
    ]
    picks = g.op("NonMaxSuppression", boxes, scores, *options[: g.pick(1, 2, 2, 3, 3)], center_point_box=g.pick(0, 1))
    if g.chance():
        picks = g.along("Squeeze", g.op("Gather", picks, [2], axis=1), [1])
    for _ in range(g.pick(0, 1, 1, 2)):
        g.output(g.op("Slice", picks, [g.pick(0, 0, 0, 1, -2)], [g.pick(0, 2, 5, 100, -1)], [0]))
        if g.chance(0.7):
            return
    g.output(picks)
