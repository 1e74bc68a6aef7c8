"""Ends an endless Loop by the count of its trips, which is the same on every machine."""

from __future__ import annotations

import itertools

import onnx
from onnx import helper

from trtmend.model import storage, types
from trtmend.model.files import Model

CAP_NODE = "trtmend/trip_cap"
_PLANNED_TRIPS = 1_000_000  # a Loop whose own count is below this is left to finish


def capped(model: Model, most: int) -> Model:
    """Each Loop gets a Gather that fails at trip `most`."""
    if not any(node.op_type == "Loop" for node in storage.nodes_in(model.proto)):
        return model
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    loops = [node for node in storage.nodes_in(proto) if node.op_type == "Loop" and not node.domain]
    for number, loop in enumerate(loops):
        for body in (body for body in storage.subgraphs(loop) if body.input and loop.input):
            _add_cap(body, loop.input[0], most, f"{CAP_NODE}{number}")
    return Model(proto, model.folder)


def _add_cap(body: onnx.GraphProto, count: str, most: int, prefix: str) -> None:
    names = (f"{prefix}/{number}" for number in itertools.count())

    def op(kind: str, *inputs: str, **attributes: onnx.TensorProto) -> str:
        name = next(names)
        body.node.append(helper.make_node(kind, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    def constant(value: int, *shape: int) -> str:
        return op("Constant", value=helper.make_tensor("", types.INT64, shape, [value]))

    index = op("Div", body.input[0].name, constant(most))
    if count:
        index = op("Mul", index, op("Div", count, constant(_PLANNED_TRIPS)))
    op("Gather", constant(0, 1), index)
