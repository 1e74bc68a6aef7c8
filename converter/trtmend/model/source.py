"""A model that is imported once, however many stages need its graph."""

from __future__ import annotations

import functools

from trtmend.model.cloning import Clone
from trtmend.model.exporter import Cover
from trtmend.model.files import Model
from trtmend.model.graph import Graph
from trtmend.model.importer import import_graph, inline_functions, opset_of


class Source:
    """With `is_shared` false, one graph is expected to be enough, and none is kept to copy from."""

    def __init__(self, model: Model, is_shared: bool = True) -> None:
        self.model, self._is_shared = model, is_shared

    @functools.cached_property
    def cover(self) -> Cover:
        """With the functions inlined."""
        inlined = inline_functions(self.model)
        return Cover(inlined, opset_of(inlined.proto))

    @functools.cached_property
    def _imported(self) -> Graph:
        return import_graph(self.cover.template)

    def graph(self) -> Graph:
        """For the caller alone."""
        return Clone(self._imported, facts=False).graph if self._is_shared else import_graph(self.cover.template)
