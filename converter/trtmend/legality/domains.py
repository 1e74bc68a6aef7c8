"""Operators outside the standard."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.analysis.schemas import NEWEST_OPSET, find_schema
from trtmend.legality.problem import MISSING_OPERATOR, Code, Context, Problem
from trtmend.model.graph import Node

CUSTOM_OPERATOR = Code("custom-operator")

_FROM_AN_OPTIMISER = "Convert the model as it was before ONNX Runtime's optimiser or quantiser ran."
_ADVICE = {
    "com.microsoft": _FROM_AN_OPTIMISER,
    "com.microsoft.nchwc": _FROM_AN_OPTIMISER,
    "com.ms.internal.nhwc": _FROM_AN_OPTIMISER,
    "ai.onnx.ml": "Compute it outside the engine, or export the model in tensor operators alone.",
}
_SEARCHES = ("BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch", "BifurcationDetector", "NGramRepeatBlock")
_BY_OPERATOR = {
    **dict.fromkeys(
        (f"com.microsoft::{op}" for op in _SEARCHES),
        "It runs the search for a whole text. Convert the decoder alone, and call its engine from your own loop.",
    ),
    "com.microsoft::Tokenizer": "It works on strings. Tokenise outside the engine.",
}


def problems(node: Node, context: Context) -> Iterator[Problem]:
    if not (node.domain or node.is_of_toolkit) or node.is_plugin:
        return
    if node.op in context.registered:
        action = f"left to the plugin that {context.backend} has"
        yield Problem(CUSTOM_OPERATOR, f"{node.full_name} is no standard operator", action, passes_through=True)
    elif node.domain in _ADVICE and node.attrs.keys().isdisjoint(("plugin_version", "plugin_namespace")):
        # The parser goes by the name alone, and would take it for the standard's operator of that name.
        has_namesake = find_schema(node.op, NEWEST_OPSET) is not None
        advice = _BY_OPERATOR.get(node.kind, _ADVICE[node.domain])
        yield Problem(MISSING_OPERATOR, f"TensorRT has no {node.kind}", advice, miscomputes=has_namesake)
    else:
        action = "passed through; TensorRT needs a plugin or a function for it"
        yield Problem(CUSTOM_OPERATOR, f"{node.full_name} is no standard operator", action, passes_through=True)
