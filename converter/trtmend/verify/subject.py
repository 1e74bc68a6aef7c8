"""What the gate must know of a model, to choose its reference and judge its results."""

from __future__ import annotations

from collections.abc import Iterator

from trtmend.analysis import resize
from trtmend.analysis.analysed import Analysed
from trtmend.analysis.traits import Trait, has
from trtmend.model import types
from trtmend.model.graph import Graph, Node, Tensor, walk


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
        forms = (resize.describe(node) for node in self.graph.walk() if node.kind == "Resize")
        return not any(form and form.is_miscomputed_by_onnxruntime for form in forms)

    def random_outputs(self) -> dict[str, str]:
        """The outputs that depend on a random operator, with its name."""
        tainted: dict[Tensor, str] = {}
        for node in self.graph.nodes:
            causes = [f"{inner.op} '{inner.origin.name}'" for inner in walk([node]) if _is_random(inner)]
            causes += [tainted[tensor] for tensor in node.reads() if tensor in tainted]
            tainted |= dict.fromkeys(node.outputs, causes[0]) if causes else {}
        outputs = zip(self.graph.outputs, self.graph.declared_outputs, strict=True)
        return {info.name: tainted[tensor] for tensor, info in outputs if tensor in tainted}

    def integer_interpolations(self) -> Iterator[tuple[Graph, Node]]:
        graphs = [self.graph, *(body for node in self.graph.walk() for body in node.bodies.values())]
        for graph in graphs:
            for node in list(graph.nodes):
                if (
                    node.kind in resize.OPS
                    and node.attrs.get("mode", "nearest") != "nearest"
                    and node.inputs[0].dtype in types.INTEGERS
                ):
                    yield graph, node


def _is_random(node: Node) -> bool:
    training = node.input(2) if node.kind == "Dropout" else None
    return has(node, Trait.RANDOM) or (training is not None and (training.constant is None or bool(training.constant)))
