"""A graph together with what analysis knows of it, and the model that it is written as."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeVar

from trtmend.analysis.infer import Inference
from trtmend.analysis.namesakes import describe_inputs_apart
from trtmend.model.cloning import Clone
from trtmend.model.exporter import Cover, Export
from trtmend.model.files import Model
from trtmend.model.graph import Graph, Node
from trtmend.model.source import Source

Self = TypeVar("Self", bound="Analysed")


class Analysed:
    """`written` gives a model that the graph equals already, so that it need not be exported."""

    def __init__(self, graph: Graph, cover: Cover, written: Callable[[], Model] | None = None) -> None:
        self.graph, self.cover, self.opset, self._written = graph, cover, cover.opset, written

    @classmethod
    def of(cls: type[Self], other: Source | Analysed) -> Self:
        """The same model in a graph of its own, of which only the inputs are described yet."""
        graph = other.graph() if isinstance(other, Source) else Clone(other.graph, facts=False).graph
        describe_inputs_apart(graph, other.cover.opset)
        return cls(graph, other.cover, lambda: other.model)

    def analyse(self: Self, shapes_from: Analysed | None = None) -> Self:
        """With `shapes_from`, sizes are expressed in that model's symbols."""
        shapes = {tensor.name: tensor.shape for tensor in shapes_from.graph.inputs} if shapes_from else {}
        for tensor in self.graph.inputs:
            tensor.shape = shapes.get(tensor.name, tensor.shape)
        Inference(self.opset).graph(self.graph)
        return self

    def copy(self: Self) -> Self:
        """With the same facts, for a caller to change before it asks for the model."""
        return type(self)(Clone(self.graph, facts=True).graph, self.cover)

    @functools.cached_property
    def export(self) -> Export:
        return self.cover.around(self.graph)

    @functools.cached_property
    def named_nodes(self) -> dict[str, Node]:
        """By their names in the model, and by those of their outputs."""
        if not self._written:
            return self.export.nodes
        return {name: node for node in self.graph.walk() for name in (*(x.name for x in node.outputs), node.name)}

    @property
    def model(self) -> Model:
        """It is exported when it is first needed, and once."""
        return self._written() if self._written else self.export.model
