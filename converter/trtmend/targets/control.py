"""Branches, loops and sizes that are computed from data."""

from __future__ import annotations

from trtmend.targets.fact import GUIDE, HEADERS, NEVER, Fact, observed, read

BRANCHES_OF_TWO_SHAPES = Fact(
    "branches-of-two-shapes", "An If whose branches differ in shape", read(GUIDE, (10, 11)), observed()
)
BRANCHES_OF_ANY_DYNAMIC_SHAPE = Fact(
    "branches-of-any-dynamic-shape",
    "A branch that reads what such an If returns",
    read(GUIDE, (10, 11)),
    observed(NEVER),
)
SIZES_FROM_ANY_VALUE = Fact(
    "sizes-from-any-value", "A size from data, with no bound and no fence", read(GUIDE), observed(NEVER)
)
SIZES_IN_BODIES = Fact("sizes-in-bodies", "A size from data inside an If or Loop", read(GUIDE), observed(NEVER))
SIZES_BY_ITERATION = Fact(
    "sizes-by-iteration", "A size or Slice that follows a Loop's counter", read(HEADERS), observed(NEVER)
)
RESIZE_AFTER_DATA_SIZE = Fact(
    "resize-after-data-size", "Resize of a tensor whose size is from data", read(GUIDE), observed(NEVER)
)
