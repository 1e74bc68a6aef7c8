"""A CumSum that the parser would make a long loop of."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.analysis.values import integers
from trtmend.legality.problem import Code, Context, Problem
from trtmend.model.graph import Node
from trtmend.model.marks import Mark
from trtmend.targets.forms import CUMULATIVE_LAYER, MAX_LOOPED_SCAN

LONG_SCAN = Code("long-scan")
OF_BLOCKS = Mark("a CumSum over the totals of blocks, of which there are few")


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if node.op != "CumSum" or context.backend.has(CUMULATIVE_LAYER) or OF_BLOCKS in node.marks:
        return
    shape, axis = node.inputs[0].shape, integers(node, 1)
    # Only the speed rests on this bound, so it is no proof, and the model does not record it.
    if shape and axis and context.ranges.bounds(shape[axis[0]])[1] > MAX_LOOPED_SCAN:
        cause = (
            f"{context.backend.lacking(CUMULATIVE_LAYER)} makes a trip of a loop for each element of a CumSum,"
            f" and this one may have more than {MAX_LOOPED_SCAN:,}"
        )
        yield Problem(LONG_SCAN, cause, "left as it is: it is right, but slow", passes_through=True)
