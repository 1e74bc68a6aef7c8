"""The steps of `control_flow`, on a matrix whose two axes have one name."""

from __future__ import annotations

from trtmend_models.fuzzing.matrices import Matrices
from trtmend_models.fuzzing.writer import Writer


def generate(g: Writer) -> None:
    g.opset = g.pick(11, 13, 18)
    matrices = Matrices(g)
    x = matrices.x
    g.name_alike(x)
    taller = g.op(g.pick("Greater", "Equal"), g.size(x, 0), g.size(x, 1))
    g.output(g.choose(taller, lambda: g.op("Transpose", x), lambda: matrices.steps(x, g.pick(0, 1))))
