"""Attributes that the parser drops, or reads otherwise than ONNX Runtime."""

from __future__ import annotations

import functools
from typing import Any

from trtmend.analysis.schemas import NEWEST_OPSET, signature_of
from trtmend.analysis.traits import ELEMENTWISE
from trtmend.legality.misread.forms import misread
from trtmend.legality.problem import Code, Context
from trtmend.model.graph import Node
from trtmend.targets import readings

UNKNOWN_ATTRIBUTE = Code("unknown-attribute")
ODD_INTEGER = Code("misread-integer")
BATCHED_SCAN = Code("misread-scan")
CUBIC_SAMPLING = Code("misread-grid-sample")

NEWEST_READ = 24  # the sweep shows that the parser reads the attributes up to this opset, but for those listed here
HAMMING_FACTORS = 29  # the opset that gives HammingWindow its factors as attributes, with new defaults
_OF_TENSORRT = ("trt_", "plugin_", "allowzero")
_ONLY_ROUNDING = {"stash_type"}
# ONNX Runtime takes these flags as set only at 1, and the parser at anything but 0. The second kind is the reverse.
_SET_AT_ONE = ("keepdims", "ceil_mode", "largest", "interleaved", "is_causal", "allowzero", "training_mode")
_SET_UNLESS_ZERO = ("count_include_pad", "align_corners")
_OFFSETS = {"Shape": ("start", "end"), "EyeLike": ("k",)}  # the parser cuts them to 32 bits
_FAR = 2**30


@misread(
    UNKNOWN_ATTRIBUTE,
    advice=f"Export the model without that attribute, as opset {NEWEST_READ} would spell it.",
    unless=readings.NEW_ATTRIBUTES,
)
def unknown_attribute(node: Node, context: Context) -> str | None:
    if node.op == "HammingWindow" and node.opset >= HAMMING_FACTORS:
        return "TensorRT's parser ignores alpha and beta, and takes the factors of older opsets"
    signature = signature_of(node.op, node.opset)
    for name, value in node.attrs.items() if signature else ():
        if not _is_read(node.op, name) and signature and value != signature.defaults.get(name):
            return f"TensorRT's parser does not know the attribute {name}, and would compute as if it were not there"
    return None


@functools.cache
def _is_read(op: str, name: str) -> bool:
    signatures = {opset: found for opset in range(1, NEWEST_OPSET + 1) if (found := signature_of(op, opset))}
    newest = max(NEWEST_READ, min(signatures))  # who knows a later operator knows the attributes that it began with
    is_old = any(name in signature.defaults for opset, signature in signatures.items() if opset <= newest)
    return is_old or name in _ONLY_ROUNDING or name.lower().startswith(_OF_TENSORRT)


def odd_integers(node: Node) -> dict[str, Any]:
    """For each flag that is neither 0 nor 1, and each offset past 32 bits, a plain value that means the same."""
    flags = (name for name in _SET_AT_ONE + _SET_UNLESS_ZERO if node.attrs.get(name, 0) not in (0, 1))
    offsets = (name for name in _OFFSETS.get(node.op, ()) if abs(node.attrs.get(name, 0)) >= 2**31)
    return {name: int(name in _SET_UNLESS_ZERO) for name in flags} | {
        name: _FAR if node.attrs[name] > 0 else -_FAR for name in offsets
    }


@misread(ODD_INTEGER, unless=readings.ODD_INTEGERS)
def odd_integer(node: Node, context: Context) -> str | None:
    for name in odd_integers(node):
        return f"TensorRT's parser does not read {name}={node.attrs[name]} as ONNX Runtime does"
    return None


@misread(BATCHED_SCAN, "Scan", advice="Export the model with opset 9 or newer.", unless=readings.BATCHED_SCAN)
def batched_scan(node: Node, context: Context) -> str | None:
    if node.opset > 8:
        return None
    if any(node.attrs.get("directions", ())):
        return "TensorRT's parser ignores the directions of an opset-8 Scan, and reads every input forwards"
    body = node.bodies["body"]
    if any(inner.kind not in ELEMENTWISE for inner in body.nodes) or len({x.rank for x in body.inputs}) > 1:
        return "TensorRT's parser hands the body of an opset-8 Scan the whole batch, where it expects one item"
    return None


@misread(CUBIC_SAMPLING, "GridSample", advice="Export the model with opset 19.", unless=readings.GRID_SAMPLE_MODES)
def cubic_sampling(node: Node, context: Context) -> str | None:
    if node.attrs.get("mode") == "cubic":
        return f"the parser of {context.backend} knows that mode only as bicubic, and samples the nearest pixel"
    return None
