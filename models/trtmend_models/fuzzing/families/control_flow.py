"""Nests of Ifs and Loops around operators that accept only some sizes."""

from __future__ import annotations

from trtmend_models.fuzzing.matrices import Matrices
from trtmend_models.fuzzing.writer import Writer


def generate(g: Writer) -> None:
    g.opset = g.pick(11, 12, 13, 14, 17, 18, 19, 21)
    matrices = Matrices(g)
    g.output(matrices.steps(matrices.x, g.pick(1, 2, 2, 3)))
