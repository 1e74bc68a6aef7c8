"""Finds the first tensor in which two models part ways. Tensors are matched by name, in the main graph."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx

from trtmend.model.exporter import RULE_KEY
from trtmend.model.files import Model, Scratch
from trtmend.model.importer import inline_functions
from trtmend.model.types import Feed
from trtmend.results import Divergence
from trtmend.verify.metrics import Tolerance, as_recorded, compare_arrays, is_float
from trtmend.verify.runners import CannotLoad, RunFailed, Runner, quiet


def first_divergence(
    original: Model,
    candidate: Model,
    feeds: tuple[Feed, Feed],
    tolerance: Callable[[np.ndarray], Tolerance],
    scratch: Scratch,
) -> Divergence | None:
    original, candidate = inline_functions(original), inline_functions(candidate)
    known = {name for node in original.proto.graph.node for name in node.output}
    producers = {name: node for node in candidate.proto.graph.node for name in node.output if name and name in known}
    try:
        expected, actual = (
            Runner(_exposing(model, list(producers)), scratch).run(feed)
            for model, feed in zip((original, candidate), feeds, strict=True)
        )
    except (CannotLoad, RunFailed):
        return None
    for name, node in producers.items():
        if name not in expected or name not in actual:
            continue
        reference, array = expected[name], actual[name]
        # Repairs and lower precision change the types of inner tensors.
        if is_float(reference) and is_float(array):
            array = array.astype(reference.dtype)
        reference = as_recorded(reference, recorded=reference.dtype != array.dtype)
        with quiet():
            agrees = compare_arrays(
                name,
                reference.astype(array.dtype) if reference.dtype == np.uint8 else reference,
                array,
                tolerance(reference),
            )
        if not agrees:
            rule = next((entry.value for entry in node.metadata_props if entry.key == RULE_KEY), None)
            return Divergence(tensor=name, node=node.name or name, op=node.op_type, rule=rule)
    return None


def _exposing(model: Model, names: list[str]) -> Model:
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    returned = {info.name for info in proto.graph.output}
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in returned)
    return Model(proto, model.folder)
