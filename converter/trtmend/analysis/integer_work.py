"""How much of a quantised model's work is in the form that TensorRT gives to its integer kernels."""

from __future__ import annotations

from dataclasses import dataclass

from trtmend.analysis.ranges import Ranges
from trtmend.analysis.traits import Trait, kinds_with
from trtmend.analysis.work import multiply_adds
from trtmend.model import types
from trtmend.model.graph import Graph, Node, Tensor

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_DYNAMIC = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
_QUANTISED = {kind.rpartition("::")[2] for kind in kinds_with(Trait.QUANTISES)}
_FEW = 0.5
_ADVICE = "the float model with --fp16 is likely to be faster."


@dataclass(frozen=True)
class IntegerWork:
    share: float | None = None  # None for a model that is not quantised, or has no products
    notes: tuple[str, ...] = ()


def integer_work(graph: Graph, ranges: Ranges) -> IntegerWork:
    """Of a repaired graph, at the opt shapes."""
    origins = {node.origin.op for node in graph.walk()}
    if origins.isdisjoint(_QUANTISED):
        return IntegerWork()
    counts = {node: multiply_adds(node, ranges) for node in graph.walk()}
    if not any(counts.values()):
        return IntegerWork()
    scopes = [set(body.nodes) for node in graph.walk() for body in node.bodies.values()] + [set(graph.nodes)]
    kept = sum(counts[node] for scope in scopes for node in scope if _has_integer_form(node, scope))
    share = kept / sum(counts.values())
    if not origins.isdisjoint(_DYNAMIC):
        cause = "Dynamic quantisation measures, rounds and corrects the activations in float around every product"
        return IntegerWork(share, (f"{cause}: {_ADVICE}",))
    return IntegerWork(share, (f"Few multiply-adds kept integer form: {_ADVICE}",) if share < _FEW else ())


def _has_integer_form(node: Node, scope: set[Node]) -> bool:
    """Both operands are dequantised, or the weights are int4 in blocks. Nothing fuses across a subgraph's edge."""
    if node.kind not in _PRODUCTS:
        return False
    x, w = (found if found in scope else None for found in map(_dequantiser, node.inputs[:2]))
    if w and w.attrs.get("block_size"):
        return w.inputs[0].dtype == types.INT4
    return x is not None and w is not None


def _dequantiser(tensor: Tensor) -> Node | None:
    """TensorRT moves a DequantizeLinear past the nodes that only rearrange its result."""
    node = tensor.producer
    while node and node.kind in ("Identity", "Reshape", "Transpose", "Flatten"):
        node = node.inputs[0].producer
    return node if node and node.kind == "DequantizeLinear" else None
