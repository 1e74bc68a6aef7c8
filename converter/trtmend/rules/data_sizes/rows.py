"""The rows that a mask selects: which nodes keep them apart, and what their columns of indices hold."""

from __future__ import annotations

import math
from dataclasses import dataclass

from trtmend.analysis.traits import ELEMENTWISE, Trait, kinds_with
from trtmend.analysis.values import integers, is_given
from trtmend.model import types
from trtmend.model.graph import Node
from trtmend.rewriting.builder import Value
from trtmend.rewriting.exits import Declined

# What a column of indices holds: the coordinate along an axis of the mask (its number), or one of these.
ROW_NUMBER, FIXED, ANYTHING = -1, -2, -3

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
# Where the rows of the result lie along one axis, these have not mixed them.
_KEEP_ROWS_APART = (
    ELEMENTWISE | kinds_with(Trait.REDUCES) | {"Clip", "PRelu", "Transpose", "Gemm", "MatMul", "CastLike"}
)
_PAIR_ROWS_BY_PLACE = ("Concat", "GatherElements", "ScatterElements", "ScatterND")
_BATCHED = kinds_with(Trait.POOLS) | {"Conv", "ConvTranspose", "GlobalAveragePool", "GlobalMaxPool"}
_DEFAULT_AXES = {
    "Softmax": -1, "LogSoftmax": -1, "Hardmax": -1, "TopK": -1, "LayerNormalization": -1, "RMSNormalization": -1,
    "LpNormalization": -1, "ArgMax": 0, "ArgMin": 0, "Concat": 0, "Split": 0, "Gather": 0, "GatherElements": 0,
    "ScatterElements": 0,
}  # fmt: skip


@dataclass(frozen=True)
class Rows:
    value: Value
    axis: int
    mask: Value | None = None  # whose axes `columns` and `varies` refer to
    varies: tuple[int, ...] | None = None  # if given, it has rows for these axes of the mask only
    columns: tuple[int, ...] | None = None  # a single one stands for all

    @property
    def layout(self) -> object:
        """Rows of one layout match one another."""
        return None if self.varies is None or self.mask is None else (self.varies, self.mask.shape)


def mixes_rows(node: Node, given: dict[int, Rows]) -> bool:
    rank, first = node.inputs[0].rank or 1, given.get(0)
    lengths = {(node.inputs[position].shape or ())[rows.axis] for position, rows in given.items()}
    if len(lengths) > 1 or (node.op in _PAIR_ROWS_BY_PLACE and len(given) < len(node.inputs)):
        return True
    if node.op in _KEEP_ROWS_APART:
        contracted = {0: -1, 1: -2} if node.op == "MatMul" else {}
        if node.op == "Gemm":
            contracted = {0: -1 - node.attrs.get("transA", 0), 1: node.attrs.get("transB", 0) - 2}
        return any(rows.axis - rows.value.rank == contracted.get(position) for position, rows in given.items())
    if node.op in _BATCHED or (node.op == "BatchNormalization" and not node.attrs.get("training_mode")):
        return first is None or first.axis != 0 or len(given) > 1 or len(node.outputs) > 1
    if node.op in ("GatherND", "ScatterND"):
        has_depth = node.inputs[1].shape and isinstance(node.inputs[1].shape[-1], int)
        if node.attrs.get("batch_dims") or not has_depth or 1 not in given:
            return True
        is_own_row = (given[1].columns or (ANYTHING,))[0] == ROW_NUMBER and not any(r.axis for r in given.values())
        return first is not None and not is_own_row
    axes = _axes_worked_along(node, rank)
    if axes is None or (node.op == "Gather" and len(given) > 1):
        return True
    if node.op in ("GatherElements", "ScatterElements"):
        return {rows.axis for rows in given.values()} != {first and first.axis} or (first and first.axis) in axes
    return first.axis in axes if first else node.op != "Gather"


