"""Each plugin in standard operators, as an ONNX function of the plugin's name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from onnx import FunctionProto, TensorProto

from trtmend.rules.plugins import contract
from trtmend.rules.plugins.body import Body, Value
from trtmend.rules.plugins.resize import resize_antialias, resize_nearest


def native_form(name: str, opset: int, branches: int = 2) -> FunctionProto:
    """The function for a model of this opset. `branches` is that of every SwitchLayer in the model."""
    if opset < contract.MIN_OPSET:
        raise contract.OutsideContract(f"plugin nodes need opset {contract.MIN_OPSET} or later, not {opset}")
    if not 1 <= branches <= contract.MAX_BRANCHES:
        raise contract.OutsideContract(f"SwitchLayer takes 1 to {contract.MAX_BRANCHES} branches, not {branches}")
    forms: dict[str, tuple[Callable[[Body], Value], Callable[[int], contract.Attributes]]] = {
        "BroadcastMul": (_broadcast_mul, contract.broadcast_mul_attributes),
        "ColwiseMul": (_colwise_mul, contract.colwise_mul_attributes),
        "BroadcastExpand": (_broadcast_expand, contract.broadcast_expand_attributes),
        "ResizeNearest": (resize_nearest, contract.resize_nearest_attributes),
        "ResizeAntialias": (resize_antialias, partial(contract.resize_antialias_attributes, mode="linear")),
        "SwitchLayer": (partial(_switch_layer, branches=branches), contract.switch_layer_attributes),
    }
    write, attributes_of = forms[name]
    body = Body(name, opset)
    # All the nodes of a name have the same attributes, so any one gives the names to declare.
    return body.function(write(body), attributes_of(TensorProto.FLOAT))


def _data(body: Body, name: str) -> Value:
    return body.input(name).cast_to_attribute("compute_type")


def _broadcast_mul(body: Body) -> Value:
    """a * b"""
    return (_data(body, "a") * _data(body, "b")).cast_to_attribute("output_type")


def _colwise_mul(body: Body) -> Value:
    """(a + bi)(c + di) = (ac - bd) + (ad + bc)i"""
    operands = body.input("matrix"), body.along("Unsqueeze", body.input("vector"), 1)
    a, b, c, d = (body.op("Slice", pairs, [part], [part + 1], [2]) for pairs in operands for part in range(2))
    return body.op("Concat", a * c - b * d, a * d + b * c, axis=2)


def _broadcast_expand(body: Body) -> Value:
    """Expand(x, shape)"""
    return body.op("Expand", _data(body, "x"), body.input("shape")).cast_to_attribute("output_type")


def _switch_layer(body: Body, branches: int) -> Value:
    """branch_0 if index == 0 else branch_1 if index == 1 else ... the last branch"""
    index = body.op("Squeeze", body.input("index").cast(TensorProto.INT64))
    *cases, result = (_data(body, f"branch_{number}") for number in range(branches))
    for number, case in enumerate(cases):
        result = index.equals(number).select(case, result)
    return result.cast_to_attribute("output_type")
