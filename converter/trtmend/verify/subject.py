"""What the gate must know of a model, to choose its reference and judge its results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from trtmend.analysis import resize
from trtmend.analysis.analysed import Analysed
from trtmend.analysis.infer import Inference
from trtmend.analysis.traits import Trait, has
from trtmend.model import storage, types
from trtmend.model.graph import Node, Tensor
from trtmend.rewriting.builder import Builder, Value

LARGE_MODEL_WEIGHTS = 2_000_000


class Subject(Analysed):
    def why_no_reference(self) -> str | None:
        for node in self.graph.walk():
            if node.attrs.get("broadcast") and "axis" in node.attrs:
                return f"no reference honours the axis of the opset-6 {node.op} '{node.origin.name}'"
        for tensor in self.graph.inputs:
            if tensor.default is None and tensor.dtype not in types.PLAIN:
                return f"no test data can be made for the type of input '{tensor.name}'"
        return None

    @property
    def suits_onnxruntime(self) -> bool:
        return not any(map(_is_miscomputed_by_onnxruntime, self.graph.walk()))

    @property
    def has_many_weights(self) -> bool:
        return sum(math.prod(tensor.dims) for tensor in storage.tensors_in(self.model.proto)) > LARGE_MODEL_WEIGHTS

    def rewire(self, change: Callable[[Builder, Node], Sequence[Value] | None]) -> None:
        """Puts in each node's place what `change` builds for it, if it gives results. These keep the old names."""
        self._written = None
        inference = Inference(self.opset)
        for graph in [self.graph, *(body for node in self.graph.walk() for body in node.bodies.values())]:
            nodes: list[Node] = []
            for node in graph.nodes:
                b = Builder(inference, node.origin, "probe")
                results = None if node.bodies else change(b, node)
                if results is None:
                    nodes.append(node)
                    continue
                for old, new in zip(node.outputs, results, strict=False):
                    if old.name:
                        _take_the_place(b, old, new)
                nodes += b.nodes
                node.remove()
            graph.nodes = nodes


def _is_miscomputed_by_onnxruntime(node: Node) -> bool:
    if node.kind == "Resize":
        form = resize.describe(node)
        return form is not None and form.is_miscomputed_by_onnxruntime
    dilations = node.attrs.get("dilations") or [1]
    if has(node, Trait.POOLS):  # it pads for the kernel without its dilation
        return node.attrs.get("auto_pad", "").startswith("SAME") and max(dilations) > 1
    if node.kind == "Col2Im":  # it reads the wrong planes
        return len(dilations) != 2 and max(dilations) > 1
    # It returns the lowest float for a masked score, where the standard has minus infinity.
    return node.kind == "Attention" and node.attrs.get("qk_matmul_output_mode") == 2 and len(node.outputs) > 3


def _take_the_place(b: Builder, old: Tensor, new: Value) -> None:
    for tensor in (tensor for node in b.nodes for tensor in node.outputs if tensor.name == old.name):
        tensor.name += "/before"
    tensor = new.tensor if new.tensor.producer in b.nodes else b.make("Identity", [new.tensor], 1, {}).outputs[0]
    tensor.take_facts(old)
    tensor.name = old.name
    old.replace_with(tensor)
