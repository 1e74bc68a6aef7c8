"""A model together with what analysis knows of it."""

from __future__ import annotations

from typing import TypeVar

from trtmend.analysis.infer import Inference
from trtmend.analysis.interface import describe_inputs
from trtmend.model.exporter import Export
from trtmend.model.files import Model
from trtmend.model.importer import import_graph, inline_functions, opset_of

Self = TypeVar("Self", bound="Analysed")


class Analysed:
    def __init__(self, model: Model) -> None:
        self.model, self.source = model, inline_functions(model)  # the latter with its functions inlined
        self.opset = opset_of(model.proto)
        self.graph = import_graph(self.source)
        describe_inputs(self.graph)

    def analyse(self: Self, shapes_from: Analysed | None = None) -> Self:
        """With `shapes_from`, sizes are expressed in that model's symbols."""
        shapes = {tensor.name: tensor.shape for tensor in shapes_from.graph.inputs} if shapes_from else {}
        for tensor in self.graph.inputs:
            tensor.shape = shapes.get(tensor.name, tensor.shape)
        Inference(self.opset).graph(self.graph)
        return self

    def copy(self: Self) -> Self:
        """One whose graph may be changed."""
        return type(self)(self.source).analyse(self)

    def export(self) -> Model:
        return Export(self.graph, self.source, self.opset).model
