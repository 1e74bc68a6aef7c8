"""Makes chosen nodes compute in another float type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from trtmend.analysis.analysed import Analysed
from trtmend.analysis.ranges import Ranges
from trtmend.legality.backend import RTX
from trtmend.legality.problem import Context
from trtmend.model import types
from trtmend.model.storage import Stored
from trtmend.rewriting.builder import Value
from trtmend.rewriting.driver import Driver
from trtmend.rewriting.rule import Outcome, Site, rule


def apply_everywhere(subject: Analysed, function: Callable[[Site], Outcome | None]) -> None:
    """Run `function` once on each node that the model has now."""
    present = set(subject.graph.walk())

    @rule()
    def change_precision(site: Site) -> Outcome | None:
        if site.node not in present or site.node.bodies:
            return None
        return function(site)

    context = Context(RTX, Ranges(), subject.opset, subject.opset)
    Driver(subject.graph, context, [change_precision]).run()


def computed_in(site: Site, old: int, new: int, convert: Callable[[Value], Value]) -> list[Value]:
    """The node with its operands converted from `old` to `new`, and its results cast back."""
    node = site.node
    changed: dict[str, Any] = {key: new for key in ("to", "dtype") if node.attrs.get(key) == old and not node.domain}
    if node.kind == "ConstantOfShape" and node.outputs[0].dtype == old:
        fill = node.attrs["value"].array if "value" in node.attrs else np.zeros(1)
        changed["value"] = Stored(fill.astype(types.to_numpy(new)))
    results = site.b.like(node, [convert(x) if x.dtype == old else x for x in site.inputs], **changed)
    for result, before in zip(results, node.outputs, strict=True) if node.domain else ():
        # Nothing can be inferred through a custom operator.
        shape = None if before.rank is None else [None] * before.rank
        dtype = new if before.dtype == old else before.dtype
        result.tensor.declared = helper.make_tensor_value_info(before.name, dtype, shape) if dtype else None
    return [
        site.b.value(site.b.make("Cast", [result.tensor], 1, {"to": old}).outputs[0])
        if before.dtype == old and before.name
        else result
        for result, before in zip(results, node.outputs, strict=True)
    ]
