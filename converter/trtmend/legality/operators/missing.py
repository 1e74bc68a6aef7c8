"""Operators of the standard that TensorRT lacks."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.analysis.schemas import NEWEST_OPSET, find_schema
from trtmend.analysis.traits import Trait, kinds_with
from trtmend.legality.problem import MISSING_OPERATOR, Context, Problem
from trtmend.model.graph import Node
from trtmend.model.toolkits import LOOKUP
from trtmend.targets.operators import IN_SOME_PARSERS

JUDGED_ELSEWHERE = kinds_with(Trait.SEQUENCE, Trait.QUANTISES, Trait.DATA_SIZED) | {
    "RoiAlign",
    "DeformConv",
    "MaxRoiPool",
}

# Trials of the first opsets, which ONNX Runtime still runs there.
_WITHDRAWN = ("Affine", "Crop", "DynamicSlice", "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh")


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if node.op in _WITHDRAWN and node.attrs.keys().isdisjoint(LOOKUP):
        yield Problem(MISSING_OPERATOR, f"{node.op} was withdrawn from the standard", "Export the model again.")
    elif _is_missing(node, context):
        advice = "Export without it, or compute it outside the engine."
        yield Problem(MISSING_OPERATOR, f"{_lacking(node, context)} has no {node.op}", advice)


def _is_missing(node: Node, context: Context) -> bool:
    """A name that the standard does not know may be a plugin's."""
    if node.op in JUDGED_ELSEWHERE or context.backend.parses(node.op):
        return False
    return find_schema(node.op, NEWEST_OPSET) is not None


def _lacking(node: Node, context: Context) -> str:
    return context.backend.lacking(IN_SOME_PARSERS[node.op]) if node.op in IN_SOME_PARSERS else "TensorRT"