def _axes_worked_along(node: Node, rank: int) -> set[int] | None:
    if node.op in _DEFAULT_AXES:
        flattens = node.op.endswith("max") and node.opset < 13
        axis = node.attrs.get("axis", 1 if flattens else _DEFAULT_AXES[node.op]) % rank
        return set(range(axis, rank)) if flattens or node.op in ("LayerNormalization", "RMSNormalization") else {axis}
    if node.op == "CumSum":
        axes = integers(node, 1)
    elif node.op == "Slice" and is_given(node, 3):
        axes = integers(node, 3)
    elif node.op == "Pad" and not is_given(node, 3) and (pads := integers(node, 1)):
        axes = [position for position, amount in enumerate(pads) if amount]
    else:
        return None
    return None if axes is None else {axis % rank for axis in axes}


def require_own_rows(node: Node, given: dict[int, Rows]) -> None:
    """Row numbers differ in the full form, so they may serve only to address the rows themselves."""
    numbered = [position for position, rows in given.items() if ROW_NUMBER in (rows.columns or ())]
    is_index = node.op in ("GatherND", "ScatterND") and numbered == [1] and 0 in given
    depth = given[1].value.shape[-1] if is_index else None
    if not is_index or ROW_NUMBER in (given[1].columns or ())[1:] or len(given[1].columns or ()) != depth:
        raise Declined(f"{node.op} '{node.origin.name}' computes with the numbers of the selected rows")
    if (node.inputs[0].shape or ())[:1] != (node.inputs[1].shape or ())[:1]:
        raise Declined(f"{node.op} '{node.origin.name}' addresses other rows than its own")


def columns_of(node: Node, given: dict[int, Rows], axis: int) -> tuple[int, ...] | None:
    """Known for indices that are a table: beside the rows, at most one axis is longer than 1."""
    others = [dim for place, dim in enumerate(node.outputs[0].shape or ()) if place != axis and dim != 1]
    known = given[0].columns if 0 in given else None
    if node.op == "Range":
        return (ROW_NUMBER,)
    if node.op == "ConstantOfShape" or (node.op == "Expand" and node.inputs[0].is_constant):
        return (FIXED,)
    if node.op == "Cast" and node.outputs[0].dtype not in (types.INT32, types.INT64):
        return None
    if node.op in (*RESHAPES, "Expand", "Transpose", "Identity", "Cast"):
        before = (node.inputs[0].shape or ())[given[0].axis] if known else None
        keeps_rows = before == (node.outputs[0].shape or ())[axis]
        return known if known and keeps_rows and (len(known) == 1 or others == [len(known)]) else None
    if len(others) > 1 or not all(isinstance(dim, int) for dim in others):
        return None
    if node.op == "Concat" and len(given) == len(node.inputs):
        joined: list[int] = []
        for rows in given.values():
            count = math.prod(dim for a, dim in enumerate(rows.value.shape) if a != axis and isinstance(dim, int))
            listed = rows.columns or (ANYTHING,)
            joined += listed * count if len(listed) == 1 else listed
        return tuple(joined)
    if not known or len(given) > 1 or node.op not in ("Slice", "Gather", "Split"):
        return None
    if ROW_NUMBER in known and len(known) > 1:
        return None
    return known if len(known) == 1 or node.op == "Split" else _picked_columns(node, known)


def columns_of_each(node: Node, columns: tuple[int, ...] | None) -> list[tuple[int, ...] | None]:
    """Those of each output."""
    if node.op != "Split" or columns is None or len(columns) == 1:
        return [columns] * len(node.outputs)
    return [(column,) for column in columns] if len(columns) == len(node.outputs) else [None] * len(node.outputs)


def _picked_columns(node: Node, known: tuple[int, ...]) -> tuple[int, ...] | None:
    shape = node.inputs[0].shape or ()
    axes = [node.attrs.get("axis", 0)] if node.op == "Gather" else integers(node, 3)
    if not axes or len(axes) > 1 or shape[axes[0]] != len(known) or (first := integers(node, 1)) is None:
        return None
    if node.op == "Gather":
        return tuple(known[index] for index in first if -len(known) <= index < len(known))
    ends, steps = integers(node, 2), integers(node, 4) if is_given(node, 4) else [1]
    return known[first[0] : ends[0]] if ends and steps == [1] else None
