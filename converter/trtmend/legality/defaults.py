"""Defaults that the parser needs spelt out, and defaults that it needs left out."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from trtmend.legality.problem import Code, Context, Problem
from trtmend.legality.quantised import dequantised_type_fact
from trtmend.model.graph import Node
from trtmend.targets import forms, readings

WRONG_DEFAULT = Code("misread-default")
SPELT_DEFAULT = Code("spelt-default")
NEED_SPELLING = ("Trilu", "RoiAlign", "QuantizeLinear", "DequantizeLinear", "Conv")
NEED_SILENCE = ("GridSample", "ScatterND", "DequantizeLinear")


def problems(node: Node, context: Context) -> Iterator[Problem]:
    for name, value in wrong_default(node, context).items():
        cause = f"where {name} is left out, TensorRT's parser does not take it as {value}, as ONNX does"
        yield Problem(WRONG_DEFAULT, cause, miscomputes=node.op != "Conv")
    if unread := unread_default(node, context):
        is_misread = node.op == "GridSample"
        verb = "samples the nearest pixel for" if is_misread else "refuses"
        cause = f"the parser of {context.backend} {verb} {unread}={node.attrs[unread]}, though that is the default"
        yield Problem(SPELT_DEFAULT, cause, miscomputes=is_misread)


def wrong_default(node: Node, context: Context) -> dict[str, Any]:
    """The attribute that the node leaves out and the parser fills in wrongly, with its true value."""
    if node.op not in NEED_SPELLING:
        return {}
    backend = context.backend
    wanted: dict[str, Any] = {}
    if node.op == "Trilu" and not backend.has(readings.TRILU_DEFAULT):
        wanted = {"upper": 1}
    elif node.op == "RoiAlign" and backend.parses(node.op) and not backend.has(readings.ROI_SAMPLING_DEFAULT):
        wanted = {"sampling_ratio": 0}
    elif node.op.endswith("Linear") and not backend.has(readings.QUANTISED_AXIS):
        wanted = {"axis": 1} if math.prod(node.inputs[1].static_shape or ()) > 1 else {}
    elif node.op == "Conv" and not backend.has(forms.COMPUTED_KERNEL_SHAPE):
        is_computed = not all(tensor.stored for tensor in node.inputs[1:] if tensor.name)
        kernel = (node.inputs[1].static_shape or ())[2:]
        wanted = {"kernel_shape": list(kernel)} if is_computed and kernel else {}
    return {name: value for name, value in wanted.items() if name not in node.attrs}


def unread_default(node: Node, context: Context) -> str | None:
    """The attribute that only says what the default says, and that the parser cannot read."""
    if node.op not in NEED_SILENCE:
        return None
    name, default, needed = {
        "GridSample": ("mode", "linear", readings.GRID_SAMPLE_MODES),
        "ScatterND": ("reduction", "none", forms.SCATTER_ND_NONE),
        "DequantizeLinear": ("output_dtype", node.inputs[1].dtype, dequantised_type_fact(node)),
    }[node.op]
    return name if node.attrs.get(name) == default and not context.backend.has(needed) else None
