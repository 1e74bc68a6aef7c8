"""Nodes that break a rule of ONNX itself, so that no runtime takes them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from trtmend.analysis.infer import objection_of_onnx
from trtmend.analysis.requirements import requirements
from trtmend.analysis.schemas import signature_of
from trtmend.legality.problem import Code, Context, Problem
from trtmend.model import dims, types
from trtmend.model.graph import Node

INVALID = Code("invalid-model")
OPERAND_RANK = Code("invalid-operand-rank")
CODES = (INVALID.name, OPERAND_RANK.name)

# The operands that are lists of integers, with their names in the standard.
LISTS = {
    "Tile": {1: "repeats"},
    "Reshape": {1: "shape"},
    "Expand": {1: "shape"},
    "ConstantOfShape": {0: "shape"},
    "Pad": {1: "pads"},
    "TopK": {1: "K"},
    "Split": {1: "split"},
    "Slice": {1: "starts", 2: "ends", 3: "axes", 4: "steps"},
}
_ADVICE = "Correct the code that it was exported from, or the tool that edited it."
_ONNX_PREFIX = re.compile(r"\[\w+Error\]|\(op_type:\w+\):?|Inference error\(s\):")


def problems(node: Node, context: Context) -> Iterator[Problem]:
    """What analysis knows anyway. In a body it is for the rules on control flow, since that may never run."""
    if node.made_by:
        return
    for position in misshapen_lists(node):
        name, rank = LISTS[node.op][position], node.inputs[position].rank
        yield _problem(OPERAND_RANK, f"the {name} of {node.op} must be a vector, and have rank {rank}")
    if not context.enclosing and (breach := _breach(node)):
        yield _problem(INVALID, breach)


def thorough_problem(node: Node) -> Problem | None:
    """Also asks ONNX's own checks, which take too long to run on every model."""
    breach = _breach(node) or _ONNX_PREFIX.sub("", objection_of_onnx(node)).strip().rstrip(".")
    return _problem(INVALID, breach) if breach else None


def _problem(code: Code, breach: str) -> Problem:
    return Problem(code, f"the model is invalid ONNX here: {breach}", _ADVICE, miscomputes=code is OPERAND_RANK)


def misshapen_lists(node: Node) -> list[int]:
    """Runtimes take a scalar for some of them."""
    least = 0 if node.op in ("Expand", "ConstantOfShape") else 1
    ranks = {position: x.rank for position in LISTS.get(node.op, ()) if (x := node.input(position))}
    return [position for position, rank in ranks.items() if rank is not None and not least <= rank <= 1]


def _breach(node: Node) -> str:
    if node.invalid:
        return node.invalid
    for requirement in requirements(node):
        if requirement.holds == 0 and not dims.symbols(requirement.length) | dims.symbols(requirement.wanted):
            return requirement.explain(node, {})
    signature = signature_of(node.op, node.opset)
    bound: dict[str, int] = {}
    for position, x in enumerate(node.inputs if signature and signature.inputs else ()):
        variable = signature and signature.formal(position).variable
        if variable and x.dtype and not x.is_sequence and bound.setdefault(variable, x.dtype) != x.dtype:
            return f"its operands must have one type, and are {types.name(bound[variable])} and {types.name(x.dtype)}"
    return ""
