"""What is added to attention scores: the few values that a mask takes, and whether it can hide a key."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from trtmend.analysis.extents import Extents
from trtmend.analysis.traits import ELEMENTWISE, Trait, has
from trtmend.analysis.values import NUMPY_FUNCTIONS
from trtmend.model import dims, types
from trtmend.model.graph import Node, Tensor
from trtmend.model.marks import MASK

MASK_LEVEL = -8192.0  # a constant below this is added to scores to mask them, and would swallow them in 16 bits
ABSORBING_LEVEL = -float(1 << 28)  # below this, it swallows them in float32 too

Levels = frozenset[float]
_MAX_LEVELS, _MAX_DEPTH, _MAX_ELEMENTS = 8, 16, 1 << 24
_FUNCTIONS: dict[str, Callable[..., Any]] = {**NUMPY_FUNCTIONS, "Max": np.maximum, "Min": np.minimum, "Where": np.where}


def levels_of(tensor: Tensor) -> Levels | None:
    """All the values that an element can have, if they are few."""

    @functools.cache
    def of(x: Tensor, depth: int) -> Levels | None:
        node, found = x.producer, None
        if x.is_constant and math.prod(x.static_shape or ()) <= _MAX_ELEMENTS:
            found = np.unique(np.asarray(x.constant, np.float64))
        elif node and depth and not node.domain:
            found = _result_levels(node, [of(operand, depth - 1) for operand in _mixed(node)])
        if found is not None and 0 < len(found) <= _MAX_LEVELS and not np.isnan(found).any():
            return frozenset(map(float, found))
        return frozenset([0.0, 1.0]) if x.dtype == types.BOOL else None

    return of(tensor, _MAX_DEPTH)


def only_level(tensor: Tensor) -> float | None:
    levels = levels_of(tensor)
    return min(levels) if levels and len(levels) == 1 else None


def _mixed(node: Node) -> list[Tensor]:
    """The operands whose values reach the result."""
    if node.kind in ELEMENTWISE or node.kind == "Concat":
        return list(node.inputs)
    return node.inputs[:1] if has(node, Trait.MOVES) or node.kind == "CastLike" else []


def _result_levels(node: Node, operands: list[Levels | None]) -> np.ndarray | None:
    if node.op == "ConstantOfShape":
        return np.float64(node.attrs["value"].array).ravel() if "value" in node.attrs else np.zeros(1)
    if node.op in ("GreaterOrEqual", "Less") and operands[1] and _never_below(node.inputs[0], max(operands[1])):
        return np.array([float(node.op == "GreaterOrEqual")])
    known = [levels for levels in operands if levels]
    if not known or len(known) < len(operands):
        return None
    if node.op == "Trilu":
        return np.array([*{0.0, *known[0]}])
    if node.op == "Concat" or node.op == "GatherND" or (has(node, Trait.MOVES) and has(node, Trait.KEEPS_VALUES)):
        return np.array([*frozenset.union(*known)])
    function = (lambda x: x) if node.op in ("Cast", "CastLike") else _FUNCTIONS.get(node.op)
    result = node.outputs[0].dtype
    if function is None or result not in types.PLAIN or len(known) > (3 if node.op == "Where" else 2):
        return None
    with np.errstate(all="ignore"):
        values = function(*np.array(list(itertools.product(*known))).T)
        return np.unique(np.asarray(values).astype(types.to_numpy(result)).astype(np.float64))


def _never_below(tensor: Tensor, level: float) -> bool:
    low = Extents().of(tensor).low if tensor.dtype in types.INTEGERS else None
    return low is not None and dims.bounds(low)[0] >= level


def may_hide(tensor: Tensor) -> bool:
    """Whether it is made of a very low constant, a logarithm or an input, and not only of learnt terms."""
    seen, pending = {tensor}, [tensor]
    while pending:
        x = pending.pop()
        node = x.producer
        if x.dtype not in types.FLOATS or (node and MASK in node.marks):
            continue
        if x.is_constant or (node and node.kind == "ConstantOfShape"):
            values = x.constant if x.is_constant else [only_level(x) or 0]
            if np.abs(np.asarray(values, np.float64)).max(initial=0) > -MASK_LEVEL:
                return True
        elif node is None or node.kind == "Log" or node.bodies:
            return True
        else:
            pending += [operand for operand in _mixed(node) if operand not in seen]
            seen.update(pending)
    return False
