"""Each plugin in standard operators, as an ONNX function of the plugin's name."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

from onnx import FunctionProto

from trtmend.model.types import FLOAT, INT64
from trtmend.rewriting.builder import Value
from trtmend.rules.plugins import contract
from trtmend.rules.plugins.functions import FunctionBuilder
from trtmend.rules.plugins.resize import resize_antialias, resize_nearest


@cache
def native_form(name: str, opset: int, branches: int = 2) -> FunctionProto:
    """The function for a model of this opset. `branches` is that of every SwitchLayer in the model."""
    if opset < contract.MIN_OPSET:
        raise contract.OutsideContract(f"plugin nodes need opset {contract.MIN_OPSET} or later, not {opset}")
    if not 1 <= branches <= contract.MAX_BRANCHES:
        raise contract.OutsideContract(f"SwitchLayer takes 1 to {contract.MAX_BRANCHES} branches, not {branches}")
    forms: dict[str, tuple[Callable[[FunctionBuilder], Value], Callable[[int], contract.Attributes]]] = {
        "BroadcastMul": (_broadcast_mul, contract.broadcast_mul_attributes),
        "ColwiseMul": (_colwise_mul, contract.colwise_mul_attributes),
        "BroadcastExpand": (_broadcast_expand, contract.broadcast_expand_attributes),
        "ResizeNearest": (resize_nearest, contract.resize_nearest_attributes),
        "ResizeAntialias": (resize_antialias, partial(contract.resize_antialias_attributes, mode="linear")),
        "SwitchLayer": (partial(_switch_layer, branches=branches), contract.switch_layer_attributes),
    }
    write, attributes_of = forms[name]
    b = FunctionBuilder(name, opset)
    # All the nodes of a name have the same attributes, so any one gives the names to declare.
    return b.function(write(b), attributes_of(FLOAT))


def _data(b: FunctionBuilder, name: str) -> Value:
    return b.cast_to("compute_type", b.input(name))


def _broadcast_mul(b: FunctionBuilder) -> Value:
    """a * b"""
    return b.cast_to("output_type", _data(b, "a") * _data(b, "b"))


def _colwise_mul(b: FunctionBuilder) -> Value:
    """(p + qi)(r + si) = (pr - qs) + (ps + qr)i"""
    operands = b.input("matrix"), b.unsqueeze(b.input("vector"), 1)
    p, q, r, s = (b.slice(pairs, part, part + 1, 2) for pairs in operands for part in range(2))
    return b.concat([p * r - q * s, p * s + q * r], 2)


def _broadcast_expand(b: FunctionBuilder) -> Value:
    """Expand(x, shape)"""
    return b.cast_to("output_type", b.op("Expand", _data(b, "x"), b.input("shape", INT64)))


def _switch_layer(b: FunctionBuilder, branches: int) -> Value:
    """branch_0 if index == 0 else branch_1 if index == 1 else ... the last branch"""
    index = b.op("Squeeze", b.input("index").cast(INT64))
    index.tensor.dtype, index.tensor.shape = INT64, ()
    *cases, result = (_data(b, f"branch_{number}") for number in range(branches))
    for number, case in enumerate(cases):
        result = b.where(b.equal(index, number), case, result)
    return b.cast_to("output_type", result)
